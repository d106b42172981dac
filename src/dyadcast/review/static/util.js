// Helpers for HTTP requests, the DOM, canvases, numbers and text.

// GET `path`, or POST `body` as JSON. An HTTP error is thrown with its `status`.
export async function sendRequest(path, body) {
  let response;
  try {
    response = await fetch(path, body && { method: "POST", body: JSON.stringify(body) });
  } catch {
    throw new Error("The server does not respond. Earlier edits are saved: run dyadcast review again.");
  }
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export const fetchJson = async (path, body) => (await sendRequest(path, body)).json();

export const $ = (selector) => document.querySelector(selector);

// String children become text nodes, so they need no escaping.
export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// An empty `message` hides the banner.
export function showMessage(message) {
  $("#message").textContent = message;
  $("#message").hidden = !message;
}

export const showError = (error) => showMessage(error.message);

const themeColours = {};
export const getThemeColour = (name) =>
  (themeColours[name] ??= getComputedStyle(document.body).getPropertyValue(`--${name}`));

// Clear `canvas`, match it to the display's pixel density, and return a context in CSS pixels.
export function resetCanvas(canvas) {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return context;
}

export function startPlayback(media) {
  media.play().catch(() => {}); // rejects if a pause interrupts it; `onerror` reports real failures
}

// Remove a media element, and abort its download.
export function disposeMedia(media) {
  media.removeAttribute("src");
  media.load();
  media.remove();
}

export const clamp = (value, min, max) => Math.max(min, Math.min(value, max));

// Return the index of the last value in `sorted` that is at most `limit`, or -1.
export function findFloorIndex(sorted, limit) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

// Format as minutes:seconds, with `decimals` digits after the point.
export function formatTime(seconds, decimals = 2) {
  const magnitude = Number(Math.abs(seconds).toFixed(decimals));
  const sign = seconds < 0 && magnitude ? "−" : "";
  const secondsText = (magnitude % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return `${sign}${Math.floor(magnitude / 60)}:${secondsText}`;
}

export const formatName = (name) => name.replaceAll("_", " ");
export const formatTitle = (name) => name[0].toUpperCase() + formatName(name.slice(1));

const PART_GROUPS = {
  hands: ["left_hand", "right_hand"],
  all: ["face", "body", "left_hand", "right_hand"],
};
export const expandParts = (name) => PART_GROUPS[name] ?? [name];
