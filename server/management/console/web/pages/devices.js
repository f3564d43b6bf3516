// MQTT sessions: the list, and one in detail.

import { get, path, remove } from '../api.js';
import { h } from '../dom.js';
import { ago, bytes, count, duration, plural, yesNo } from '../format.js';
import { confirm, select } from '../forms.js';
import { list } from '../list.js';
import { live } from '../live.js';
import { go } from '../place.js';
import { card, code, column, counts, empty, facts, heading, link, presence, table } from '../widgets.js';

const neverExpires = 0xffff_ffff;

export const devices = (context) => (context.params.name ? device(context) : allDevices(context));

const allDevices = (context) => [
  heading('Devices'),
  list(context, {
    resource: path`mqtt/clients/${context.vhost}`,
    search: 'Search by client id',
    controls: [
      select('Show', 'connected', { '': 'All', true: 'Online', false: 'Offline' }, context.params.connected),
      select('Sort by', 'sort', { name: 'Client id', queued: 'Most queued', drops: 'Most dropped' }, context.params.sort),
    ],
    query: ({ connected, sort }) => ({ connected, sort, sort_reverse: sort !== 'name' }),
    columns: [
      column('Client id', ({ name }) => link(name, 'devices', { name })),
      column('State', (c) => presence(c.connected)),
      column('Since', (c) => ago(c.since), 'text.wide'),
      column('User', (c) => c.user, 'text.wide'),
      column('Address', (c) => c.address, 'text.wide'),
      counts('Subscriptions', (c) => c.subscription_count, 'number.wide'),
      counts('Queued', (c) => c.queued),
      counts('Dropped', (c) => c.drops, 'number.wide'),
    ],
    none: ({ connected }) => (connected
      ? empty(`No device is ${connected === 'true' ? 'online' : 'offline'}.`)
      : empty('No device has a session. If one has tried, Refusals says why it failed. To try from the broker’s machine:',
        "mosquitto_sub -i first-device -t 'hello/#'")),
  }),
];

function expiry(seconds) {
  if (seconds === neverExpires) return 'Never';
  return seconds > 0 ? `After ${duration(seconds)} offline` : 'With the connection';
}

function device({ vhost, params: { name }, signal }) {
  const resource = path`mqtt/clients/${vhost}/${name}`;
  const kick = (c) => confirm('Kick', `Close the connection of “${name}”? It may connect again.`, async () => {
    await remove(`${resource}/connection`);
    if (c.session_expiry === 0) go('devices'); // its session has ended too
  });
  const forget = () => confirm('Delete session', `Disconnect “${name}”, and delete its subscriptions and queued messages?`, async () => {
    await remove(resource);
    go('devices');
  });
  return live(signal, async () => {
    const c = await get(resource);
    return [
      heading([link('Devices', 'devices'), ' / ', name], c.connected && kick(c), forget()),
      h('div.grid',
        card('Connection', facts({
          State: presence(c.connected),
          Since: ago(c.since),
          'Last disconnect': c.disconnect_reason,
          User: c.user,
          Address: c.address,
          Protocol: c.protocol,
          'Keep alive': c.connected && (c.keep_alive > 0 ? duration(c.keep_alive) : 'Off'),
        })),
        card('Session', facts({
          Queued: `${plural(c.queued, 'message')}, ${bytes(c.queued_bytes)}`,
          'In flight': count(c.in_flight),
          Dropped: count(c.drops),
          Expires: expiry(c.session_expiry),
          'Has a will': yesNo(c.has_will),
        }))),
      card('Subscriptions', table([
        column('Filter', (s) => code(s.filter)),
        column('Options', (s) => [s.no_local && 'no local', s.retain_as_published && 'retain as published', s.id && `id ${s.id}`].filter(Boolean).join(', ')),
        counts('QoS', (s) => s.qos),
      ], c.subscriptions, (s) => s.filter) ?? empty('It has subscribed to nothing.')),
    ];
  });
}
