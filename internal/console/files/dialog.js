/** @import { Child } from './types.js' */
import { button, element, refreshNow, show } from './dom.js';
import { problem } from './format.js';

/**
 * Opens a form. It closes when submit succeeds, unless that returns false. Closing aborts the signal.
 * @param {string} title @param {Child[]} content
 * @param {{ label: string, kind?: string, submit: (signal: AbortSignal) => Promise<unknown> }[]} [actions] @returns {void}
 */
export function ask(title, content, actions = []) {
  const closing = new AbortController(), alert = element('p', { class: 'alert', role: 'alert' });
  const buttons = actions.map(({ label, kind }) => element('button', { class: kind }, label));
  /** @param {Event} event @returns {Promise<void>} */
  async function onsubmit(event) {
    event.preventDefault();
    const action = actions[buttons.findIndex((one) => event instanceof SubmitEvent && one === event.submitter)];
    for (const one of buttons) one.disabled = true;
    show(alert);
    try {
      if (await action?.submit(closing.signal) !== false) dialog.close();
    } catch (failure) {
      show(alert, problem(failure));
    }
    for (const one of buttons) one.disabled = false;
    refreshNow();
  }
  const dialog = element('dialog', { 'aria-label': title, onclose: () => { closing.abort(); dialog.remove(); } },
    element('form', { onsubmit }, element('h2', {}, title), ...content, alert,
      element('footer', {}, button('Close', () => { dialog.close(); }), ...buttons)));
  document.body.append(dialog);
  dialog.showModal();
}
