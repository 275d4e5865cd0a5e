// A graph, drawn as nodes and edges. Of one too large for the window, the part around one node.

const part = { centre: null, lines: [] };
const SPACING = 16; // Between two boxes, at the least.
const areaOfNode = () => (BOX.width + SPACING) * (BOX.height + SPACING);

// Each node's distance from `start`, nearest first, among those that are `allowed`.
function distancesFrom(start, most, allowed = () => true) {
  const distances = new Map([[start, 0]]);
  for (const [node, distance] of distances) {
    for (const other of node.links) {
      if (distances.size < most && !distances.has(other) && allowed(other)) distances.set(other, distance + 1);
    }
  }
  return distances;
}

// Moves each pair of nodes towards their distance in the graph, by ever smaller steps (Zheng,
// Pawar and Goodman, "Graph Drawing by Stochastic Gradient Descent"). It sets `u` and `v`.
function embed(members) {
  let seed = 1;
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const pairs = members.flatMap((a, at) => {
    const distances = distancesFrom(a, Infinity, isShown);
    return members.slice(0, at).map((b) => ({ a, b, distance: distances.get(b), order: random() }));
  });
  const longest = mostOf(pairs, ({ distance }) => distance ?? 0) + 1;
  pairs.sort((a, b) => a.order - b.order);
  for (const node of members) [node.u, node.v] = [random(), random()];
  for (let step = longest ** 2; step > 0.02; step *= 0.85) {
    for (const { a, b, distance } of pairs) {
      const [du, dv] = [a.u - b.u, a.v - b.v];
      const now = Math.hypot(du, dv) || 1;
      // Two nodes with no path between them keep clear of each other, and only drift together.
      const [goal, weight] = distance ? [distance, distance ** -2] : [1.5, now < 1.5 ? 1 : 0.3 / longest ** 2];
      const pull = (Math.min(1, step * weight) * (1 - goal / now)) / 2;
      [a.u, a.v, b.u, b.v] = [a.u - pull * du, a.v - pull * dv, b.u + pull * du, b.v + pull * dv];
    }
  }
  // Turned so that it is longest along u.
  const sum = (measure) => pairs.reduce((total, { a, b }) => total + measure(a.u - b.u, a.v - b.v), 0);
  const angle = Math.atan2(sum((u, v) => 2 * u * v), sum((u, v) => u * u - v * v)) / 2;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  for (const node of members) [node.u, node.v] = [cos * node.u + sin * node.v, cos * node.v - sin * node.u];
}

// Stretches the embedding over the picture, and pushes boxes apart. If they jam, it grows longer.
function layOutGraph(width, room) {
  const margin = { x: BOX.width / 2 + 10, y: BOX.height / 2 + 18 };
  const size = { x: width, y: Math.max(room, (1.5 * drawingOrder.length * areaOfNode()) / width) };
  const within = (axis, at) => Math.max(margin[axis], Math.min(size[axis] - margin[axis], at));
  for (let tries = 0, jammed = true; jammed && tries < 8; tries++) {
    if (tries) size.y *= 1.3;
    const keys = size.x > size.y ? { x: "u", y: "v" } : { x: "v", y: "u" };
    for (const [axis, key] of Object.entries(keys)) {
      const along = drawingOrder.map((node) => node[key]);
      const [low, high] = [Math.min(...along), Math.max(...along)];
      const scale = Math.min((size[axis] - 2 * margin[axis]) / (high - low || 1), 4 * BOX.width);
      for (const node of drawingOrder) node[axis] = size[axis] / 2 + (node[key] - (low + high) / 2) * scale;
    }
    for (let pass = 0; jammed && pass < 200; pass++) jammed = pushApart(within);
  }
  Object.assign(layout, { width, height: size.y });
}

// Says whether any two boxes were too close.
function pushApart(within) {
  let pushed = false;
  drawingOrder.forEach((a, at) => {
    for (const b of drawingOrder.slice(0, at)) {
      const lack = { x: BOX.width + SPACING - Math.abs(a.x - b.x), y: BOX.height + SPACING - Math.abs(a.y - b.y) };
      if (lack.x < 2 || lack.y < 2) continue;
      const axis = lack.x < lack.y ? "x" : "y";
      const shift = ((a[axis] < b[axis] ? -1 : 1) * (lack[axis] + 1)) / 2;
      [a[axis], b[axis], pushed] = [within(axis, a[axis] + shift), within(axis, b[axis] - shift), true];
    }
  });
  return pushed;
}

// From the rim of one box to the rim of the other.
function straight(from, to) {
  if (from === to) return `M${from.x + 4},${from.y - BOX.height / 2} c14,-20 -22,-20 -8,0`;
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const rim = 1 / Math.cbrt(Math.abs(dx / (BOX.width / 2 + 1)) ** 3 + Math.abs(dy / (BOX.height / 2 + 1)) ** 3);
  return `M${from.x + rim * dx},${from.y + rim * dy} L${to.x - rim * dx},${to.y - rim * dy}`;
}

function showPart(centre) {
  const fitting = (viewport.clientWidth * innerHeight) / (4.5 * areaOfNode());
  const most = Math.round(Math.max(32, Math.min(fitting, 150)));
  const focused = document.activeElement;
  buildDrawing(nodes.length <= most ? nodes : [...distancesFrom(centre, most).keys()]);
  embed(drawingOrder);
  for (const node of drawingOrder) node.view.box.classList.toggle("cut", !node.links.every(isShown));
  part.centre = centre;
  part.lines = graph.lines.filter(({ from, to }) => isShown(from) && isShown(to)).map((line) => {
    const path = add(byId("edges"), "path", line.arrow ? { "marker-end": "url(#arrow)" } : {});
    return { ...line, path, label: line.given !== undefined && add(byId("edges"), "text", {}, line.given) };
  });
  byId("part").hidden = drawingOrder.length === nodes.length;
  const vertices = drawingOrder.filter(({ index }) => index < graph.count).length;
  byId("part").replaceChildren(`${vertices} of ${counted(graph.count, "node")}, around `, nameOf(centre, centre.label), ". Select or find another to move.");
  layout.width = 0;
  placeDrawing();
  drawValues();
  drawSelection();
  markMatches();
  if (focused.isConnected) focused.focus({ preventScroll: true });
}

function placeGraphLines() {
  for (const { from, to, path, label } of part.lines) {
    path.setAttribute("d", straight(from, to));
    if (label) label.setAttribute("transform", `translate(${(from.x + to.x) / 2} ${(from.y + to.y) / 2})`);
  }
  drawPointers();
}

// The tree: an arrow from each node to its parent. A node that is its own has a loop.
function drawPointers() {
  byId("pointers").replaceChildren();
  for (const node of isTree ? drawingOrder : []) {
    const status = node.status[state.row];
    for (const parent of parentsOf(node, state.row).filter(isShown)) {
      const look = { class: status, d: straight(node, parent), "marker-end": `url(#arrow-${status})` };
      add(add(byId("pointers"), "path", look), "title", {}, `${node.name}'s parent is ${parent.name}`);
    }
  }
}

// The nearest node that lies more in this direction than to either side of it.
function nearestTowards(node, axis, sign) {
  const ahead = (other) => sign * (other[axis] - node[axis]);
  const distance = (other) => Math.hypot(other.x - node.x, other.y - node.y);
  const cost = (other) => 3 * distance(other) - 2 * ahead(other);
  return drawingOrder.filter((other) => ahead(other) > 0).sort((a, b) => cost(a) - cost(b))[0];
}
