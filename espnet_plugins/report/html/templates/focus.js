const FOCUS_MARGIN_PIXELS = 8;

// A browser does not scroll to a focused element that is in the viewport but under a sticky one.
// `scroll-padding` would fix that, but then typing in the sticky filter would scroll the page.
// `headers` are the elements that can be sticky, from the top down.
function keepFocusBelowHeaders(container, headers) {
  // A scroll between a pointer's press and its release would cancel the click.
  let isUsingKeyboard = true;
  document.addEventListener("keydown", () => (isUsingKeyboard = true));
  document.addEventListener("pointerdown", () => (isUsingKeyboard = false));

  function uncoverElement(element) {
    for (const header of headers) {
      if (header.contains(element)) return;
      const overlapPixels = header.getBoundingClientRect().bottom - element.getBoundingClientRect().top;
      if (overlapPixels > 1) scrollBy(0, -overlapPixels - FOCUS_MARGIN_PIXELS);
    }
  }

  container.addEventListener("focusin", ({ target }) => {
    // The browser's own scrolling follows this event. A negative tabIndex marks a click target.
    if (isUsingKeyboard && target.getAttribute("tabindex") !== "-1") requestAnimationFrame(() => uncoverElement(target));
  });
}
