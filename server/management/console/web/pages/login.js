// The login form.

import { setCredentials } from '../api.js';
import { h } from '../dom.js';
import { form, input } from '../forms.js';
import { notice } from '../widgets.js';

export function loginPage(problem, enter) {
  const fields = [
    input('User', 'name', { required: true, autocomplete: 'username' }),
    input('Password', 'password', { type: 'password', required: true, autocomplete: 'current-password' }),
  ];
  return h('section.card.login', h('h1', 'Log in'), notice('warn', problem),
    form(fields, h('button.primary', 'Log in'), async ({ name, password }) => {
      setCredentials(name, password);
      await enter().catch((error) => {
        throw error.kind === 'not_authorized' ? new Error('The user or the password is wrong.') : error;
      });
    }),
    h('p.note', 'No user yet? On the broker’s machine, type:'),
    h('pre', 'wrenmq user add NAME --admin'));
}
