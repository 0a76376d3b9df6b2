/** @import { Column, Consumer, Group, View, Why } from './types.js' */
import { closeConnection, deleteQueue, repair, send } from './actions.js';
import { call, get } from './api.js';
import { History } from './chart.js';
import { ask } from './dialog.js';
import { button, element, refreshNow, show, tile } from './dom.js';
import { age, bytes, client, count, plural } from './format.js';
import { list } from './list.js';
import { browser } from './messages.js';
import { whyPanel } from './why.js';

/** @type {Column<Consumer>[]} */
const consumerColumns = [
  { title: 'Client', cell: ({ connection, browsing }) => client(connection) + (browsing ? ' (browsing)' : '') },
  { title: 'User', cell: ({ connection }) => connection.user },
  { title: 'Selector', cell: ({ selector }) => element('code', {}, selector) },
  { title: 'Credit', numeric: true, cell: ({ credit }) => (credit === undefined ? '–' : count(credit)) },
  { title: 'Unacked', numeric: true, cell: ({ unacked }) => count(unacked) },
  { title: 'Oldest', numeric: true, cell: ({ oldestUnackedSeconds }) => age(oldestUnackedSeconds) },
  { title: '', numeric: true, cell: ({ connection }) => button('Close', () => { closeConnection(connection); }) },
];

/** @type {Column<Group>[]} */
const groupColumns = [
  { title: 'Group', cell: ({ name }) => name },
  { title: 'Owner', cell: ({ owner }) => client(owner) },
  { title: 'Unacked', numeric: true, cell: ({ unacked }) => count(unacked) },
];

/** @param {string} name @param {boolean} paused @returns {void} */
function togglePause(name, paused) {
  const label = paused ? 'Resume' : 'Pause';
  ask(`${label} the queue`, [element('p', {}, paused ? 'Its consumers get messages again.' : 'It goes on taking messages, and delivers none until it is resumed.')],
    [{ label, kind: 'primary', submit: () => call('POST', `queues/-/${label.toLowerCase()}`, { name }) }]);
}

/** @param {string} name @returns {View} */
export function queueView(name) {
  const history = new History(), summary = element('div', { class: 'page' }), bar = element('div', { class: 'tabs', role: 'tablist' }), panel = element('div');
  const messages = browser(name);
  const tabs = [
    { title: 'Messages', ...messages },
    { title: 'Consumers', ...list({ path: 'queues/-/consumers', name, columns: consumerColumns, search: 'Search consumers', empty: 'The queue has no consumer.' }) },
    { title: 'Groups', ...list({ path: 'queues/-/groups', name, columns: groupColumns, search: 'Search groups', empty: 'No group has an owner.' }) },
  ];
  let chosen = 'Messages';

  async function refresh() {
    /** @type {Why} */
    const why = await get('queues/-/why', { name });
    const { queue } = why;
    history.add(queue);
    const traits = [queue.routingType.toLowerCase(), queue.durable ? 'durable' : 'not durable', `address ${queue.address}`, queue.filter && `filter ${queue.filter}`];
    /** @param {'replay' | 'move' | 'purge'} action @returns {() => void} */
    const repairing = (action) => () => { repair(action, name, { filter: messages.filter() }); };
    show(summary,
      element('header', {}, element('div', {}, element('h1', {}, name), element('p', {}, traits.filter(Boolean).join(' · '))),
        element('div', { class: 'tools' },
          button('Send', () => { send(`${queue.address}::${name}`, queue.routingType); }, 'primary'),
          button('Replay', repairing('replay')), button('Move', repairing('move')),
          button(queue.paused ? 'Resume' : 'Pause', () => { togglePause(name, queue.paused); }),
          button('Purge', repairing('purge'), 'caution'), button('Delete', () => { deleteQueue(name); }, 'caution'))),
      whyPanel(why),
      element('div', { class: 'tiles' },
        tile('Ready', count(queue.ready), `${bytes(queue.bytes)} in all, ${count(queue.paged)} on disk only`),
        tile('Unacked', count(queue.unacked), `with ${plural(queue.consumers, 'consumer')}`),
        tile('Oldest ready', age(queue.oldestReadySeconds), `${count(queue.scheduled)} scheduled for later`),
        tile('Acked', count(queue.acked), `of ${count(queue.added)} added, ${count(queue.deadLettered)} dead`)),
      history.charts());
    show(bar, ...tabs.map(({ title }) => element('button', {
      role: 'tab', 'aria-selected': String(title === chosen), onclick: () => { chosen = title; refreshNow(); },
    }, title)));
    for (const tab of tabs.filter(({ title }) => title === chosen)) {
      if (panel.firstChild !== tab.element) panel.replaceChildren(tab.element);
      await tab.refresh();
    }
  }
  return { title: name, refresh, element: element('div', { class: 'page' }, summary, element('section', { class: 'card' }, bar, panel)) };
}
