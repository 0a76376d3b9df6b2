/** @import { Child, Queue, Why } from './types.js' */
import { closeConnection } from './actions.js';
import { get } from './api.js';
import { button, element, pill, queueLocation } from './dom.js';
import { client } from './format.js';

/** @type {Record<string, string>} */
const headings = {
  'no-consumer': 'No consumer', 'no-credit': 'No credit', 'not-reading': 'Consumer not reading', unacked: 'Not acked',
  'no-selector-match': 'No selector matches', 'group-stalled': 'Group stalled', scheduled: 'Scheduled', 'redelivery-loop': 'Redelivery loop',
  'clock-skew': 'Clock is off', paused: 'Paused', 'blocked-memory': 'Memory is full', 'blocked-disk': 'Disk is full',
  'other-routing-type': 'Other routing type', 'dead-letters': 'Dead letters', unreadable: 'Disk cannot be read', 'database-away': 'Database is away',
  link: 'Link is down',
};
const curedByClosing = ['unacked', 'not-reading', 'group-stalled'];

/** @param {string} code @returns {HTMLElement} */
export function causePill(code) {
  return pill(headings[code] ?? code, code === 'scheduled' ? 'plain' : code.startsWith('blocked') || code === 'dead-letters' ? 'bad' : 'warn');
}

/** @param {Why} why @returns {HTMLElement} */
export function whyPanel({ summary, causes }) {
  return element('section', { class: `card why ${causes.length > 0 ? 'stuck' : 'fine'}`, 'aria-label': 'Why' },
    element('h2', {}, summary),
    ...causes.map(({ code, text, remedy, queue, connections = [] }) => element('div', { class: 'cause' },
      element('div', {}, causePill(code)),
      element('div', {}, element('p', {}, text), element('p', { class: 'remedy' }, remedy),
        element('div', { class: 'tools' }, queue && element('a', { class: 'button', href: queueLocation(queue) }, `Open ${queue}`),
          ...(curedByClosing.includes(code) ? connections.slice(0, 3) : []).map((one) => button(`Close ${client(one)}`, () => { closeConnection(one); })))))));
}

const freshMilliseconds = 4000, askedAtOnce = 12;

/** Answers keeps the why of the queues in a list, and asks for a few at each refresh. */
export class Answers {
  /** @type {Map<string, { at: number, why: Why | undefined }>} */
  #known = new Map();

  /** @param {Queue[]} queues @returns {Promise<void>} */
  async update(queues) {
    const now = performance.now(), suspects = queues.filter((queue) => queue.messages > 0 || queue.paused || queue.deadLettered > 0);
    this.#known = new Map(suspects.map(({ name }) => [name, this.#known.get(name) ?? { at: -freshMilliseconds, why: undefined }]));
    const due = [...this.#known].filter(([, { at }]) => now - at >= freshMilliseconds).sort(([, a], [, b]) => a.at - b.at);
    // A queue may be gone by now, which leaves it without an answer.
    await Promise.allSettled(due.slice(0, askedAtOnce).map(async ([name, answer]) => {
      answer.at = now;
      answer.why = await get('queues/-/why', { name });
    }));
  }

  /** @param {Queue} queue @returns {Why['causes'][number] | undefined} */
  cause(queue) {
    return this.#known.get(queue.name)?.why?.causes[0];
  }

  /** @param {Queue} queue @returns {Child} */
  status(queue) {
    const cause = this.cause(queue), answer = this.#known.get(queue.name);
    if (cause) return element('a', { href: queueLocation(queue.name), title: cause.text }, causePill(cause.code));
    if (answer && !answer.why) return '…';
    return queue.messages > 0 ? pill('Moving', 'good') : pill(queue.consumers > 0 ? 'Keeping up' : 'Empty', queue.consumers > 0 ? 'good' : 'plain');
  }
}
