// Marks each fault on the slider, and tells what came of it.

const NAMED_AT_FIRST = innerWidth < 560 ? 2 : 6; // A button shows the rest.
// A cell's name holds a comma, so in a sentence it stands in brackets.
const shortLink = (node) => linkTo(node, node.name.includes(",") ? `(${node.label})` : node.label);

let toldFault = null;

// A fault may hit one half of an edge, where the page tells of whole nodes and edges.
function partStory({ node, value, part, outcome, until }, when) {
  const towards = trace.nodes[part.towards];
  const subject = isTree ? `'s pointer to ${towards === node ? "itself" : towards.label}` : `'s half-edge ${visible(part.name)}`;
  const noun = isTree ? "parent" : "value";
  const ending = {
    unchanged: `which did not change its ${noun}`,
    right: `which left its ${noun} right`,
    repaired: `and its ${noun} was right at iteration\u00a0${until}`,
    overwritten: `and another fault hit it after iteration\u00a0${until}`,
    lasting: `and its ${noun} was never right after that`,
  }[outcome];
  const what = value === null ? "emptied" : `set to ${graph.part_values[value]}`;
  return `${subject} was ${what} ${when}${node.scored ? `, ${ending}` : ""}.`;
}

// What happened where the fault hit, as a sentence that lacks only the node's name.
function faultStory(fault) {
  const { node, row, value, outcome, until, wrong, emptied } = fault;
  const when = row ? `after iteration\u00a0${row}` : "at the start";
  if (fault.part) return partStory(fault, when);
  if (!node.scored && trace.symbols) return ` was given the symbol that stands for ${valueName(value)} ${when}.`;
  const what = value === null ? "emptied" : `set to ${valueName(value, node)}`;
  if (!node.scored) return ` was ${what} ${when}.`;
  const goal = node.known ? "its right value" : "its last value in the clean run";
  const mended = node.values[until] === null ? "was empty again" : `repaired to ${valueName(node.values[until], node)}`;
  const ending = {
    unchanged: wrong.length || emptied.length ? "as it would have been anyway" : "which changed nothing",
    right: value === node.expected ? `which is ${goal}` : "which the clean run holds then too",
    repaired: `and ${mended} at iteration\u00a0${until}`,
    overwritten: `and another fault replaced that after iteration\u00a0${until}`,
    lasting: `and never ${node.values.slice(0, row).includes(node.expected) ? "went back to" : "reached"} ${goal},\u00a0${valueName(node.expected, node)}`,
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

// "Until" is said only if the box shows that status right up to its repair.
function repairTime(node, row, status) {
  if (row === undefined) return "";
  const words = node.values[row] === null ? `${EMPTY} at` : node.status[row - 1] === status ? "until" : "right at";
  return ` (${words} ${row})`.replaceAll(" ", "\u00a0");
}

// A sentence on the nodes that a fault upset, with the iteration of each one's repair.
function spread(upset, repairs, status, what) {
  if (!upset.length) return [];
  const entries = upset.filter(isDrawn).map((node) => {
    const entry = document.createElement("span");
    entry.append(shortLink(node), repairTime(node, repairs.get(node.name), status));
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
  if (!upset.length) return trace.sequence ? " It upset no other answer." : ` It upset no other ${UNIT}.`;
  const last = mostOf([...repairs.values()], (row) => row);
  if (repairs.size === upset.length) return upset.length === 1 && isDrawn(upset[0]) ? "" : ` The last was repaired at iteration\u00a0${last}.`;
  if (!repairs.size) return upset.length > 1 ? " None of them was repaired." : " That was never repaired.";
  return ` Only ${repairs.size} of them had been repaired by iteration\u00a0${last}.`;
}

function ending() {
  const left = trace.nodes.filter((node) => node.scored && node.values.at(-1) !== node.expected);
  if (!isKnown) return left.length ? ` The trace ends with ${tally(left)} unlike the end of the clean run.` : " All end as in the clean run.";
  return left.length ? ` The trace ends with ${tally(left)} not right.` : " All end right.";
}

function writeStory(fault) {
  const which = faults.length > 1 ? ` ${faults.indexOf(fault) + 1} of ${faults.length}` : "";
  const repairs = new Map(Object.entries(fault.repairs));
  const byRepair = (a, b) => (repairs.get(a.name) ?? Infinity) - (repairs.get(b.name) ?? Infinity) || 0;
  const [wrong, emptied] = [fault.wrong, fault.emptied].map((names) => named(names).sort(byRepair));
  const story = add(byId("story"), "p");
  add(story, "b", {}, `Fault${which}: `);
  story.append(
    shortLink(fault.node),
    faultStory(fault),
    ...spread(wrong, repairs, "wrong", (some) => `made ${some} wrong`),
    ...spread(emptied, repairs, "empty", (some) => `left ${some} ${EMPTY}`),
    recovery([...wrong, ...emptied], repairs),
  );
  return story;
}

// Tells of this fault, and of every other at the same iteration.
function tellFault(fault) {
  toldFault = fault;
  byId("story").replaceChildren();
  const together = faults.filter(({ row }) => row === fault.row);
  const stories = together.map(writeStory);
  stories.at(-1).append(ending());
  byId("story").scrollTop = stories[together.indexOf(fault)].offsetTop;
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
