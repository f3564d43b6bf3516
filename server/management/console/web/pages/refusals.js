// Why clients were turned away.

import { h } from '../dom.js';
import { ago } from '../format.js';
import { list } from '../list.js';
import { badge, column, empty, heading } from '../widgets.js';

export const refusals = (context) => [
  heading('Recent refusals'),
  list(context, {
    resource: 'mqtt/refusals',
    search: 'Search by client id, user or address',
    key: (r) => r.time,
    columns: [
      column('When', (r) => h('time', { title: new Date(r.time).toLocaleString() }, ago(r.time))),
      column('Who', (r) => [r.client_id, h('div.note', [r.protocol.toUpperCase(), r.user, r.address].filter(Boolean).join(' · '))]),
      column('Kind', (r) => badge(r.kind, 'warn'), 'text.wide'),
      column('Reason', (r) => r.reason, 'prose'),
    ],
    none: () => empty('Nobody has been refused since the start. A wrong password, a forbidden topic or a broken packet would show here.'),
  }),
];
