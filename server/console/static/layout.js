// Places boxes in rows, from the top down, and routes the edges between them. Geometry only.

const GAP_X = 20;
const GAP_Y = 52;
const LANE = 8;
const LOOP = 22;

/**
 * `boxes` are `{name, width, height}`, and get their `x` and `y`. `edges` are
 * `{source, target, labelWidth}`, and get `points`, from source to target, and `labelAt`.
 * Returns the size of it all.
 */
export function arrange(boxes, edges) {
  const cells = new Map(boxes.map((box) => [box.name, cell(box.width, box.height, box)]));
  const links = [];
  for (const edge of edges) {
    const [from, to] = [cells.get(edge.source), cells.get(edge.target)];
    if (from === to) from.margin = LOOP + edge.labelWidth;
    else links.push({ edge, from, to });
  }
  const rows = rank([...cells.values()], links);
  for (const link of links) passThrough(link, rows);
  const size = place(rows);
  for (const { box, x, y } of cells.values()) Object.assign(box, { x, y });
  for (const link of links) route(link);
  for (const edge of edges) if (edge.source === edge.target) loop(edge, cells.get(edge.source));
  return size;
}

const cell = (width, height, box) => ({
  width,
  height,
  box,
  margin: 0,
  row: 0,
  above: [],
  below: [],
});

/** Turns round the links that close a cycle, and puts each cell below all that lead to it. */
function rank(cells, links) {
  const [open, order] = [new Set(), []];
  function visit(from) {
    if (order.includes(from)) return;
    open.add(from);
    for (const link of links.filter((each) => each.from === from)) {
      if (open.has(link.to)) Object.assign(link, { from: link.to, to: from, backwards: true });
      else visit(link.to);
    }
    open.delete(from);
    order.unshift(from);
  }
  cells.forEach(visit);
  for (const from of order) {
    for (const { to } of links.filter((each) => each.from === from)) {
      to.row = Math.max(to.row, from.row + 1);
    }
  }
  const rows = [];
  for (const each of cells) (rows[each.row] ??= []).push(each);
  return rows;
}

/** Gives a link a lane of its own in each row that it passes, so that it crosses no box. */
function passThrough(link, rows) {
  link.cells = [link.from];
  for (let row = link.from.row + 1; row < link.to.row; row++) {
    const lane = cell(Math.max(LANE, link.edge.labelWidth), 0);
    rows[row].push(lane);
    link.cells.push(lane);
  }
  link.cells.push(link.to);
  link.hops = link.cells.slice(1).map((to, n) => ({ from: link.cells[n], to }));
  for (const hop of link.hops) {
    hop.from.below.push(hop);
    hop.to.above.push(hop);
  }
}

const middle = (each) => each.x + each.width / 2;

function place(rows) {
  const widthOf = (row) =>
    row.reduce((sum, each) => sum + each.width + each.margin + GAP_X, -GAP_X);
  const width = Math.max(...rows.map(widthOf));
  // Sitting under what leads to it keeps most edges from crossing.
  const pull = ({ above }) =>
    above.reduce((sum, { from }) => sum + middle(from), 0) / (above.length || 1);
  let y = 0;
  for (const row of rows) {
    row.sort((a, b) => pull(a) - pull(b));
    const height = Math.max(...row.map((each) => each.height));
    let x = (width - widthOf(row)) / 2;
    for (const each of row) {
      Object.assign(each, { x, y: y + (height - each.height) / 2, top: y, bottom: y + height });
      x += each.width + each.margin + GAP_X;
    }
    y += height + GAP_Y;
  }
  return { width, height: y - GAP_Y };
}

/** The hops that meet one side of a cell are spread along it, in the order of their far ends. */
function port(each, hops, hop, far) {
  const sorted = [...hops].sort((a, b) => middle(a[far]) - middle(b[far]));
  const step = Math.min(28, each.width / (hops.length + 1));
  return middle(each) + (sorted.indexOf(hop) - (hops.length - 1) / 2) * step;
}

function route({ edge, hops, cells, backwards }) {
  const points = hops.flatMap((hop) => {
    const { from, to } = hop;
    const [out, into] = [port(from, from.below, hop, "to"), port(to, to.above, hop, "from")];
    return [
      [out, from.y + from.height],
      [out, from.bottom],
      [into, to.top],
      [into, to.y],
    ];
  });
  const [[x1, y1], [x2, y2]] = points.slice(1, 3);
  const lane = cells.length > 2 && cells[1];
  edge.labelAt = lane ? [middle(lane), lane.y] : [(x1 + x2) / 2, (y1 + y2) / 2];
  edge.points = backwards ? points.reverse() : points;
}

function loop(edge, { x, y, width, height }) {
  const [side, level] = [x + width, y + height / 2];
  edge.loop = true;
  edge.points = [
    [side, level - 8],
    [side + LOOP, level - 14],
    [side + LOOP, level + 14],
    [side, level + 8],
  ];
  edge.labelAt = [side + LOOP + edge.labelWidth / 2, level];
}
