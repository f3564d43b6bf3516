// The pieces that pages are made of.

import { h } from './dom.js';
import * as format from './format.js';
import { address } from './place.js';

export const link = (text, page, params) => h('a', { href: address(page, params) }, text);
export const button = (text, onclick) => h('button', { type: 'button', onclick }, text);
export const code = (text) => h('code', text);
export const badge = (text, tone = 'plain') => h(`span.badge.${tone}`, text);
export const presence = (connected) => (connected ? badge('Online', 'good') : badge('Offline'));
export const notice = (tone, ...text) => h(`p.notice.${tone}`, text);
export const heading = (title, ...actions) => h('div.heading', h('h1', title), h('div.actions', actions));

export const card = (title, content, ...actions) =>
  h('section.card', { 'data-key': title }, h('div.heading', h('h2', title), h('div.actions', actions)), content);

/** Says that there is nothing, and what to type to change that. */
export const empty = (text, command) => h('div.empty', h('p', text), command && h('pre', command));

/** Lists names with their values, but for those that have none. */
export const facts = (values) => h('dl', Object.entries(values)
  .filter(([, value]) => value != null && value !== '' && value !== false)
  .map(([name, value]) => h('div', { 'data-key': name }, h('dt', name), h('dd', value))));

/** A column. Its kind is text, prose, number or action, and may add .wide for one that a phone does without. */
export const column = (title, cell, kind = 'text') => ({ title, cell, kind });
export const counts = (title, value, kind = 'number') => column(title, (row) => format.count(value(row)), kind);

/** Returns null for no rows, so that `?? empty(...)` can follow. */
export function table(columns, rows, key = (row) => row.name) {
  if (!rows?.length) return null;
  return h('div.scroll', h('table',
    h('thead', h('tr', columns.map(({ title, kind }) => h(`th.${kind}`, { scope: 'col' }, title)))),
    h('tbody', rows.map((row) => h('tr', { 'data-key': key(row) }, columns.map(({ title, cell, kind }) =>
      h(`td.${kind}`, { 'data-title': title }, h('div', cell(row)))))))));
}

/** Shows the payload of a message, which the broker may have cut at limit bytes. */
export function payload(message, limit) {
  const notes = [
    format.bytes(message.payload_bytes),
    message.payload_encoding === 'base64' && 'binary, in hexadecimal',
    message.payload_bytes > limit && `only the first ${format.bytes(limit)} shown`,
  ];
  return h('figure', h('pre.payload', { tabindex: 0 }, format.payload(message)), h('figcaption', notes.filter(Boolean).join(' · ')));
}
