// AMQP queues: the list, and one in detail.

import { get, path, post, put, remove } from '../api.js';
import { h } from '../dom.js';
import { bytes, count, pairs, yesNo } from '../format.js';
import { argumentsField, ask, checkbox, confirm, form, input, parseArguments, select } from '../forms.js';
import { list } from '../list.js';
import { live } from '../live.js';
import { go } from '../place.js';
import { card, code, column, counts, empty, facts, heading, link, payload, table } from '../widgets.js';
import { bind, bindings } from './bindings.js';

const peekCount = 10;
const peekBytes = 4096;

export const queues = (context) => (context.params.name ? queue(context) : allQueues(context));

const declare = (vhost) => ask('Declare queue', () => [
  input('Name', 'name', { required: true }),
  select('Type', 'type', ['classic', 'quorum']),
  checkbox('Durable: it survives a restart', 'durable', true),
  argumentsField('{"x-max-length": 100000}'),
], async ({ name, type, durable, arguments: text }) => {
  await put(path`queues/${vhost}/${name}`, { type, durable: Boolean(durable), arguments: parseArguments(text) });
  go('queues', { name });
});

const allQueues = (context) => [
  heading('Queues', declare(context.vhost)),
  list(context, {
    resource: path`queues/${context.vhost}`,
    search: 'Search by name',
    columns: [
      column('Name', ({ name }) => link(name, 'queues', { name })),
      column('Kind', (q) => [q.type, q.durable && 'durable', q.exclusive && 'exclusive', q.auto_delete && 'auto-delete'].filter(Boolean).join(', '), 'text.wide'),
      counts('Ready', (q) => q.messages_ready),
      counts('Unacknowledged', (q) => q.messages_unacknowledged, 'number.wide'),
      column('Size', (q) => bytes(q.message_bytes_ready), 'number.wide'),
      counts('Published', (q) => q.message_stats.publish, 'number.wide'),
      counts('Consumers', (q) => q.consumers),
    ],
    none: () => empty('No queues yet. To keep readings for a backend, declare a queue and bind it to amq.topic with a key such as:', 'site.#'),
  }),
];

function peek(resource) {
  const shown = h('div.stack');
  const describe = (m) => h('div.message', facts({
    'Routing key': code(m.routing_key), Exchange: m.exchange || '(default)', Properties: pairs(m.properties),
  }), payload(m, peekBytes));
  const explanation = h('p.note', `Shows the first ${peekCount} ready messages and puts them back, which may mark them as redelivered.`);
  return card('Messages', [form(explanation, h('button', 'Peek'), async () => {
    const messages = await post(`${resource}/get`, { count: peekCount, ackmode: 'ack_requeue_true', truncate: peekBytes });
    shown.replaceChildren(...(messages.length > 0 ? messages.map(describe) : [empty('No message is ready.')]));
  }), shown]);
}

const state = (q) => [
  h('div.grid',
    card('Backlog', facts({
      Ready: `${count(q.messages_ready)} (${bytes(q.message_bytes_ready)})`,
      Unacknowledged: count(q.messages_unacknowledged),
      Delayed: q.messages_delayed > 0 && count(q.messages_delayed),
      Published: count(q.message_stats.publish),
      Delivered: count(q.message_stats.deliver_get),
      Redelivered: count(q.message_stats.redeliver),
    })),
    card('Settings', facts({
      Durable: yesNo(q.durable),
      Exclusive: yesNo(q.exclusive),
      'Auto-delete': yesNo(q.auto_delete),
      Arguments: pairs(q.arguments),
      Policy: q.policy && `${q.policy} (${pairs(q.effective_policy_definition)})`,
    }))),
  card('Consumers', table([
    column('Tag', (c) => c.consumer_tag),
    column('User', (c) => c.channel_details.user, 'text.wide'),
    column('Channel', (c) => c.channel_details.name, 'text.wide'),
    counts('Prefetch', (c) => c.prefetch_count),
    counts('Unacknowledged', (c) => c.messages_unacknowledged, 'number.wide'),
  ], q.consumer_details, (c) => `${c.channel_details.name} ${c.consumer_tag}`) ?? empty('Nobody consumes from it, so its messages wait.')),
];

function queue(context) {
  const { vhost, params: { name }, signal } = context;
  const resource = path`queues/${vhost}/${name}`;
  return [
    heading([link('Queues', 'queues'), ' / ', name],
      bind(vhost, { destination: name, destination_type: 'queue' }, () => input('From exchange', 'source', { value: 'amq.topic', required: true })),
      confirm('Purge', `Delete every ready message in “${name}”?`, () => remove(`${resource}/contents`)),
      confirm('Delete queue', `Delete “${name}” with its messages and bindings?`, async () => {
        await remove(resource);
        go('queues');
      })),
    live(signal, async () => state(await get(resource))),
    bindings(context, `${resource}/bindings`),
    peek(resource),
  ];
}
