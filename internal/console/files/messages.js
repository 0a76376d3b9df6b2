/** @import { Message, Page } from './types.js' */
import { repair } from './actions.js';
import { Refusal, get, locate } from './api.js';
import { ask } from './dialog.js';
import { button, element, pill, refreshNow, show, table } from './dom.js';
import { bytes, count, moment } from './format.js';
import { pageButtons } from './list.js';

const pageSize = 20;

/** @param {Message} message @returns {string} */
function content({ body = '', bodyEncoding }) {
  return bodyEncoding === 'text' ? body : Array.from(atob(body), (byte) => byte.charCodeAt(0).toString(16).padStart(2, '0')).join(' ');
}

/** @param {[string, unknown][]} entries @returns {HTMLElement} */
function facts(entries) {
  return element('dl', {}, ...entries.flatMap(([key, value]) => [element('dt', {}, key), element('dd', {}, typeof value === 'string' ? value : JSON.stringify(value))]));
}

/** @param {string} name @param {string | undefined} after @param {Message} message @returns {void} */
function open(name, after, message) {
  const shownApart = ['id', 'body', 'bodyEncoding', 'truncated', 'properties'];
  /** @param {'replay' | 'purge'} action @returns {() => Promise<void>} */
  const alone = (action) => () => Promise.resolve().then(() => { repair(action, name, { ids: [message.id] }); });
  ask(`Message ${message.id}`, [
    element('pre', {}, content(message) + (message.truncated ? '…' : '')),
    element('a', { href: locate(`queues/-/messages/${message.id}/body`, { name, after }), download: true }, `Download the body, ${bytes(message.bodyBytes)}`),
    facts(Object.entries(message.properties ?? {})),
    facts(Object.entries(message).filter(([key]) => !shownApart.includes(key))),
  ], [
    ...(message.properties?._AMQ_ORIG_QUEUE === undefined ? [] : [{ label: 'Replay', submit: alone('replay') }]),
    { label: 'Purge', kind: 'caution', submit: alone('purge') },
  ]);
}

/** @param {string} name @returns {{ element: HTMLElement, refresh: () => Promise<void>, filter: () => string }} */
export function browser(name) {
  /** Where each page so far starts. @type {(string | undefined)[]} */
  let starts = [undefined];
  let filter = '', stale = true;
  const rows = element('div'), pager = element('div', { class: 'pager' });
  const input = element('input', { type: 'search', 'aria-label': 'Selector', placeholder: "Selector, as in region = 'eu'" });
  /** @param {(string | undefined)[]} wanted @returns {void} */
  function turnTo(wanted) {
    starts = wanted;
    stale = true;
    refreshNow();
  }
  /** @param {Event} event @returns {void} */
  function onsubmit(event) {
    event.preventDefault();
    filter = input.value;
    turnTo([undefined]);
  }

  async function refresh() {
    // A selector may have to read the whole backlog, so it runs only when asked.
    if (filter && !stale) return;
    stale = false;
    const after = starts.at(-1);
    try {
      /** @type {Page<Message>} */
      const { items, next } = await get('queues/-/messages', { name, filter, after, limit: pageSize });
      show(rows, table([
        { title: 'Body', cell: (message) => button(content(message).slice(0, 200) || '(empty)', () => { open(name, after, message); }, 'bare excerpt') },
        { title: 'State', cell: ({ state }) => pill(state, state === 'unacked' ? 'warn' : 'plain') },
        { title: 'Attempts', numeric: true, cell: ({ attempts }) => count(attempts) },
        { title: 'Size', numeric: true, cell: ({ bodyBytes }) => bytes(bodyBytes) },
        { title: 'Arrived', numeric: true, cell: ({ arrivedAt }) => moment(arrivedAt) },
      ], items, filter ? 'No message matches.' : 'The queue has no message.'));
      show(pager, ...(next ?? after ? pageButtons(starts.length > 1, Boolean(next), (step) => { turnTo(step > 0 ? [...starts, next] : starts.slice(0, -1)); }) : []));
    } catch (failure) {
      if (!(failure instanceof Refusal)) throw failure;
      show(rows, element('p', { class: 'empty' }, failure.message));
    }
  }
  const form = element('form', { class: 'tools', onsubmit }, input, element('button', {}, 'Filter'));
  return { element: element('div', { class: 'list' }, form, rows, pager), refresh, filter: () => filter };
}
