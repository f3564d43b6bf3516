// Forms, and the dialogs that hold them.

import { h } from './dom.js';
import { announceChange } from './live.js';
import { button } from './widgets.js';

const verbatim = { autocomplete: 'off', autocapitalize: 'none', spellcheck: 'false' };

export const input = (label, name, attributes) => h('label', label, h('input', { name, ...verbatim, ...attributes }));
export const textarea = (label, name, attributes) => h('label', label, h('textarea', { name, rows: 3, ...verbatim, ...attributes }));
export const checkbox = (label, name, checked) => h('label.check', h('input', { type: 'checkbox', name, checked }), label);

/** Options is a list of values, or an object from each value to its text. */
export function select(label, name, options, chosen) {
  const entries = Array.isArray(options) ? options.map((value) => [value, value]) : Object.entries(options);
  return h('label', label, h('select', { name }, entries.map(([value, text]) => h('option', { value, selected: value === chosen }, text))));
}

export const argumentsField = (placeholder) => input('Arguments, as JSON (optional)', 'arguments', { placeholder });

export function parseArguments(text) {
  try {
    return JSON.parse(text.trim() || '{}');
  } catch (cause) {
    throw new Error(`The arguments are not JSON: ${cause.message}`, { cause });
  }
}

/** Makes a form that gives its values to submit, and shows why if that fails. */
export function form(fields, buttons, submit) {
  const problem = h('p.notice.bad', { role: 'alert' });
  const element = h('form', fields, problem, h('div.actions', buttons));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = 'true';
    problem.textContent = '';
    try {
      await submit(Object.fromEntries(new FormData(element)));
    } catch (error) {
      problem.textContent = error.message;
    }
    element.ariaBusy = null;
  };
  return element;
}

let toastTimer;

function toast(text) {
  const element = document.getElementById('toast');
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 4000);
}

function openDialog(title, fields, submitButton, submit) {
  const dialog = h('dialog', { 'aria-label': title, onclose: () => dialog.remove() }, h('h2', title),
    form(fields, [button('Cancel', () => dialog.close()), submitButton], async (values) => {
      const page = location.hash;
      await submit(values);
      dialog.close();
      toast(`${title}: done`);
      if (location.hash === page) announceChange(); // or else what it shows may be gone
    }));
  document.body.append(dialog);
  dialog.showModal();
}

/** A button that asks for the fields that a function makes, and then submits them. */
export const ask = (title, fields, submit) => button(title, () => openDialog(title, fields(), h('button.primary', title), submit));

/** A button that warns before it acts. */
export const confirm = (title, warning, act) => button(title, () => openDialog(title, h('p', warning), h('button.danger', title), act));
