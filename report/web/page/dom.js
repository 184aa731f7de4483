// Elements. Names come from the sampled programs, so they enter the page only as
// text nodes and attribute values, and only through these functions.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */
/** @typedef {Node | string} Child */

/**
 * @template {Element} E
 * @param {E} node
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) node.setAttribute(name, String(value));
  }
  node.append(...children);
  return node;
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => HTMLElement} */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

/** @param {string} id */
export const $ = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const field = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} colour A class. */
export const swatch = (colour) => html('span', {class: `swatch ${colour}`});

/**
 * Gives a node new children. An update takes neither the keyboard's focus nor
 * selected text away: equal children stay, and otherwise the focus goes to the
 * element with the same data-key.
 * @param {Element} node
 * @param {Element[]} children
 */
export function replace(node, children) {
  const old = node.children;
  if (children.length === old.length && children.every((child, i) => child.isEqualNode(old[i]))) return;
  const key = node.contains(document.activeElement) && document.activeElement?.getAttribute('data-key');
  const fragment = document.createDocumentFragment();
  for (const child of children) fragment.append(child);
  node.replaceChildren(fragment);
  const heir = key && node.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (heir instanceof HTMLElement) heir.focus({preventScroll: true});
}

/**
 * Shows the tooltip beside a point of the window, or without rows hides it.
 * @param {Element[]} rows
 */
export function tooltip(rows = [], x = 0, y = 0) {
  const tip = $('tooltip');
  tip.replaceChildren(...rows);
  tip.hidden = rows.length === 0;
  if (tip.hidden) return;
  const {clientWidth, clientHeight} = document.documentElement;
  const left = x + 14 + tip.offsetWidth < clientWidth ? x + 14 : x - 14 - tip.offsetWidth;
  const top = y + 18 + tip.offsetHeight < clientHeight ? y + 18 : y - 10 - tip.offsetHeight;
  tip.style.left = `${Math.max(0, left)}px`;
  tip.style.top = `${Math.max(0, top)}px`;
}

/** @type {(name: string, value: string, ...key: Child[]) => HTMLElement} */
export const tooltipRow = (name, value, ...key) =>
  html('div', {}, ...key, html('span', {class: 'name'}, name), html('b', {}, value));
