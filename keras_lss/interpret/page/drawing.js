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
    box.classList.toggle("hidden", node.hidden);
    box.classList.toggle("faulted", node.injected.length > 0);
    box.addEventListener("click", () => select(state.selected === node ? null : node));
    add(box, "bdi", { class: "name" }, labels[node.index]);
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
    const spoken = [node.name, now.value, now.status, now.injected ? "fault" : null];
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
