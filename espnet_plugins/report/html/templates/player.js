// Loading an audio element is slow. Loads are delayed, so that they do not block typing in the
// filter, and staggered from the first row down.
const LOAD_DELAY_MS = 250;
const LOAD_STAGGER_MS = 50;

// Creates a clip's image and audio player. Call `release` when its row is removed, because
// browsers limit the number of loaded audio elements.
function createPlayer(clip, rowIndex) {
  const element = createElement("div", { className: clip.audio ? "playable" : "" });
  if (!clip.image) return { element, release() {} };
  const image = createElement("img", { alt: clip.audio ? "Spectrogram" : "Features", draggable: false });
  const track = createElement("div", { className: "track" }, image);
  element.append(track, createElement("p", { className: "preview-error warning" }, "The preview is missing."));

  function reportLoadError({ target }) {
    // Firefox also fires this event for a loaded file if there is no audio output device.
    if (target.readyState) return;
    element.classList.add("load-failed");
    showMissingPreviewsAlert();
  }

  image.onerror = reportLoadError;
  getPreviewUrl(clip.image).then((url) => (image.src = url));
  if (!clip.audio) return { element, release() {} };

  const audio = createElement("audio", { preload: "metadata", ariaLabel: clip.name, onerror: reportLoadError });
  const playhead = createElement("div", { className: "playhead", hidden: true });
  const downloadStatus = createElement("div", { className: "muted", role: "status" });
  track.append(playhead);
  element.append(createElement("div", { className: "audio-controls" }, audio), downloadStatus);
  const loader = createAudioLoader(audio, clip.audio, (isDownloading) => {
    downloadStatus.textContent = isDownloading ? "Downloading the audio…" : "";
  });
  const playback = createPlayback(audio, loader);
  let loadTimer;
  documentParsed.then(() => (loadTimer = setTimeout(loader.attach, LOAD_DELAY_MS + rowIndex * LOAD_STAGGER_MS)));

  audio.ontimeupdate = () => {
    playhead.hidden = !audio.duration;
    playhead.style.left = `calc((100% - 2px) * ${audio.currentTime / audio.duration})`;
  };
  image.onclick = ({ clientX }) => {
    const { left, width } = image.getBoundingClientRect();
    playback.playFromFraction((clientX - left) / width);
  };

  // A click on the image focuses the player, so that Space pauses instead of scrolling the page.
  // A segment's button has a `range`, and the audio element handles Space itself.
  element.tabIndex = -1;
  element.onkeydown = element.onkeyup = (event) => {
    if (event.key !== " " || event.target === audio) return;
    event.preventDefault();
    if (event.type === "keydown" && !event.repeat) playback.togglePause(event.target.range);
  };

  function release() {
    clearTimeout(loadTimer);
    loader.release();
  }
  return { element, track, audio, playback, release };
}
