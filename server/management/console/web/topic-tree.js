// Topics drawn as a tree of their levels. Only open branches are worked out.

import { h } from './dom.js';
import * as format from './format.js';
import { badge } from './widgets.js';

const maxSiblings = 100;
const previewLength = 120;
// A branch opens by itself if it is no deeper than this, and has few siblings when first seen.
const autoOpenDepth = 4;
const autoOpenSiblings = 3;

const byLevel = new Intl.Collator('en', { numeric: true }).compare;

/** State has chosen, the topic whose message shows, and open, a Map from a branch to a boolean. */
export function topicTree(store, state, redraw) {
  const stillOpen = new Map();

  function branch(topics, start, depth) {
    const groups = Map.groupBy(topics, (topic) => topic.slice(start).split('/', 1)[0]);
    const levels = [...groups.keys()].sort(byLevel);
    return h('ul', levels.slice(0, maxSiblings).map((level) => {
      const end = start + level.length;
      const topic = groups.get(level)[0].slice(0, end);
      const below = groups.get(level).filter((other) => other.length > end);
      const open = below.length > 0 && (state.open.get(topic) ?? (depth < autoOpenDepth && levels.length <= autoOpenSiblings));
      if (below.length > 0) stillOpen.set(topic, open);
      return h('li', { 'data-key': level }, row(topic, level, below.length, open), open && branch(below, end + 1, depth + 1));
    }), levels.length > maxSiblings && h('li.note', `${format.count(levels.length - maxSiblings)} more. Narrow the filter to see them.`));
  }

  function row(topic, level, below, open) {
    const entry = store.get(topic);
    const onclick = () => {
      if (entry) state.chosen = topic;
      state.open.set(topic, !open);
      redraw();
    };
    return h('button', { onclick, 'aria-expanded': below > 0 && String(open), 'aria-current': topic === state.chosen && 'true' },
      h('span.level', level || h('i', 'empty')),
      entry?.retained ? badge('retained') : null,
      h('span.preview', entry && format.payload(entry.last ?? entry.retained).slice(0, previewLength)),
      h('span.note', below > 0 ? format.plural(below, 'topic') : entry.count > 0 && `×${format.count(entry.count)}`));
  }

  const tree = h('div.tree', branch(store.topics(), 0, 0));
  state.open = stillOpen; // which forgets the branches that have gone
  return tree;
}
