/** @import { Overview, Page, Queue, View } from './types.js' */
import { get } from './api.js';
import { History } from './chart.js';
import { card, element, queueLink, show, table, tile } from './dom.js';
import { age, bytes, count, moment, plural } from './format.js';
import { Answers, causePill } from './why.js';

// It outlasts the page, so that the charts are still there after a look at a queue.
const history = new History();

/** @returns {View} */
export function overviewView() {
  const page = element('div', { class: 'page' }), answers = new Answers();
  async function refresh() {
    /** @type {[Overview, ...Page<Queue>[]]} */
    const [broker, ...oldest] = await Promise.all([get('overview'),
      ...['oldestReadySeconds', 'oldestUnackedSeconds'].map((sort) => get('queues', { sort, order: 'desc', limit: 6 }))]);
    const suspects = [...new Map(oldest.flatMap(({ items }) => items).map((queue) => [queue.name, queue])).values()];
    history.add(broker);
    await answers.update(suspects);
    const connections = Object.entries(broker.connections), drops = Object.entries(broker.drops).filter(([, dropped]) => dropped > 0);
    /** @param {[string, number][]} entries @returns {string} */
    const sum = (entries) => count(entries.reduce((total, [, value]) => total + value, 0));
    show(page,
      element('header', {}, element('div', {}, element('h1', {}, broker.name),
        element('p', {}, `Trivium ${broker.version}, running since ${moment(broker.startedAt)}`))),
      broker.diskFull && element('p', { class: 'alert' }, 'The disk is full. Producers wait, and consumers go on.'),
      broker.blockedProducers > 0 && element('p', { class: 'alert' }, `Blocked until there is room: ${plural(broker.blockedProducers, 'producer')}.`),
      element('div', { class: 'tiles' },
        tile('Messages', count(broker.messages), `in ${plural(broker.queues, 'queue')}`),
        tile('Connections', sum(connections), connections.map(([protocol, open]) => `${count(open)} ${protocol.toUpperCase()}`).join(' · ') || 'none'),
        tile('Memory', bytes(broker.memoryBytes), `of ${bytes(broker.maxMemoryBytes)}`),
        tile('Dropped', sum(drops), drops.map(([cause, dropped]) => `${count(dropped)} ${cause}`).join(' · ') || 'nothing since the start')),
      history.charts(),
      card('What is stuck, and why', table([
        { title: 'Queue', cell: (queue) => queueLink(queue.name) },
        { title: 'Messages', numeric: true, cell: (queue) => count(queue.messages) },
        { title: 'Oldest', numeric: true, cell: (queue) => age(Math.max(queue.oldestReadySeconds, queue.oldestUnackedSeconds)) },
        { title: 'Cause', cell: (queue) => causePill(answers.cause(queue)?.code ?? '') },
        { title: 'Why', cell: (queue) => answers.cause(queue)?.text },
      ], suspects.filter((queue) => answers.cause(queue)), 'Nothing holds up the queues with the oldest messages.')));
  }
  return { title: 'Overview', element: page, refresh };
}
