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
  drawSelection();
  drawAttention();
  buildDetails();
  showDetails();
  if (node && focusInDetails) byId("details").focus();
  if (node) reveal([node]); // Last, since on a phone the details take room from the circuit.
}

function rememberPlace() {
  const place = { row: state.row, name: state.selected?.name };
  if (place.row !== history.state?.row || place.name !== history.state?.name) {
    history.replaceState(place, "");
  }
}

// Back returns to the place that was left. A reload starts afresh, as the file may be a new trace.
function openPage() {
  const returning = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  const place = (returning && history.state) || { row: faults[0]?.row ?? trace.iterations };
  goTo(place.row);
  select(byName.get(place.name) ?? null);
  if (!state.selected && (faults.length || state.row < trace.iterations)) reveal(activeNodes(state.row));
}

buildHelp();
buildTimeline();
buildFaults();
buildSearch();
buildDrawing();
placeDrawing();
openPage();

new ResizeObserver(placeDrawing).observe(viewport);
document.addEventListener("keydown", onKey);
// At the end of a gesture only: browsers limit how often the history may be written.
for (const type of ["change", "click", "keyup"]) document.addEventListener(type, rememberPlace);
window.addEventListener("pagehide", () => setPlaying(false));
