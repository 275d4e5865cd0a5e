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
