// Animates an example window: its observed frames, then the truth and each forecast side by side.

const data = JSON.parse(document.getElementById("player-data").textContent);
const { fps, viewSize, missingValue, bones, pointCount, examples } = data;
const [playButton, exampleSelect, frameSlider, timeOutput] = document.getElementById("controls").children;

const OBSERVED_COLOUR = "#5b6675";
const TRUTH_COLOUR = "#1b7f5f";
const FORECAST_COLOUR = "#d1495b";
const CANVAS_SIZE = 720;
const END_PAUSE_FRAMES = 15;
const MAX_STEP_SECONDS = 0.2; // a background tab gets no animation frames

let observed = [];
let truth = [];
let panels = [];
let position = 0; // a fractional frame number; 0 is the last observed frame
let previousTimestamp = null;
let isPlaying = !matchMedia("(prefers-reduced-motion)").matches;

// Decodes base64 int16 coordinates to an array of poses, each [x0, y0, x1, y1, ...].
function decodePoses(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const values = new Int16Array(bytes.buffer);
  const stride = 2 * pointCount;
  return Array.from({ length: values.length / stride }, (_, frame) => values.subarray(frame * stride));
}

function createPanel(name, poses, samples = []) {
  const [figure, caption, canvas] = ["figure", "figcaption", "canvas"].map((tag) => document.createElement(tag));
  caption.textContent = name;
  canvas.width = canvas.height = CANVAS_SIZE;
  figure.append(caption, canvas);
  return { figure, context: canvas.getContext("2d"), poses, samples };
}

function showSelectedExample() {
  const example = examples[exampleSelect.selectedIndex];
  observed = decodePoses(example.observed);
  truth = decodePoses(example.truth);
  panels = [createPanel("Truth", truth)];
  for (const { name, poses, samples } of example.forecasts) {
    panels.push(createPanel(name, decodePoses(poses), samples.map(decodePoses)));
  }
  document.getElementById("panels").replaceChildren(...panels.map((panel) => panel.figure));
  frameSlider.min = 1 - observed.length;
  frameSlider.max = truth.length;
  position = isPlaying ? Number(frameSlider.min) : truth.length / 2;
  frameSlider.value = position;
  drawFrame();
}

function drawSkeleton(context, pose, strokeStyle, lineWidth, globalAlpha = 1) {
  const scale = CANVAS_SIZE / viewSize;
  context.beginPath();
  for (const [start, end] of bones) {
    if (pose[2 * start] === missingValue || pose[2 * end] === missingValue) continue;
    context.moveTo(pose[2 * start] * scale, pose[2 * start + 1] * scale);
    context.lineTo(pose[2 * end] * scale, pose[2 * end + 1] * scale);
  }
  Object.assign(context, { strokeStyle, lineWidth, globalAlpha, lineCap: "round" });
  context.stroke();
}

function drawFrame() {
  const frame = Number(frameSlider.value);
  for (const { context, poses, samples } of panels) {
    context.clearRect(0, 0, CANVAS_SIZE, CANVAS_SIZE);
    if (frame <= 0) {
      drawSkeleton(context, observed.at(frame - 1), OBSERVED_COLOUR, 5);
    } else if (poses === truth) {
      drawSkeleton(context, truth[frame - 1], TRUTH_COLOUR, 5);
    } else {
      for (const sample of samples) drawSkeleton(context, sample[frame - 1], FORECAST_COLOUR, 2, 0.25);
      drawSkeleton(context, truth[frame - 1], TRUTH_COLOUR, 5, 0.35);
      drawSkeleton(context, poses[frame - 1], FORECAST_COLOUR, 5);
    }
  }
  timeOutput.textContent = `${frame > 0 ? "forecast +" : "observed "}${(frame / fps).toFixed(2)} s`;
  playButton.textContent = isPlaying ? "Pause" : "Play";
}

function advancePlayback(timestamp) {
  if (isPlaying) {
    const elapsedSeconds = (timestamp - (previousTimestamp ?? timestamp)) / 1000;
    position += Math.min(elapsedSeconds, MAX_STEP_SECONDS) * fps;
    if (position > truth.length + END_PAUSE_FRAMES) position = Number(frameSlider.min);
    const previousFrame = frameSlider.value;
    frameSlider.value = Math.floor(position);
    if (frameSlider.value !== previousFrame) drawFrame();
  }
  previousTimestamp = timestamp;
  requestAnimationFrame(advancePlayback);
}

playButton.onclick = () => {
  isPlaying = !isPlaying;
  position = Number(frameSlider.value);
  drawFrame();
};
frameSlider.oninput = () => {
  isPlaying = false;
  drawFrame();
};
exampleSelect.onchange = showSelectedExample;
document.getElementById("player").hidden = false;
showSelectedExample();
requestAnimationFrame(advancePlayback);
