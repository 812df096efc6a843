// The graph as page.py wrote it (see boxes.py), and what happened when it ran.

const data = JSON.parse(byId("data").textContent), outcome = JSON.parse(byId("outcome").textContent);
const root = data.picture, variables = new Map(data.variables), outcomes = new Map(outcome.clusters);
const times = new Map(outcome.times), typesSeen = new Map(outcome.types);
const everything = []; // Every box, in reading order. A box comes before those that it holds.
const HUES = [28, 350, 48, 315, 10, 70, 290, 195];

function index(picture, parent) {
  for (const box of picture.boxes) Object.assign(box, { parent, links: [], open: false });
  for (const link of picture.links) {
    [link.from, link.to] = [picture.boxes[link.source], picture.boxes[link.target]];
    if (typesSeen.has(link.tensor)) link.label[0] = typesSeen.get(link.tensor);
    link.from.links.push(link);
    link.to.links.push(link);
  }
  picture.boxes.sort((a, b) => a.place[0] - b.place[0] || a.place[1] - b.place[1]);
  for (const box of picture.boxes) {
    const contents = box.inside ? [] : [...box.facts.flat(), ...box.variables.map(([key]) => variables.get(key).name)];
    box.words = [box.name, box.title, box.reason ?? "", ...contents].join("\n").toLowerCase();
    if (box.kind === "cluster") box.outcome = outcomes.get(box.name);
    if (box.kind !== "port") box.ms = times.get(box.name);
    addTypesSeen(box);
    everything.push(box);
    if (box.inside) index(box.inside, box);
  }
}

// Some shapes are known only once the graph has run.
function addTypesSeen(box) {
  if (box.kind === "port" && typesSeen.has(box.name)) {
    box.title = `${box.title.split(" ")[0]} ${typesSeen.get(box.name).split(" ")[0]}`;
    box.facts = [["tensor, when it ran", typesSeen.get(box.name)]];
  }
  for (const [tensor, type] of box.kind === "port" ? [] : typesSeen) {
    if (tensor.split(":")[0] === box.name) box.facts.push([`${tensor}, when it ran`, type]);
    for (const fact of box.facts.filter(([term]) => term === `in ${tensor}` || term === `out ${tensor}`)) {
      fact[1] = type + fact[1].slice(fact[1].lastIndexOf("]") + 1);
    }
  }
}

// The boxes of each reason. The commonest comes first, with those that follow from it, and they share a colour.
function groupByReason() {
  const groups = new Map();
  for (const box of everything.filter((box) => box.reason)) {
    if (!groups.has(box.reason)) groups.set(box.reason, { reason: box.reason, boxes: [], ops: [] });
    groups.get(box.reason).boxes.push(box);
    groups.get(box.reason).ops.push(...box.ops);
  }
  const reasonOf = new Map(everything.filter((box) => box.reason).map((box) => [box.name, box.reason]));
  for (const group of groups.values()) group.cause = groups.get(reasonOf.get(group.boxes[0].cause));
  const all = [...groups.values()], causes = all.filter(({ cause }) => !cause || cause.cause);
  const families = causes.map((first) => [first, ...all.filter((each) => each.cause === first && !first.cause)]);
  const size = (family) => family.reduce((sum, { ops }) => sum + ops.length, 0);
  families.sort((a, b) => size(b) - size(a)).forEach((family, at) => {
    for (const box of family.flatMap(({ boxes }) => boxes)) box.hue = HUES[at % HUES.length];
  });
  return families.flat();
}

// The boxes that hold a box, the outermost first.
const holders = (box) => (box.parent ? [...holders(box.parent), box.parent] : []);
const isShown = (box) => holders(box).every((holder) => holder.open);
const fullTitle = (box) => (box.kind === "cluster" ? box.title : `${box.title} ${box.name}`);
// A reason is worded for a node. Of a loop itself, "its loop stays" would mean another one.
const shortReason = (box) => (box.inside ? box.reason?.replace(/^its (loop or branch|loop|branch) /, "") : box.reason);

function search(text) {
  const query = text.trim().toLowerCase();
  // A node comes before the box of the weights that it reads.
  const rank = ({ name, kind }) => (name.toLowerCase() === query ? 0 : kind === "weights" ? 2 : 1);
  return query ? everything.filter((box) => box.words.includes(query)).sort((a, b) => rank(a) - rank(b)) : null;
}

index(root, null);
const reasons = groupByReason();
const containers = everything.filter((box) => box.inside);
const clusters = containers.filter((box) => box.kind === "cluster");
