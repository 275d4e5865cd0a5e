// The panel: the selected node's equation, value, neighbours and attention, and the help.

const SIGNS = new Map(trace.arithmetic ? [["ADD", "+"], ["SUB", "−"], ["MUL", "×"]] : []);

// Links outlast a change of row, so that they keep the focus and can be clicked during play.
let neighbourLinks = [];

function buildHelp() {
  const values = trace.arithmetic ? `mod ${trace.modulus}` : counted(trace.modulus, "symbol");
  byId("size").textContent = `${counted(nodes.length, "node")}, ${values}`;
  if (!nodes.some((node) => node.hidden)) byId("about-hidden").remove();
  if (!netlist) byId("about-netlist").remove();
  if (!trace.attention) byId("about-attention").remove();
  if (!trace.attention || !trace.sink) byId("about-sink").remove();
  byId("help").open = document.querySelector("aside").offsetLeft > 0; // Beside the circuit.
}

function equation(node) {
  if (!node.operands.length) return [String(node.expected)];
  const [first, ...rest] = node.operands.map((operand) => linkTo(operand));
  return rest.reduce((left, operand, slot) => {
    const word = node.operators[slot];
    return [...(slot ? ["(", ...left, ")"] : left), ` ${SIGNS.get(word) ?? word} `, operand];
  }, [first]);
}

function gateOf({ gate }) {
  const inputs = named(gate.inputs).map((wire) => linkTo(wire));
  return inputs.length ? [`${gate.kind}(`, ...joined(inputs, ", "), ")"] : [gate.kind];
}

const ownerOf = (node) => (node.hidden && node.users.length ? ownerOf(node.users[0]) : node);
const isAsWritten = ({ gate, operands, operators }) =>
  operands.length === gate.inputs.length && operators.every((word) => word === gate.kind);

// `lag` says how many rows back the values shown are.
function addNeighbours(id, heading, neighbours, lag) {
  if (!neighbours.length) return;
  add(byId("details"), "h3", { id: `${id}-heading` }, heading);
  const list = add(byId("details"), "div", { id, class: "related" });
  for (const node of new Set(neighbours)) {
    const link = list.appendChild(linkTo(node));
    neighbourLinks.push({ node, link, lag, value: add(link, "b") });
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
  const remark = (...words) => add(panel, "p", { class: "quiet" }, ...words);
  if (node.input) add(panel, "h2", {}, "Input ", nameOf(node));
  else add(panel, "h2", {}, nameOf(node), " = ", ...(node.gate ? gateOf(node) : equation(node)));
  add(panel, "p", { id: "holds" });
  if (node.output) remark("An output of the netlist.");
  if (["LUT", "TABLE"].includes(node.gate?.kind)) remark(node.gate.text);
  if (node.hidden && netlist) remark("A hidden node: it holds part of the gate ", linkTo(ownerOf(node)), ".");
  if (node.hidden && !netlist) remark("A hidden node: it holds part of an expression that you wrote.");
  if (node.hasFoldedParts) {
    remark("The model works it out in hidden parts, over several iterations. Tick Parts to see them.");
  } else if (node.gate && node.gate.kind !== "NOT" && !isAsWritten(node)) {
    remark("The model works it out as ", ...equation(node), ".");
  }
  addNeighbours("operands", "", node.operands, node.hasFoldedParts ? 0 : 1);
  for (const fault of faults.filter((fault) => fault.node === node)) remark("Fault: it", faultStory(fault));
  add(panel, "div", { id: "attention" });
  addNeighbours("users", "Used by", node.users, 0);
}

function closeDetails() {
  const node = state.selected;
  clearSearch();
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
  const before = row > 1 ? `after iteration\u00a0${row - 1}` : "at the start";
  byId("operands-heading")?.replaceChildren(
    row && !selected.hasFoldedParts ? `Iteration\u00a0${row} reads what its operands held ${before}` : "Operands",
  );
  for (const { node, link, lag, value } of neighbourLinks) {
    const shown = Math.max(0, row - lag);
    link.className = `key ${node.status[shown]}`;
    value.textContent = valueText(node, shown) || "empty";
  }
  showAttention(attentionFrom(selected, row));
}

function showAttention(heads) {
  const panel = byId("attention");
  if (panel.contains(document.activeElement)) byId("details").focus({ preventScroll: true });
  panel.replaceChildren();
  if (heads.length) add(panel, "h3", {}, "Attention");
  if (heads.length && heads.every(({ idle }) => idle)) add(panel, "p", {}, "It reads nothing.");
  heads.forEach(({ sources, rest, idle }, head) => {
    if (idle) return;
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

// Marks each fault on the slider, and tells what came of it.

const NAMED_IN_A_STORY = 3;
const shortLink = (node) => linkTo(node, node.label);

let toldFault = null;

// What happened to the faulted node, as a sentence that lacks only its subject.
function faultStory({ node, row, value, outcome, until }) {
  const what = value === null ? "emptied" : `set to ${value}`;
  const when = row ? `after iteration\u00a0${row}` : "at the start";
  const ending = {
    unchanged: "which changed nothing",
    right: "which is its right value",
    repaired: `and repaired to ${node.expected} at iteration\u00a0${until}`,
    overwritten: `and another fault replaced that after iteration\u00a0${until}`,
    lasting: `and never reached its right value,\u00a0${node.expected}`,
  }[outcome];
  return ` was ${what} ${when}, ${ending}.`;
}

// A sentence on the other nodes that a fault upset, which names the first few.
function spread(upset, what) {
  if (!upset.length) return [];
  const links = upset.slice(0, NAMED_IN_A_STORY).map(shortLink);
  const end = upset.length > links.length ? ", …" : ".";
  return [` It ${what(counted(upset.length, "node"))}: `, ...joined(links, ", "), end];
}

function aftermath(fault) {
  const [wrong, emptied] = [fault.wrong, fault.emptied].map((names) => named(names).filter(isDrawn));
  const left = nodes.filter(({ values, expected }) => values.at(-1) !== expected).length;
  return [
    ...spread(wrong, (some) => `made ${some} wrong`),
    ...spread(emptied, (some) => `left ${some} empty`),
    wrong.length || emptied.length ? "" : " It upset no other node.",
    left ? ` The trace ends with ${counted(left, "node")} not right.` : " All end right.",
  ];
}

function tellFault(fault) {
  toldFault = fault;
  const which = faults.length > 1 ? ` ${faults.indexOf(fault) + 1} of ${faults.length}` : "";
  const story = byId("story");
  story.replaceChildren();
  add(story, "b", {}, `Fault${which}: `);
  story.append(shortLink(fault.node), faultStory(fault), ...aftermath(fault));
}

// Tells of the latest fault so far, or else of the first to come.
function showFault() {
  if (!faults.length) return;
  const { row } = faults.findLast((fault) => fault.row <= state.row) ?? faults[0];
  if (toldFault?.row !== row) tellFault(faults.find((fault) => fault.row === row));
  byId("next-fault").textContent = faults.length > 1 && state.row === row ? "Next" : "Show";
}

function goToFault(fault) {
  tellFault(fault);
  stepTo(fault.row);
  goToNode(fault.node);
}

// Goes to the fault being told, or on to the next if the slider is there already.
function nextFault() {
  if (!faults.length) return;
  const step = state.row === toldFault.row ? 1 : 0;
  goToFault(faults[(faults.indexOf(toldFault) + step) % faults.length]);
}

function buildFaults() {
  byId("fault").hidden = !faults.length;
  byId("next-fault").addEventListener("click", nextFault);
  for (const fault of faults.filter(({ row }, index) => row !== faults[index - 1]?.row)) {
    const title = `Fault at iteration ${fault.row}`;
    const style = `left: ${(100 * fault.row) / Math.max(1, trace.iterations)}%`;
    const mark = add(byId("marks"), "button", { class: "mark", tabindex: -1, title, style });
    mark.addEventListener("click", () => goToFault(fault));
  }
}
