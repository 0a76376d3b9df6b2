// The dialogs through which the console changes something.

/** @import { Connection, Work } from './types.js' */
import { call, json, work } from './api.js';
import { ask } from './dialog.js';
import { element, field, queueLocation, show } from './dom.js';
import { client, count, plural } from './format.js';

/** @param {string} name @param {string} routingType @returns {void} */
export function send(name, routingType) {
  const body = element('textarea', { rows: '7' }), contentType = element('input', { value: 'text/plain' });
  const properties = element('input', { placeholder: '{"region": "eu", "amount": 12}' }), group = element('input');
  const durable = element('input', { type: 'checkbox', checked: true });
  ask('Send a message', [field('Body', body), field('Content type', contentType), field('Properties, as JSON', properties), field('Group', group), field('Durable', durable)], [{
    label: 'Send', kind: 'primary',
    submit: (signal) => {
      // A header carries only ASCII, and JSON has escapes for the rest.
      const escaped = properties.value.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
      const headers = Object.entries({
        'Content-Type': contentType.value, 'Trivium-Durable': String(durable.checked),
        'Trivium-Properties': escaped, 'Trivium-Group': encodeURIComponent(group.value),
      }).filter(([, value]) => value !== '');
      return call('POST', 'addresses/-/messages', { name, routingType }, { body: new Blob([body.value]), headers, signal });
    },
  }]);
}

const repairs = {
  replay: { label: 'Replay', done: 'replayed', help: 'Each dead letter goes back to the queue that it came from, with its attempts reset.' },
  move: { label: 'Move', done: 'moved', help: 'The messages go to the end of another queue, or to an address.' },
  purge: { label: 'Purge', done: 'purged', help: 'The messages are deleted for good.' },
};

/** @param {keyof typeof repairs} action @param {string} name @param {{ filter?: string, ids?: string[] }} chosen @returns {void} */
export function repair(action, name, { filter = '', ids }) {
  const { label, done, help } = repairs[action];
  const selector = element('input', { value: filter, placeholder: "region = 'eu'" }), to = element('input', { required: true });
  const limit = element('input', { type: 'number', min: '1', placeholder: 'all' });
  const rate = element('input', { type: 'number', min: '0.1', step: 'any', placeholder: 'no limit' });
  const outcome = element('div', { class: 'outcome', role: 'status' });
  /** @param {boolean} preview @returns {(signal: AbortSignal) => Promise<boolean>} */
  const run = (preview) => async (signal) => {
    const selection = { filter: selector.value, ids, preview, limit: Number(limit.value), perSecond: Number(rate.value), to: action === 'move' ? to.value : undefined };
    await work(action, name, selection, signal, (latest) => { show(outcome, ...describe(latest, preview ? `would be ${done}` : done)); });
    return false;
  };
  ask(ids ? `${label} this message` : `${label} messages`, [
    element('p', {}, `${help} Those that a consumer holds stay. Closing this stops the work.`),
    action === 'move' && field('To', to),
    !ids && field('Only those that match', selector),
    !ids && element('div', { class: 'pair' }, field('At most', limit), field('Messages a second', rate)),
    outcome,
  ], [{ label: 'Preview', submit: run(true) }, { label, kind: action === 'purge' ? 'danger' : 'primary', submit: run(false) }]);
}

/** @param {Work} latest @param {string} verb @returns {HTMLElement[]} */
function describe({ total, scanned, matched, skipped, destinations = {}, done }, verb) {
  const rest = skipped > 0 ? ` ${count(skipped)} stay, having nowhere to go.` : '';
  return [
    element('progress', { max: String(total), value: String(done ? total : scanned) }),
    element('p', {}, element('b', {}, `${plural(matched, 'message')} ${verb}${done ? '.' : ' so far.'}`), rest),
    element('ul', {}, ...Object.entries(destinations).map(([queue, moved]) => element('li', {}, `${count(moved)} to ${queue}`))),
  ];
}

/** @returns {void} */
export function createQueue() {
  const name = element('input', { required: true }), address = element('input', { placeholder: 'the same as the name' }), filter = element('input');
  const routingType = element('select', {}, element('option', {}, 'ANYCAST'), element('option', {}, 'MULTICAST'));
  const durable = element('input', { type: 'checkbox', checked: true });
  ask('Create a queue', [field('Name', name), field('Address', address), field('Routing type', routingType), field('Filter', filter), field('Durable', durable)], [{
    label: 'Create', kind: 'primary',
    submit: async () => {
      await call('PUT', 'queues/-', { name: name.value }, json({ address: address.value, routingType: routingType.value, filter: filter.value, durable: durable.checked }));
      location.hash = queueLocation(name.value);
    },
  }]);
}

/** @param {string} name @returns {void} */
export function deleteQueue(name) {
  const force = element('input', { type: 'checkbox' });
  ask('Delete the queue', [element('p', { class: 'name' }, name), field('Even if it has messages or consumers', force)], [{
    label: 'Delete', kind: 'danger',
    submit: async () => {
      await call('DELETE', 'queues/-', { name, force: String(force.checked) });
      location.hash = '#queues';
    },
  }]);
}

/** @param {Connection} connection @returns {void} */
export function closeConnection(connection) {
  ask('Close the connection', [element('p', {}, `${client(connection)} is cut off, and its unacked messages go back to their queues. It may connect again.`)], [{
    label: 'Close connection', kind: 'danger', submit: () => call('DELETE', `connections/${String(connection.id)}`),
  }]);
}
