// Adds a clip's segments to its player: as blocks below the spectrogram, and as a list of buttons.
// `filterSegments` hides those that fail a predicate, and `scrollToFirstMatch` shows the first other.
function addTimeline(clip, { element, track, audio, playback }) {
  const offsetSeconds = clip.span?.[0] ?? 0; // the preview starts at the start of the span
  const timeline = createElement("div", { className: "timeline", tabIndex: -1 });
  const list = createElement("div", { className: "segments", role: "group", ariaLabel: "Timed captions" });
  const noMatchNote = createElement("p", { className: "muted no-match" }, "The whole recording matches, but no single segment does.");
  track.replaceWith(timeline);
  timeline.append(track);
  element.append(list, noMatchNote);

  const entries = clip.segments.map((segment) => {
    const { start, end, text } = segment;
    const range = { start: start - offsetSeconds, end: end - offsetSeconds };
    const timeRange = formatTimeRange(start, end);
    function onclick() {
      button.focus({ preventScroll: true }); // Space and the arrow keys then act on this segment
      playback.playRange(range);
    }
    const block = createElement("div", { className: "segment-block", ariaHidden: "true", title: `${timeRange} ${text}`, onclick },
      createElement("b", {}, formatTime(start)), " ", text);
    block.style.cssText = `--start-seconds: ${range.start}; --segment-seconds: ${end - start}`;
    const button = createElement("button", { tabIndex: -1, onclick, range },
      createElement("time", {}, timeRange),
      createElement("span", { className: "segment-caption", dir: "auto" }, text),
      createCaptionDetails(segment));
    track.append(block);
    list.append(button);
    return { segment, range, block, button };
  });

  const setDuration = (seconds) => track.style.setProperty("--total-seconds", seconds);
  setDuration(entries.at(-1).range.end);
  audio.onloadedmetadata = () => setDuration(audio.duration);

  // scrollIntoView would also scroll the page back to the player.
  function scrollToEntry({ block, button }) {
    const left = block.offsetLeft - timeline.scrollLeft;
    if (left < 0 || left + Math.min(block.offsetWidth, 100) > timeline.clientWidth) timeline.scrollLeft += left - 20;
    const top = button.offsetTop - list.scrollTop;
    if (!button.hidden && (top < 0 || top + button.offsetHeight > list.clientHeight)) list.scrollTop += top - 30;
  }

  let activeEntry;
  audio.addEventListener("timeupdate", () => {
    // A segment that has played to its end stays active, although the position is in the next one.
    const seconds = playback.getRange()?.start ?? audio.currentTime + SEEK_TOLERANCE_SECONDS;
    const entry = entries.findLast(({ range }) => range.start <= seconds && seconds < range.end);
    if (entry === activeEntry) return;
    activeEntry?.block.removeAttribute("aria-current");
    activeEntry?.button.removeAttribute("aria-current");
    activeEntry = entry;
    if (!entry) return;
    entry.block.setAttribute("aria-current", "true");
    entry.button.setAttribute("aria-current", "true");
    scrollToEntry(entry);
  });

  // Roving tabindex: the list is one tab stop, and the arrow keys move the focus within it.
  let matchingEntries = [];
  let tabStop;
  function setTabStop(button) {
    if (tabStop) tabStop.tabIndex = -1;
    tabStop = button;
    if (tabStop) tabStop.tabIndex = 0;
  }
  list.addEventListener("focusin", ({ target }) => {
    if (target !== list) setTabStop(target);
  });
  list.onkeydown = (event) => {
    const currentIndex = matchingEntries.findIndex(({ button }) => button === event.target);
    const entry = matchingEntries[handleNavigationKey(event, currentIndex, matchingEntries.length)];
    if (!entry) return;
    entry.button.focus();
    scrollToEntry(entry);
  };

  function filterSegments(matchesQuery) {
    matchingEntries = [];
    for (const entry of entries) {
      const isMatch = matchesQuery(entry.segment);
      if (isMatch) matchingEntries.push(entry);
      entry.button.toggleAttribute("hidden", !isMatch);
      entry.block.classList.toggle("unmatched", !isMatch);
    }
    noMatchNote.hidden = matchingEntries.length > 0;
    setTabStop(matchingEntries[0]?.button);
  }

  function scrollToFirstMatch() {
    if (matchingEntries.length) scrollToEntry(matchingEntries[0]);
  }
  return { filterSegments, scrollToFirstMatch };
}
