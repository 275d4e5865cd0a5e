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
  return drawingOrder.filter(({ name }) => folded(name).includes(part)).sort((a, b) => rank(a) - rank(b));
}

function search(query) {
  for (const node of matches) node.view.box.classList.remove("match");
  [matches, matchIndex] = [findNodes(query), -1];
  for (const node of matches) node.view.box.classList.add("match");
  byId("found").textContent = query.trim() ? `${matches.length || "None"} found` : "";
  reveal(matches.slice(0, 1));
}

function selectMatch(step) {
  if (!matches.length) return;
  matchIndex = matchIndex < 0 ? 0 : (matchIndex + step + matches.length) % matches.length;
  byId("found").textContent = `${matchIndex + 1} of ${matches.length}`;
  select(matches[matchIndex]);
}

function buildSearch() {
  const field = byId("search");
  field.addEventListener("input", () => search(field.value));
  field.addEventListener("keydown", (event) => {
    if (event.isComposing) return; // These keys belong to the input method.
    if (event.key === "Enter") selectMatch(event.shiftKey ? -1 : 1);
    if (event.key === "Escape") {
      field.value = "";
      search("");
      focusNode(state.selected ?? drawingOrder.find(isInView) ?? drawingOrder[0]);
    }
  });
}
