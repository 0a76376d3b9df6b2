/** @import { Flow } from './types.js' */
import { element, shape } from './dom.js';
import { count, short } from './format.js';

const shortestSeconds = 20, longestSeconds = 300, width = 600, height = 120;

/** @typedef {{ at: number, added: number, acked: number, messages: number }} Sample */

/** History turns counters into rates. The broker keeps none, so it starts with the page. */
export class History {
  /** @type {Sample[]} */
  samples = [];
  /** @type {Sample | undefined} */
  #totals;

  /** @param {Flow} flow @returns {void} */
  add({ added, acked, messages }) {
    const at = performance.now() / 1000, before = this.#totals;
    // A refresh that a click asked for comes too soon to give a steady rate.
    if (before && at - before.at < 0.5) return;
    this.#totals = { at, added, acked, messages };
    if (!before) return;
    const elapsed = at - before.at;
    this.samples = this.samples.filter((sample) => at - sample.at <= longestSeconds);
    this.samples.push({ at, messages, added: Math.max(added - before.added, 0) / elapsed, acked: Math.max(acked - before.acked, 0) / elapsed });
  }

  /** @returns {HTMLElement} */
  charts() {
    return element('div', { class: 'pair' },
      chart('Messages a second', this.samples, [['added', 'In'], ['acked', 'Acked']]),
      chart('Messages in queue', this.samples, [['messages', 'Depth']]));
  }
}

/** @param {number} peak @returns {number} */
function ceiling(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return unit * ([2, 4, 6, 8, 10].find((step) => step * unit >= peak) ?? 10);
}

/** @param {string} title @param {Sample[]} samples @param {[keyof Flow, string][]} series @returns {HTMLElement} */
function chart(title, samples, series) {
  const last = samples.at(-1), end = last?.at ?? 0;
  const span = Math.max(end - (samples[0]?.at ?? end), shortestSeconds);
  const top = ceiling(Math.max(0, ...samples.flatMap((sample) => series.map(([key]) => sample[key]))));
  /** @param {Sample} sample @returns {string} */
  const across = (sample) => (width * (1 - (end - sample.at) / span)).toFixed(1);
  const lines = series.flatMap(([key]) => {
    const points = samples.map((sample) => `${across(sample)},${(height * (1 - sample[key] / top)).toFixed(1)}`).join(' ');
    const floor = samples[0] ? `${String(width)},${String(height)} ${across(samples[0])},${String(height)}` : '';
    return [shape('polygon', { class: key, points: `${points} ${floor}` }), shape('polyline', { class: key, points })];
  });
  const legend = series.map(([key, name]) => element('span', { class: `legend ${key}` }, `${name} `, element('b', {}, last ? count(last[key]) : '–')));
  return element('section', { class: 'card chart', 'aria-label': title },
    element('header', {}, element('h2', {}, title), ...legend),
    element('div', { class: 'scale' }, ...[top, top / 2, 0].map((mark) => element('span', {}, short(mark)))),
    shape('svg', { viewBox: `0 0 ${String(width)} ${String(height)}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' },
      shape('path', { class: 'grid', d: [0, height / 2, height].map((level) => `M0 ${String(level)}H${String(width)}`).join('') }), ...lines),
    element('footer', {}, element('span', {}, `${count(span)} s ago`), element('span', {}, 'now')));
}
