// Makes elements and phrases. Whatever a user wrote reaches the page as text, never as markup.

const byId = (id) => document.getElementById(id);
const MARKS = { wrong: "✗", repaired: "✓" };

// Appends an element in its parent's namespace, HTML or SVG. Children are elements or text.
function add(parent, tag, attributes = {}, ...children) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return parent.appendChild(element);
}

// A name, isolated so that a right-to-left one does not reorder the text around it.
function nameOf(node) {
  return Object.assign(document.createElement("bdi"), { textContent: node.name });
}

function linkTo(node) {
  const link = Object.assign(document.createElement("a"), { href: "#" });
  link.append(nameOf(node));
  link.addEventListener("click", (event) => {
    event.preventDefault();
    select(node);
    byId("details").focus();
  });
  return link;
}

function valueText(node, row) {
  return `${node.values[row] ?? ""}${MARKS[node.status[row]] ?? ""}`;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
