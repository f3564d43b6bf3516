// Line charts of the last minutes.

import { h } from './dom.js';
import { duration } from './format.js';

/** How far back a chart reaches at most, in milliseconds. */
export const maxSpan = 300_000;
const minSpan = 30_000;

/** A line breaks where samples are further apart than this, as when the tab was hidden. */
export const maxGap = 30_000;

/** Rounds up to a number that is easy to read, in units that are powers of base. */
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(Math.max(value, 1)) / Math.log(base));
  const step = unit * 10 ** Math.floor(Math.log10(Math.max(value / unit, 1)));
  return step * ([1, 2, 3, 4, 5, 6, 8].find((n) => n * step >= value) ?? 10);
}

/** Splits samples into the runs that have a field without a break. */
function runs(samples, field) {
  const all = [];
  let last = -Infinity;
  for (const sample of samples.filter((s) => s[field] != null)) {
    if (sample.time - last > maxGap) all.push([]);
    all.at(-1).push(sample);
    last = sample.time;
  }
  return all;
}

/** Draws samples, each with a time. Series maps the name of a line to its field in a sample. */
export function chart(samples, { title, series, format, note, base = 10 }) {
  const now = samples.at(-1);
  const span = Math.max(now.time - samples[0].time, minSpan);
  const lines = Object.entries(series);
  const top = ceiling(1.05 * Math.max(...samples.flatMap((sample) => lines.map(([, field]) => sample[field] ?? 0))), base);
  const x = (sample) => (100 - (100 * (now.time - sample.time)) / span).toFixed(2);

  const paths = lines.map(([, field], i) => runs(samples, field).map((run) => {
    const points = run.map((sample) => `${x(sample)},${(100 - (100 * sample[field]) / top).toFixed(2)}`).join(' ');
    return [
      h(`path.area.series${i}`, { d: `M${x(run[0])},100 ${points} V100` }),
      h(`path.line.series${i}`, { d: `M${points} h0` }),
    ];
  }));
  return h('section.card.chart',
    h('h2', title),
    h('div.legend', lines.map(([name, field], i) =>
      h('div', h('strong', now[field] == null ? '–' : format(now[field])), h(`span.series${i}`, name)))),
    h('div.axis', h('span', format(top))),
    h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', 'aria-hidden': 'true' }, paths),
    h('div.axis', h('span', `${duration(span / 1000)} ago`), h('span', 'now')),
    h('p.note', note));
}
