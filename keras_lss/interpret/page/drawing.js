// Where each box goes: in the cell that the task gives it, or else in a band for its depth, which
// is wrapped into lines that fit the window.

const mostOf = (items, measure) => items.reduce((most, item) => Math.max(most, measure(item)), 0);
const longestGlyph = isTree ? 0 : mostOf([...new Set(nodes.map(glyphsOf))], (glyphs) => mostOf(glyphs, ({ length }) => length));
const widestValue = 10 * longestGlyph + 13; // Bold digits and a mark.
const givenText = ({ given }) => (given ? `${isPlaced ? "" : "in: "}${inBox(given)}` : "");
const kindOf = (node) => node.gate?.kind ?? (node.input ? "input" : givenText(node));
const hasKinds = nodes.some(kindOf);
const BOX = {
  width: Math.ceil(Math.max(netlist ? 46 : graph ? 22 : 38, widestValue, mostOf([...labels, ...nodes.map(kindOf)], widthOf))) + (graph ? 12 : 8),
  height: (isTree ? 26 : 40) + (hasKinds ? 14 : 0) + (trace.symbols ? 12 : 0),
};
const GAP = { x: 7, y: netlist ? 16 : 10, depth: 22, edge: 20 };
const CELL = { least: 10 + 8 * longestGlyph, most: 64 };

// Nodes stand near their operands. The order holds at every width, so it is also that of Tab.
const bands = [];
for (const node of nodes) (bands[isPlaced || !hasDepths ? 0 : node.depth] ??= []).push(node);
bands.forEach((band) => {
  const above = (node) => node.operands.filter(({ depth }) => depth < node.depth);
  const pull = (node) => above(node).reduce((sum, { share }, _, all) => sum + share / all.length, 0);
  band.sort((a, b) => (isPlaced ? a.place[1] - b.place[1] || a.place[0] - b.place[0] : pull(a) - pull(b)));
  band.forEach((node, rank) => (node.share = (rank + 0.5) / band.length));
});
let drawingOrder = []; // The nodes that have a box.

const layout = { width: 0, height: 0, left: 0, narrow: false, lines: [] };

// Cells are as large as lets the whole grid be seen. If they would be too small, it scrolls.
function layOutCells(width, room) {
  const [columns, rows] = [0, 1].map((axis) => mostOf(nodes, ({ place }) => place[axis]) + 1);
  const fitting = Math.min((width - GAP.edge) / columns, (room - GAP.edge) / rows, CELL.most);
  const side = Math.max(CELL.least, Math.floor(fitting));
  const left = Math.max(GAP.edge, width - columns * side) / 2;
  BOX.width = BOX.height = side - 1;
  const lines = [];
  for (const node of drawingOrder) {
    if (node.place[1] !== lines.at(-1)?.[0].place[1]) lines.push([]);
    lines.at(-1).push(node);
    const [x, y] = node.place.map((along) => (along + 0.5) * side);
    Object.assign(node, { x: Math.round(left + x), y: Math.round(GAP.edge / 2 + y), line: lines.length - 1 });
  }
  Object.assign(layout, { width, height: rows * side + GAP.edge, left, lines });
}

// Gives each node its centre, x and y, and the index of its line.
function layOut(width) {
  const narrow = width < 560;
  const left = hasDepths ? (narrow ? 14 : 50) + 7 * String(bands.length - 1).length : 8; // For the depths.
  const isSequence = !hasDepths; // It runs on from line to line, like text.
  const room = width - left - 8;
  const perLine = Math.max(1, Math.floor(room / (BOX.width + GAP.x)));
  const evenShare = (band) => Math.ceil(band.length / Math.ceil(band.length / perLine));
  const widest = Math.max(...bands.flatMap(evenShare));
  const stepX = Math.min(BOX.width + (isSequence ? GAP.x : 56), room / widest);

  const lines = [];
  let y = GAP.edge + BOX.height / 2;
  bands.forEach((band) => {
    const evenly = evenShare(band);
    for (let start = 0; start < band.length; start += evenly) {
      const line = band.slice(start, start + evenly);
      line.forEach((node, column) => {
        const x = Math.round(left + room / 2 + (column - ((isSequence ? evenly : line.length) - 1) / 2) * stepX);
        Object.assign(node, { x, y, line: lines.length });
      });
      lines.push(line);
      y += BOX.height + GAP.y;
    }
    y += GAP.depth;
  });
  const height = drawingOrder.at(-1).y + BOX.height / 2 + GAP.edge + 8;
  Object.assign(layout, { width, height, left, narrow, lines });
}

// The shape of a line between two boxes, as an SVG path. Lines into one node take different
// lanes (0, 1, 2…), so that none hides another.

function curve(from, to, lane) {
  if (isPlaced && from !== to) return `M${from.x},${from.y} L${to.x},${to.y}`;
  const side = lane % 2 ? 1 : -1;
  const shift = side * Math.min(4 + 8 * Math.floor(lane / 2), BOX.width / 2 - 6);
  const [x0, x1] = [from.x + shift, to.x + shift];
  const down = to.line >= from.line ? 1 : -1;
  const y0 = from.y + (down * BOX.height) / 2;
  if (from === to) return `M${x0 + 7},${y0} c4,${18 + lane} -18,${18 + lane} -14,0`;
  if (from.line === to.line) {
    const low = y0 + 20 + 3 * lane;
    return `M${x0},${y0} C${x0},${low} ${x1},${low} ${x1},${y0}`;
  }

  const y1 = to.y - (down * BOX.height) / 2;
  const span = Math.abs(to.line - from.line);
  if (span === 1 || Math.abs(to.x - from.x) > BOX.width / 2) {
    const bend = down * Math.min(40, Math.abs(y1 - y0) * 0.7);
    return `M${x0},${y0} C${x0},${y0 + bend} ${x1},${y1 - bend} ${x1},${y1}`;
  }

  // Straight on, it would run under the boxes between. The longer it is, the wider it bows.
  const clear = to.x + side * (BOX.width / 2 + 8);
  const room = Math.max(0, side > 0 ? layout.width - 4 - clear : clear - layout.left);
  const reach = span + 1.5 * Math.floor(lane / 2);
  const x = clear + (side * Math.min(room, 260) * reach) / (reach + 14);
  const middle = (y0 + y1) / 2;
  return `M${x0},${y0} Q${x},${y0 + 8 * down} ${x},${middle} Q${x},${y1 - 8 * down} ${x1},${y1}`;
}

// The circuit: a button for each node, over the lines to its operands.

const HEAD_COLOURS = ["#7b3fb5", "#a85a00", "#00788a", "#c2307f", "#4f7a00", "#3550c8"];
function headColour(head) {
  const heads = trace.attention[0].length;
  if (heads <= HEAD_COLOURS.length) return HEAD_COLOURS[head];
  return `hsl(${Math.round((360 * head) / heads)} 85% ${head % 2 ? 26 : 42}%)`;
}
const viewport = document.querySelector("main");

let viewportHeight = 0; // As of the last resize.

const isShown = (node) => Boolean(node.view?.box.isConnected);

function boxFor(node) {
  const box = add(byId("nodes"), "button", { class: "node empty", title: node.name });
  for (const role of ["hidden", "input", "output", "source", "edge"]) box.classList.toggle(role, Boolean(node[role]));
  for (const shade of ["light", "dark"]) box.classList.toggle(shade, node.shade === shade);
  box.classList.toggle("no-answer", !node.scored && !node.isBare);
  box.classList.toggle("faulted", node.injected.length > 0);
  box.addEventListener("click", () => select(state.selected === node ? null : node));
  if (!isPlaced) add(box, "bdi", { class: "name" }, node.label);
  if (isPlaced ? kindOf(node) : hasKinds) add(box, "span", { class: "kind" }, kindOf(node));
  return {
    box,
    value: !isTree && !node.isBare && add(box, "span", { class: "value" }),
    symbol: trace.symbols && add(box, "span", { class: "symbol" }),
    bar: !node.isBare && add(box, "span", { class: "confidence" }),
    edges: node.operands.map(() => add(byId("edges"), "path")),
    shown: { status: "empty" },
  };
}

function buildDrawing(members) {
  drawingOrder = members;
  viewport.classList.toggle("cells", isPlaced);
  viewport.classList.toggle("graph", Boolean(graph));
  byId("edges").classList.toggle("dense", !graph && members.length > 8 * bands.length);
  for (const id of ["nodes", "edges"]) byId(id).replaceChildren();
  for (const node of members) byId("nodes").append((node.view ??= boxFor(node)).box);
}

// Lays out for the present width, and keeps the same part of the circuit in view.
function placeDrawing() {
  const heightBefore = viewportHeight;
  viewportHeight = viewport.clientHeight;
  if (viewport.clientWidth === layout.width && (!(isPlaced || graph) || viewportHeight === heightBefore)) return;
  const anchor = [state.selected, ...drawingOrder].find((node) => node && isShown(node) && isWithin(node, heightBefore));
  const offset = anchor && anchor.y - viewport.scrollTop;

  (graph ? layOutGraph : isPlaced ? layOutCells : layOut)(viewport.clientWidth, viewportHeight);
  byId("circuit").style.setProperty("--box-width", `${BOX.width}px`);
  byId("circuit").style.setProperty("--box-height", `${BOX.height}px`);
  byId("circuit").style.height = `${layout.height}px`;
  byId("depths").replaceChildren();
  bands.forEach(([first], depth) => {
    if (!hasDepths || isPlaced) return;
    const label = add(byId("depths"), "span", { class: "depth" });
    label.textContent = layout.narrow ? depth : `depth ${depth}`;
    label.style.top = `${first.y}px`;
  });
  for (const node of drawingOrder) {
    node.view.box.style.left = `${node.x - BOX.width / 2}px`;
    node.view.box.style.top = `${node.y - BOX.height / 2}px`;
    node.view.edges.forEach((edge, slot) => edge.setAttribute("d", curve(node.operands[slot], node, slot)));
  }
  if (graph) placeGraphLines();
  drawAttention();
  if (anchor) viewport.scrollTop = anchor.y - offset;
  if (anchor && anchor === state.selected) reveal([anchor]);
}

function drawValues() {
  const { row } = state;
  for (const node of drawingOrder) {
    const { box, value, symbol, bar, shown } = node.view;
    const now = {
      status: node.scored ? node.status[row] : "unscored",
      value: node.values[row],
      symbol: node.symbols?.[row],
      injected: node.injected.includes(row),
      wrongParts: wrongParts(node, row),
      confidence: node.values[row] === null ? 0 : (node.confidence[row] ?? 0).toFixed(2),
    };
    // Few nodes change from one row to the next, and fast play depends on skipping the rest.
    if (Object.keys(now).every((key) => now[key] === shown[key])) continue;
    node.view.shown = now;
    box.classList.replace(shown.status, now.status);
    box.classList.toggle("injected", now.injected);
    box.classList.toggle("parts-wrong", now.wrongParts > 0);
    const spoken = [node.name, kindOf(node), node.output && "output", node.source && "source"];
    if (now.value !== null && !node.isBare) spoken.push(`${isTree ? "parent " : ""}${valueName(now.value, node)}`);
    if (!node.isBare) spoken.push(statusName(now.status));
    spoken.push(now.injected && "fault", now.wrongParts && counted(now.wrongParts, "wrong part"));
    box.setAttribute("aria-label", spoken.filter(Boolean).join(", "));
    if (value) value.textContent = isPlaced ? glyph(node, row) : valueText(node, row);
    if (symbol) symbol.style.background = symbolColour(now.symbol);
    if (bar) bar.style.transform = `scaleX(${now.confidence})`;
  }
  drawPointers();
}

function drawSelection() {
  const { selected } = state;
  for (const node of drawingOrder) {
    const { box, edges } = node.view;
    box.classList.toggle("selected", node === selected);
    box.classList.toggle("operand", Boolean(selected?.operands.includes(node)));
    box.setAttribute("aria-pressed", node === selected);
    for (const edge of edges) edge.classList.toggle("chosen", node === selected);
  }
  for (const { from, to, path } of part.lines) path.classList.toggle("chosen", from === selected || to === selected);
}

function drawAttention() {
  const { selected, row } = state;
  byId("arcs").replaceChildren();
  if (!selected) return;
  const freeSlots = new Set(selected.operands.keys());
  let spareLane = selected.operands.length;
  attentionFrom(selected, row).forEach(({ sources }, head) => {
    for (const { source, percent } of sources) {
      // The first head that attends to an operand colours that operand's own line.
      const slot = [...freeSlots].find((free) => selected.operands[free] === source);
      freeSlots.delete(slot);
      add(byId("arcs"), "path", {
        d: curve(source, selected, slot ?? spareLane++),
        stroke: headColour(head),
        "stroke-width": 1 + percent / 40,
        opacity: 0.3 + percent / 150,
      });
    }
  });
}

function isWithin(node, height) {
  const [x, y] = [node.x - viewport.scrollLeft, node.y - viewport.scrollTop];
  const margin = BOX.height / 2 + (isPlaced ? 0 : 10);
  return y >= margin && y <= height - margin && x >= BOX.width / 2 && x <= layout.width - BOX.width / 2;
}

const isInView = (node) => isShown(node) && isWithin(node, viewport.clientHeight);

// Scrolls to the middle one of these nodes, unless one of them can be seen already.
function reveal(targets) {
  if (targets.length && !targets.some(isShown)) showPart(targets[0]);
  if (!targets.length || targets.some(isInView)) return;
  const shown = targets.filter(isShown).sort((a, b) => a.y - b.y);
  const middle = shown[Math.floor(shown.length / 2)];
  viewport.scrollTo(middle.x - layout.width / 2, middle.y - viewport.clientHeight / 2);
}

function focusNode(node) {
  reveal([node]);
  node.view.box.focus({ preventScroll: true });
}

// The focus goes with the selection, so that the arrow keys move on from there.
function goToNode(node) {
  if (!node) return;
  select(node);
  focusNode(node);
}
