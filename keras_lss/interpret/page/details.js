// The panel: the selected node's equation, value, neighbours and attention, and the help.

const SIGNS = new Map(trace.arithmetic ? [["ADD", "+"], ["SUB", "−"], ["MUL", "×"]] : []);

// Links outlast a change of row, so that they keep the focus and can be clicked during play.
let neighbourLinks = [];

function buildHelp() {
  const values = trace.arithmetic ? `mod ${trace.modulus}` : counted(trace.modulus, "symbol");
  byId("size").textContent = `${counted(nodes.length, "node")}, ${values}`;
  if (!nodes.some((node) => node.hidden)) byId("about-hidden").remove();
  if (!trace.attention) byId("about-attention").remove();
  if (!trace.attention || !trace.sink) byId("about-sink").remove();
  byId("help").open = document.querySelector("aside").offsetLeft > 0; // Beside the circuit.
}

function equation(node) {
  if (!node.operands.length) return [String(node.expected)];
  const [first, ...rest] = node.operands.map(linkTo);
  return rest.reduce((left, operand, slot) => {
    const word = node.operators[slot];
    return [...(slot ? ["(", ...left, ")"] : left), ` ${SIGNS.get(word) ?? word} `, operand];
  }, [first]);
}

function addNeighbours(id, heading, neighbours) {
  if (!neighbours.length) return;
  add(byId("details"), "h3", {}, heading);
  const list = add(byId("details"), "div", { id, class: "related" });
  for (const node of neighbours) {
    const link = list.appendChild(linkTo(node));
    neighbourLinks.push({ node, link, value: add(link, "b") });
  }
}

function buildDetails() {
  const [panel, node] = [byId("details"), state.selected];
  panel.replaceChildren();
  panel.hidden = !node;
  panel.parentElement.scrollTop = 0;
  neighbourLinks = [];
  if (!node) return;

  const close = add(panel, "button", { id: "close", "aria-label": "Close the details" }, "×");
  close.addEventListener("click", closeDetails);
  add(panel, "h2", {}, nameOf(node), " = ", ...equation(node));
  add(panel, "p", { id: "holds" });
  if (node.hidden) {
    add(panel, "p", { class: "quiet" }, "A hidden node: it holds part of an expression that you wrote.");
  }
  addNeighbours("operands", "Operands", node.operands);
  for (const fault of faults.filter((fault) => fault.node === node)) {
    add(panel, "p", { class: "quiet" }, "Fault: it", faultStory(fault));
  }
  add(panel, "div", { id: "attention" });
  addNeighbours("users", "Used by", node.users);
}

function closeDetails() {
  const node = state.selected;
  select(null);
  if (node) focusNode(node);
}

function showDetails() {
  const { selected, row } = state;
  if (!selected) return;
  const confidence = selected.confidence[row];
  let source = confidence === null ? "at the start" : `confidence\u00a0${Math.round(100 * confidence)}%`;
  if (selected.injected.includes(row)) source = "set by a fault";
  byId("holds").textContent =
    `Holds ${selected.values[row] ?? "nothing"} (${source}). The right value is\u00a0${selected.expected}.`;
  for (const { node, link, value } of neighbourLinks) {
    link.className = `key ${node.status[row]}`;
    value.textContent = valueText(node, row) || "empty";
  }
  showAttention(attentionFrom(selected, row));
}

function showAttention(heads) {
  const panel = byId("attention");
  if (panel.contains(document.activeElement)) byId("details").focus({ preventScroll: true });
  panel.replaceChildren();
  if (heads.length) add(panel, "h3", {}, "Attention");
  heads.forEach(({ sources, rest }, head) => {
    const section = add(panel, "div", { class: "head", style: `--head: ${headColour(head)}` });
    const addWeight = (label, percent) => {
      const entry = add(section, "div", { class: "weight", style: `--share: ${percent}%` }, label);
      add(entry, "span", { class: "percent" }, `${percent}%`);
    };
    add(section, "h4", {}, `Head ${head}`);
    for (const { source, percent } of sources) addWeight(linkTo(source), percent);
    if (rest >= 2) addWeight(trace.sink ? "sink and others" : "other nodes", rest);
  });
  if (trace.sink && heads.some(({ rest }) => rest >= 2)) {
    add(panel, "p", { class: "quiet" }, "The sink takes the attention that a head gives to no node.");
  }
}
