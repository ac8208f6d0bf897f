// Helpers shared by the other scripts. base.html concatenates all of them into one script element.
const getElement = (id) => document.getElementById(id);
const pageData = JSON.parse(getElement("data").textContent);

// Creates an element. String children become text nodes, so they are never parsed as HTML.
function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

// Returns the index that an arrow key, Home or End selects, or undefined for any other key.
function handleNavigationKey(event, currentIndex, itemCount) {
  const indexByKey = {
    ArrowRight: currentIndex + 1,
    ArrowDown: currentIndex + 1,
    ArrowLeft: currentIndex - 1,
    ArrowUp: currentIndex - 1,
    Home: 0,
    End: itemCount - 1,
  };
  if (!(event.key in indexByKey) || event.altKey || event.metaKey) return undefined;
  event.preventDefault();
  return Math.max(0, Math.min(itemCount - 1, indexByKey[event.key]));
}

// Formats a time as m:ss.s or h:mm:ss.s, with `decimalCount` decimals.
function formatTime(exactSeconds, decimalCount = 1) {
  const totalSeconds = Number(exactSeconds.toFixed(decimalCount)); // so that 59.96 is not 0:60.0
  const hours = Math.floor(totalSeconds / 3600);
  const minutes = String(Math.floor(totalSeconds / 60) % 60);
  const seconds = (totalSeconds % 60).toFixed(decimalCount).padStart(3 + decimalCount, "0");
  return hours ? `${hours}:${minutes.padStart(2, "0")}:${seconds}` : `${minutes}:${seconds}`;
}

// Formats a time range in tenths of a second, or in milliseconds if its ends would then be equal.
function formatTimeRange(start, end) {
  const decimalCount = formatTime(start) === formatTime(end) ? 3 : 1;
  return `${formatTime(start, decimalCount)}–${formatTime(end, decimalCount)}`;
}

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
