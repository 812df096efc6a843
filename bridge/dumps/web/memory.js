// Keeps the view through a reload. A browser may refuse a file its storage, and the page then starts afresh.

const MEMORY = `tfbridge ${location.pathname} ${everything.length}`;

function remember() {
  const { x, y, scale } = view, open = everything.flatMap((box, at) => (box.open && isShown(box) ? [at] : []));
  const state = { x, y, scale, open, selected: everything.indexOf(selected), query: byId("search").value };
  try {
    sessionStorage.setItem(MEMORY, JSON.stringify(state));
  } catch {}
}

// Returns whether there was a view to restore.
function restore() {
  let state = null;
  try {
    state = JSON.parse(sessionStorage.getItem(MEMORY));
  } catch {}
  if (!state) return false;
  setOpen(state.open.map((at) => everything[at]), true);
  byId("search").value = state.query;
  setMatches(search(state.query));
  select(everything[state.selected] ?? null);
  move(state.x, state.y, state.scale);
  return true;
}
