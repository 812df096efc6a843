// What is written beside and over the picture. The callers say what a click does.

const LISTED = 100; // Entries in one list. A button shows more.
const SLOWEST = 8;
const TOO_SMALL = 0.6; // Below this scale text cannot be read, and tags name the clusters, loops and branches.

function entry(parent, box, text, notes, action) {
  const button = colour(add(parent, "button", { type: "button" }, text), box);
  for (const note of notes.filter(Boolean)) add(button, "small", {}, note);
  button.onclick = action;
  return button;
}

// Adds items to a list, some at a time.
function addSome(list, items, addOne, start = 0) {
  const added = items.slice(start, start + LISTED).map((item, at) => addOne(list, item, start + at));
  const left = items.length - start - LISTED;
  if (left > 0) {
    const more = add(list, "button", { class: "more" }, `Show more (${left} left)`);
    more.onclick = () => {
      more.remove();
      addSome(list, items, addOne, start + LISTED)[0].focus();
    };
  }
  return added;
}

function fillSection(id, heading, items, addOne) {
  const section = byId(id);
  section.hidden = !items.length;
  section.querySelector("h2").textContent = heading;
  addSome(section.querySelector("div"), items, addOne);
}

// `uses` are pairs of a variable's key and how it is used. The assigned ones come first.
function sortedUses(uses) {
  const name = ([key]) => variables.get(key).name, assigned = ([, use]) => use === "assigned";
  return [...uses].sort((a, b) => assigned(b) - assigned(a) || name(a).localeCompare(name(b), "en", { numeric: true }));
}

function describeUses(uses) {
  const sizes = uses.map(([key]) => variables.get(key).bytes);
  const assigned = uses.filter(([, use]) => use === "assigned").length;
  const size = sizes.includes(null) ? [] : [bytes(sizes.reduce((sum, each) => sum + each, 0))];
  return [counted(uses.length, "variable"), `${assigned} assigned`, ...size].join(" · ");
}

function variableEntry(list, [key, use], showUsers) {
  const { name, type } = variables.get(key), kind = use === "assigned" ? "assignment" : "weights";
  const button = entry(list, { kind }, name, [], () => showUsers(key));
  button.classList.add("variable");
  add(add(button, "small", {}, `${type} `), use === "assigned" ? "strong" : "span", {}, use);
  return button;
}

function showContents({ reveal, showBoxes, showUsers }) {
  const boxEntry = (list, box) => {
    const notes = box.kind === "cluster" ? [box.caption, box.outcome?.verdict] : [shortReason(box) ?? "offloaded whole"];
    return entry(list, box, fullTitle(box), notes, () => reveal(box));
  };
  const blocks = containers.filter((box) => box.kind !== "cluster");
  const timed = everything.filter((box) => box.ms).sort((a, b) => b.ms - a.ms).slice(0, SLOWEST);
  byId("timing").textContent = outcome.timing ?? "";
  fillSection("slowest", "Slowest, for each call", timed, (list, box) => {
    const button = entry(list, box, box.title, [], () => reveal(box));
    add(button, "span", {}, milliseconds(box.ms));
    if (box.kind !== "cluster") add(button, "small", {}, box.name);
    return button;
  });
  fillSection("clusters", counted(clusters.length, "cluster"), clusters, boxEntry);
  fillSection("blocks", "Loops and branches", blocks, boxEntry);
  fillSection("reasons", "Left in TensorFlow", reasons, (list, { reason, boxes, ops, cause }) => {
    const note = `${counted(ops.length, "node")}: ${head([...new Set(ops)].join(", "), 80)}`;
    const text = cause ? `So ${reason.split(", since")[0]}` : reason;
    const button = entry(list, boxes[0], text, [note], () => showBoxes(boxes));
    button.classList.toggle("follows", Boolean(cause));
    return button;
  });
  const uses = sortedUses([...variables].map(([key, { use }]) => [key, use]));
  fillSection("variables", describeUses(uses), uses, (list, use) => variableEntry(list, use, showUsers));
}

function showDetails(box, { reveal, showUsers }) {
  const panel = byId("details"), body = panel.querySelector("div");
  const hadFocus = panel.contains(document.activeElement);
  body.replaceChildren();
  panel.hidden = !box;
  if (hadFocus) (box ? panel : canvas).focus();
  if (!box) return;
  panel.scrollTop = 0;
  add(body, "h3", {}, box.title);
  add(body, "p", {}, box.kind === "cluster" ? box.caption : box.name);
  const addFacts = (facts) => {
    const list = add(body, "dl");
    for (const [term, text] of facts) {
      add(list, "dt", {}, term);
      add(list, "dd", {}, text);
    }
  };
  const addList = (heading, items, addOne) => {
    if (!items.length) return;
    add(body, "h2", {}, heading);
    addSome(add(body, "div"), items, addOne);
  };
  addFacts([
    ...(box.reason ? [["stays in TensorFlow", box.reason]] : []),
    ...(box.ms ? [["time for each call", milliseconds(box.ms)]] : []),
    ...(box.outcome?.facts ?? []),
    ...holders(box).map((holder) => [`in ${holder.kind}`, holder.name]),
  ]);
  const uses = sortedUses(box.variables);
  addList(describeUses(uses), uses, (list, use) => variableEntry(list, use, showUsers));
  addFacts(box.facts);
  const neighbour = (list, other) => entry(list, other, other.title, [other.caption], () => reveal(other));
  addList("Comes from", box.links.filter((link) => link.to === box).map((link) => link.from), neighbour);
  addList("Goes to", box.links.filter((link) => link.from === box).map((link) => link.to), neighbour);
}

// `boxes` is null when nothing is being looked for.
function showMatchList(boxes, choose) {
  const list = byId("found").querySelector("div");
  byId("found").hidden = !boxes;
  list.replaceChildren();
  addSome(list, boxes ?? [], (list, box, at) => entry(list, box, box.title, [box.name], () => choose(at)));
}

// `current` is -1 until a match has been chosen.
function showCurrentMatch(current, count) {
  const panel = byId("found"), list = panel.querySelector("div"), total = counted(count, "match", "matches");
  panel.querySelector("h2").textContent = current < 0 ? total : `${current + 1} of ${total}`;
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  while (list.querySelector(".more") && current >= list.children.length - 1) {
    const focused = document.activeElement;
    list.lastChild.click();
    focused.focus();
  }
  if (current >= 0) set(list.children[current], { "aria-current": true }).scrollIntoView({ block: "nearest" });
}

// A button to close each open box that is in view. Those whose heading is out of sight come first.
function showCloseButtons(close) {
  const bar = byId("opened"), boxes = containers.filter((box) => box.open && isShown(box) && isInView(box));
  boxes.reverse().sort((a, b) => isHeadingInView(a) - isHeadingInView(b));
  const same = boxes.length === bar.children.length && boxes.every((box, at) => bar.children[at].box === box);
  if (same) return;
  if (bar.contains(document.activeElement)) canvas.focus();
  bar.replaceChildren();
  for (const box of boxes) entry(bar, box, `Close ${head(fullTitle(box), 32)}`, [], () => close(box)).box = box;
}

function showTags(reveal) {
  const layer = byId("tags"), placed = [], [WIDTH, HEIGHT] = [150, 24];
  layer.replaceChildren();
  if (!canvas.classList.toggle("distant", view.scale < TOO_SMALL)) return;
  for (const box of new Set([...clusters, ...containers].filter((box) => isShown(box) && isInView(box)))) {
    const { left, right, top } = onScreen(box), x = (left + right) / 2, y = Math.max(top, 0);
    if (placed.some((other) => Math.abs(other.x - x) < WIDTH && Math.abs(other.y - y) < HEIGHT)) continue;
    placed.push({ x, y });
    const tag = entry(layer, box, head(fullTitle(box), 22), [], () => reveal(box));
    Object.assign(set(tag, { tabindex: -1 }).style, { left: `${x}px`, top: `${y}px` });
  }
}
