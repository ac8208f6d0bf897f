// The clip table. Only one page of rows is in the DOM, so rendering time does not grow with the corpus.
const MAX_CLIPS_PER_PAGE = 25;
const MAX_SEGMENTS_PER_PAGE = 2000;

const hasTimedCaptions = () => getElement("list").classList.contains("timed");

function createScoreCell(score, label) {
  const sign = pageData.signedScores && score > 0 ? "+" : "";
  const cell = createElement("td", { className: "number" }, sign + score.toFixed(pageData.scoreDecimals));
  cell.dataset.label = label; // the narrow layout displays it in place of a column heading
  return cell;
}

function createRow(clip, rowIndex, scoreLabels) {
  const player = createPlayer(clip, rowIndex);
  const name = createElement("div", { className: "name" }, clip.name);
  if (clip.span) name.append(" ", createElement("small", {}, formatTimeRange(...clip.span)));
  const clipCell = createElement("td", { className: "clip" }, name, player.element);
  const captions = clip.captions.map(createPrediction);
  clipCell.append(...clip.notes.map((note) => createElement("p", { className: "warning" }, note)));
  if (clip.references.length) {
    const items = clip.references.map((text) => createElement("li", { dir: "auto" }, text));
    captions.push(createElement("ul", { className: "references", ariaLabel: "References" }, ...items));
  }
  const element = createElement("tr", {}, clipCell);
  if (hasTimedCaptions()) {
    name.after(...captions); // above the timeline, where it cannot be mistaken for a segment
  } else {
    const scoreCells = clip.scores.map((score, index) => createScoreCell(score, scoreLabels[index]));
    element.append(createElement("td", { className: "captions" }, ...captions), ...scoreCells);
  }
  const timeline = clip.segments.length ? addTimeline(clip, player) : null;
  return { element, release: player.release, timeline };
}

function splitIntoPages(clips) {
  const pages = [[]];
  let segmentCount = 0;
  for (const clip of clips) {
    if (pages.at(-1).length === MAX_CLIPS_PER_PAGE || segmentCount >= MAX_SEGMENTS_PER_PAGE) {
      pages.push([]);
      segmentCount = 0;
    }
    pages.at(-1).push(clip);
    segmentCount += clip.segments.length;
  }
  return pages;
}

// The sortable text columns. Any other sort key is an index into a clip's scores.
const TEXT_COLUMNS = { name: (clip) => clip.name, caption: (clip) => clip.captions[0]?.text ?? "" };

function sortClips(clips, sortKey, isAscending) {
  if (sortKey === null) return clips;
  const getText = TEXT_COLUMNS[sortKey];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compareClips = getText
    ? (a, b) => collator.compare(getText(a), getText(b))
    : (a, b) => a.scores[sortKey] - b.scores[sortKey];
  return [...clips].sort(isAscending ? compareClips : (a, b) => compareClips(b, a));
}

// Describes the clips that match, and those on the current page. Timed captions are counted too.
function formatMatchCount(matches, pageClips, matchesQuery) {
  if (!matches.length) return "Nothing matches";
  const firstIndex = matches.indexOf(pageClips[0]);
  const range = `${firstIndex + 1}–${firstIndex + pageClips.length}`;
  if (!hasTimedCaptions()) return `${range} of ${matches.length}`;
  const segmentCount = matches.reduce((count, { segments }) => count + segments.filter(matchesQuery).length, 0);
  const total = `${formatCount(segmentCount, "segment")} in ${formatCount(matches.length, "recording")}`;
  return pageClips.length < matches.length ? `${total}, showing ${range}` : total;
}

function initializeClipTable(list) {
  const clips = pageData.clips.map((clip) => ({ references: [], scores: [], segments: [], notes: [], ...clip }));
  const tableBody = getElement("rows");
  const filterInput = getElement("filter");
  const fieldMenu = getElement("field");
  const previousButton = getElement("previous");
  const nextButton = getElement("next");
  const resetOrderButton = getElement("reset-order");
  const sortButtons = [...document.querySelectorAll("[data-sort]")];
  const scoreLabels = sortButtons.filter(({ dataset }) => !(dataset.sort in TEXT_COLUMNS)).map((button) => button.textContent);
  // The state is saved in the history entry, so that Back and Reload restore it.
  const state = { query: "", field: "all", sortKey: null, isAscending: true, pageIndex: 0, ...history.state };
  const saveState = () => history.replaceState(state, "");
  let sortedClips;
  let rowsByClip = new Map();

  // Rows that remain on the page are reused, so that their audio keeps playing.
  function renderRows(pageClips, matchesQuery) {
    const previousRows = rowsByClip;
    rowsByClip = new Map(pageClips.map((clip, index) => [clip, previousRows.get(clip) ?? createRow(clip, index, scoreLabels)]));
    for (const [clip, row] of previousRows) {
      if (rowsByClip.has(clip)) continue;
      row.release();
      row.element.remove();
    }
    [...rowsByClip.values()].forEach(({ element, timeline }, index) => {
      timeline?.filterSegments(matchesQuery);
      const currentElement = tableBody.children[index] ?? null;
      if (currentElement !== element) tableBody.insertBefore(element, currentElement);
    });
  }

  function renderPage() {
    const terms = parseQuery(state.query);
    if (terms.length) clips.forEach(indexClip);
    const matchesQuery = createMatcher(terms, state.field);
    const matches = sortedClips.filter((clip) => matchesQuery(clip) || clip.segments.some(matchesQuery));
    const pages = splitIntoPages(matches);
    state.pageIndex = Math.max(0, Math.min(state.pageIndex, pages.length - 1));
    const pageClips = pages[state.pageIndex];
    renderRows(pageClips, matchesQuery);
    if (terms.length) rowsByClip.forEach(({ timeline }) => timeline?.scrollToFirstMatch());

    getElement("count").textContent = formatMatchCount(matches, pageClips, matchesQuery);
    // The `disabled` attribute would remove the keyboard focus from the button.
    previousButton.setAttribute("aria-disabled", state.pageIndex === 0);
    nextButton.setAttribute("aria-disabled", state.pageIndex === pages.length - 1);
  }

  function applySortOrder() {
    sortedClips = sortClips(clips, state.sortKey, state.isAscending);
    resetOrderButton.hidden = state.sortKey === null;
    for (const { dataset, parentElement: heading } of sortButtons) {
      if (dataset.sort === state.sortKey) heading.setAttribute("aria-sort", state.isAscending ? "ascending" : "descending");
      else heading.removeAttribute("aria-sort");
    }
  }

  function updateState(changes) {
    const wasScrolledPastTop = list.getBoundingClientRect().top < 0;
    Object.assign(state, { pageIndex: 0 }, changes);
    if ("sortKey" in changes) applySortOrder();
    renderPage();
    if (wasScrolledPastTop) list.scrollIntoView();
    saveState();
  }

  for (const button of sortButtons) {
    const sortKey = button.dataset.sort;
    // The first click sorts text in ascending order, and scores in descending order. The second
    // reverses that order, and the third restores the original one.
    const isFirstAscending = sortKey in TEXT_COLUMNS;
    button.onclick = () => {
      if (sortKey !== state.sortKey) updateState({ sortKey, isAscending: isFirstAscending });
      else if (state.isAscending === isFirstAscending) updateState({ sortKey, isAscending: !isFirstAscending });
      else updateState({ sortKey: null });
    };
  }
  resetOrderButton.onclick = () => {
    sortButtons[0].focus({ preventScroll: true }); // the button is about to be hidden
    updateState({ sortKey: null });
  };
  for (const [button, step] of [[previousButton, -1], [nextButton, 1]]) {
    button.hidden = splitIntoPages(clips).length === 1;
    button.onclick = () => {
      if (button.getAttribute("aria-disabled") !== "true") updateState({ pageIndex: state.pageIndex + step });
    };
  }
  const applyFilter = () => updateState({ query: filterInput.value, field: fieldMenu.value });
  filterInput.oninput = applyFilter;
  fieldMenu.onchange = applyFilter;
  filterInput.onfocus = () => setTimeout(() => clips.forEach(indexClip)); // before the first keystroke
  window.onhashchange = saveState;
  // The sticky table header is positioned below the controls, whose height depends on wrapping.
  const controls = getElement("controls");
  new ResizeObserver(() => list.style.setProperty("--controls-height", `${controls.offsetHeight}px`)).observe(controls);
  keepFocusBelowHeaders(list, [controls, list.querySelector("thead")]);

  filterInput.value = state.query;
  fieldMenu.value = state.field;
  applySortOrder();
  renderPage();
}

if (getElement("list")) initializeClipTable(getElement("list"));
