// Keeping a part of the page current, at little cost to the broker.

import { h, patch } from './dom.js';

// A pause is this many times as long as an answer takes, within these bounds in milliseconds.
// So a broker that has many sessions to count, or is busy, is asked less often.
const pauseFactor = 25;
const minPause = 2000;
const maxPause = 15_000;

/** Runs work each time that the tab shows, with a signal that aborts when it hides or the page is left. */
export function whileVisible(page, work) {
  let visible;
  const update = () => {
    visible?.abort();
    if (document.hidden || page.aborted) return;
    visible = new AbortController();
    work(visible.signal);
  };
  document.addEventListener('visibilitychange', update, { signal: page });
  page.addEventListener('abort', update);
  update();
}

/**
 * Returns an element that shows what the async function view returns, over and over until the
 * signal aborts. Its refresh method does so at once.
 */
export function live(signal, view) {
  const problem = h('p.notice.bad', { role: 'alert' });
  const content = h('div.stack');
  let timer;
  let latest = 0;
  let tookBefore = 0;

  async function refresh() {
    clearTimeout(timer);
    if (document.hidden || signal.aborted) return;
    const turn = ++latest;
    const started = performance.now();
    const [{ value, reason }] = await Promise.allSettled([view()]);
    if (turn !== latest) return;
    const took = performance.now() - started;
    patch(problem, reason?.message);
    content.classList.toggle('stale', Boolean(reason));
    if (!reason) patch(content, value);
    const pause = pauseFactor * Math.min(took, tookBefore); // one slow answer may be chance
    tookBefore = took;
    timer = setTimeout(refresh, Math.min(Math.max(pause, minPause), maxPause));
  }

  document.addEventListener('changed', refresh, { signal });
  whileVisible(signal, () => queueMicrotask(refresh));
  return Object.assign(h('div.stack', problem, content), { refresh });
}

/** Tells each live part that the user has changed something. */
export const announceChange = () => document.dispatchEvent(new Event('changed'));
