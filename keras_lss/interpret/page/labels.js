// Shortens names to labels that fit a box and differ from each other.

const LABEL_FONT = "11px system-ui, sans-serif"; // That of .name in page.css.
const WIDEST_LABEL = 100;
const MOST_LETTERS = 60; // More than fit, even of the narrowest.

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = LABEL_FONT;
const widthOf = (text) => ruler.measureText(text).width;
const segmenter = new Intl.Segmenter();

// Letters as a reader counts them. Those that would break or reorder the line are made visible.
function lettersOf(name) {
  const visible = name.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, "�");
  return Array.from(segmenter.segment(visible), ({ segment }) => segment);
}

// `cut(kept)` for the most letters that fit.
function longestFit(cut) {
  let [low, high] = [1, MOST_LETTERS];
  while (low < high) {
    const kept = Math.ceil((low + high) / 2);
    if (widthOf(cut(kept)) <= WIDEST_LABEL) low = kept;
    else high = kept - 1;
  }
  return cut(low);
}

function keepEnds(letters, suffix = "") {
  return longestFit((kept) => {
    if (kept >= letters.length) return letters.join("") + suffix;
    const start = letters.slice(0, Math.floor(kept / 2));
    return [...start, "…", ...letters.slice(start.length - kept), suffix].join("");
  });
}

function keepAround(letters, position) {
  return longestFit((kept) => {
    const start = Math.max(0, Math.min(position - Math.floor(kept / 2), letters.length - kept));
    const part = letters.slice(start, start + kept).join("");
    return `${start ? "…" : ""}${part}${start + kept < letters.length ? "…" : ""}`;
  });
}

// A label keeps both ends of its name. If labels then clash, they show the place where the names
// part, and if they still do, they are numbered.
function labelsFor(names) {
  const entries = names.map(lettersOf).map((letters) => ({ letters, label: keepEnds(letters) }));
  const clashes = () => {
    const groups = new Map(entries.map(({ label }) => [label, []]));
    for (const entry of entries) groups.get(entry.label).push(entry);
    return [...groups.values()].filter((group) => group.length > 1);
  };
  for (const group of clashes()) {
    const differs = (letter, at) => group.some(({ letters }) => letters[at] !== letter);
    const position = group[0].letters.findIndex(differs);
    for (const entry of group) entry.label = keepAround(entry.letters, position);
  }
  const taken = new Set(entries.map(({ label }) => label));
  let number = 0;
  for (const entry of clashes().flat()) {
    do entry.label = keepEnds(entry.letters, ` #${++number}`);
    while (taken.has(entry.label));
  }
  return entries.map(({ label }) => label);
}
