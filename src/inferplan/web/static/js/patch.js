// Changes an answer in place, so that focus, open folds and drawn charts outlast a new one.

/** `html` is the server's, in which every user's text is escaped. */
export function patch(element, html) {
  patchChildren(element, Object.assign(document.createElement("template"), { innerHTML: html }).content);
}

const kind = (node) => (node.dataset?.chart ? `chart ${node.dataset.chart}` : `${node.nodeName} ${node.className}`);

function patchChildren(parent, wanted) {
  let old = parent.firstChild;
  for (const node of [...wanted.childNodes]) {
    let match = old;
    while (match && kind(match) !== kind(node)) match = match.nextSibling;
    if (!match) {
      parent.insertBefore(node, old);
      continue;
    }
    while (old !== match) old = removed(old);
    patchNode(old, node);
    old = old.nextSibling;
  }
  while (old) old = removed(old);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function patchNode(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  if (old.dataset.chart && old.dataset.figure === node.dataset.figure) return;
  for (const name of old.getAttributeNames())
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old.dataset.chart) old.firstElementChild.ariaLabel = node.firstElementChild.ariaLabel;
  else patchChildren(old, node);
}
