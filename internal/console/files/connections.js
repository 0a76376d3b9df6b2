/** @import { Column, Connection, View } from './types.js' */
import { closeConnection } from './actions.js';
import { button, element, pill } from './dom.js';
import { moment } from './format.js';
import { list } from './list.js';

/** @type {Column<Connection>[]} */
const columns = [
  { title: 'Number', cell: ({ id }) => String(id) },
  { title: 'Protocol', cell: ({ protocol }) => pill(protocol.toUpperCase()) },
  { title: 'Client id', cell: ({ clientId }) => element('span', { class: 'name', title: clientId }, clientId) },
  { title: 'User', cell: ({ user }) => user ?? 'anonymous' },
  { title: 'From', cell: ({ remoteAddress }) => remoteAddress },
  { title: 'Since', cell: ({ connectedAt }) => moment(connectedAt) },
  { title: '', numeric: true, cell: (connection) => button('Close', () => { closeConnection(connection); }) },
];

/** @returns {View} */
export function connectionsView() {
  const connections = list({ path: 'connections', columns, search: 'Search connections', empty: 'No client is connected.' });
  return {
    title: 'Connections', refresh: connections.refresh,
    element: element('div', { class: 'page' }, element('header', {}, element('h1', {}, 'Connections')), element('section', { class: 'card' }, connections.element)),
  };
}
