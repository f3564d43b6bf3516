// Building and updating the page. A string only ever becomes a text node or an attribute.

const svgTags = new Set(['svg', 'path']);
const handlers = ['onclick', 'onchange'];
const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** Makes an element from 'tag.class.class', optional attributes, and children. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...present(children));
  return element;
}

/**
 * Makes parent's children look like the given ones. Nodes that are there already stay, so focus,
 * selection and scrolling survive. They are matched by data-key, or else by kind and order.
 */
export function patch(parent, ...children) {
  const selection = getSelection();
  const range = selection.isCollapsed ? null : selection.getRangeAt(0);
  patchChildren(parent, [...h('div', children).childNodes], (node) => range?.intersectsNode(node));
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ''}`;

function patchChildren(parent, wanted, isSelected) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    if (old) patchNode(old, node, isSelected);
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();

  let next = null;
  for (const node of nodes.reverse()) {
    // To move a node is to blur and deselect it, so the others move around such a one.
    const stays = node.parentNode === parent && (node.nextSibling === next || node.contains(document.activeElement) || isSelected(node));
    if (!stays) parent.insertBefore(node, next);
    next = node;
  }
}

function patchNode(old, node, isSelected) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data && !isSelected(old)) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of handlers) old[name] = node[name];
  patchChildren(old, [...node.childNodes], isSelected);
}
