// The graph as page.py wrote it (see boxes.py), and what happened when it ran.

const data = JSON.parse(byId("data").textContent), outcome = JSON.parse(byId("outcome").textContent);
const root = data.picture, variables = new Map(data.variables), outcomes = new Map(outcome.clusters);
const everything = []; // Every box, in reading order. A box comes before those that it holds.
const HUES = [28, 350, 48, 315, 10, 70, 290, 195];

function index(picture, parent) {
  for (const box of picture.boxes) Object.assign(box, { parent, links: [], open: false });
  for (const link of picture.links) {
    [link.from, link.to] = [picture.boxes[link.source], picture.boxes[link.target]];
    link.from.links.push(link);
    link.to.links.push(link);
  }
  picture.boxes.sort((a, b) => a.place[0] - b.place[0] || a.place[1] - b.place[1]);
  for (const box of picture.boxes) {
    const contents = box.inside ? [] : [...box.facts.flat(), ...box.variables.map(([key]) => variables.get(key).name)];
    box.words = [box.name, box.title, box.reason ?? "", ...contents].join("\n").toLowerCase();
    if (box.kind === "cluster") box.outcome = outcomes.get(box.name);
    everything.push(box);
    if (box.inside) index(box.inside, box);
  }
}

// The boxes of each reason, the commonest reason first. Each reason gets a colour.
function groupByReason() {
  const groups = new Map();
  for (const box of everything.filter((box) => box.reason)) {
    if (!groups.has(box.reason)) groups.set(box.reason, { reason: box.reason, boxes: [], ops: [] });
    groups.get(box.reason).boxes.push(box);
    groups.get(box.reason).ops.push(...box.ops);
  }
  const sorted = [...groups.values()].sort((a, b) => b.ops.length - a.ops.length);
  sorted.forEach(({ boxes }, at) => boxes.forEach((box) => (box.hue = HUES[at % HUES.length])));
  return sorted;
}

// The boxes that hold a box, the outermost first.
const holders = (box) => (box.parent ? [...holders(box.parent), box.parent] : []);
const isShown = (box) => holders(box).every((holder) => holder.open);
const fullTitle = (box) => (box.kind === "cluster" ? box.title : `${box.title} ${box.name}`);
// A reason is worded for a node. Of a loop itself, "its loop stays" would mean another one.
const shortReason = (box) => (box.inside ? box.reason?.replace(/^its (loop or branch|loop|branch) /, "") : box.reason);

function search(text) {
  const query = text.trim().toLowerCase(), named = (box) => box.name.toLowerCase() === query;
  return query ? everything.filter((box) => box.words.includes(query)).sort((a, b) => named(b) - named(a)) : null;
}

index(root, null);
const reasons = groupByReason();
const containers = everything.filter((box) => box.inside);
const clusters = containers.filter((box) => box.kind === "cluster");
