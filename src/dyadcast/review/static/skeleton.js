// Draws one row of landmarks, with the colours and lines of the exported overlay.

const LINE_WIDTHS = { face: 1.2, body: 2.5, left_hand: 2, right_hand: 2, gaze: 2 };
const WRIST_LETTERS = { left_hand: "L", right_hand: "R" };

export const getPoint = (coordinates, index) => [coordinates[2 * index], coordinates[2 * index + 1]];

// Return [x0, y0, x1, y1] around arrays of interleaved x and y, or null if all are NaN.
export function getBoundingBox(...arrays) {
  const coordinates = arrays.flatMap((array) => [...array]);
  const [xs, ys] = [0, 1].map((axis) => coordinates.filter((value, index) => index % 2 === axis && !isNaN(value)));
  return xs.length ? [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)] : null;
}

export const getBoxExtent = ([x0, y0, x1, y1]) => Math.max(x1 - x0, y1 - y0);

// `toCanvas` maps a point from the frame's pixels to the canvas's.
export function drawSkeleton(context, landmarks, study, toCanvas) {
  Object.assign(context, { lineCap: "round", lineJoin: "round" });
  const drawPart = (part, polylines) => {
    context.beginPath();
    for (const polyline of polylines) tracePolyline(context, polyline.map(toCanvas));
    Object.assign(context, { strokeStyle: "#0006", lineWidth: LINE_WIDTHS[part] + 1.5 }).stroke();
    Object.assign(context, { strokeStyle: study.colours[part], lineWidth: LINE_WIDTHS[part] }).stroke();
  };
  for (const [part, polylines] of Object.entries(study.polylines)) {
    drawPart(part, polylines.map((indices) => indices.map((index) => getPoint(landmarks[part], index))));
  }
  drawPart("gaze", computeGazeLines(landmarks, study.eyeCorners));

  for (const [hand, letter] of Object.entries(WRIST_LETTERS)) {
    const [x, y] = toCanvas(getPoint(landmarks[hand], 0));
    if (isNaN(x)) continue;
    context.beginPath();
    context.arc(x, y, 8, 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: study.colours[hand] }).fill();
    Object.assign(context, { fillStyle: "#000", font: "700 11px system-ui", textAlign: "center" });
    context.fillText(letter, x, y + 4);
  }
}

// A missing point interrupts the line.
function tracePolyline(context, points) {
  let isConnected = false;
  for (const [x, y] of points) {
    if (!isNaN(x) && isConnected) context.lineTo(x, y);
    else if (!isNaN(x)) context.moveTo(x, y);
    isConnected = !isNaN(x);
  }
}

function computeGazeLines({ face, gaze }, eyeCorners) {
  const box = getBoundingBox(face);
  if (!box) return [];
  const length = getBoxExtent(box);
  return [eyeCorners.slice(0, 2), eyeCorners.slice(2)].map((corners) => {
    const [[x0, y0], [x1, y1]] = corners.map((index) => getPoint(face, index));
    const [x, y] = [(x0 + x1) / 2, (y0 + y1) / 2];
    return [[x, y], [x + length * gaze[0], y + length * gaze[1]]];
  });
}
