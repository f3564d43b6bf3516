// The live topic tree, with the chosen message and a form to publish one.

import { get, path, post, remove, stream } from '../api.js';
import { h, patch } from '../dom.js';
import { ago, count, duration, plural } from '../format.js';
import { checkbox, confirm, form, input, select, textarea } from '../forms.js';
import { whileVisible } from '../live.js';
import { go } from '../place.js';
import { TopicStore } from '../topic-store.js';
import { topicTree } from '../topic-tree.js';
import { card, code, empty, facts, heading, link, notice, payload } from '../widgets.js';

// The broker leaves out what is past these, so that watching costs it little.
const messagesPerSecond = 200;
const payloadBytes = 2048;
const retainedCount = 500;

const drawPause = 500;
const retryPause = 3000;

export function topics({ vhost, params, signal, has }) {
  const filter = params.filter || '#';
  const retained = path`mqtt/retained/${vhost}`;
  const store = new TopicStore();
  const state = { chosen: null, open: new Map(), paused: false, shed: 0, moreRetained: false, problem: null };
  const tree = h('div.stack');
  const chosen = h('div.stack');
  let watching;

  async function readRetained() {
    const page = await get(retained, { filter, page_size: retainedCount, truncate: payloadBytes });
    store.forgetRetained();
    for (const message of page.items) store.setRetained(message.topic, message);
    state.moreRetained = Boolean(page.next);
  }

  async function watch(until) {
    try {
      let first = true;
      for await (const line of stream(path`mqtt/feed/${vhost}`, { filter, rate: messagesPerSecond, truncate: payloadBytes }, until)) {
        // Once the feed is open, so that no change falls between the two.
        if (first) await readRetained();
        if (line.topic) store.addLive(line);
        state.shed += line.shed ?? 0;
        state.problem = null;
        first = false;
      }
      state.problem = 'The feed has ended.';
    } catch (error) {
      if (!until.aborted) state.problem = error.message;
    }
    setTimeout(() => until.aborted || watch(until), retryPause);
  }

  function draw() {
    const notes = [
      plural(store.size, 'topic'),
      store.overflowed && 'the quietest are forgotten',
      state.moreRetained && `only the first ${retainedCount} retained values`,
      state.shed > 0 && `${plural(state.shed, 'message')} not shown`,
    ];
    patch(tree, notice('bad', state.problem), store.size > 0
      ? [topicTree(store, state, draw), h('p.note', notes.filter(Boolean).join(' · '))]
      : empty(['Nothing on ', code(filter), ' yet. Publish with the form, or type:'], 'wrenmq pub hello/world 21.5'));
    patch(chosen, describe(state.chosen, store.get(state.chosen)));
  }

  function describe(topic, entry) {
    if (!entry) return empty('Choose a topic to see its last message.');
    const m = entry.last ?? entry.retained;
    return [
      facts({
        Topic: code(topic),
        From: m.client_id && link(m.client_id, 'devices', { name: m.client_id }),
        Published: ago(m.time),
        QoS: count(m.qos),
        Expiry: m.expiry && duration(m.expiry),
        'Content type': m.content_type,
        'Response topic': m.response_topic,
        'User properties': m.user_properties?.map((pair) => pair.join(': ')).join(', '),
      }),
      payload(m, payloadBytes),
      entry.retained && entry.retained !== m ? [h('h3', 'Retained value'), payload(entry.retained, payloadBytes)] : null,
      h('div.actions', has('monitoring') && link('Where does it go?', 'route', { topic }),
        entry.retained && confirm('Delete retained', `Delete the retained value of “${topic}”?`, async () => {
          await remove(retained, { filter: topic });
          store.setRetained(topic, undefined);
        })),
    ];
  }

  function restart() {
    watching?.abort();
    if (state.paused || signal.aborted) return;
    watching = new AbortController();
    whileVisible(watching.signal, (until) => {
      const timer = setInterval(draw, drawPause);
      until.addEventListener('abort', () => clearInterval(timer));
      watch(until);
    });
  }

  const pause = h('button', { type: 'button' }, 'Pause');
  pause.onclick = () => {
    state.paused = !state.paused;
    pause.textContent = state.paused ? 'Resume' : 'Pause';
    restart();
  };
  signal.addEventListener('abort', restart);
  restart();
  draw();

  const filters = form(input('Topic filter', 'filter', { value: filter }), [h('button', 'Watch'), pause], (values) => go('topics', values));
  filters.classList.add('filters');
  return [
    heading('Topics'),
    h('div.split', h('section.card', filters, tree), h('div.stack', card('Message', chosen), card('Publish', publishForm(vhost)))),
  ];
}

function publishForm(vhost) {
  const outcome = h('span.note', { role: 'status' });
  return form([
    input('Topic', 'topic', { required: true, placeholder: 'hello/world' }),
    textarea('Payload', 'payload'),
    h('div.filters', select('QoS', 'qos', ['0', '1', '2'], '1'), checkbox('Retain', 'retain')),
  ], [h('button.primary', 'Publish'), outcome], async (values) => {
    outcome.textContent = '';
    const { routed } = await post(path`mqtt/publish/${vhost}`, { ...values, qos: Number(values.qos), retain: Boolean(values.retain) });
    outcome.textContent = routed ? 'Published.' : 'Published. No device or queue subscribes to it.';
  });
}
