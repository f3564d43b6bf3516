// Links to central brokers, and the messages that they have parked.

import { get, path, post, remove } from '../api.js';
import { h } from '../dom.js';
import { ago, bytes, count, duration, plural, words } from '../format.js';
import { confirm } from '../forms.js';
import { live } from '../live.js';
import { badge, card, code, column, empty, facts, heading, table } from '../widgets.js';

const tones = { connected: 'good', connecting: 'warn', stalled: 'bad' };
const parkedShown = 20;

async function uplink(u, mayChange) {
  const resource = path`uplinks/${u.name}/parked`;
  const parked = u.parked > 0 ? await get(resource, { limit: parkedShown }) : [];
  return card(u.name, [
    facts({
      State: badge(words(u.state), tones[u.state]),
      Upstream: u.url,
      Backlog: `${plural(u.backlog, 'message')}, ${bytes(u.backlog_bytes)}`,
      Oldest: u.backlog > 0 && duration(u.oldest_seconds),
      Sent: count(u.sent),
      Received: count(u.received),
      Parked: count(u.parked),
      'Last error': u.last_error && `${u.last_error} (${ago(u.last_error_at)})`,
    }),
    table([
      column('Parked topic', (m) => code(m.topic)),
      column('Reason', (m) => m.reason, 'prose'),
      column('Since', (m) => ago(m.parked_at), 'text.wide'),
      column('Size', (m) => bytes(m.bytes), 'number.wide'),
    ], parked, (m) => m.id),
    u.parked > parkedShown && h('p.note', `The first ${parkedShown} of ${count(u.parked)}. For all: `, code(`wrenmq uplink parked ${u.name}`)),
  ], mayChange && u.parked > 0 && [
    confirm('Retry parked', `Put all parked messages of “${u.name}” at the end of its backlog?`, () => post(`${resource}/retry`)),
    confirm('Discard parked', `Delete all parked messages of “${u.name}”?`, () => remove(resource)),
  ]);
}

export const uplinks = ({ signal, has }) => [
  heading('Uplinks'),
  live(signal, async () => {
    const all = await get('uplinks');
    return all.length > 0 ? Promise.all(all.map((u) => uplink(u, has('administrator')))) : empty('No uplinks. Add one to the configuration file:', '[[uplink]]');
  }),
];
