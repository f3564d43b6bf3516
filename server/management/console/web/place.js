// The address bar says what is shown: #page?vhost=...&name=...

export function here() {
  const [page, query] = location.hash.slice(1).split('?');
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Returns the address of a page, in the same virtual host unless params name another. */
export function address(page, params = {}) {
  const { vhost } = here().params;
  const query = String(new URLSearchParams({ ...(vhost && { vhost }), ...params }));
  return `#${page}${query && '?'}${query}`;
}

export function go(page, params) {
  location.hash = address(page, params);
}

/** Notes the state of this page, so that the back button returns to it. */
export function remember(params) {
  const now = here();
  history.replaceState(null, '', address(now.page, { ...now.params, ...params }));
}
