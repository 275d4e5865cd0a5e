// Draws the trace in #data. Whatever a user wrote reaches the page through textContent alone.
"use strict";

const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("data").textContent);
const { nodes } = trace;
const byName = new Map(nodes.map((node) => [node.name, node]));

const BOX = { width: 44, height: 34, stepX: 52, stepY: 42, depthGap: 26, left: 64, top: 18 };
const HEAD_COLOURS = ["#7b3fb5", "#b36200", "#00808c", "#c2307f", "#4f7a00", "#3550c8"];
const SIGNS = { ADD: "+", SUB: "−", MUL: "×" };
const MARKS = { wrong: "✗", repaired: "✓" };
const PLAY_INTERVAL_MS = 600;

let selected = null;
let player = null;

// An element in its parent's namespace, HTML or SVG.
function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function curve(from, to) {
  if (from === to) return `M${to.x + 8},${to.y + BOX.height / 2} c0,18 -16,18 -16,0`;
  const [start, end] = [from.y + BOX.height / 2, to.y - BOX.height / 2];
  return `M${from.x},${start} C${from.x},${start + 24} ${to.x},${end - 24} ${to.x},${end}`;
}

function equation(node) {
  const [first, ...rest] = node.operands;
  if (first === undefined) return String(node.expected);
  const joined = rest.map((name, slot) => ` ${SIGNS[node.operators[slot]]} ${name}`);
  return joined.length === 2 ? `(${first}${joined[0]})${joined[1]}` : first + joined.join("");
}

// One band for each depth, wrapped to the window, with nodes near their operands.
function layOut() {
  const room = document.querySelector("main").clientWidth - BOX.left - 24;
  const perLine = Math.max(4, Math.floor(room / BOX.stepX));
  const bands = [];
  for (const node of nodes) (bands[node.depth] ??= []).push(node);
  const pull = (node) =>
    node.operands.reduce((sum, name) => sum + byName.get(name).x / node.operands.length, 0);
  const widest = Math.min(perLine, Math.max(...bands.map((band) => band.length)));
  const stepX = Math.min(2 * BOX.stepX, (perLine * BOX.stepX) / widest);

  let y = BOX.top + BOX.height / 2;
  bands.forEach((band, depth) => {
    add(byId("nodes"), "text", { class: "depth", x: 10, y: y + 4 }, `depth ${depth}`);
    band.sort((a, b) => pull(a) - pull(b));
    for (let start = 0; start < band.length; start += perLine, y += BOX.stepY) {
      const line = band.slice(start, start + perLine);
      line.forEach((node, column) => {
        node.x = BOX.left + (column + (widest - line.length + 1) / 2) * stepX;
        node.y = y;
      });
    }
    y += BOX.depthGap;
  });
  byId("circuit").setAttribute("width", BOX.left + widest * stepX);
  byId("circuit").setAttribute("height", y - BOX.stepY);
}

function draw(node) {
  for (const name of node.operands) add(byId("edges"), "path", { d: curve(byName.get(name), node) });
  const transform = `translate(${node.x},${node.y})`;
  const group = add(byId("nodes"), "g", { transform, tabindex: 0, role: "button" });
  const { width, height } = BOX;
  add(group, "title", {}, `${node.name} = ${equation(node)}`);
  add(group, "rect", { x: -width / 2, y: -height / 2, width, height, rx: 6 });
  const letters = [...node.name];
  const label = letters.length > 7 ? `${letters.slice(0, 6).join("")}…` : node.name;
  add(group, "text", { class: "name", y: -6 }, label);
  node.view = {
    group,
    value: add(group, "text", { class: "value", y: 9 }),
    bar: add(group, "line", { class: "confidence", x1: -16, y1: 13, y2: 13 }),
  };
  const select = () => {
    selected = selected === node ? null : node;
    show();
  };
  group.addEventListener("click", select);
  group.addEventListener("keydown", (event) => event.key === "Enter" && select());
}

function showDetails(row) {
  const panel = byId("details");
  panel.replaceChildren();
  byId("arcs").replaceChildren();
  if (!selected) {
    add(panel, "h2", {}, `${nodes.length} nodes, mod ${trace.modulus}`);
    add(panel, "p", {}, "Click a node to see where each head attends.");
    add(panel, "p", {}, "The bar under a value is the model's confidence in it.");
    return;
  }
  const confidence = selected.confidence[row];
  const source = confidence === null ? "not from the model" : `confidence ${Math.round(100 * confidence)}%`;
  add(panel, "h2", {}, `${selected.name} = ${equation(selected)}`);
  add(panel, "p", {}, `Holds ${selected.values[row] ?? "nothing"} (${source}).`);
  add(panel, "p", {}, `The right value is ${selected.expected}.`);
  if (row === 0 || !trace.attention) return;

  const index = nodes.indexOf(selected);
  trace.attention[row - 1].forEach((weights, head) => {
    const colour = HEAD_COLOURS[head % HEAD_COLOURS.length];
    const section = add(panel, "section", { class: "head" });
    add(section, "h3", { style: `color: ${colour}` }, `Head ${head}`);
    const line = (label, percent) => {
      const style = `background: linear-gradient(90deg, ${colour}33 ${percent}%, #0000 0)`;
      const entry = add(section, "div", { class: "weight", style });
      add(entry, "span", {}, label);
      add(entry, "span", {}, `${percent}%`);
    };
    weights[index].forEach((percent, rank) => {
      if (percent < 2) return;
      const source = nodes[trace.attended[row - 1][head][index][rank]];
      line(source.name, percent);
      const stroke = { stroke: colour, "stroke-width": 1 + percent / 40, opacity: 0.3 + percent / 160 };
      add(byId("arcs"), "path", { d: curve(source, selected), ...stroke });
    });
    const rest = 100 - weights[index].reduce((sum, percent) => sum + percent);
    if (rest >= 2) line("the sink and other nodes", rest);
  });
}

function show() {
  const row = Number(byId("slider").value);
  const counts = { empty: 0, right: 0, wrong: 0, repaired: 0 };
  for (const node of nodes) {
    const status = node.status[row];
    counts[status] += 1;
    const { group, value, bar } = node.view;
    group.setAttribute("class", `node ${status}`);
    group.classList.toggle("injected", node.injected.includes(row));
    group.classList.toggle("selected", node === selected);
    value.textContent = `${node.values[row] ?? ""}${MARKS[status] ?? ""}`;
    bar.setAttribute("x2", -16 + 32 * (node.confidence[row] ?? 0));
  }
  const outcome = trace.converged ? ", converged" : ", not converged";
  byId("summary").textContent =
    `Iteration ${row} of ${trace.iterations}${row === trace.iterations ? outcome : ""}: ` +
    Object.entries(counts).map(([status, count]) => `${count} ${status}`).join(", ");
  showDetails(row);
}

function play(on) {
  clearInterval(player);
  player = on ? setInterval(stepForward, PLAY_INTERVAL_MS) : null;
  byId("play").textContent = on ? "Pause" : "Play";
}

function stepForward() {
  byId("slider").stepUp();
  if (Number(byId("slider").value) === trace.iterations) play(false);
  show();
}

byId("play").addEventListener("click", () => {
  if (!player && Number(byId("slider").value) === trace.iterations) byId("slider").value = 0;
  play(!player);
  show();
});
byId("slider").addEventListener("input", () => {
  play(false);
  show();
});

byId("slider").max = trace.iterations;
byId("slider").value = trace.iterations;
byId("edges").setAttribute("stroke-opacity", nodes.length > 64 ? 0.15 : 0.4);
layOut();
nodes.forEach(draw);
show();
