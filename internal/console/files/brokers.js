/** @import { Column, Link, Member, View } from './types.js' */
import { card, element, pill } from './dom.js';
import { age, count } from './format.js';
import { list } from './list.js';

/** @type {Column<Member>[]} */
const memberColumns = [
  { title: 'Broker', cell: ({ name, self }) => (self ? `${name} (this one)` : name) },
  { title: 'State', cell: ({ state }) => pill(state, state === 'active' ? 'good' : state === 'unreachable' ? 'bad' : 'warn') },
  { title: 'Role', cell: ({ role }) => role ?? '–' },
  { title: 'Address', cell: ({ url }) => url ?? '–' },
];

/** @type {Column<Link>[]} */
const linkColumns = [
  { title: 'Link', cell: ({ kind, name }) => `${kind} ${name}` },
  { title: 'Peer', cell: ({ peer }) => peer },
  { title: 'State', cell: ({ connected, problem }) => [connected ? pill('connected', problem ? 'warn' : 'good') : pill('down', 'bad'), problem && element('small', {}, problem)] },
  { title: 'Forwarded', numeric: true, cell: ({ forwarded }) => count(forwarded) },
  { title: 'Backlog', numeric: true, cell: ({ backlog }) => count(backlog) },
  { title: 'Lag', numeric: true, cell: ({ lagSeconds }) => age(lagSeconds) },
];

/** @returns {View} */
export function brokersView() {
  const members = list({ path: 'cluster/members', columns: memberColumns, search: 'Search brokers', empty: 'No broker is known.' });
  const links = list({ path: 'links', columns: linkColumns, search: 'Search links', empty: 'This broker has no bridge, mirror or cluster.' });
  return {
    title: 'Brokers',
    // The members come first, as a standby answers only for those.
    refresh: () => members.refresh().then(links.refresh),
    element: element('div', { class: 'page' }, element('header', {}, element('h1', {}, 'Brokers')), card('Cluster and pair', members.element), card('Links', links.element)),
  };
}
