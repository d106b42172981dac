// The entry point: binds the buttons and keys, and opens the recording that the URL names.

import { Page } from "./page.js";
import { $, createElement, fetchJson, formatName, showError, showMessage } from "./util.js";

// Return the actions by button id. Each is called with whether Shift is pressed.
function createActions(page) {
  const getFramesPerSecond = () => Math.round(1 / page.person.frameInterval);
  return {
    play: () => (page.isPlaying ? page.pause() : page.play()),
    "frame-back": (shift) => page.stepRows(-1, shift),
    "frame-forward": (shift) => page.stepRows(1, shift),
    "second-back": (shift) => page.stepRows(-getFramesPerSecond(), shift),
    "second-forward": (shift) => page.stepRows(getFramesPerSecond(), shift),
    "range-start": () => page.selectRange(page.row, Math.max(page.range?.last ?? 0, page.row)),
    "range-end": () => page.selectRange(Math.min(page.range?.first ?? Infinity, page.row), page.row),
    deselect: () => {
      showMessage("");
      page.setSelection(page.person, page.part, null);
    },
    "zoom-in": () => page.timeline.zoom(0.5),
    "zoom-out": () => page.timeline.zoom(2),
    next: (shift) => page.showNextAnomaly(shift ? -1 : 1),
    audio: () => page.setOption("audio"),
    crop: () => page.setOption("crop"),
    skeleton: () => page.setOption("skeleton"),
    undo: (shift) => page.applyHistoryAction(shift ? "redo" : "undo"),
    redo: () => page.applyHistoryAction("redo"),
    "key-help": () => $("#key-dialog").showModal(),
    "colour-help": () => $("#colour-dialog").showModal(),
  };
}

function bindButtons(page, actions) {
  const { recordings, colours } = page.study;
  for (const { name, people, hasTrack } of recordings) {
    const text = `${name} · ${people.map((person) => person.name).join(" and ")}`;
    $("#recording").add(new Option(hasTrack ? text : `${text} (no track)`, name));
  }
  $("#recording").onchange = ({ target }) => page.openRecording(recordings[target.selectedIndex]);
  $("#message").onclick = () => showMessage("");
  for (const [id, action] of Object.entries(actions)) $(`#${id}`).onclick = (event) => action(event.shiftKey);
  for (const button of $("#part-buttons").children) {
    button.onclick = () => page.setSelection(page.person, button.dataset.part);
  }
  for (const button of $("#label-buttons").children) {
    button.onclick = ({ detail }) => {
      if (detail <= 1) page.labelSelection(button.dataset.kind); // once per double click
    };
  }
  for (const element of document.querySelectorAll("[data-swatch], [data-kind]")) {
    element.style.setProperty("--swatch", `var(--${element.dataset.swatch ?? element.dataset.kind})`);
  }
  for (const [part, colour] of Object.entries(colours)) {
    const swatch = createElement("span", {}, formatName(part));
    swatch.dataset.swatch = part;
    swatch.style.setProperty("--swatch", colour);
    $("#part-colours").append(swatch, " ");
  }
  // A focused <select> would capture the arrow keys.
  document.addEventListener("change", ({ target }) => target.blur());
}

function bindKeys(page, actions) {
  const actionsByKey = {
    arrowleft: actions["frame-back"],
    arrowright: actions["frame-forward"],
    pageup: actions["second-back"],
    pagedown: actions["second-forward"],
    home: (shift) => page.stepRows(-Infinity, shift),
    end: (shift) => page.stepRows(Infinity, shift),
    " ": actions.play,
    n: actions.next,
    i: actions["range-start"],
    o: actions["range-end"],
    escape: actions.deselect,
    p: () => page.setSelection(page.people.find((person) => person !== page.person) ?? page.person),
    c: actions.crop,
    s: actions.skeleton,
    "+": actions["zoom-in"],
    "=": actions["zoom-in"],
    "-": actions["zoom-out"],
    "?": actions["key-help"],
  };
  for (const button of $("#part-buttons").children) actionsByKey[button.dataset.key] = () => button.click();
  // These bypass the buttons, which stay disabled until earlier edits are saved.
  for (const button of $("#label-buttons").children) {
    actionsByKey[button.firstChild.textContent] = () => page.labelSelection(button.dataset.kind);
  }
  const actionsByControlKey = { z: actions.undo, y: actions.redo };
  addEventListener("keydown", (event) => {
    if (!page.person || $("dialog[open]") || event.altKey || event.target.matches("select")) return;
    const action = (event.ctrlKey || event.metaKey ? actionsByControlKey : actionsByKey)[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action(event.shiftKey);
  });
}

async function openFromUrl(page) {
  const { recordings } = page.study;
  const parameters = new URLSearchParams(location.hash.slice(1));
  const name = parameters.get("recording");
  const requested = recordings.find((recording) => recording.name === name);
  const recording = requested ?? recordings.find(({ hasTrack }) => hasTrack) ?? recordings[0];
  await page.openRecording(recording, { name: parameters.get("name"), time: parseFloat(parameters.get("time")) });
  if (name && !requested) showMessage(`The study has no recording ${name}. Showing ${recording.name}.`);
}

async function main() {
  if (!HTMLVideoElement.prototype.requestVideoFrameCallback) {
    throw new Error("This browser lacks requestVideoFrameCallback. Update it to use this page.");
  }
  const page = new Page(await fetchJson("study"));
  const actions = createActions(page);
  bindButtons(page, actions);
  bindKeys(page, actions);
  // Files may have changed while the user was in a spreadsheet or a terminal.
  addEventListener("focus", () => page.syncWithServer());
  addEventListener("hashchange", () => openFromUrl(page));
  await openFromUrl(page);
}

main().catch(showError);
