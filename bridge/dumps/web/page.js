// Connects the mouse and the keyboard to the actions, and shows the first view.

const STEP = 80, ZOOM = 1.4; // For one key press or button click.
const DRAG = 4; // A pointer that has moved more pixels than this is dragging, not clicking.

byId("search").oninput = ({ target }) => setMatches(search(target.value));
byId("search").onkeydown = ({ key, shiftKey }) => {
  if (key === "Enter") stepMatch(shiftKey ? -1 : 1);
};
byId("previous").onclick = () => stepMatch(-1);
byId("next").onclick = () => stepMatch(1);
byId("dismiss").onclick = () => select(null);
for (const [id, state] of [["expand", true], ["collapse", false]]) {
  byId(id).onclick = () => {
    openBoxes(containers, state);
    overview();
  };
}
byId("fit").onclick = fit;
byId("in").onclick = () => zoom(ZOOM);
byId("out").onclick = () => zoom(1 / ZOOM);

// The mouse.

let travelled = 0;
canvas.onpointerdown = (start) => {
  const { x, y } = view;
  travelled = 0;
  if (start.button !== 0) return;
  window.onpointermove = ({ clientX, clientY }) => {
    const [dx, dy] = [clientX - start.clientX, clientY - start.clientY];
    travelled = Math.max(travelled, Math.hypot(dx, dy));
    move(x + dx, y + dy);
  };
};
window.onpointerup = window.onpointercancel = () => {
  window.onpointermove = null;
};
canvas.onclick = ({ target, clientY }) => {
  if (travelled > DRAG) return;
  const box = target.closest(".box")?.box ?? null;
  const y = clientY - canvas.getBoundingClientRect().top;
  // Only its heading closes an open box: a click that misses a node must not hide them all.
  if (!box || (box.open && y > onScreen(box).top + box.headHeight * view.scale)) select(box);
  else activate(box);
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  if (!event.ctrlKey && !event.metaKey) pan(-event.deltaX, -event.deltaY);
  else zoom(Math.exp(-clamp(event.deltaY, -25, 25) / 100), event.clientX - left, event.clientY - top);
}, { passive: false });

// The keyboard. Tab goes from box to box, in reading order.

const KEYS = new Map([
  ["/", () => byId("search").select()],
  ["g", () => (selected?.element ?? canvas).focus()],
  ["d", () => byId("details").focus()],
  ["+", () => zoom(ZOOM)],
  ["=", () => zoom(ZOOM)],
  ["-", () => zoom(1 / ZOOM)],
  ["0", fit],
  ["ArrowLeft", () => pan(STEP, 0)],
  ["ArrowRight", () => pan(-STEP, 0)],
  ["ArrowUp", () => pan(0, STEP)],
  ["ArrowDown", () => pan(0, -STEP)],
]);

function actionFor({ key, target }) {
  if (key === "Escape") return byId("found").hidden ? () => select(null) : clearMatches;
  if (target === byId("search")) return null;
  if (key.startsWith("Arrow") && target.closest("aside")) return null; // There they scroll the panel.
  if ((key === "Enter" || key === " ") && canvas.contains(target) && target.box) return () => activate(target.box);
  return KEYS.get(key);
}

document.addEventListener("keydown", (event) => {
  const action = event.ctrlKey || event.metaKey || event.altKey ? null : actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
document.addEventListener("focusin", ({ target }) => {
  if (!canvas.contains(target) || !target.box || !target.matches(":focus-visible")) return;
  if (view.scale < TOO_SMALL) centre(target.box);
  bringIntoView(target.box);
});

// The first view.

view.onchange = () => {
  showCloseButtons(toggle);
  showTags(reveal);
};
new ResizeObserver(view.onchange).observe(canvas);
window.onresize = () => {
  if (selected && !selected.open) bringIntoView(selected);
};
document.title = `${data.title} · tfbridge`;
byId("title").textContent = data.title;
byId("headline").textContent = outcome.headline;
byId("status").textContent = outcome.status;
showContents({ reveal, showBoxes, showUsers });
draw(root, byId("world"));
if (data.index) set(byId("index"), { href: data.index }).hidden = false;
window.onpagehide = remember;
if (!restore()) {
  setOpen(clusters.length ? holders(clusters[0]) : [], true);
  overview();
}
