// Draws the pictures that page.py laid out. What a box holds is drawn when the box is first opened.

const GAP = 24, LABEL_GAP = 76, PADDING = 20, CLOSED_WIDTH = 230; // In pixels.

function draw(picture, parent) {
  picture.element = add(parent, "g");
  for (const link of picture.links) {
    const far = !link.route && link.to.place[0] !== link.from.place[0] + 1;
    link.element = add(picture.element, "path", { class: `link ${link.kind}${far ? " far" : ""}` });
  }
  for (const box of picture.boxes) drawBox(box, picture.element);
  for (const link of picture.links.filter((link) => link.label.length)) {
    const width = (link.width = 14 + Math.max(...link.label.map((line) => textWidth(line, `600 ${SMALL_FONT}`))));
    link.tag = add(picture.element, "g", { class: `label ${link.kind}` });
    add(link.tag, "rect", { x: -width / 2, y: -16, width, height: 32, rx: 6 });
    link.label.forEach((line, at) => add(link.tag, "text", { y: 13 * at - 3 }, line));
  }
}

function drawBox(box, parent) {
  const said = [box.title, box.caption, box.reason].filter(Boolean).join(", ");
  const role = box.inside ? "group" : "button";
  const element = (box.element = add(parent, "g", { "data-name": box.name, tabindex: 0, role, "aria-label": said }));
  element.box = box;
  colour(element, box).classList.add("box");
  add(element, "title", {}, [box.name, box.reason].filter(Boolean).join("\n"));
  box.rect = add(element, "rect", { rx: box.kind === "port" ? 18 : 8 });
  const top = box.inside ? 21 : 16, room = (box.inside ? CLOSED_WIDTH : data.boxWidth) - 14;
  const title = fitted(box.title, head, room, box.kind === "port" ? SMALL_FONT : TITLE_FONT);
  box.heading = add(element, "text", { class: "title", y: top }, title);
  add(element, "text", { y: top + 15 }, fitted(box.caption, tail, room));
  if (box.ms) add(element, "text", { class: "time", x: room / 2 + 7, y: -4 }, milliseconds(box.ms));
  const note = shortReason(box) ?? box.outcome?.verdict, lines = note ? twoLines(note, room) : [];
  lines.forEach((line, at) => add(element, "text", { class: "note", y: top + 30 + 13 * at }, line));
  box.headHeight = top + (box.inside ? 29 : 22) + 14 * lines.length;
}

// Opens or closes boxes. One that is opened must come after those that hold it.
function setOpen(boxes, state) {
  const changed = new Set();
  for (const box of boxes.filter((box) => box.open !== state)) {
    if (!box.inside.element) draw(box.inside, box.element);
    box.open = box.element.classList.toggle("open", state);
    for (const each of [box, ...holders(box)]) changed.add(each);
  }
  const innermostFirst = [...changed].sort((a, b) => holders(b).length - holders(a).length);
  for (const box of innermostFirst) arrange(box.inside);
  arrange(root);
}

// Where a box is in the outermost picture. `x` is its centre.
function bounds(box) {
  let { x, y } = box;
  for (const holder of holders(box)) [x, y] = [x + holder.x - holder.inside.centre, y + holder.y + holder.headHeight];
  return { x, y, width: box.width, height: box.height };
}

// Gives the rows their heights, and lets each open box push its neighbours aside.
function arrange(picture) {
  const rows = [];
  for (const box of picture.boxes) {
    box.width = box.inside ? CLOSED_WIDTH : data.boxWidth;
    if (box.open) box.width = Math.max(box.width, box.inside.width + 2 * PADDING);
    box.height = box.headHeight + (box.open ? box.inside.height + PADDING : 0);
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
    if (box.inside) set(box.element, { "aria-expanded": box.open });
    if (box.inside) box.heading.textContent = `${box.open ? "▾" : "▸"} ${box.title}`;
    if (box.open) set(box.inside.element, { transform: `translate(${-box.inside.centre} ${box.headHeight})` });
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
