// The panel: the selected node's equation, value, neighbours and attention, and the help.

const SIGNS = new Map(trace.arithmetic ? [["ADD", "+"], ["SUB", "−"], ["MUL", "×"]] : []);

// Links outlast a change of row, so that they keep the focus and can be clicked during play.
let neighbourLinks = [];
const MOST_LINKS = 200;

function buildHelp() {
  const values = trace.arithmetic ? `mod ${trace.modulus}` : counted(trace.value_names.length, trace.symbols ? "value" : "symbol");
  byId("size").textContent = graph
    ? `${counted(graph.count, "node")}, ${counted(graph.edges.length, "edge")}`
    : `${counted(nodes.length, UNIT)}, ${values}`;
  byId("title").textContent = document.title = visible(trace.title ?? document.title);
  for (const word of document.querySelectorAll(".unit")) word.textContent = UNIT;
  for (const label of ["placeholder", "aria-label"]) byId("search").setAttribute(label, `Find a ${UNIT}`);
  const differs = (name, value) => value !== trace.end && (trace.glyphs?.[value] ?? name) !== name;
  const spelt = trace.value_names.flatMap((name, value) => (differs(name, value) ? `${trace.glyphs[value]}\u00a0${name}` : []));
  byId("about-glyphs").append(spelt.join(", "), ".");
  const topics = {
    operands: nodes.some(({ operands }) => operands.length),
    boxes: !isTree,
    links: graph,
    tree: isTree,
    end: Number.isInteger(trace.end),
    given: nodes.some(({ given }) => given),
    slots: nodes.some(({ scored, isBare }) => !scored && !isBare),
    glyphs: spelt.length,
    symbols: trace.symbols,
    hidden: nodes.some(({ hidden }) => hidden),
    netlist,
    parts: isFolded,
    attention: trace.attention,
    sink: trace.attention && trace.sink,
  };
  for (const [topic, applies] of Object.entries(topics)) {
    if (!applies) for (const remark of document.querySelectorAll(`#about-${topic}, .about-${topic}`)) remark.remove();
  }
  byId("help").open = isPanelBeside();
  byId("to-help").addEventListener("click", goToHelp);
  byId("more").addEventListener("click", () => byId("more").setAttribute("aria-expanded", document.body.classList.toggle("more-shown")));
}

const isPanelBeside = () => document.querySelector("aside").offsetLeft > 0;

function goToHelp() {
  byId("help").open = true;
  byId("help").firstElementChild.focus();
  byId("help").scrollIntoView();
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
  if (!isPanelBeside()) byId("help").open = false;

  const close = add(panel, "button", { id: "close", "aria-label": "Close the details" }, "×");
  close.addEventListener("click", closeDetails);
  const remark = (...words) => add(panel, "p", { class: "quiet" }, ...words);
  if (node.input) add(panel, "h2", {}, "Input ", nameOf(node));
  else if (node.isBare) add(panel, "h2", {}, "Node ", nameOf(node));
  else if (!node.operators) add(panel, "h2", {}, `${UNIT[0].toUpperCase()}${UNIT.slice(1)} `, nameOf(node));
  else add(panel, "h2", {}, nameOf(node), " = ", ...(node.gate ? gateOf(node) : equation(node)));
  add(panel, "p", { id: "holds" });
  if (trace.symbols) add(panel, "p", { id: "symbol" });
  if (node.given) remark("Its input is ", nameOf(node, inBox(node.given)), ".");
  if (!node.scored) remark("It holds no part of the answer.");
  if (node.source) remark("It is the source.");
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
  addNeighbours("links", isTree ? "Its neighbours, and their parents" : "Linked to", node.links.slice(0, MOST_LINKS), 0);
  if (node.links.length > MOST_LINKS) remark(`These are the first ${MOST_LINKS} of ${counted(node.links.length, "link")}.`);
  for (const fault of faults.filter((fault) => fault.node === node)) remark("Fault: ", nameOf(node, node.label), faultStory(fault));
  add(panel, "div", { id: "attention" });
  addNeighbours("users", "Used by", node.users, 0);
}

function closeDetails() {
  const node = state.selected;
  clearSearch();
  select(null);
  if (node) focusNode(node);
}

function valueSentences(node, row, source) {
  if (node.isBare || (trace.symbols && node.slot === false)) return "";
  const holds = `Holds ${node.values[row] === null ? "nothing" : valueName(node.values[row], node)} (${source}).`;
  const goal = node.known ? "The right value is" : faults.length ? "The clean run ends with" : "It ends with";
  return node.scored ? `${holds} ${goal}\u00a0${valueName(node.expected, node)}.` : holds;
}

function parentSentences(node, row, source) {
  const parents = parentsOf(node, row).map(({ name }) => visible(name));
  const has = parents.length === 1 ? `'s parent is ${parents[0]}` : parents.length ? ` points to ${parents.join(" and ")}` : " has no parent";
  const goal = node.known ? "It should end with" : faults.length ? "The clean run ends with" : "It ends with";
  const expected = node.expected === null ? "none" : visible(valueName(node.expected));
  return `${visible(node.name)}${has} (${source}). ${goal}\u00a0${expected}.`;
}

function showDetails() {
  const { selected, row } = state;
  if (!selected) return;
  const confidence = selected.confidence[row];
  let source = confidence === null ? "at the start" : `confidence\u00a0${Math.round(100 * confidence)}%`;
  if (selected.injected.includes(row)) source = "set by a fault";
  const parts = wrongParts(selected, row);
  const holds = isTree ? parentSentences(selected, row, source) : valueSentences(selected, row, source);
  byId("holds").textContent = holds + (parts ? ` It has ${counted(parts, "wrong part")}.` : "");
  if (trace.symbols) showSymbol(selected.symbols[row]);
  const before = row > 1 ? `after iteration\u00a0${row - 1}` : "at the start";
  byId("operands-heading")?.replaceChildren(
    row && !selected.hasFoldedParts ? `Iteration\u00a0${row} reads what its operands held ${before}` : "Operands",
  );
  for (const { node, link, lag, value } of neighbourLinks) {
    const shown = Math.max(0, row - lag);
    link.className = `key ${node.status[shown]}`;
    const held = valueText(node, shown);
    value.textContent = node.isBare ? "" : isTree ? `→ ${held || "none"}` : held || "empty";
  }
  showAttention(attentionFrom(selected, row));
}

function showSymbol(symbol) {
  const channels = trace.symbols[symbol].map((channel) => "−0+"[channel + 1]).join("");
  byId("symbol").replaceChildren();
  add(byId("symbol"), "span", { class: "symbol", style: `background: ${symbolColour(symbol)}` });
  byId("symbol").append(`Symbol ${symbol}: `);
  add(byId("symbol"), "code", {}, channels.replace(/.{8}/g, "$& "));
}

function showAttention(heads) {
  const panel = byId("attention");
  if (panel.contains(document.activeElement)) byId("details").focus({ preventScroll: true });
  panel.replaceChildren();
  if (heads.length) add(panel, "h3", {}, "Attention");
  if (heads.length && trace.summed) add(panel, "p", { class: "quiet" }, "Each weight is the sum over the tokens of an equation.");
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
    if (rest >= 2) addWeight(trace.sink ? "sink and others" : `other ${UNIT}s`, rest);
  });
  if (trace.sink && heads.some(({ rest }) => rest >= 2)) {
    add(panel, "p", { class: "quiet" }, "The sink takes the attention that a head gives to no node.");
  }
}
