// The slider, the counts beside it, and play.

const SPEEDS = [1, 2, 5, 10, 25, 100]; // Iterations a second.
const TICKS_A_SECOND = 25; // Faster play skips rows.
const LONGEST_PLAY_SECONDS = 30; // At the speed that the page opens with.

let player = null;

function showTimeline() {
  const { row } = state;
  const outcome = trace.converged ? ", converged" : ", not converged";
  const summary = `Iteration ${row} of ${trace.iterations}${row === trace.iterations ? outcome : ""}`;
  byId("slider").value = row;
  byId("summary").textContent = summary;
  if (netlist) byId("outputs").textContent = netlist.outputs[row].map((value) => value ?? "empty").join(" ");
  byId("problem").textContent = row === trace.iterations ? (trace.problem ?? "") : "";
  const judged = (status) => trace.nodes.filter((node) => node.scored && node.status[row] === status);
  for (const key of byId("legend").querySelectorAll("[data-status]")) {
    key.firstChild.textContent = judged(key.dataset.status).filter(isDrawn).length;
  }
  const parts = judged("wrong").filter((node) => !isDrawn(node)).length;
  Object.assign(byId("wrong-parts"), { hidden: !parts, textContent: parts ? `${counted(parts, "hidden part")} wrong` : "" });
  showLines();
  showHistory();
}

function follow(since) {
  if (byId("follow").checked) reveal(state.row ? activeNodes(state.row, since) : [drawingOrder[0]]);
}

// A move by hand. Someone who has selected a node is watching it, so the view then stays.
function stepTo(row) {
  setPlaying(false);
  goTo(row);
  if (!state.selected) follow();
}

function setPlaying(on) {
  const speed = Number(byId("speed").value);
  const stride = Math.ceil(speed / TICKS_A_SECOND);
  const tick = () => {
    const since = state.row;
    goTo(since + stride);
    follow(since);
    if (state.row < trace.iterations) return;
    setPlaying(false);
    rememberPlace();
  };
  clearInterval(player);
  player = on ? setInterval(tick, (1000 * stride) / speed) : null;
  byId("play").textContent = on ? "Pause" : "Play";
  byId("status").setAttribute("aria-live", on ? "off" : "polite");
}

function togglePlay() {
  if (!player && state.row === trace.iterations) {
    goTo(0);
    follow();
  }
  setPlaying(!player);
}

// Where the file gives no answers, the page says what "right" and "wrong" mean instead.
function buildLegend() {
  const [empty, right, wrong, repaired] = byId("legend").children;
  empty.lastChild.textContent = ` ${EMPTY}`;
  if (isKnown) return;
  right.lastChild.textContent = faults.length ? (innerWidth < 560 ? " as clean" : " as in the clean run") : " filled";
  wrong.hidden = repaired.hidden = !faults.length;
  byId("basis").textContent = faults.length
    ? "The file gives no answers, so values are judged against the clean run, which has no faults."
    : "The file gives no answers, so no value is marked as wrong.";
  byId("basis").hidden = false;
}

function buildTimeline() {
  byId("ports").hidden = !netlist;
  if (netlist) byId("inputs").textContent = netlist.inputs.join(" ") || "none";
  for (const speed of SPEEDS) add(byId("speed"), "option", { value: speed }, `${speed} / s`);
  const briskEnough = (speed) => speed > 1 && trace.iterations / speed <= LONGEST_PLAY_SECONDS;
  byId("speed").value = SPEEDS.find(briskEnough) ?? SPEEDS.at(-1);
  byId("speed").addEventListener("change", () => setPlaying(player !== null));
  byId("slider").max = trace.iterations;
  byId("slider").addEventListener("input", () => stepTo(Number(byId("slider").value)));
  byId("previous").addEventListener("click", () => stepTo(state.row - 1));
  byId("next").addEventListener("click", () => stepTo(state.row + 1));
  byId("play").addEventListener("click", togglePlay);
}

// Finds nodes by any part of their names.

let matches = [];
let matchIndex = -1; // None is selected until Enter.

const folded = (text) => text.normalize("NFKC").toLowerCase();

// The exact name first, then names that start with the query, then the rest.
function findNodes(query) {
  const part = folded(query.trim());
  if (!part) return [];
  const rank = ({ name }) =>
    [name === query, folded(name) === part, folded(name).startsWith(part), true].indexOf(true);
  return (graph ? nodes : drawingOrder).filter(({ name }) => folded(name).includes(part)).sort((a, b) => rank(a) - rank(b));
}

function markMatches() {
  const found = new Set(matches);
  for (const node of drawingOrder) node.view.box.classList.toggle("match", found.has(node));
}

function search(query) {
  [matches, matchIndex] = [findNodes(query), -1];
  markMatches();
  byId("found").textContent = query.trim() ? `${matches.length || "None"} found` : "";
  reveal(matches.slice(0, 1));
}

function goToSearch() {
  if (!byId("search").offsetParent) byId("more").click();
  byId("search").focus();
  byId("search").select();
}

function clearSearch() {
  byId("search").value = "";
  search("");
}

// Enter goes to the next match, and Shift+Enter to the one before.
function goToMatch(event) {
  event.preventDefault(); // Or the key would go on to press the node that takes the focus.
  if (!matches.length) return;
  const step = event.shiftKey ? -1 : 1;
  matchIndex = matchIndex < 0 ? 0 : (matchIndex + step + matches.length) % matches.length;
  byId("found").textContent = `${matchIndex + 1} of ${matches.length}`;
  if (document.body.classList.contains("more-shown")) byId("more").click(); // Make room to see it.
  goToNode(matches[matchIndex]);
}

function buildSearch() {
  const field = byId("search");
  field.addEventListener("input", () => search(field.value));
  field.addEventListener("keydown", (event) => {
    if (event.isComposing) return; // These keys belong to the input method.
    if (event.key === "Enter") goToMatch(event);
    if (event.key === "Escape") {
      clearSearch();
      focusNode(state.selected ?? drawingOrder.find(isInView) ?? drawingOrder[0]);
    }
  });
}

// The keyboard. Nodes are buttons in the drawing's order, which gives Tab, Space and Enter.

const nextInOrder = (node, step) => (graph ? nearestTowards(node, "x", step) : drawingOrder[drawingOrder.indexOf(node) + step]);

function nearestOnLine(node, step) {
  if (graph) return nearestTowards(node, "y", step);
  const distance = (other) => Math.abs(other.x - node.x);
  return layout.lines[node.line + step]?.reduce((a, b) => (distance(b) < distance(a) ? b : a));
}

// From the node with the focus to the one that takes it, if any.
const MOVES = new Map([
  ["ArrowLeft", (node) => nextInOrder(node, -1)],
  ["ArrowRight", (node) => nextInOrder(node, 1)],
  ["ArrowUp", (node) => nearestOnLine(node, -1)],
  ["ArrowDown", (node) => nearestOnLine(node, 1)],
  ["Home", () => drawingOrder[0]],
  ["End", () => drawingOrder.at(-1)],
]);

function goToDetails(node) {
  if (!node) return;
  select(node);
  byId("details").focus();
}

// Each is given the node with the focus, or else the selected one.
const COMMANDS = new Map([
  ["Escape", closeDetails],
  ["/", goToSearch],
  ["p", togglePlay],
  [",", () => stepTo(state.row - 1)],
  [".", () => stepTo(state.row + 1)],
  ["f", nextFault],
  ["d", goToDetails],
  ["?", goToHelp],
  ...[0, 1, 2].map((slot) => [String(slot + 1), (node) => goToNode(node?.operands[slot] ?? node?.links[slot])]),
]);

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target === byId("search")) return;
  if (target === byId("speed") && /^\d$/.test(key)) return; // Digits choose a speed.
  const focused = drawingOrder.find((node) => node.view.box === target);
  if (MOVES.has(key) && focused) {
    const next = MOVES.get(key)(focused) ?? focused;
    if (state.selected) select(next); // Open details move along.
    focusNode(next);
  } else if (MOVES.has(key) && (target === document.body || target === viewport)) {
    focusNode(state.selected ?? drawingOrder.find(isInView) ?? drawingOrder[0]);
  } else if (key === "Enter" && focused && focused === state.selected && focused === matches[matchIndex]) {
    goToMatch(event);
  } else if (COMMANDS.has(key)) {
    COMMANDS.get(key)(focused ?? state.selected);
  } else {
    return;
  }
  event.preventDefault();
}

// Starts the page, and keeps its parts in step with the state.

function goTo(row) {
  state.row = Math.max(0, Math.min(row, trace.iterations));
  showTimeline();
  showFault();
  drawValues();
  drawAttention();
  showDetails();
}

function select(node) {
  const focusInDetails = byId("details").contains(document.activeElement);
  state.selected = node;
  if (graph && node && node !== part.centre && ![node, ...node.links].every(isShown)) showPart(node);
  drawSelection();
  drawAttention();
  buildDetails();
  showDetails();
  if (node && focusInDetails) byId("details").focus();
  if (node) reveal([node]); // Last, since on a phone the details take room from the circuit.
}

function rememberPlace() {
  const place = { row: state.row, name: state.selected?.name };
  if (history.state?.switched) return;
  if (place.row !== history.state?.row || place.name !== history.state?.name) {
    history.replaceState(place, "");
  }
}

// Back returns to the place that was left. A reload starts afresh, as the file may be a new trace.
function openPage() {
  const returning = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  const place = ((returning || history.state?.switched) && history.state) || { row: faults[0]?.row ?? trace.iterations };
  goTo(place.row);
  if (place.switched) restoreSettings(place);
  select(byName.get(place.name) ?? null);
  history.replaceState({ ...place, switched: false }, "");
  if (!state.selected && (faults.length || state.row < trace.iterations)) reveal(activeNodes(state.row));
}

// The page is built anew, and takes the reader's place and settings with it.
function buildPartsSwitch() {
  byId("parts").parentElement.hidden = !canFold;
  byId("parts").checked = !isFolded;
  byId("parts").addEventListener("change", () => {
    const name = state.selected && ownerOf(state.selected).name;
    const settings = { speed: byId("speed").value, follow: byId("follow").checked, query: byId("search").value };
    const place = { row: state.row, name, switched: true, playing: player !== null, ...settings };
    history.replaceState(place, "", isFolded ? "#parts" : "#");
    location.reload();
  });
}

function restoreSettings({ speed, follow, query, playing }) {
  byId("speed").value = speed;
  byId("follow").checked = follow;
  byId("search").value = query;
  search(query);
  setPlaying(playing);
  byId("parts").focus();
}

buildHelp();
buildPartsSwitch();
buildLegend();
buildTimeline();
buildLines();
buildHistory();
buildFaults();
buildSearch();
if (graph) showPart(faults[0]?.node ?? nodes[graph.source ?? 0]);
else buildDrawing(bands.flat());
placeDrawing();
openPage();

new ResizeObserver(placeDrawing).observe(viewport);
document.addEventListener("keydown", onKey);
// At the end of a gesture only: browsers limit how often the history may be written.
for (const type of ["change", "click", "keyup"]) document.addEventListener(type, rememberPlace);
window.addEventListener("pagehide", () => setPlaying(false));
