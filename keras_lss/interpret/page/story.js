// Marks each fault on the slider, and tells what came of it.

const NAMED_AT_FIRST = innerWidth < 560 ? 2 : 6; // A button shows the rest.
const shortLink = (node) => linkTo(node, node.label);

let toldFault = null;

// What happened where the fault hit, as a sentence that lacks only its subject.
function faultStory({ node, row, value, outcome, until }) {
  const when = row ? `after iteration\u00a0${row}` : "at the start";
  if (!isJudged(node)) return ` was given the symbol that stands for ${valueName(value)} ${when}.`;
  const what = value === null ? "emptied" : `set to ${valueName(value, node)}`;
  const goal = node.known ? "its right value" : "its last value in the clean run";
  const mended = node.values[until] === null ? "was empty again" : `repaired to ${valueName(node.values[until], node)}`;
  const ending = {
    unchanged: "which changed nothing",
    right: `which is ${goal}`,
    repaired: `and ${mended} at iteration\u00a0${until}`,
    overwritten: `and another fault replaced that after iteration\u00a0${until}`,
    lasting: `and never reached ${goal},\u00a0${valueName(node.expected, node)}`,
  }[outcome];
  return ` was ${what} ${when}, ${ending}.`;
}

// A count of nodes, which says how many of them cannot be seen.
function tally(some) {
  const unseen = some.filter((node) => !isDrawn(node)).length;
  if (!unseen) return counted(some.length, UNIT);
  const seen = some.length - unseen;
  return `${seen ? `${counted(seen, UNIT)} and ` : ""}${counted(unseen, "hidden part")}`;
}

// A sentence on the other nodes that a fault upset, with the iteration of each one's repair.
function spread(upset, repairs, what) {
  if (!upset.length) return [];
  const entries = upset.filter(isDrawn).map((node) => {
    const entry = document.createElement("span");
    entry.append(shortLink(node), repairs.has(node.name) ? `\u00a0(until\u00a0${repairs.get(node.name)})` : "");
    return entry;
  });
  const rest = joined(entries.splice(NAMED_AT_FIRST), ", ");
  const sentence = [` It ${what(tally(upset))}`, entries.length ? ": " : "", ...joined(entries, ", ")];
  if (!rest.length) return [...sentence, "."];
  const more = Object.assign(document.createElement("button"), { className: "more" });
  more.append(`and ${(rest.length + 1) / 2} more`);
  more.addEventListener("click", () => {
    more.replaceWith(...rest);
    rest[0].firstChild.focus();
  });
  return [...sentence, ", ", more, "."];
}

function recovery(upset, repairs) {
  if (!upset.length) return trace.symbols ? " It upset no other answer." : ` It upset no other ${UNIT}.`;
  const last = Math.max(...repairs.values());
  if (repairs.size === upset.length) return upset.length === 1 && isDrawn(upset[0]) ? "" : ` The last was repaired at iteration\u00a0${last}.`;
  if (!repairs.size) return upset.length > 1 ? " None of them was repaired." : " That was never repaired.";
  return ` Only ${repairs.size} of them had been repaired by iteration\u00a0${last}.`;
}

function ending() {
  const left = trace.nodes.filter((node) => node.slot !== false && node.values.at(-1) !== node.expected);
  if (!isKnown) return left.length ? ` The trace ends with ${tally(left)} unlike the end of the clean run.` : " All end as in the clean run.";
  return left.length ? ` The trace ends with ${tally(left)} not right.` : " All end right.";
}

function tellFault(fault) {
  toldFault = fault;
  const which = faults.length > 1 ? ` ${faults.indexOf(fault) + 1} of ${faults.length}` : "";
  const repairs = new Map(Object.entries(fault.repairs));
  const byRepair = (a, b) => (repairs.get(a.name) ?? Infinity) - (repairs.get(b.name) ?? Infinity) || 0;
  const [wrong, emptied] = [fault.wrong, fault.emptied].map((names) => named(names).sort(byRepair));
  const story = byId("story");
  story.replaceChildren();
  add(story, "b", {}, `Fault${which}: `);
  story.append(
    shortLink(fault.node),
    faultStory(fault),
    ...spread(wrong, repairs, (some) => `made ${some} wrong`),
    ...spread(emptied, repairs, (some) => `left ${some} empty`),
    recovery([...wrong, ...emptied], repairs),
    ending(),
  );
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
  goToNode(fault.node);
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
