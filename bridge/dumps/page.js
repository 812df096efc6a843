"use strict";
// Draws the picture that page.py laid out. Text from the graph goes through textContent, never into markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const canvas = byId("canvas");
const HUES = [28, 350, 48, 315, 10, 70, 290, 195];
const OVERVIEW = 0.35; // The smallest scale at which the page shows a whole graph unasked.
const GAP = 24, LABEL_GAP = 76, PADDING = 20, HEADER = 50, LISTED = 100;

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  set(element, attributes).textContent = text;
  return parent.appendChild(element);
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const head = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
const tail = (text, length) => (text.length > length ? "…" + text.slice(1 - length) : text);

function twoLines(text, length) {
  if (text.length <= length) return [text];
  const space = text.lastIndexOf(" ", length), cut = space > 0 ? space : length;
  return [text.slice(0, cut), head(text.slice(cut).trim(), length)];
}

// The model: every box, and the boxes of each reason.

const root = data.picture, everything = [], reasons = new Map();

function index(picture, parent) {
  for (const box of picture.boxes) {
    Object.assign(box, { parent, links: [] });
    box.words = [box.name, box.title, box.reason ?? "", ...(box.inside ? [] : box.facts.flat())].join("\n").toLowerCase();
    everything.push(box);
    if (box.reason && !reasons.has(box.reason)) reasons.set(box.reason, []);
    if (box.reason) reasons.get(box.reason).push(box);
    if (box.inside) index(box.inside, box);
  }
  for (const link of picture.links) {
    [link.from, link.to] = [picture.boxes[link.source], picture.boxes[link.target]];
    link.from.links.push(link);
    link.to.links.push(link);
  }
}

// Drawing. A cluster's contents are drawn when it is first opened.

function draw(picture, parent) {
  picture.element = add(parent, "g");
  for (const link of picture.links) {
    const far = !link.route && link.to.place[0] !== link.from.place[0] + 1;
    link.element = add(picture.element, "path", { class: `link ${link.kind}${far ? " far" : ""}` });
  }
  for (const box of picture.boxes) {
    const element = (box.element = add(picture.element, "g", { class: `box ${box.kind}`, "data-name": box.name }));
    element.box = box;
    element.classList.toggle("match", matches.has(box));
    if (box.reason) element.style.setProperty("--hue", box.hue);
    add(element, "title", {}, [box.name, box.reason].filter(Boolean).join("\n"));
    box.rect = add(element, "rect", { rx: box.kind === "port" ? 18 : 8 });
    const top = box.inside ? 22 : 16;
    box.heading = add(element, "text", { class: "title", y: top }, head(box.title, box.kind === "port" ? 28 : 22));
    add(element, "text", { y: top + (box.inside ? 16 : 14) }, tail(box.caption, box.inside ? 36 : 29));
    const lines = box.reason ? twoLines(box.reason, 31) : [];
    lines.forEach((line, at) => add(element, "text", { class: "reason", y: 46 + 13 * at }, line));
    box.closedHeight = box.inside ? HEADER + 2 : lines.length ? 42 + 13 * lines.length : 37;
  }
  for (const link of picture.links.filter((link) => link.label.length)) {
    const width = (link.width = 14 + 5.9 * Math.max(...link.label.map((line) => line.length)));
    link.tag = add(picture.element, "g", { class: `label ${link.kind}` });
    add(link.tag, "rect", { x: -width / 2, y: -16, width, height: 32, rx: 6 });
    link.label.forEach((line, at) => add(link.tag, "text", { y: 13 * at - 3 }, line));
  }
}

// Gives the rows their heights, and lets each open cluster push its neighbours aside.
function arrange(picture) {
  const rows = [];
  for (const box of picture.boxes) {
    box.width = box.open ? box.inside.width + 2 * PADDING : data.boxWidth + (box.inside ? 20 : 0);
    box.height = box.open ? box.inside.height + HEADER + PADDING : box.closedHeight;
    const row = (rows[box.place[0]] ??= { height: 0, gap: GAP, wide: [], labelled: [] });
    row.height = Math.max(row.height, box.height);
    if (box.width > data.boxWidth) row.wide.push(box);
  }
  for (const link of picture.links.filter((link) => link.tag)) {
    link.labelRow = link.from.inside ? Math.max(link.to.place[0] - 1, 0) : link.from.place[0];
    rows[link.labelRow].gap = LABEL_GAP;
    rows[link.labelRow].labelled.push(link);
  }
  let y = 0, left = Infinity, right = -Infinity;
  for (const row of rows) {
    [row.top, row.bottom] = [y, y + row.height];
    y = row.bottom + row.gap;
  }
  const pushed = (row, x) =>
    rows[row].wide.reduce((sum, box) => sum + (Math.sign(x - box.place[1]) * (box.width - data.boxWidth)) / 2, x);
  const cover = (x, width) => ([left, right] = [Math.min(left, x - width / 2), Math.max(right, x + width / 2)]);
  for (const box of picture.boxes) {
    const row = rows[box.place[0]];
    [box.x, box.y] = [pushed(...box.place), row.top + (row.height - box.height) / 2];
    cover(box.x, box.width);
    set(box.element, { transform: `translate(${box.x} ${box.y})` });
    set(box.rect, { x: -box.width / 2, width: box.width, height: box.height });
    if (box.inside) box.heading.textContent = `${box.open ? "▾" : "▸"} ${box.title}`;
    if (box.open) set(box.inside.element, { transform: `translate(${-box.inside.centre} ${HEADER})` });
  }
  for (const row of rows) {
    // A label keeps to the end that is no cluster, since many links may meet at one, and clear of its neighbour.
    const wanted = (link) => (link.from.inside ? link.to : link.from).x;
    let free = -Infinity;
    for (const link of row.labelled.sort((a, b) => wanted(a) - wanted(b))) {
      link.x = Math.max(wanted(link), free + link.width / 2);
      free = link.x + link.width / 2 + 6;
      cover(link.x, link.width);
      set(link.tag, { transform: `translate(${link.x} ${row.bottom + LABEL_GAP / 2 - 3})` });
    }
  }
  for (const link of picture.links) {
    const bends = (link.route ?? []).map((x, at) => pushed(link.from.place[0] + 1 + at, x));
    bends.forEach((x) => cover(x, 0));
    route(link, bends, rows);
  }
  Object.assign(picture, { width: right - left, height: rows.at(-1)?.bottom ?? 0, centre: (left + right) / 2 });
}

// A link runs straight down through each row, and curves between rows.
function route(link, bends, rows) {
  const { from, to } = link, first = from.place[0], last = to.place[0];
  const towards = (box, x) => box.x + clamp((x - box.x) * 0.3, 20 - box.width / 2, box.width / 2 - 20);
  const [leaving, arriving] = [link.labelRow === first, link.labelRow === last - 1];
  const start = towards(from, leaving ? link.x : (bends[0] ?? to.x));
  const end = towards(to, arriving ? link.x : (bends.at(-1) ?? from.x));
  const points = [[start, from.y + from.height], [start, rows[first].bottom]];
  const pass = (x, top, bottom) => points.push([x, top], [x, bottom]);
  const passLabel = () => pass(link.x, rows[link.labelRow].bottom + 19, rows[link.labelRow].bottom + 51);
  if (leaving) passLabel();
  bends.forEach((x, at) => pass(x, rows[first + 1 + at].top - 6, rows[first + 1 + at].bottom));
  if (arriving && !leaving) passLabel();
  pass(end, rows[last].top - 6, to.y);
  const steps = points.slice(1).map(([x, y], at) => {
    const [x0, y0] = points[at], middle = (y0 + y) / 2;
    if (at % 2 === 0) return `V${y}`;
    if (link.route || (y > y0 && y - y0 <= LABEL_GAP)) return `C${x0} ${middle} ${x} ${middle} ${x} ${y}`;
    const bulge = data.boxWidth * Math.sign(y - y0); // With no route of its own, it swings out past the boxes.
    return `C${x0 + bulge} ${y0 + 60} ${x + bulge} ${y - 60} ${x} ${y}`;
  });
  set(link.element, { d: `M${points[0]}${steps.join("")}` });
}

function open(clusters, state) {
  for (const box of clusters) {
    if (state && !box.inside.element) {
      draw(box.inside, box.element);
      arrange(box.inside);
    }
    box.open = box.element.classList.toggle("open", state);
  }
  arrange(root);
}

// The view.

const view = { x: 0, y: 0, scale: 1 };

function move(x, y, scale = view.scale) {
  Object.assign(view, { x, y, scale });
  set(byId("world"), { transform: `translate(${x} ${y}) scale(${scale})` });
}

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const ratio = clamp(view.scale * factor, 0.001, 4) / view.scale;
  move(x - (x - view.x) * ratio, y - (y - view.y) * ratio, view.scale * ratio);
}

// Where to look first in a box: a large cluster has much empty space.
const firstOf = (picture) => picture.boxes.find((box) => box.place[0] === 0);
const beginning = (box) => box.x + (box.open ? firstOf(box.inside).x - box.inside.centre : 0);

// Shows the whole graph, or its top if the whole would be smaller than `least`.
function fit(least = 0) {
  if (!root.boxes.length) return;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const whole = Math.min((width - 60) / root.width, (height - 60) / root.height, 1.2);
  const scale = whole < least ? 0.9 : whole;
  const centre = root.width * scale > width ? beginning(firstOf(root)) : root.centre;
  move(width / 2 - centre * scale, Math.max((height - root.height * scale) / 2, 30), scale);
}

function reveal(box) {
  if (box.parent && !box.parent.open) open([box.parent], true);
  const x = box.x + (box.parent ? box.parent.x - box.parent.inside.centre : 0);
  const y = box.y + (box.parent ? box.parent.y + HEADER : 0), scale = Math.max(view.scale, 0.9);
  move(canvas.clientWidth / 2 - x * scale, canvas.clientHeight / 2 - y * scale, scale);
  select(box);
}

// The side panel.

let selected = null, matches = new Set(), cursor = 0;

function entry(parent, box, text, note, action) {
  const button = add(parent, "button", { class: box.kind }, text);
  if (box.reason) button.style.setProperty("--hue", box.hue);
  add(button, "small", {}, note);
  button.onclick = action;
}

function select(box) {
  for (const [each, state] of [[selected, false], [box, true]]) {
    for (const part of each ? [each, ...each.links] : []) part.element.classList.toggle("selected", state);
  }
  selected = box;
  const panel = byId("details");
  panel.replaceChildren();
  panel.hidden = !box;
  if (!box) return;
  add(panel, "h3", {}, box.title);
  add(panel, "p", {}, box.inside ? box.caption : box.name);
  const list = add(panel, "dl");
  const place = box.reason ? [["stays in TensorFlow", box.reason]] : box.parent ? [["cluster", box.parent.name]] : [];
  for (const [term, text] of [...place, ...box.facts]) {
    add(list, "dt", {}, term);
    add(list, "dd", {}, text);
  }
}

function showMatches(boxes) {
  for (const box of matches) (box.element?.classList.remove("match"), box.parent?.element.classList.remove("match"));
  [matches, cursor] = [new Set(boxes), 0];
  for (const box of matches) (box.element?.classList.add("match"), box.parent?.element.classList.add("match"));
  const panel = byId("found"), [heading, list] = panel.children;
  panel.hidden = !boxes;
  const more = matches.size > LISTED ? `, the first ${LISTED} listed` : "";
  heading.textContent = `${matches.size} ${matches.size === 1 ? "match" : "matches"}${more}`;
  list.replaceChildren();
  for (const box of [...matches].slice(0, LISTED)) entry(list, box, box.title, box.name, () => reveal(box));
}

function showReasons() {
  const panel = byId("reasons");
  panel.hidden = !reasons.size;
  [...reasons].sort((a, b) => b[1].length - a[1].length).forEach(([reason, boxes], at) => {
    for (const box of boxes) box.hue = HUES[at % HUES.length];
    const ops = head([...new Set(boxes.map((box) => box.title))].join(", "), 80);
    const show = () => (showMatches(boxes), reveal(boxes[0]));
    if (at < LISTED) entry(panel.lastChild, boxes[0], reason, `${boxes.length} × ${ops}`, show);
  });
  if (reasons.size > LISTED) add(panel, "small", {}, `${reasons.size - LISTED} more are in placement.txt.`);
}

// Events.

byId("search").oninput = ({ target }) => {
  const query = target.value.trim().toLowerCase(), named = (box) => box.name.toLowerCase() === query;
  const found = everything.filter((box) => box.words.includes(query));
  showMatches(query ? found.sort((a, b) => named(b) - named(a)) : null);
};
byId("search").onkeydown = ({ key }) => {
  if (key === "Enter" && matches.size) reveal([...matches][cursor++ % matches.size]);
};

let travelled = 0;
canvas.onpointerdown = (start) => {
  const { x, y } = view;
  travelled = 0;
  window.onpointermove = ({ clientX, clientY }) => {
    const [dx, dy] = [clientX - start.clientX, clientY - start.clientY];
    travelled = Math.max(travelled, Math.hypot(dx, dy));
    move(x + dx, y + dy);
  };
};
window.onpointerup = window.onpointercancel = () => (window.onpointermove = null);
canvas.onclick = ({ target }) => {
  if (travelled > 4) return;
  const box = target.closest(".box")?.box ?? null;
  if (box?.inside) {
    const { x, y } = box;
    open([box], !box.open);
    // Its heading stays where it was, unless that would show nothing.
    const wide = box.width * view.scale > canvas.clientWidth;
    const left = view.x + x * view.scale, top = view.y + y * view.scale;
    const seen = (at, size) => (at > 0 && at < size ? at : size / 3);
    move(
      seen(left, canvas.clientWidth) - (wide ? beginning(box) : box.x) * view.scale,
      seen(top, canvas.clientHeight) - box.y * view.scale,
    );
  }
  select(box);
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  if (!event.ctrlKey && !event.metaKey) move(view.x - event.deltaX, view.y - event.deltaY);
  else zoom(Math.exp(-clamp(event.deltaY, -25, 25) / 100), event.clientX - left, event.clientY - top);
}, { passive: false });

const clusters = root.boxes.filter((box) => box.inside);
byId("expand").onclick = () => (open(clusters, true), fit(OVERVIEW));
byId("collapse").onclick = () => (open(clusters, false), fit(OVERVIEW));
byId("fit").onclick = () => fit();
byId("in").onclick = () => zoom(1.4);
byId("out").onclick = () => zoom(1 / 1.4);

document.title = `tfbridge: ${data.title}`;
byId("title").textContent = data.title;
byId("headline").textContent = data.headline;
index(root, null);
showReasons();
draw(root, byId("world"));
arrange(root);
fit(OVERVIEW);
