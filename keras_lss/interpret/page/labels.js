// Shortens names to labels that fit a box, and that keep the parts in which the names differ.

const LABEL_FONT = "11px system-ui, sans-serif"; // That of .name in page.css.
const WIDEST_LABEL = 110;
const MOST_LETTERS = 60; // More than fit, even of the narrowest.

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = LABEL_FONT;
const widthOf = (text) => ruler.measureText(text).width;
const segmenter = new Intl.Segmenter();
const lettersOf = (text) => Array.from(segmenter.segment(text), ({ segment }) => segment);

// Characters that would break or reorder the line are made visible.
const visible = (name) => name.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, (mark) => `\\u{${mark.charCodeAt(0).toString(16)}}`);

// Each run of digits is a word, and so is each run of letters, or of the marks between them.
const wordsOf = (name) => name.match(/\p{N}+|\p{Lu}*[\p{Ll}\p{Lo}\p{M}]+|\p{Lu}+|[^\p{L}\p{N}]+|./gu);

// The places at which a name parts from each of the others. Together they tell it from them all.
function partings(letters, others) {
  const parting = (other) => letters.findIndex((letter, at) => letter !== other[at]);
  return new Set(others.map(parting));
}

// The places of a name's letters, the most telling first: where it parts from other names, then
// the rest of those words, then its other words, the rarest first and otherwise from the end.
function byImportance(words, parts, namesWith) {
  let start = 0;
  const ranked = words.flatMap(({ text, letters }, number) => {
    const places = letters.map((_, at) => start + at);
    const parted = places.filter((place) => parts.has(place));
    const rarity = /[\p{L}\p{N}]/u.test(text) ? namesWith.get(text) : Infinity;
    start += letters.length;
    return places.map((place) => {
      const distance = Math.min(...parted.map((part) => Math.abs(part - place)));
      const whole = parted.length && /^\p{N}{1,6}$/u.test(text); // Half a number would mislead.
      return { place, rank: parted.length ? [0, whole ? 0 : distance, place] : [rarity, -number, place] };
    });
  });
  ranked.sort((a, b) => a.rank.map((rank, at) => rank - b.rank[at]).find(Boolean) ?? 0);
  return ranked.map(({ place }) => place);
}

// The most of these places that fit, with an ellipsis for each gap of more than one letter.
function shortened(letters, places) {
  const keeping = (count) => {
    const kept = new Set(places.slice(0, count));
    const shows = (at) => kept.has(at) || (kept.has(at - 1) && kept.has(at + 1));
    return letters.map((letter, at) => (shows(at) ? letter : !at || shows(at - 1) ? "…" : "")).join("");
  };
  let [low, high] = [1, MOST_LETTERS];
  while (low < high) {
    const count = Math.ceil((low + high) / 2);
    if (widthOf(keeping(count)) <= WIDEST_LABEL) low = count;
    else high = count - 1;
  }
  return keeping(low);
}

function labelsFor(names) {
  const labels = names.map(visible);
  const long = labels.flatMap((label, index) => {
    if (widthOf(label) <= WIDEST_LABEL) return [];
    const words = wordsOf(label).map((text) => ({ text, letters: lettersOf(text) }));
    return [{ index, words, letters: words.flatMap(({ letters }) => letters) }];
  });
  const namesWith = new Map();
  for (const { words } of long) {
    for (const text of new Set(words.map(({ text }) => text))) namesWith.set(text, (namesWith.get(text) ?? 0) + 1);
  }
  const spellings = long.map(({ letters }) => letters);
  for (const { index, words, letters } of long) {
    labels[index] = shortened(letters, byImportance(words, partings(letters, spellings), namesWith));
  }
  return labels;
}

const labels = labelsFor(nodes.map((node) => node.name));
nodes.forEach((node, at) => (node.label = labels[at]));
