// Which part of the picture is on screen.

const canvas = byId("canvas");
const view = { x: 0, y: 0, scale: 1, onchange: () => {} };
const READABLE = 0.75; // The smallest scale that the page chooses unasked.
const MARGIN = 24;

function move(x, y, scale = view.scale) {
  Object.assign(view, { x, y, scale });
  set(byId("world"), { transform: `translate(${x} ${y}) scale(${scale})` });
  view.onchange();
}

const pan = (dx, dy) => move(view.x + dx, view.y + dy);

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const ratio = clamp(view.scale * factor, 0.001, 4) / view.scale;
  move(x - (x - view.x) * ratio, y - (y - view.y) * ratio, view.scale * ratio);
}

// Where a box is on the canvas, in pixels.
function onScreen(box) {
  const { x, y, width, height } = bounds(box), { scale } = view;
  const left = view.x + (x - width / 2) * scale, top = view.y + y * scale;
  return { left, top, right: left + width * scale, bottom: top + height * scale };
}

function isInView(box) {
  const { left, top, right, bottom } = onScreen(box);
  return right > 0 && left < canvas.clientWidth && bottom > 0 && top < canvas.clientHeight;
}

function isHeadingInView(box) {
  const { left, top, right } = onScreen(box), middle = (left + right) / 2;
  return middle > 0 && middle < canvas.clientWidth && top >= 0 && top < canvas.clientHeight;
}

const wholeScale = () =>
  Math.min((canvas.clientWidth - 2 * MARGIN) / root.width, (canvas.clientHeight - 2 * MARGIN) / root.height, 1.2);

function fit() {
  if (!root.boxes.length) return;
  const scale = Math.max(wholeScale(), 0.001);
  move(canvas.clientWidth / 2 - root.centre * scale, (canvas.clientHeight - root.height * scale) / 2, scale);
}

// Puts a box in the middle, large enough to read. Of a box that is too large for that, it shows the beginning.
function centre(box) {
  const scale = Math.max(view.scale, 0.9), { x, y, width, height } = bounds(box);
  const middle = box.open && width * scale > canvas.clientWidth ? bounds(box.inside.boxes[0]).x : x;
  const top = Math.max((canvas.clientHeight - height * scale) / 2, 2 * MARGIN);
  move(canvas.clientWidth / 2 - middle * scale, top - y * scale, scale);
}

// The whole graph if that can be read, and otherwise the first cluster that is shown.
function overview() {
  if (!root.boxes.length || wholeScale() >= READABLE) return fit();
  view.scale = 0;
  centre(clusters.find(isShown) ?? containers[0] ?? root.boxes[0]);
  move(view.x, Math.min(view.y, MARGIN));
}

// Moves no further than it takes to show a box, or the heading of one that is open.
function bringIntoView(box) {
  const { left, top, right } = onScreen(box), middle = (left + right) / 2;
  const half = (Math.min(box.width, CLOSED_WIDTH) * view.scale) / 2;
  const shift = (low, high, size) => Math.max(Math.min(size - 8 - high, 0), 8 - low);
  const dx = shift(middle - half, middle + half, canvas.clientWidth);
  pan(dx, shift(top, top + box.headHeight * view.scale, canvas.clientHeight));
}
