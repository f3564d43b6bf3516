// The frame of the console: who is logged in, the menu, and which page shows.

import { get, login } from './api.js';
import { h, patch } from './dom.js';
import { select } from './forms.js';
import { devices } from './pages/devices.js';
import { exchanges } from './pages/exchanges.js';
import { loginPage } from './pages/login.js';
import { overview } from './pages/overview.js';
import { queues } from './pages/queues.js';
import { refusals } from './pages/refusals.js';
import { roles } from './pages/roles.js';
import { route } from './pages/route.js';
import { topics } from './pages/topics.js';
import { uplinks } from './pages/uplinks.js';
import { users } from './pages/users.js';
import { address, go, here } from './place.js';
import { button, empty, notice } from './widgets.js';

// A page's show takes {vhost, params, signal, has} and returns its nodes. The signal aborts when
// the page is left. Tag is what the API asks of its user.
const allPages = [
  { id: 'overview', title: 'Overview', show: overview, tag: 'monitoring' },
  { id: 'devices', title: 'Devices', show: devices, inVHost: true },
  { id: 'refusals', title: 'Refusals', show: refusals, tag: 'monitoring' },
  { id: 'topics', title: 'Topics', show: topics, inVHost: true },
  { id: 'route', title: 'Route', show: route, tag: 'monitoring', inVHost: true },
  { id: 'queues', title: 'Queues', show: queues, inVHost: true },
  { id: 'exchanges', title: 'Exchanges', show: exchanges, inVHost: true },
  { id: 'uplinks', title: 'Uplinks', show: uplinks, tag: 'monitoring' },
  { id: 'users', title: 'Users', show: users, tag: 'administrator' },
  { id: 'roles', title: 'Roles', show: roles, tag: 'administrator' },
];

const main = document.querySelector('main');
const nav = document.querySelector('nav');
const account = document.getElementById('account');

let session = null;
let showing = new AbortController();

function leavePage() {
  showing.abort();
  showing = new AbortController();
  document.querySelector('dialog')?.close();
}

function showPage() {
  if (!session) return;
  leavePage();
  const { pages, vhosts, has } = session;
  const { page: id, params } = here();
  const page = pages.find((p) => p.id === id) ?? pages[0];
  const vhost = params.vhost ?? (vhosts.includes('/') ? '/' : vhosts[0]);

  document.title = `${page.title} · WrenMQ`;
  patch(nav, pages.map((p) => h('a', { href: address(p.id), 'aria-current': p === page && 'page' }, p.title)));
  nav.querySelector('[aria-current]').scrollIntoView({ block: 'nearest', inline: 'center' });
  const chooser = account.querySelector('select');
  chooser.value = vhost;
  chooser.onchange = () => go(page.id, { vhost: chooser.value });

  let content;
  try {
    content = page.inVHost && !vhost
      ? empty('You may enter no virtual host. Ask an administrator for a role.')
      : page.show({ vhost, params, has, signal: showing.signal });
  } catch (error) {
    content = notice('bad', error.message);
  }
  main.replaceChildren(h('div.stack', content));
  if (document.activeElement !== chooser) (main.querySelector('[data-focus]') ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function enter() {
  const me = await get('whoami');
  const has = (tag) => me.tags.includes(tag) || me.tags.includes('administrator');
  const [hosts, links] = await Promise.all([
    get('vhosts', { columns: 'name' }),
    has('monitoring') ? get('uplinks').catch(() => []) : [],
  ]);
  const vhosts = hosts.map((host) => host.name);
  const pages = allPages.filter((p) => (!p.tag || has(p.tag)) && (p.id !== 'uplinks' || links.length > 0));
  session = { has, vhosts, pages };
  return [select('Virtual host', 'vhost', vhosts), h('span.user', me.name)];
}

function showLogin(problem) {
  session = null;
  leavePage();
  nav.replaceChildren();
  account.replaceChildren();
  document.title = 'Log in · WrenMQ';
  main.replaceChildren(loginPage(problem, async () => {
    // To load the page again forgets the password, and all that was shown.
    account.replaceChildren(...await enter(), button('Log out', () => location.reload()));
    showPage();
  }));
  main.querySelector('input').focus();
}

addEventListener('hashchange', showPage);
login.addEventListener('refused', () => session && showLogin('The login has ended, because users have changed. Log in again.'));

// In setup mode the broker asks for no password.
try {
  account.replaceChildren(...await enter());
  showPage();
} catch (error) {
  showLogin(error.kind === 'not_authorized' ? null : error.message);
}
