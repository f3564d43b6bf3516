// The whole broker at a glance.

import { get } from '../api.js';
import { chart, maxGap, maxSpan } from '../chart.js';
import { h } from '../dom.js';
import { bytes, compact, count, duration, plural, words } from '../format.js';
import { live } from '../live.js';
import { badge, card, code, empty, facts, heading, link, notice } from '../widgets.js';

const alarms = {
  disk: 'The disk or the quota is nearly full, so publishers wait. Free some space or drain a backlog.',
  memory: 'Memory is near its limit, so publishers wait.',
  journal: 'The journal cannot be written. The log says why.',
  checkpoint: 'A checkpoint cannot be written. The log says why.',
};
const certificateWarning = 14 * 86_400_000;

// These outlive the page, so that the charts are still there after a look at another.
let samples = [];
let previous = null;

function record(summary) {
  const time = Date.now();
  const seconds = summary.uptime_seconds - previous?.uptime_seconds;
  const total = (s, counter) => s.mqtt[counter] + s.amqp[counter];
  const rate = (counter) => {
    const grown = previous && total(summary, counter) - total(previous, counter);
    // After a restart the counters begin again.
    return seconds > 0 && grown >= 0 && time - previous.time <= maxGap ? grown / seconds : null;
  };
  samples = samples.filter((sample) => time - sample.time < maxSpan);
  samples.push({
    time,
    received: rate('messages_received'), sent: rate('messages_sent'),
    receivedBytes: rate('bytes_received'), sentBytes: rate('bytes_sent'),
    mqtt: summary.mqtt.connections, amqp: summary.amqp.connections,
    sessions: summary.session_backlog.messages, queues: summary.queue_backlog.messages,
    memory: summary.memory.used, disk: summary.disk.used,
  });
  previous = { ...summary, time };
}

// One fault is often found twice, and a failing card has many.
const damageShown = 5;

const damage = ({ damage: found, disk: { lost_messages: lost } }) => (found.length > 0 || lost > 0) && notice('bad',
  h('strong', 'The store is damaged. '), lost > 0 && `${plural(lost, 'stored message')} could not be read. `,
  'All that is intact is kept. Check the disk.',
  found.slice(0, damageShown).map(({ file, detail }) => [h('br'), code(file), `: ${detail}`]),
  found.length > damageShown && [h('br'), `The log has ${count(found.length - damageShown)} more.`]);

const uplink = (u) => (u.state !== 'connected' || u.parked > 0) && notice('warn',
  h('strong', `Uplink ${u.name} is ${u.state}. `), `It has ${plural(u.backlog, 'message')} waiting and ${count(u.parked)} parked. `,
  link('See why', 'uplinks'));

const notices = (s) => [
  s.alarms.map((name) => notice('bad', h('strong', `${words(name)} alarm. `), alarms[name])),
  damage(s),
  s.uplinks.map(uplink),
  new Date(s.certificate_expires) - Date.now() < certificateWarning &&
    notice('warn', `The TLS certificate is valid only until ${new Date(s.certificate_expires).toLocaleString()}.`),
  s.setup_mode && notice('warn', h('strong', 'Setup mode. '),
    'Only clients on this machine get in, and they need no password. ', link('Add a user', 'users'), ' to let devices in.'),
];

const charts = (s) => [
  {
    title: 'Messages a second', series: { In: 'received', Out: 'sent' }, format: compact,
    note: `${count(s.mqtt.messages_received + s.amqp.messages_received)} received since the start`,
  },
  {
    title: 'Connections', series: { MQTT: 'mqtt', AMQP: 'amqp' }, format: count,
    note: `${plural(s.sessions, 'session')}, online or not`,
  },
  {
    title: 'Backlog', series: { 'For devices': 'sessions', 'In queues': 'queues' }, format: count,
    note: `${bytes(s.session_backlog.bytes + s.queue_backlog.bytes)} waiting, ` +
      `${count(s.session_backlog.unacknowledged + s.queue_backlog.unacknowledged)} unacknowledged`,
  },
  {
    title: 'Payload a second', series: { In: 'receivedBytes', Out: 'sentBytes' }, format: bytes, base: 1024,
    note: `${bytes(s.mqtt.bytes_received + s.amqp.bytes_received)} received since the start`,
  },
  {
    title: 'Memory', series: { Used: 'memory' }, format: bytes, base: 1024,
    note: s.memory.limit > 0 ? `The limit is ${bytes(s.memory.limit)}` : 'No limit is set',
  },
  {
    title: 'Disk', series: { Used: 'disk' }, format: bytes, base: 1024,
    note: s.disk.error ?? `${bytes(s.disk.spare)} left until publishers wait`,
  },
];

function losses(s) {
  const named = (prefix, counters) => Object.entries(counters).filter(([, n]) => n > 0)
    .map(([reason, n]) => [`${prefix}: ${reason.replaceAll('_', ' ')}`, count(n)]);
  const all = [...named('Dropped', s.drops), ...named('Refused', s.refusals)];
  return all.length > 0 ? facts(Object.fromEntries(all)) : empty('No message dropped and no client refused since the start.');
}

export const overview = ({ signal }) => live(signal, async () => {
  const s = await get('summary');
  record(s);
  return [
    heading('Overview', h('span.note', `Version ${s.version} · up ${duration(s.uptime_seconds)}`),
      s.alarms.length > 0 ? badge(plural(s.alarms.length, 'alarm'), 'bad') : badge('No alarms', 'good')),
    notices(s),
    h('div.grid', charts(s).map((options) => chart(samples, options)),
      card('Contents', facts({
        Sessions: link(count(s.sessions), 'devices'),
        Subscriptions: count(s.subscriptions),
        Retained: link(count(s.retained), 'topics'),
        Queues: link(count(s.queues), 'queues'),
        Consumers: count(s.consumers),
      })),
      card('Drops and refusals', losses(s), link('See why', 'refusals')),
      card('Listeners', h('dl', s.listeners.map(({ protocol, address, tls }) =>
        h('div', h('dt', protocol), h('dd', address, tls && [' ', badge('TLS')])))))),
  ];
});
