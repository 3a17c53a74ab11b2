// Updates a part of the page in place. Replacing it would lose the focus, a selection, or a click in progress.

/** Makes the children of `element` equal to `html`, which the node has rendered and escaped. */
export function patch(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  patchChildren(element, template.content);
}

function patchChildren(parent, wantedParent) {
  const wanted = [...wantedParent.childNodes];
  const wantedIds = new Set(wanted.map((node) => node.id));
  for (const child of [...parent.children]) {
    if (child.id && !wantedIds.has(child.id)) child.remove();
  }
  wanted.forEach((wantedNode, index) => {
    const rest = [...parent.childNodes].slice(index);
    const match = rest.find((node) => node.nodeName === wantedNode.nodeName && node.id === wantedNode.id);
    if (!match) {
      parent.insertBefore(wantedNode, rest[0] ?? null);
      return;
    }
    if (match !== rest[0]) parent.insertBefore(match, rest[0]);
    patchNode(match, wantedNode);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patchNode(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    // The visitor decides whether a <details> is open.
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, wanted);
}
