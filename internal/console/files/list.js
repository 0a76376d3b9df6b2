/** @import { Child, Column, Page } from './types.js' */
import { get } from './api.js';
import { button, element, refreshNow, show, table } from './dom.js';
import { count } from './format.js';

const pageSize = 50;

/**
 * A list that the broker searches, sorts and pages, so that its length costs the browser nothing.
 * @template Item
 * @param {{ path: string, name?: string, columns: Column<Item>[], empty: string, search: string, sort?: string,
 *   tools?: Child[], prepare?: (items: Item[]) => Promise<void> }} options
 * @returns {{ element: HTMLElement, refresh: () => Promise<void> }}
 */
export function list({ path, name, columns, empty, search, sort, tools = [], prepare }) {
  let offset = 0, order = 'desc';
  /** @param {number} start @returns {void} */
  const turnTo = (start) => {
    offset = start;
    refreshNow();
  };
  /** @param {string} chosen @returns {void} */
  const choose = (chosen) => {
    order = (chosen === sort ? order === 'desc' : chosen === 'name') ? 'asc' : 'desc';
    sort = chosen;
    turnTo(0);
  };
  const input = element('input', { type: 'search', placeholder: search, 'aria-label': search, oninput: () => { turnTo(0); } });
  const rows = element('div'), pager = element('div', { class: 'pager' });

  async function refresh() {
    /** @type {Page<Item>} */
    const { items, total = 0 } = await get(path, { name, search: input.value, offset, limit: pageSize, sort, order: sort && order });
    if (items.length === 0 && offset > 0) turnTo(0);
    await prepare?.(items);
    show(rows, table(columns, items, input.value ? 'Nothing matches the search.' : empty, sort ? { sort, order, choose } : undefined));
    show(pager, total > 0 && element('span', {}, `${count(offset + 1)}–${count(offset + items.length)} of ${count(total)}`),
      ...(total > pageSize ? pageButtons(offset > 0, offset + pageSize < total, (step) => { turnTo(offset + step * pageSize); input.scrollIntoView({ block: 'center' }); }) : []));
  }
  return { element: element('div', { class: 'list' }, element('div', { class: 'tools' }, input, ...tools), rows, pager), refresh };
}

/** @param {boolean} back @param {boolean} forth @param {(step: number) => void} turn @returns {HTMLElement[]} */
export function pageButtons(back, forth, turn) {
  const previous = button('Previous', () => { turn(-1); }), next = button('Next', () => { turn(1); });
  previous.disabled = !back;
  next.disabled = !forth;
  return [previous, next];
}
