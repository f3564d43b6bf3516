// AMQP exchanges: the list, and one in detail.

import { get, path, put, remove } from '../api.js';
import { count, pairs, yesNo } from '../format.js';
import { argumentsField, ask, checkbox, confirm, input, parseArguments, select } from '../forms.js';
import { list } from '../list.js';
import { live } from '../live.js';
import { go } from '../place.js';
import { card, column, counts, empty, facts, heading, link } from '../widgets.js';
import { bind, bindings, exchangeLink } from './bindings.js';

export const exchanges = (context) => (context.params.name ? exchange(context) : allExchanges(context));

const declare = (vhost) => ask('Declare exchange', () => [
  input('Name', 'name', { required: true }),
  select('Type', 'type', ['topic', 'direct', 'fanout', 'headers', 'x-delayed-message']),
  checkbox('Durable: it survives a restart', 'durable', true),
  argumentsField('{"alternate-exchange": "unrouted"}'),
], async ({ name, type, durable, arguments: text }) => {
  await put(path`exchanges/${vhost}/${name}`, { type, durable: Boolean(durable), arguments: parseArguments(text) });
  go('exchanges', { name });
});

const allExchanges = (context) => [
  heading('Exchanges', declare(context.vhost)),
  list(context, {
    resource: path`exchanges/${context.vhost}`,
    search: 'Search by name',
    columns: [
      column('Name', (x) => exchangeLink(x.name)),
      column('Type', (x) => x.type),
      column('Durable', (x) => yesNo(x.durable), 'text.wide'),
      counts('In', (x) => x.message_stats.publish_in),
      counts('Routed', (x) => x.message_stats.publish_out),
    ],
    none: () => empty('No exchanges.'),
  }),
];

function exchange(context) {
  const { vhost, params: { name }, signal } = context;
  const resource = path`exchanges/${vhost}/${name}`;
  return [
    heading([link('Exchanges', 'exchanges'), ' / ', name],
      name !== 'amq.default' && bind(vhost, { source: name }, () => [
        select('To', 'destination_type', { queue: 'A queue', exchange: 'An exchange' }),
        input('Its name', 'destination', { required: true }),
      ]),
      !name.startsWith('amq.') && confirm('Delete exchange', `Delete “${name}” and its bindings?`, async () => {
        await remove(resource);
        go('exchanges');
      })),
    live(signal, async () => {
      const x = await get(resource);
      return card('Exchange', facts({
        Type: x.type,
        Durable: yesNo(x.durable),
        Internal: x.internal && 'Yes',
        'Auto-delete': x.auto_delete && 'Yes',
        Arguments: pairs(x.arguments),
        Policy: x.policy,
        In: count(x.message_stats.publish_in),
        Routed: count(x.message_stats.publish_out),
        Delayed: x.messages_delayed && count(x.messages_delayed),
      }));
    }),
    bindings(context, `${resource}/bindings/source`),
  ];
}
