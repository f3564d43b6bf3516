// A live table that the broker searches, sorts and pages.

import { get } from './api.js';
import { h } from './dom.js';
import { count } from './format.js';
import { input } from './forms.js';
import { live } from './live.js';
import { remember } from './place.js';
import { empty, table } from './widgets.js';

const pageSize = 50;
const typingPause = 250;

/**
 * Shows the API's list at resource. Controls are further fields beside the search box, and query
 * turns their values into parameters. None makes what stands in for an empty list.
 */
export function list({ signal, params }, { resource, search, columns, key, none, controls = [], query = () => ({}) }) {
  let page = Number(params.page) || 1;
  let typing;
  const filters = h('form.filters', { role: 'search', onsubmit: (event) => event.preventDefault() },
    input(search, 'search', { type: 'search', value: params.search }), controls);
  const values = () => Object.fromEntries(new FormData(filters));

  function turnTo(number) {
    page = number;
    if (!signal.aborted) remember({ ...values(), page });
    rows.refresh();
  }

  async function load() {
    try {
      return await get(resource, { page, page_size: pageSize, name: values().search, ...query(values()) });
    } catch (error) {
      if (error.kind !== 'page_out_of_range') throw error;
      page = 1;
      return load();
    }
  }

  function pager(answer) {
    const before = (answer.page - 1) * pageSize;
    // A button that is really disabled would lose the focus.
    const turn = (text, to, can) => h('button', { 'aria-disabled': String(!can), onclick: () => can && turnTo(to) }, text);
    return h('div.pager', h('span', `${count(before + 1)}–${count(before + answer.item_count)} of ${count(answer.filtered_count)}`),
      answer.page_count > 1 && [turn('Previous', page - 1, page > 1), turn('Next', page + 1, page < answer.page_count)]);
  }

  const rows = live(signal, async () => {
    const answer = await load();
    if (answer.item_count > 0) return [table(columns, answer.items, key), pager(answer)];
    return answer.total_count > 0 ? empty('Nothing matches. Try a shorter search.') : none(values());
  });
  filters.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(turnTo, typingPause, 1);
  };
  return h('section.card', filters, rows);
}
