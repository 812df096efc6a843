// Making elements. Text from the graph goes through textContent, never into markup.

const byId = (id) => document.getElementById(id);

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  set(element, attributes).textContent = text;
  return parent.appendChild(element);
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Gives an element the colours of a box.
function colour(element, box) {
  element.classList.add(box.kind);
  element.classList.toggle("stayed", Boolean(box.reason));
  element.classList.toggle("unused", Boolean(box.outcome?.unused));
  if (box.reason) element.style.setProperty("--hue", box.hue);
  return element;
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const head = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
const tail = (text, length) => (text.length > length ? "…" + text.slice(1 - length) : text);
const counted = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;
const milliseconds = (ms) => `${ms >= 100 ? Math.round(ms).toLocaleString("en") : ms.toPrecision(ms >= 0.01 ? 3 : 1)} ms`;
const bytes = (count) => (count >= 1e6 ? `${(count / 1e6).toFixed(1)} MB` : `${count.toLocaleString("en")} B`);

// Fonts differ much in width, so text in the picture is measured. These two are as in page.css.
const ruler = document.createElement("canvas").getContext("2d"), { fontFamily } = getComputedStyle(document.body);
const TITLE_FONT = `600 12.5px ${fontFamily}`, SMALL_FONT = `10.5px ${fontFamily}`;

function textWidth(text, font = SMALL_FONT) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

// `cut` is `head` or `tail`.
function fitted(text, cut, width, font) {
  let length = Math.min(text.length, 50);
  for (let found; (found = textWidth(cut(text, length), font)) > width; ) length = Math.floor((length * width) / found);
  return cut(text, length);
}

function twoLines(text, width) {
  const first = fitted(text, head, width);
  if (first === text) return [text];
  const space = text.lastIndexOf(" ", first.length - 1), cut = space > 0 ? space : first.length - 1;
  return [text.slice(0, cut), fitted(text.slice(cut).trim(), head, width)];
}
