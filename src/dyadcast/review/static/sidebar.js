// The sidebar: the label buttons, the queue of anomalies, and the selected person's labels.

import { $, createElement, expandParts, formatName, formatTime, formatTitle } from "./util.js";

// Return why a label of `kind` cannot apply to a selection, or "" if it can. No kind means Clear.
export function getRejectionReason(person, { part, first, last }, kind) {
  const parts = expandParts(part);
  if (person.study.readOnly) return "Released annotations cannot be labelled.";
  if (!kind) {
    const hasPart = (label) => expandParts(label.part).some((name) => parts.includes(name));
    const overlapsSelection = (label) => hasPart(label) && label.first <= last && first <= label.last;
    return person.labelState.labels.some(overlapsSelection) ? "" : "That range has no label to clear.";
  }
  if (kind === "not_visible" || kind === "switched") {
    return parts.every((name) => name.endsWith("hand")) ? "" : `${formatTitle(kind)} applies only to hands.`;
  }
  if (kind !== "interpolate") return "";
  if (part === "gaze") return "Gaze cannot be interpolated.";
  const { origins, qualities } = person.study;
  const isAnchor = (name, row) =>
    row >= 0 &&
    row < person.rowCount &&
    origins[person.origin[name][row]] !== "missing" &&
    person.quality[name][row] <= qualities.indexOf("correct");
  const unanchoredPart = parts.find((name) => !isAnchor(name, first - 1) || !isAnchor(name, last + 1));
  if (!unanchoredPart) return "";
  return `Interpolating needs a ${formatName(unanchoredPart)} that is neither missing nor labelled wrong, just before and just after the range.`;
}

export function updateLabelButtons(page) {
  const selection = page.getSelection();
  for (const button of $("#label-buttons").children) {
    const reason = getRejectionReason(page.person, selection, button.dataset.kind);
    if (button.title !== reason) Object.assign(button, { disabled: !!reason, title: reason });
  }
  $("#deselect").disabled = !page.range;
}

export function renderQueue(page) {
  const items = page.queue.map((anomaly) => {
    const item = createRangeItem(anomaly, anomaly.text, anomaly.person.name, () => page.showRange(anomaly));
    item.classList.toggle("resolved", anomaly.isResolved);
    item.classList.toggle("selected", anomaly === page.currentAnomaly);
    return item;
  });
  const isLoaded = page.people.every((person) => person.anomalies);
  setListItems($("#queue"), items, isLoaded ? "No range needs review." : "Searching…");
  const openCount = page.queue.filter((anomaly) => !anomaly.isResolved).length;
  $("#queue-count").textContent = items.length ? `${openCount} of ${items.length} left` : "";
  $("#next").disabled = !openCount;
  $("#queue .selected")?.scrollIntoView({ block: "nearest" });
}

export function renderLabels(page) {
  const { person } = page;
  const { labels, error } = person.labelState;
  const items = labels.toReversed().map((label) => {
    const range = { ...label, person };
    const title = `${formatTitle(label.part)}: ${formatName(label.kind)}`;
    const item = createRangeItem(range, title, `row ${label.tableRow}`, () => page.showRange(range));
    const onclick = ignoreDoubleClick(() => page.removeLabel(person, label));
    item.append(createElement("button", { onclick, ariaLabel: "Remove", title: "Remove" }, "✕"));
    return item;
  });
  setListItems($("#labels"), items, "None yet.");
  $("#label-owner").textContent = `of ${person.name}`;
  Object.assign($("#label-error"), { textContent: error, hidden: !error });
}

function createRangeItem({ person, first, last, kind }, title, subtitle, onclick) {
  const startTime = person.getRowTime(first);
  const seconds = person.getRowTime(last + 1) - startTime;
  const duration = first === last ? "1 frame" : `${seconds.toFixed(seconds < 1 ? 2 : 1)} s`;
  const cells = [formatTime(startTime), subtitle, duration].map((text) => createElement("span", {}, text));
  const button = createElement("button", { onclick }, createElement("b", {}, title), ...cells);
  button.style.setProperty("--swatch", `var(--${kind}, var(--accent))`);
  return createElement("li", {}, button);
}

function setListItems(list, items, placeholder) {
  if (items.length) list.replaceChildren(...items);
  else list.replaceChildren(createElement("li", { className: "placeholder" }, placeholder));
}

let previousClick = null;

// Wrap a click handler so that it ignores the second click of a double click. Positions and times
// are compared too, since `detail` alone does not identify that click in Firefox.
const ignoreDoubleClick = (handler) => (event) => {
  const { x, y, timeStamp } = previousClick ?? {};
  const isRepeat = Math.hypot(event.x - x, event.y - y) < 5 && event.timeStamp - timeStamp < 500;
  previousClick = event;
  if (event.detail <= 1 && !isRepeat) handler();
};
