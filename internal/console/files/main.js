/** @import { Session, View } from './types.js' */
import { call, get } from './api.js';
import { brokersView } from './brokers.js';
import { connectionsView } from './connections.js';
import { button, element, show } from './dom.js';
import { problem } from './format.js';
import { brand, loginPage } from './login.js';
import { overviewView } from './overview.js';
import { queueView } from './queue.js';
import { queuesView } from './queues.js';

const refreshMilliseconds = 1000;
const sections = [
  { path: '', title: 'Overview', open: overviewView },
  { path: 'queues', title: 'Queues', open: queuesView },
  { path: 'connections', title: 'Connections', open: connectionsView },
  { path: 'brokers', title: 'Brokers', open: brokersView },
];
const navigation = element('nav'), alert = element('p', { class: 'alert', role: 'alert' }), main = element('main');

/** The view is absent on the login page. @type {View | undefined} */
let view;
/** Ends the wait before the next refresh. @type {() => void} */
let wake = () => undefined;

/** @returns {void} */
function route() {
  const [path = '', name] = location.hash.slice(1).split('/', 2);
  const section = sections.find((one) => one.path === path);
  view = path === 'queues' && name ? queueView(decodeURIComponent(name)) : (section?.open ?? overviewView)();
  document.title = `${view.title} · Trivium`;
  show(navigation, ...sections.map((one) => element('a', { href: `#${one.path}`, 'aria-current': one === section && 'page' }, one.title)));
  show(alert);
  main.replaceChildren(alert, view.element);
  wake();
  void keepFresh(view);
}

/** One refresh runs at a time, so a slow broker gets fewer. @param {View} shown @returns {Promise<void>} */
async function keepFresh(shown) {
  while (view === shown) {
    const woken = new Promise((resolve) => { wake = () => { resolve(undefined); }; });
    const failure = document.hidden ? '' : await shown.refresh().then(() => '', problem);
    if (view === shown) show(alert, failure);
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, refreshMilliseconds))]);
  }
}

/** @returns {Promise<void>} */
async function start() {
  view = undefined;
  for (const dialog of document.querySelectorAll('dialog')) dialog.close();
  try {
    /** @type {Session} */
    const session = await get('session');
    if (!session.authenticated) {
      document.body.replaceChildren(loginPage(session, start));
      return;
    }
    const account = element('footer', {}, element('span', { class: 'name' }, session.user ?? 'anonymous'),
      session.user && button('Log out', () => call('DELETE', 'session').then(start), 'bare'));
    document.body.replaceChildren(element('aside', {}, brand(), navigation, account), main);
    route();
  } catch (failure) {
    document.body.replaceChildren(element('main', {}, element('p', { class: 'alert' }, problem(failure))));
    setTimeout(() => void start(), refreshMilliseconds);
  }
}

addEventListener('hashchange', () => { if (view) route(); });
addEventListener('stale', () => { wake(); });
addEventListener('logged-out', () => { if (view) void start(); });
void start();
