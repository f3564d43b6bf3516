// Where a message on a topic would go, without sending one.

import { get, path } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { form, input } from '../forms.js';
import { remember } from '../place.js';
import { badge, card, code, column, empty, heading, link, notice, presence, table } from '../widgets.js';

const limit = 200;

const explain = (r, user) => r.refusal ? [notice('bad', `A publish to this topic is refused: ${r.refusal}.`)] : [
  r.may_publish != null && notice('good', `“${user}” may publish to this topic.`),
  card('Sessions', [
    table([
      column('Client id', (s) => link(s.client_id, 'devices', { name: s.client_id })),
      column('Filter', (s) => code(s.filter)),
      column('State', (s) => (s.forbidden ? badge('May not read it', 'bad') : presence(s.connected))),
    ], r.subscriptions) ?? empty('No device subscribes to it.'),
    r.subscription_count > limit && h('p.note', `The first ${limit} of ${count(r.subscription_count)}`),
  ]),
  r.groups.length > 0 && card('Shared subscriptions', table([column('One member of each gets it', code)], r.groups)),
  card('Queues', table([column(`With the routing key ${r.routing_key}`, (name) => link(name, 'queues', { name }))], r.queues) ??
    empty('No queue would get it. Bind one to amq.topic with a key that matches:', r.routing_key)),
  r.uplinks.length > 0 && card('Uplinks', table([column('Each forwards it', (name) => link(name, 'uplinks'))], r.uplinks)),
];

export function route({ vhost, params }) {
  const answer = h('div.stack', empty('Type a topic to see every session, queue and uplink that it would reach. Nothing is published.'));
  const question = form([
    input('Topic', 'topic', { value: params.topic, required: true, 'data-focus': true, placeholder: 'site/1/dev/42/reading' }),
    input('As user (optional)', 'user', { value: params.user }),
    input('With client id (optional)', 'client_id', { value: params.client_id }),
  ], h('button.primary', 'Explain'), async (values) => {
    remember(values);
    answer.replaceChildren();
    answer.append(h('div.stack', explain(await get(path`mqtt/route/${vhost}`, { ...values, limit }), values.user)));
  });
  question.classList.add('filters');
  if (params.topic) queueMicrotask(() => question.requestSubmit()); // once it is in the page
  return [heading('Route'), h('section.card', question), answer];
}
