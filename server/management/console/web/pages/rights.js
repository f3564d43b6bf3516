// What a user or a role may do: its topic rules and its AMQP permissions.

import { post, put, remove } from '../api.js';
import { ask, confirm, input, select } from '../forms.js';
import { badge, card, code, column, empty, table } from '../widgets.js';

const accesses = { readwrite: 'Publish and subscribe', read: 'Subscribe', write: 'Publish' };

/** Owner is the resource of the user or role. A new rule is for vhost. */
export const rulesCard = (owner, rules, vhost) => card('Topic rules',
  table([
    column('Effect', (r) => (r.deny ? badge('Deny', 'bad') : badge('Allow', 'good'))),
    column('Filter', (r) => code(r.filter)),
    column('Access', (r) => accesses[r.access]),
    column('Virtual host', (r) => r.vhost, 'text.wide'),
    column('', (r) => confirm('Remove', `Remove the rule for “${r.filter}” in “${r.vhost}”?`, () => remove(`${owner}/rules`, r)), 'action'),
  ], rules, JSON.stringify) ?? empty('No rules of its own. In a filter, %u is the user and %c the client id:', 'devices/%u/#'),
  ask('Add rule', () => [
    select('Effect', 'effect', { allow: 'Allow', deny: 'Deny' }),
    select('Access', 'access', accesses),
    input(`Topic filter in ${vhost}`, 'filter', { required: true, placeholder: 'devices/%u/#' }),
  ], ({ effect, access, filter }) => post(`${owner}/rules`, { vhost, deny: effect === 'deny', access, filter })));

/** ResourceIn returns the resource of the permission in a virtual host. */
export function permissionsCard(resourceIn, permissions, vhost) {
  const verbs = { configure: 'Configure', write: 'Write', read: 'Read' };
  const current = permissions?.find((p) => p.vhost === vhost);
  return card('Queue and exchange permissions',
    table([
      column('Virtual host', (p) => p.vhost),
      ...Object.entries(verbs).map(([verb, title]) => column(title, (p) => code(p[verb]))),
      column('', (p) => confirm('Remove', `Remove the permission in “${p.vhost}”?`, () => remove(resourceIn(p.vhost))), 'action'),
    ], permissions, (p) => p.vhost) ?? empty('None of its own. A device needs none.'),
    ask('Set permission',
      () => Object.entries(verbs).map(([verb, title]) =>
        input(`${title}: a regular expression for names in ${vhost}`, verb, { value: current?.[verb] ?? '.*' })),
      (values) => put(resourceIn(vhost), values)));
}
