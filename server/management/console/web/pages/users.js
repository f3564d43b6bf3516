// Users: the list, and one in detail.

import { create, get, path, remove, request } from '../api.js';
import { ask, confirm, input } from '../forms.js';
import { list } from '../list.js';
import { live } from '../live.js';
import { go } from '../place.js';
import { card, column, counts, empty, facts, heading, link, notice } from '../widgets.js';
import { permissionsCard, rulesCard } from './rights.js';

export const users = (context) => (context.params.name ? user(context) : allUsers(context));

const passwordField = () => input('Password', 'password', { type: 'password', required: true, autocomplete: 'new-password' });
const roleLinks = (u) => u.roles.map((name, i) => [i > 0 && ', ', link(name, 'roles', { name })]);

// The API takes each list as one string with commas.
const grantFields = ({ roles, tags }) => [
  input('Roles, such as device or backend', 'roles', { value: roles.join(', ') }),
  input('Tags for this console: management, monitoring or administrator', 'tags', { value: tags.join(', ') }),
];

function allUsers(context) {
  // The first user ends setup mode, and must be able to log in here afterwards.
  let first = false;
  const fields = () => [
    first && notice('warn', 'From now on, this console and every client need a password.'),
    input('Name', 'name', { required: true }),
    passwordField(),
    grantFields(first ? { roles: ['backend'], tags: ['administrator'] } : { roles: ['device'], tags: [] }),
  ];
  return [
    heading('Users', ask('Add user', fields, ({ name, ...account }) => create(path`users/${name}`, account))),
    list(context, {
      resource: 'users',
      search: 'Search by name',
      columns: [
        column('Name', ({ name }) => link(name, 'users', { name })),
        column('Roles', roleLinks),
        column('Tags', (u) => u.tags.join(', ')),
        counts('Own rules', (u) => u.rules.length, 'number.wide'),
      ],
      none: () => {
        first = true;
        return empty('No users yet. The first one ends setup mode, so begin with yourself: press Add user, or type:', 'wrenmq user add NAME --admin');
      },
    }),
  ];
}

function user({ vhost, params: { name }, signal }) {
  const resource = path`users/${name}`;
  const change = (body) => request('PATCH', resource, { body });
  return live(signal, async () => {
    const [u, permissions] = await Promise.all([get(resource), get(`${resource}/permissions`)]);
    return [
      heading([link('Users', 'users'), ' / ', name],
        ask('Set password', passwordField, change),
        confirm('Delete user', `Delete “${name}” and close its connections?`, async () => {
          await remove(resource);
          go('users');
        })),
      card('Account', facts({
        Roles: u.roles.length > 0 ? roleLinks(u) : 'None',
        Tags: u.tags.join(', ') || 'None',
        Password: u.password_hash ? 'Set' : 'None',
      }), ask('Change', () => grantFields(u), change)),
      rulesCard(resource, u.rules, vhost),
      permissionsCard((host) => path`permissions/${host}/${name}`, permissions, vhost),
    ];
  });
}
