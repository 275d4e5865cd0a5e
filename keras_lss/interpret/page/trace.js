// The trace, what follows from it, and where the reader is in it. A row is the state after an
// iteration; row 0 is the start.

const trace = JSON.parse(document.getElementById("data").textContent);
const { netlist, graph } = trace;
const byName = new Map(trace.nodes.map((node) => [node.name, node]));
const named = (names) => names.map((name) => byName.get(name));
trace.nodes.forEach((node, index) => {
  Object.assign(node, { index, operands: named(node.operands ?? []), links: [], users: [] });
});

// A graph's nodes come first. If the answers are on the edges, each edge has a box between its ends.
const isTree = graph?.answers === "pointers";
if (graph) {
  graph.lines = graph.edges.flatMap((ends, at) => {
    const [tail, head, edge] = [...ends, graph.count + at].map((index) => trace.nodes[index]);
    const given = graph.edge_x?.[at].toString();
    if (!edge) return { from: tail, to: head, arrow: graph.directed, given };
    Object.assign(edge, { edge: true, given });
    return [{ from: tail, to: edge }, { from: edge, to: head, arrow: graph.directed }];
  });
  for (const { from, to } of graph.lines) from.links.push(to), to.links.push(from);
  for (const node of trace.nodes.slice(0, graph.count)) {
    Object.assign(node, { source: node.index === graph.source, isBare: graph.answers === "edges" });
    if (graph.source === null) node.given = graph.x?.[node.index].toString();
  }
}

// A node should point to one parent. After a fault, or in a poor model, it may point to several.
function parentsOf(node, row) {
  const numbers = node.several?.[row] ?? (node.values[row] === null ? [] : [node.values[row]]);
  return numbers.map((index) => trace.nodes[index]);
}

if (Number.isInteger(trace.end)) trace.glyphs[trace.end] = "∎";

const UNIT = graph?.answers === "edges" ? "edge" : trace.unit.replace(/s$/, "");
const EMPTY = isTree ? "without a parent" : "empty";
const statusName = (status) => ({ empty: EMPTY, unscored: "not scored" })[status] ?? status;
const isPlaced = trace.nodes.every(({ place }) => place); // As on a grid; otherwise they stand in bands.
const hasDepths = trace.nodes.every(({ depth }) => depth !== undefined);
const isKnown = trace.nodes.some(({ known }) => known); // Otherwise the clean run stands in for the answers.

const faults = trace.faults.map((fault) => ({ ...fault, node: byName.get(fault.node), row: fault.iteration }));

// A netlist opens as its author wrote it, with each gate's hidden parts folded into the gate.
const canFold = netlist && trace.nodes.some(({ hidden }) => hidden) && !faults.some(({ node }) => node.hidden);
const isFolded = canFold && location.hash !== "#parts";
const isDrawn = (node) => node && !(isFolded && node.hidden);
const nodes = trace.nodes.filter(isDrawn);
for (const node of nodes) {
  node.parts = new Set(node.operands.filter((operand) => !isDrawn(operand)));
  for (const part of node.parts) for (const inner of part.operands) if (!isDrawn(inner)) node.parts.add(inner);
  node.hasFoldedParts = node.parts.size > 0;
  if (node.hasFoldedParts) node.operands = named(node.gate.inputs);
  if (isFolded) node.depth = Math.max(0, ...node.operands.map(({ depth }) => depth + 1));
  for (const operand of new Set(node.operands)) operand.users.push(node);
}

const wrongParts = (node, row) => [...node.parts].filter(({ status }) => status[row] === "wrong").length;

// Changed through goTo and select, which keep the page in step with it.
const state = { row: 0, selected: null };

// For each head: the nodes it attends to most from `node`, and the share left for all else.
// Without a sink, a head that gives no weight to any node reads nothing.
function attentionFrom(node, row) {
  if (row === 0 || !trace.attention || node.hasFoldedParts) return [];
  return trace.attention[row - 1].map((weights, head) => {
    const attended = trace.attended[row - 1][head][node.index];
    const sources = weights[node.index]
      .map((weight, rank) => ({ source: trace.nodes[attended[rank]], percent: Math.round(100 * weight) }))
      .filter(({ source, percent }) => percent >= 2 && isDrawn(source));
    const idle = !trace.sink && attended[0] === null;
    return { sources, idle, rest: sources.reduce((rest, { percent }) => rest - percent, idle ? 0 : 100) };
  });
}

// The nodes most worth watching: a new fault, or else its spread, or else whatever changed.
function activeNodes(row, since = row - 1) {
  const injected = nodes.filter((node) => node.injected.includes(row));
  const changed = nodes.filter((node) => row > 0 && node.values[row] !== node.values[since]);
  const wrong = changed.filter((node) => node.status[row] === "wrong" || node.values[row] === null);
  return [injected, wrong].find((group) => group.length) ?? changed;
}

// Makes elements and phrases. Whatever a user wrote reaches the page as text, never as markup.

const byId = (id) => document.getElementById(id);
const MARKS = { wrong: "✗", repaired: "✓" };

// Appends an element in its parent's namespace, HTML or SVG. Children are elements or text.
function add(parent, tag, attributes = {}, ...children) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return parent.appendChild(element);
}

// A name, isolated so that a right-to-left one does not reorder the text around it.
function nameOf(node, text = node.name) {
  return Object.assign(document.createElement("bdi"), { textContent: text });
}

function linkTo(node, text = node.name) {
  const link = Object.assign(document.createElement("a"), { href: "#", title: node.name });
  link.append(nameOf(node, text));
  link.addEventListener("click", (event) => {
    event.preventDefault();
    select(node);
    byId("details").focus();
  });
  return link;
}

// The items with `separator` between them.
const joined = (items, separator) => items.flatMap((item, at) => (at ? [separator, item] : [item]));

const glyphsOf = (node) => node.glyphs ?? trace.glyphs ?? trace.value_names;
const valueName = (value, node) => (node?.glyphs ?? trace.value_names)[value]?.replace(/^ $/, "␣") ?? "empty";
const inBox = (text) => visible(text).replaceAll(" ", "␣");
const glyph = (node, row) => inBox(glyphsOf(node)[node.values[row]] ?? "");
const valueText = (node, row) => `${glyph(node, row)}${MARKS[node.status[row]] ?? ""}`;
const symbolColour = (symbol) => `rgb(${trace.colours[symbol].join(" ")})`;

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
