/** @import { Work } from './types.js' */
/** @typedef {Record<string, string | number | undefined>} Query */

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * A name goes into the query, where any character is safe, for the dash in the path.
 * @param {string} path @param {Query} [query] @returns {string}
 */
export function locate(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== '');
  return `api/v1/${path}?${new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString()}`;
}

/** @param {string} method @param {string} path @param {Query} [query] @param {RequestInit} [options] @returns {Promise<Response>} */
export async function call(method, path, query, options) {
  const response = await fetch(locate(path, query), { method, ...options });
  if (response.ok) return response;
  if (response.status === 401 && path !== 'session') dispatchEvent(new Event('logged-out'));
  const answer = /** @type {Work} */ (await response.json());
  throw new Refusal(response.status, answer.error?.message ?? response.statusText);
}

/** @template Answer @param {string} path @param {Query} [query] @returns {Promise<Answer>} */
export async function get(path, query) {
  return /** @type {Answer} */ (JSON.parse(await (await call('GET', path, query)).text(), exactly));
}

/**
 * Keeps the digits of a property that is too long for a JavaScript number.
 * @param {string} _key @param {unknown} value @param {{ source?: string }} [parsed] @returns {unknown}
 */
function exactly(_key, value, parsed) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) ? parsed?.source ?? value : value;
}

/** @param {object} value @returns {{ body: string, headers: Record<string, string> }} */
export function json(value) {
  return { body: JSON.stringify(value), headers: { 'Content-Type': 'application/json' } };
}

/**
 * Runs a purge, a move or a replay, which reports as it goes. Aborting stops it.
 * @param {string} action @param {string} name @param {object} selection @param {AbortSignal} signal
 * @param {(work: Work) => void} report @returns {Promise<void>}
 */
export async function work(action, name, selection, signal, report) {
  const { body, headers } = json(selection);
  const response = await call('POST', `queues/-/${action}`, { name }, { body, signal, headers: { ...headers, Accept: 'application/x-ndjson' } });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  for (let part = await reader?.read(); part && !part.done; part = await reader?.read()) {
    const lines = (rest + part.value).split('\n');
    rest = lines.pop() ?? '';
    for (const line of lines) {
      const latest = /** @type {Work} */ (JSON.parse(line));
      report(latest);
      if (latest.error) throw new Error(latest.error.message);
      if (latest.done) return;
    }
  }
  throw new Error('The connection to the broker broke before the work was done.');
}
