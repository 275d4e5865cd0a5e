// A sequence: its input and its answer as lines of text, and its made-up symbols as a picture.

const slots = nodes.filter(({ slot }) => slot);

// Symbols of one character run together, as text does.
function writeLine(id, entries, texts) {
  const separator = texts.some((text) => [...text].length > 1) ? " " : "";
  byId(id).replaceChildren();
  entries.forEach(([text, status = ""], at) => {
    if (at) byId(id).append(separator);
    add(byId(id), "span", { class: status }, visible(text));
  });
}

// It stops at the symbol that ends an answer.
function writeAnswer(id, cells, valueOf, statusOf) {
  const end = cells.findIndex((node) => valueOf(node) === (trace.end ?? NaN));
  const entry = (node) => [glyphsOf(node)[valueOf(node)] ?? "·", statusOf?.(node)];
  writeLine(id, cells.slice(0, end + 1 || cells.length).map(entry), trace.glyphs);
}

function buildLines() {
  byId("lines").hidden = !trace.sequence;
  if (!trace.sequence) return;
  const given = nodes.map((node) => node.given).filter(Boolean);
  writeLine("input", given.map((text) => [text]), given);
  byId("expected").parentElement.hidden = !isKnown;
  if (isKnown) writeAnswer("expected", slots.slice(0, slots.findLastIndex(({ scored }) => scored) + 1), ({ expected }) => expected);
}

function showLines() {
  const { row } = state;
  if (trace.sequence) writeAnswer("answer", slots, ({ values }) => values[row], ({ status }) => status[row]);
}

// Made-up symbols, position against iteration. A click goes to that position and iteration.

function buildHistory() {
  byId("history").hidden = !trace.symbols || isPlaced;
  if (byId("history").hidden) return;
  const canvas = Object.assign(byId("symbols"), { width: nodes.length, height: trace.iterations + 1 });
  const pixels = new ImageData(canvas.width, canvas.height);
  for (const { index, symbols } of nodes) {
    symbols.forEach((symbol, row) => pixels.data.set([...trace.colours[symbol], 255], 4 * (row * canvas.width + index)));
  }
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  byId("symbol-count").textContent = counted(trace.symbols.length, "symbol");
  canvas.addEventListener("click", ({ offsetX, offsetY }) => {
    stepTo(Math.floor((offsetY / canvas.clientHeight) * canvas.height));
    goToNode(nodes[Math.floor((offsetX / canvas.clientWidth) * canvas.width)]);
  });
}

function showHistory() {
  const rows = trace.iterations + 1;
  Object.assign(byId("now").style, { top: `${(100 * state.row) / rows}%`, height: `${100 / rows}%` });
}
