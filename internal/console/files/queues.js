/** @import { Column, Queue, View } from './types.js' */
import { createQueue } from './actions.js';
import { button, element, queueLink } from './dom.js';
import { age, count } from './format.js';
import { list } from './list.js';
import { Answers } from './why.js';

/** @returns {View} */
export function queuesView() {
  const answers = new Answers();
  /** @param {string} title @param {'ready' | 'unacked' | 'scheduled' | 'consumers' | 'acked'} sort @returns {Column<Queue>} */
  const number = (title, sort) => ({ title, sort, numeric: true, cell: (queue) => count(queue[sort]) });
  /** @type {Column<Queue>[]} */
  const columns = [
    { title: 'Queue', sort: 'name', cell: (queue) => [queueLink(queue.name), queue.address !== queue.name && element('small', { class: 'name' }, `on ${queue.address}`)] },
    { title: 'State', cell: (queue) => answers.status(queue) },
    number('Ready', 'ready'), number('Unacked', 'unacked'), number('Scheduled', 'scheduled'), number('Consumers', 'consumers'), number('Acked', 'acked'),
    { title: 'Oldest', sort: 'oldestReadySeconds', numeric: true, cell: (queue) => age(queue.oldestReadySeconds) },
  ];
  const queues = list({
    path: 'queues', columns, sort: 'ready', search: 'Search queues', prepare: (items) => answers.update(items),
    empty: 'There is no queue yet. One appears when a client sends to it or reads it.',
  });
  return {
    title: 'Queues', refresh: queues.refresh,
    element: element('div', { class: 'page' },
      element('header', {}, element('h1', {}, 'Queues'), button('Create a queue', createQueue)),
      element('section', { class: 'card' }, queues.element)),
  };
}
