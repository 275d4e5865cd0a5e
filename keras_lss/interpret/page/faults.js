// Marks each fault on the slider, and tells what came of it.

let toldFault = null;

// What happened to the faulted node, as a sentence that lacks only its subject.
function faultStory({ node, row }) {
  const value = node.values[row];
  const what = value === null ? " was emptied" : ` was set to ${value}`;
  const when = row ? `after iteration\u00a0${row}` : "at the start";
  if (value === node.expected) return `${what} ${when}, which is its right value.`;
  const mended = node.values.indexOf(node.expected, row);
  return mended < 0
    ? `${what} ${when}, and never reached its right value,\u00a0${node.expected}.`
    : `${what} ${when}, and repaired to ${node.expected} at iteration\u00a0${mended}.`;
}

// How many nodes that depend on the faulted one went wrong later, and how the trace ends.
function aftermath({ node, row }) {
  const reached = new Set(node.users);
  for (const user of reached) for (const next of user.users) reached.add(next);
  const hit = [...reached].filter((user) => user.status.includes("wrong", row + 1)).length;
  const spread = hit ? ` Downstream, ${counted(hit, "node")} went wrong.` : "";
  const left = nodes.filter(({ values, expected }) => values.at(-1) !== expected).length;
  return `${spread} ${left ? `The trace ends with ${counted(left, "node")} not right.` : "All end right."}`;
}

function tellFault(fault) {
  toldFault = fault;
  const which = faults.length > 1 ? ` ${faults.indexOf(fault) + 1} of ${faults.length}` : "";
  const story = byId("story");
  story.replaceChildren();
  add(story, "b", {}, `Fault${which}: `);
  story.append(linkTo(fault.node), faultStory(fault), aftermath(fault));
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
  select(fault.node);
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
