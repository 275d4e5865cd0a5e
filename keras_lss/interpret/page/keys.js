// The keyboard. Nodes are buttons in the drawing's order, which gives Tab, Space and Enter.

function nearestOnLine(node, step) {
  const distance = (other) => Math.abs(other.x - node.x);
  return layout.lines[node.line + step]?.reduce((a, b) => (distance(b) < distance(a) ? b : a));
}

// From the node with the focus to the one that takes it, if any.
const MOVES = new Map([
  ["ArrowLeft", (node) => drawingOrder[drawingOrder.indexOf(node) - 1]],
  ["ArrowRight", (node) => drawingOrder[drawingOrder.indexOf(node) + 1]],
  ["ArrowUp", (node) => nearestOnLine(node, -1)],
  ["ArrowDown", (node) => nearestOnLine(node, 1)],
  ["Home", () => drawingOrder[0]],
  ["End", () => drawingOrder.at(-1)],
]);

function goToOperand(node, slot) {
  const operand = node?.operands[slot];
  if (!operand) return;
  select(operand);
  focusNode(operand);
}

function goToDetails(node) {
  if (!node) return;
  select(node);
  byId("details").focus();
}

// Each is given the node with the focus, or else the selected one.
const COMMANDS = new Map([
  ["Escape", closeDetails],
  ["/", () => (byId("search").focus(), byId("search").select())],
  ["p", togglePlay],
  [",", () => stepTo(state.row - 1)],
  [".", () => stepTo(state.row + 1)],
  ["f", nextFault],
  ["d", goToDetails],
  ...[0, 1, 2].map((slot) => [String(slot + 1), (node) => goToOperand(node, slot)]),
]);

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target === byId("search")) return;
  if (target === byId("speed") && /^\d$/.test(key)) return; // Digits choose a speed.
  const focused = nodes.find((node) => node.view.box === target);
  if (MOVES.has(key) && focused) {
    const next = MOVES.get(key)(focused) ?? focused;
    if (state.selected) select(next); // Open details move along.
    focusNode(next);
  } else if (MOVES.has(key) && (target === document.body || target === viewport)) {
    focusNode(state.selected ?? drawingOrder.find(isInView) ?? drawingOrder[0]);
  } else if (COMMANDS.has(key)) {
    COMMANDS.get(key)(focused ?? state.selected);
  } else {
    return;
  }
  event.preventDefault();
}
