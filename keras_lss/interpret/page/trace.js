// The trace, what follows from it, and where the reader is in it. A row is the state after an
// iteration; row 0 is the start.

const trace = {
  arithmetic: true,
  sink: true,
  ...JSON.parse(document.getElementById("data").textContent),
};
const { nodes } = trace;
const byName = new Map(nodes.map((node) => [node.name, node]));

nodes.forEach((node, index) => {
  Object.assign(node, { index, operands: node.operands.map((name) => byName.get(name)), users: [] });
});
for (const node of nodes) for (const operand of new Set(node.operands)) operand.users.push(node);

const faults = nodes
  .flatMap((node) => node.injected.map((row) => ({ node, row })))
  .sort((a, b) => a.row - b.row);

// Changed through goTo and select, which keep the page in step with it.
const state = { row: 0, selected: null };

// For each head: the nodes it attends to most from `node`, and the share left for all else.
function attentionFrom(node, row) {
  if (row === 0 || !trace.attention) return [];
  return trace.attention[row - 1].map((weights, head) => {
    const attended = trace.attended[row - 1][head][node.index];
    const sources = weights[node.index]
      .map((percent, rank) => ({ source: nodes[attended[rank]], percent }))
      .filter(({ percent }) => percent >= 2);
    return { sources, rest: sources.reduce((rest, { percent }) => rest - percent, 100) };
  });
}

// The nodes most worth watching: a new fault, or else its spread, or else whatever changed.
function activeNodes(row, since = row - 1) {
  const injected = nodes.filter((node) => node.injected.includes(row));
  const changed = nodes.filter((node) => row > 0 && node.values[row] !== node.values[since]);
  const wrong = changed.filter((node) => node.status[row] === "wrong");
  return [injected, wrong].find((group) => group.length) ?? changed;
}
