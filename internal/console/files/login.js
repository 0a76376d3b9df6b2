/** @import { Session } from './types.js' */
import { call, json, locate } from './api.js';
import { element, field, show } from './dom.js';
import { problem } from './format.js';

/** @returns {HTMLElement} */
export function brand() {
  return element('a', { class: 'brand', href: '#' }, element('img', { src: 'icon.svg', alt: '' }), 'Trivium');
}

/** @param {Session} session @param {() => unknown} loggedIn @returns {HTMLElement} */
export function loginPage({ password: takesPasswords, issuer }, loggedIn) {
  const user = element('input', { autocomplete: 'username', autofocus: true });
  const password = element('input', { type: 'password', autocomplete: 'current-password', required: true });
  const alert = element('p', { class: 'alert', role: 'alert' }, new URLSearchParams(location.search).get('login-error'));
  history.replaceState(null, '', location.pathname + location.hash);
  /** @param {Event} event @returns {Promise<void>} */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await call('POST', 'session', {}, json({ user: user.value, password: password.value }));
      loggedIn();
    } catch (failure) {
      show(alert, problem(failure));
    }
  }
  const byPassword = takesPasswords || !issuer ? [field('User', user), field('Password', password), element('button', { class: 'primary' }, 'Log in')] : [];
  return element('main', { class: 'login' }, element('form', { class: 'card', onsubmit }, brand(), ...byPassword,
    issuer && element('a', { class: 'button', href: locate('session/oidc') }, `Continue with ${new URL(issuer).host}`), alert));
}
