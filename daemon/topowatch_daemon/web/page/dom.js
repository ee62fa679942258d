// Building the document. A string is only ever a text node, so no name from a feed can become markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...present(children));
  return made;
}

/** Give `parent` these children, touching only what differs, so that focus and selected text survive. */
export function fill(parent, ...children) {
  patch(parent, element("div", {}, children));
}

function patch(old, fresh) {
  const [olds, news] = [[...old.childNodes], [...fresh.childNodes]];
  news.forEach((child, index) => {
    const there = olds[index];
    if (!there) old.append(child);
    else if (there.isEqualNode(child)) return;
    else if (there.nodeName === "DETAILS" && child.nodeName === "DETAILS")
      patch(there, child); // stays open
    else if (there.cloneNode().isEqualNode(child.cloneNode())) patch(there, child);
    else there.replaceWith(child);
  });
  for (const extra of olds.slice(news.length)) extra.remove();
}
