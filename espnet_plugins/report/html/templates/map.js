// Shows the caption of the t-SNE point that is selected with the pointer or the keyboard.
function initializeMap(map) {
  const points = [...map.querySelectorAll("circle")];
  const clusters = [...map.querySelectorAll(".cluster")];
  const linkGroups = map.querySelectorAll(".links");
  let selectedIndex = -1;

  function selectPoint(index) {
    if (index === undefined) return;
    map.classList.add("has-selection");
    if (index === selectedIndex) return;
    selectedIndex = index;
    const point = points[index];
    const cluster = point.parentElement;
    const links = linkGroups[clusters.indexOf(cluster)];
    for (const element of map.querySelectorAll(".selected")) element.classList.remove("selected");
    for (const element of [point, cluster, links]) element.classList.add("selected");
    const items = [...cluster.children].map((sibling) => {
      const caption = createElement(sibling === point ? "mark" : "span", {}, sibling.dataset.caption);
      return createElement("li", { dir: "auto" }, caption);
    });
    const clipName = createElement("b", {}, cluster.dataset.name);
    getElement("selection").replaceChildren(clipName, createElement("ul", {}, ...items));
  }

  // A point is too small to be a touch target, so the nearest one is selected.
  function selectNearestPoint({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(map.getScreenCTM().inverse());
    const distances = points.map((point) => Math.hypot(point.cx.baseVal.value - x, point.cy.baseVal.value - y));
    selectPoint(distances.indexOf(Math.min(...distances)));
  }

  const clearHighlight = () => map.classList.remove("has-selection");
  map.onpointermove = selectNearestPoint;
  map.onpointerdown = selectNearestPoint;
  map.onpointerleave = clearHighlight;
  map.onblur = clearHighlight;
  map.onkeydown = (event) => selectPoint(handleNavigationKey(event, selectedIndex, points.length));
}

if (getElement("map")) initializeMap(getElement("map"));
