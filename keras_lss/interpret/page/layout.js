// Where each box goes: one band for each depth, wrapped into lines that fit the window.

const labels = labelsFor(nodes.map((node) => node.name));
const widestValue = 10 * String(trace.modulus - 1).length + 13; // Bold digits and a mark.
const BOX = {
  width: Math.ceil(Math.max(38, widestValue, ...labels.map(widthOf))) + 8,
  height: 40,
};
const GAP = { x: 7, y: 10, depth: 22, edge: 20 };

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
