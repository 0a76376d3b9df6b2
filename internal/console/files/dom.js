// Text enters the page only as text nodes: nothing here parses markup.

/** @import { Child, Column } from './types.js' */
/** @typedef {Record<string, string | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** @template {Element} Made @param {Made} made @param {Attributes} attributes @param {Child[]} children @returns {Made} */
function fill(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') Reflect.set(made, name, value);
    else if (value !== undefined && value !== false) made.setAttribute(name, value === true ? '' : value);
  }
  made.append(...present(children));
  return made;
}

/** @param {Child[]} children @returns {(Node | string)[]} */
function present(children) {
  return children.flatMap((child) => (child ? [child] : []));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Child[]} children @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children @returns {SVGElement} */
export function shape(tag, attributes, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

/**
 * Gives a parent new children, keeping the nodes that it can, so that a refresh
 * disturbs no click, focus or selection.
 * @param {Element} parent @param {Child[]} children @returns {void}
 */
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (typeof child === 'string' ? new Text(child) : child));
  for (const [index, fresh] of wanted.entries()) {
    const old = parent.childNodes.item(index);
    if (index >= parent.childNodes.length) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) update(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Element} old @param {Element} fresh @returns {void} */
function update(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  Reflect.set(old, 'onclick', Reflect.get(fresh, 'onclick'));
  show(old, ...fresh.childNodes);
}

/** @param {string} text @param {(event: Event) => unknown} onclick @param {string} [kind] @returns {HTMLButtonElement} */
export function button(text, onclick, kind) {
  return element('button', { type: 'button', class: kind, onclick }, text);
}

/** @param {string} text @param {'good' | 'warn' | 'bad' | 'plain'} [tone] @returns {HTMLElement} */
export function pill(text, tone = 'plain') {
  return element('span', { class: `pill ${tone}` }, text);
}

/** @param {string} title @param {Child[]} children @returns {HTMLElement} */
export function card(title, ...children) {
  return element('section', { class: 'card', 'aria-label': title }, element('h2', {}, title), ...children);
}

/** @param {string} label @param {string} value @param {string} note @returns {HTMLElement} */
export function tile(label, value, note) {
  return element('div', { class: 'tile' }, element('span', {}, label), element('strong', {}, value), element('small', {}, note));
}

/** @param {string} label @param {HTMLElement} control @returns {HTMLElement} */
export function field(label, control) {
  return element('label', { class: 'field' }, element('span', {}, label), control);
}

/** @param {string} name @returns {string} */
export function queueLocation(name) {
  return `#queues/${encodeURIComponent(name)}`;
}

/** @param {string} name @returns {HTMLElement} */
export function queueLink(name) {
  return element('a', { class: 'name', href: queueLocation(name), title: name }, name);
}

/**
 * @template Item
 * @param {Column<Item>[]} columns @param {Item[]} items @param {string} empty
 * @param {{ sort: string, order: string, choose: (sort: string) => void }} [sorting] @returns {HTMLElement}
 */
export function table(columns, items, empty, sorting) {
  if (items.length === 0) return element('p', { class: 'empty' }, empty);
  const headings = columns.map(({ title, numeric, sort }) => element('th', {
    class: numeric && 'numeric',
    'aria-sort': sorting && sorting.sort === sort && `${sorting.order}ending`,
  }, sorting && sort ? button(title, () => { sorting.choose(sort); }, 'bare') : title));
  const rows = items.map((item) => element('tr', {}, ...columns.map(({ cell, numeric }) =>
    element('td', { class: numeric && 'numeric' }, ...[cell(item)].flat()))));
  return element('div', { class: 'scroll' }, element('table', {}, element('thead', {}, element('tr', {}, ...headings)), element('tbody', {}, ...rows)));
}

/** Asks the page that shows to fetch its data at once. @returns {void} */
export function refreshNow() {
  dispatchEvent(new Event('stale'));
}
