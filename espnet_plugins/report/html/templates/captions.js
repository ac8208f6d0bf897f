// Creates the confidence and the tags of a caption, or returns an empty text if it has neither.
function createCaptionDetails({ confidence, tags = [] }) {
  const items = tags.map(([label, probability]) => createElement("span", { className: "tag" }, `${label} ${probability.toFixed(2)}`));
  if (confidence !== undefined) items.unshift(createElement("span", { className: "confidence" }, `confidence ${confidence.toFixed(2)}`));
  return items.length ? createElement("small", { className: "details" }, ...items.flatMap((item) => [item, " "])) : "";
}

// Creates a caption's element, with its label. On a comparison page, the label names the system.
function createPrediction(prediction) {
  const { text, label, color, score } = prediction;
  const caption = createElement("div", { className: "caption", dir: "auto" }, text);
  const element = createElement("div", { className: "prediction" }, caption, createCaptionDetails(prediction));
  if (label === undefined) return element;
  const heading = createElement("small", { className: "label" }, label);
  if (color) {
    const swatch = createElement("i", { className: "swatch" });
    swatch.style.background = color;
    heading.prepend(swatch);
    heading.append(` · ${score}`);
  }
  element.classList.add("labeled");
  element.prepend(heading);
  return element;
}
