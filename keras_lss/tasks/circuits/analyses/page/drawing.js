// Where each box goes: one band for each depth, wrapped into lines that fit the window.

const widestValue = 10 * String(trace.modulus - 1).length + 13; // Bold digits and a mark.
const kindOf = (node) => node.gate?.kind ?? (node.input ? "input" : "");
const BOX = {
  width: Math.ceil(Math.max(netlist ? 46 : 38, widestValue, ...labels.map(widthOf))) + 8,
  height: netlist ? 54 : 40,
};
const GAP = { x: 7, y: netlist ? 16 : 10, depth: 22, edge: 20 };

// Nodes stand near their operands. The order holds at every width, so it is also that of Tab.
const bands = [];
for (const node of nodes) (bands[node.depth] ??= []).push(node);
bands.forEach((band) => {
  const pull = ({ operands }) => operands.reduce((sum, { place }) => sum + place / operands.length, 0);
  band.sort((a, b) => pull(a) - pull(b));
  band.forEach((node, rank) => (node.place = (rank + 0.5) / band.length));
});
const drawingOrder = bands.flat();

const layout = { width: 0, height: 0, left: 0, narrow: false, lines: [] };

// Gives each node its centre, x and y, and the index of its line.
function layOut(width) {
  const narrow = width < 560;
  const left = (narrow ? 14 : 50) + 7 * String(bands.length - 1).length; // Room for the depths.
  const room = width - left - 8;
  const perLine = Math.max(1, Math.floor(room / (BOX.width + GAP.x)));
  const evenShare = (band) => Math.ceil(band.length / Math.ceil(band.length / perLine));
  const widest = Math.max(...bands.flatMap(evenShare));
  const stepX = Math.min(BOX.width + 56, room / widest);

  const lines = [];
  let y = GAP.edge + BOX.height / 2;
  bands.forEach((band) => {
    const evenly = evenShare(band);
    for (let start = 0; start < band.length; start += evenly) {
      const line = band.slice(start, start + evenly);
      line.forEach((node, column) => {
        const x = Math.round(left + room / 2 + (column - (line.length - 1) / 2) * stepX);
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
const headColour = (head) => HEAD_COLOURS[head % HEAD_COLOURS.length];
const viewport = document.querySelector("main");

let viewportHeight = 0; // As of the last resize.

function buildDrawing() {
  byId("circuit").style.setProperty("--box-width", `${BOX.width}px`);
  byId("circuit").style.setProperty("--box-height", `${BOX.height}px`);
  byId("edges").classList.toggle("dense", drawingOrder.length > 8 * bands.length);
  for (const node of drawingOrder) {
    const box = add(byId("nodes"), "button", { class: "node empty", title: node.name });
    for (const role of ["hidden", "input", "output"]) box.classList.toggle(role, Boolean(node[role]));
    box.classList.toggle("faulted", node.injected.length > 0);
    box.addEventListener("click", () => select(state.selected === node ? null : node));
    add(box, "bdi", { class: "name" }, node.label);
    if (netlist) add(box, "span", { class: "kind" }, kindOf(node));
    node.view = {
      box,
      value: add(box, "span", { class: "value" }),
      bar: add(box, "span", { class: "confidence" }),
      edges: node.operands.map(() => add(byId("edges"), "path")),
      shown: { status: "empty" },
    };
  }
}

// Lays out for the present width, and keeps the same part of the circuit in view.
function placeDrawing() {
  const heightBefore = viewportHeight;
  viewportHeight = viewport.clientHeight;
  if (viewport.clientWidth === layout.width) return;
  const anchor = [state.selected, ...drawingOrder].find((node) => node && isWithin(node, heightBefore));
  const offset = anchor && anchor.y - viewport.scrollTop;

  layOut(viewport.clientWidth);
  byId("circuit").style.height = `${layout.height}px`;
  byId("depths").replaceChildren();
  bands.forEach(([first], depth) => {
    const label = add(byId("depths"), "span", { class: "depth" });
    label.textContent = layout.narrow ? depth : `depth ${depth}`;
    label.style.top = `${first.y}px`;
  });
  for (const node of nodes) {
    node.view.box.style.left = `${node.x - BOX.width / 2}px`;
    node.view.box.style.top = `${node.y - BOX.height / 2}px`;
    node.view.edges.forEach((edge, slot) => edge.setAttribute("d", curve(node.operands[slot], node, slot)));
  }
  drawAttention();
  if (anchor) viewport.scrollTop = anchor.y - offset;
  if (anchor && anchor === state.selected) reveal([anchor]);
}

function drawValues() {
  const { row } = state;
  for (const node of nodes) {
    const { box, value, bar, shown } = node.view;
    const now = {
      status: node.status[row],
      value: node.values[row],
      injected: node.injected.includes(row),
      confidence: node.values[row] === null ? 0 : (node.confidence[row] ?? 0).toFixed(2),
    };
    // Few nodes change from one row to the next, and fast play depends on skipping the rest.
    if (Object.keys(now).every((key) => now[key] === shown[key])) continue;
    node.view.shown = now;
    box.classList.replace(shown.status, now.status);
    box.classList.toggle("injected", now.injected);
    const roles = [kindOf(node) || null, node.output ? "output" : null];
    const spoken = [node.name, ...roles, now.value, now.status, now.injected ? "fault" : null];
    box.setAttribute("aria-label", spoken.filter((part) => part !== null).join(", "));
    value.textContent = valueText(node, row);
    bar.style.transform = `scaleX(${now.confidence})`;
  }
}

function drawSelection() {
  const { selected } = state;
  for (const node of nodes) {
    const { box, edges } = node.view;
    box.classList.toggle("selected", node === selected);
    box.classList.toggle("operand", Boolean(selected?.operands.includes(node)));
    box.setAttribute("aria-pressed", node === selected);
    for (const edge of edges) edge.classList.toggle("chosen", node === selected);
  }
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
  const y = node.y - viewport.scrollTop;
  return y >= BOX.height / 2 + 10 && y <= height - BOX.height / 2 - 10;
}

const isInView = (node) => isWithin(node, viewport.clientHeight);

// Scrolls to the middle one of these nodes, unless one of them can be seen already.
function reveal(targets) {
  if (!targets.length || targets.some(isInView)) return;
  const heights = targets.map((node) => node.y).sort((a, b) => a - b);
  viewport.scrollTop = heights[Math.floor(heights.length / 2)] - viewport.clientHeight / 2;
}

function focusNode(node) {
  node.view.box.focus({ preventScroll: true });
  reveal([node]);
}

// The focus goes with the selection, so that the arrow keys move on from there.
function goToNode(node) {
  if (!node) return;
  select(node);
  focusNode(node);
}
