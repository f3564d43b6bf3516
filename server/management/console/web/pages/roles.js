// Roles, the rights that many users share: the list, and one in detail.

import { create, get, path, remove } from '../api.js';
import { h } from '../dom.js';
import { ask, confirm, input } from '../forms.js';
import { list } from '../list.js';
import { live } from '../live.js';
import { go } from '../place.js';
import { code, column, empty, heading, link } from '../widgets.js';
import { permissionsCard, rulesCard } from './rights.js';

export const roles = (context) => (context.params.name ? role(context) : allRoles(context));

const allRoles = (context) => [
  heading('Roles', ask('Add role', () => input('Name', 'name', { required: true }), async ({ name }) => {
    await create(path`roles/${name}`, {});
    go('roles', { name });
  })),
  list(context, {
    resource: 'roles',
    search: 'Search by name',
    columns: [
      column('Name', ({ name }) => link(name, 'roles', { name })),
      column('Topic rules', (r) => r.rules?.map((rule) => h('div', `${rule.deny ? 'deny' : 'allow'} ${rule.access} `, code(rule.filter)))),
      column('Permissions in', (r) => r.permissions?.map((p) => p.vhost).join(', '), 'text.wide'),
    ],
    none: () => empty('No roles.'),
  }),
];

function role({ vhost, params: { name }, signal }) {
  const resource = path`roles/${name}`;
  return live(signal, async () => {
    const r = await get(resource);
    return [
      heading([link('Roles', 'roles'), ' / ', name], confirm('Delete role', `Delete the role “${name}”?`, async () => {
        await remove(resource);
        go('roles');
      })),
      rulesCard(resource, r.rules, vhost),
      permissionsCard((host) => resource + path`/permissions/${host}`, r.permissions, vhost),
    ];
  });
}
