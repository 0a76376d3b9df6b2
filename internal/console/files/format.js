/** @import { Connection } from './types.js' */

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {number} value @returns {string} */
export const count = (value) => whole.format(value);

/** @param {number} value @returns {string} */
export const short = (value) => compact.format(value);

/** @param {number} value @param {string} noun @returns {string} */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

/** @param {number} value @returns {string} */
export function bytes(value) {
  const step = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  return `${String(Number((value / 1024 ** step).toFixed(1)))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][step] ?? ''}`;
}

/** @param {number} seconds @returns {string} */
export function age(seconds) {
  if (seconds < 1) return '–';
  if (seconds < 120) return `${count(Math.floor(seconds))} s`;
  if (seconds < 7200) return `${count(Math.floor(seconds / 60))} min`;
  return seconds < 172800 ? `${count(Math.floor(seconds / 3600))} h` : `${count(Math.floor(seconds / 86400))} days`;
}

/** @param {string} time @returns {string} */
export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'medium' });

/** @param {Connection} connection @returns {string} */
export const client = (connection) => `${connection.protocol.toUpperCase()} ${connection.clientId ?? connection.remoteAddress}`;

/** @param {unknown} failure @returns {string} */
export function problem(failure) {
  // This is all that fetch says of a broker that is gone.
  if (failure instanceof TypeError) return 'The broker does not answer.';
  return failure instanceof Error ? failure.message : String(failure);
}
