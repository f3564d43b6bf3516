// The bindings of one queue or exchange.

import { path, post, remove } from '../api.js';
import { count, pairs } from '../format.js';
import { argumentsField, ask, confirm, input, parseArguments } from '../forms.js';
import { list } from '../list.js';
import { badge, code, column, empty, link } from '../widgets.js';

export const exchangeLink = (name) => link(name || '(default)', 'exchanges', { name: name || 'amq.default' });

const between = (vhost, b) => path`bindings/${vhost}/e/${b.source}/${b.destination_type[0]}/${b.destination}`;

/** A button that adds a binding. Known has the ends that are given, and fields makes those for the rest. */
export const bind = (vhost, known, fields) => ask('Bind', () => [
  fields(),
  input('Routing key (on amq.topic, site/+/temp is site.*.temp)', 'routing_key', { placeholder: 'site.#' }),
  argumentsField('{"x-match": "all"}'),
], (values) => post(between(vhost, { ...known, ...values }), { routing_key: values.routing_key, arguments: parseArguments(values.arguments) }));

const unbind = (vhost, b) => confirm('Unbind', `Stop routing “${b.routing_key}” from “${b.source}” to “${b.destination}”?`,
  () => remove(between(vhost, b) + path`/${b.properties_key}`));

export const bindings = (context, resource) => list(context, {
  resource,
  search: 'Search bindings by routing key',
  key: (b) => JSON.stringify([b.source, b.destination_type, b.destination, b.properties_key]),
  columns: [
    column('From', (b) => exchangeLink(b.source)),
    column('Routing key', (b) => code(b.routing_key)),
    column('To', (b) => link(b.destination, `${b.destination_type}s`, { name: b.destination })),
    column('', (b) => b.withheld > 0 && badge(`${count(b.withheld)} withheld: “${b.user}” may not read them`, 'bad')),
    column('Arguments', (b) => pairs(b.arguments), 'text.wide'),
    column('', (b) => b.source !== '' && unbind(context.vhost, b), 'action'),
  ],
  none: () => empty('Nothing is bound to it. Press Bind to route its messages to a queue.'),
});
