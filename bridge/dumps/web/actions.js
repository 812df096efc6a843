// What a person can do: select a box, open and close boxes, and step through matches.

let selected = null, matches = [], current = -1;
let marked = []; // Pairs of an element and a class that `mark` gave it.

// Outlines the selection and the matches. A closed box is outlined for the matches that it hides.
function mark() {
  for (const [element, name] of marked) element.classList.remove(name);
  const shownFor = (box) => holders(box).find((holder) => !holder.open) ?? box;
  marked = [
    ...matches.map((box) => [shownFor(box).element, "match"]),
    ...(current < 0 ? [] : [[shownFor(matches[current]).element, "current"]]),
    ...(selected ? [selected, ...selected.links] : []).map((part) => [part.element, "selected"]),
  ];
  for (const [element, name] of marked) element.classList.add(name);
}

function select(box) {
  selected = box;
  showDetails(box, { reveal, showUsers });
  mark();
}

function reveal(box) {
  if (!isShown(box)) setOpen(holders(box), true);
  select(box);
  centre(box);
}

function openBoxes(boxes, state) {
  setOpen(boxes, state);
  if (selected && !isShown(selected)) select(null);
  mark();
}

// The box's heading stays where it was, unless that would show nothing of the box.
function toggle(box) {
  const before = onScreen(box);
  openBoxes([box], !box.open);
  if (!box.open && view.scale < READABLE && wholeScale() > view.scale) {
    return wholeScale() >= READABLE ? fit() : centre(box); // The scale was chosen for what is now hidden.
  }
  const after = onScreen(box), tooWide = box.open && after.right - after.left > canvas.clientWidth;
  const { left, right } = tooWide ? onScreen(box.inside.boxes[0]) : after;
  const seen = (at, size) => (at >= 0 && at < size ? at : size / 3);
  const dx = seen((before.left + before.right) / 2, canvas.clientWidth) - (left + right) / 2;
  pan(dx, seen(before.top, canvas.clientHeight) - after.top);
  if (!tooWide) bringIntoView(box);
}

// As by a click on the box.
function activate(box) {
  select(box);
  if (box.inside) toggle(box);
  else bringIntoView(box); // The details may have taken its place.
}

function setMatches(boxes) {
  [matches, current] = [boxes ?? [], -1];
  showMatchList(boxes, chooseMatch);
  showCurrentMatch(current, matches.length);
  mark();
}

function chooseMatch(at) {
  current = at;
  showCurrentMatch(current, matches.length);
  reveal(matches[at]);
}

function stepMatch(step) {
  const from = current < 0 && step < 0 ? 0 : current;
  if (matches.length) chooseMatch((from + step + matches.length) % matches.length);
}

function clearMatches() {
  if (byId("found").contains(document.activeElement)) byId("search").focus();
  byId("search").value = "";
  setMatches(null);
}

function showBoxes(boxes) {
  byId("search").value = "";
  setMatches(boxes);
  stepMatch(1);
  // The list of matches takes room from the list that was clicked in.
  if (byId("contents").contains(document.activeElement)) document.activeElement.scrollIntoView({ block: "nearest" });
}

// The boxes that use a variable, those that assign it first.
function showUsers(key) {
  const use = (box) => box.variables.find(([each]) => each === key)?.[1];
  const assigns = (box) => use(box) === "assigned" && box.kind !== "weights";
  showBoxes(everything.filter((box) => !box.inside && use(box)).sort((a, b) => assigns(b) - assigns(a)));
}
