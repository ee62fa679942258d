// Changing the document. Markup comes only from the daemon's templates; any other string is a text node.

const LAPTOP_REM_PX = 14;

export const byId = (id) => document.getElementById(id);

/** How much larger than on a laptop the style sheet makes everything. */
export const magnification = () =>
  parseFloat(getComputedStyle(document.documentElement).fontSize) / LAPTOP_REM_PX;

export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export function markup(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

/** Give `parent` these children, touching only what differs, so that focus, folds and selected text survive. */
export function fill(parent, ...children) {
  patch(parent, element("div", {}, ...children));
}

/** What makes two nodes the same one, whatever their content. A fold is the same one open or shut. */
function identity(node) {
  const attributes = [...(node.attributes ?? [])].filter(({ name }) => name !== "open");
  return JSON.stringify([node.nodeName, attributes.map(({ name, value }) => [name, value])]);
}

function patch(old, fresh) {
  const spare = Map.groupBy(old.childNodes, identity);
  const wanted = [...fresh.childNodes].map((child) => {
    const there = spare.get(identity(child))?.shift();
    if (!there || there.isEqualNode(child)) return there ?? child;
    if (there.nodeType === Node.TEXT_NODE) there.data = child.data;
    else patch(there, child);
    return there;
  });
  for (const extra of [...spare.values()].flat()) extra.remove();
  // Text gives way to elements, since an element that is moved loses the focus.
  let next = old.firstChild;
  for (const child of wanted) {
    while (next?.nodeType === Node.TEXT_NODE && next !== child) {
      next = next.nextSibling;
      (next?.previousSibling ?? old.lastChild).remove();
    }
    if (next === child) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}
