const SEEK_TOLERANCE_SECONDS = 0.02; // a seek can end slightly before its target
const STOP_TOLERANCE_SECONDS = 0.005;

// Loading can be slow, and a request to play is dropped if there has been a later one.
let latestPlayRequest;

// Plays an audio element from a position, or for a range: {start, end} in seconds.
function createPlayback(audio, loader) {
  let currentRange = null;
  let isRangeFinished = false;
  let stopTimer;
  const resume = () => audio.play().catch(() => {}); // the error event reports a missing file

  async function playFrom(getSeconds, range = null) {
    const request = (latestPlayRequest = Symbol());
    await loader.load();
    if (request !== latestPlayRequest) return;
    currentRange = range;
    isRangeFinished = false;
    audio.currentTime = getSeconds();
    resume();
  }
  const playRange = (range) => playFrom(() => range.start, range);

  // The timeupdate event alone would stop up to 250 ms late.
  function scheduleStop() {
    clearTimeout(stopTimer);
    if (!currentRange || audio.paused || audio.seeking) return;
    const remainingSeconds = currentRange.end - audio.currentTime;
    if (remainingSeconds > STOP_TOLERANCE_SECONDS) {
      stopTimer = setTimeout(scheduleStop, (1000 * remainingSeconds) / audio.playbackRate);
    } else {
      isRangeFinished = true;
      audio.pause();
    }
  }
  for (const type of ["playing", "timeupdate", "ratechange"]) audio.addEventListener(type, scheduleStop);
  audio.addEventListener("ended", () => (isRangeFinished = true));
  audio.addEventListener("seeking", () => {
    const seconds = audio.currentTime + SEEK_TOLERANCE_SECONDS;
    if (currentRange && (seconds < currentRange.start || audio.currentTime > currentRange.end)) currentRange = null;
  });
  audio.addEventListener("play", () => {
    latestPlayRequest = undefined;
    for (const otherAudio of document.querySelectorAll("audio")) {
      if (otherAudio !== audio) otherAudio.pause();
    }
    if (isRangeFinished) currentRange = null; // the play button continues past the range
    if (loader.isDeferred()) {
      audio.pause();
      playFrom(() => 0);
    }
  });

  return {
    playRange,
    playFromFraction: (fraction) => playFrom(() => fraction * audio.duration),
    getRange: () => currentRange,
    // Pauses, or resumes. If `range` is given and was not interrupted, it is played from its start.
    togglePause(range) {
      if (!audio.paused) audio.pause();
      else if (range && (range !== currentRange || isRangeFinished || !audio.readyState)) playRange(range);
      else resume();
    },
  };
}
