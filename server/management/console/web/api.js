// Requests to the management API.

// The password lives only here: no cookie or storage outlasts the page.
let authorization = null;

/** Fires 'refused' when the broker does not accept the login. */
export const login = new EventTarget();

export function setCredentials(name, password) {
  authorization = `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${password}`)))}`;
}

/** A template tag that escapes each value as one segment of a path. */
export function path(parts, ...names) {
  // A browser resolves these even when escaped, and the request would hit another resource.
  const dots = names.find((name) => name === '.' || name === '..');
  if (dots) throw new Error(`A browser cannot ask for the name “${dots}”. Use the command line.`);
  return String.raw(parts, ...names.map(encodeURIComponent));
}

async function send(method, resource, { query = {}, body, headers, signal } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ''));
  const response = await fetch(`api/${resource}?${search}`, {
    method,
    signal,
    body: body && JSON.stringify(body),
    headers: {
      'X-Requested-With': 'console', // or a refusal brings up the browser's own login dialog
      ...(body && { 'Content-Type': 'application/json' }),
      ...(authorization && { Authorization: authorization }),
      ...headers,
    },
  }).catch((cause) => {
    throw new Error('The broker does not answer.', { cause });
  });
  if (response.ok) return response;

  const failure = await response.json().catch(() => ({ reason: `The server answered with status ${response.status}.` }));
  // Spelled with an s, it means that only this action is forbidden.
  if (failure.error === 'not_authorized') login.dispatchEvent(new Event('refused'));
  throw Object.assign(new Error(failure.detail ?? failure.reason), { kind: failure.error });
}

export async function request(method, resource, options) {
  const text = await (await send(method, resource, options)).text();
  return text ? JSON.parse(text) : null;
}

export const get = (resource, query) => request('GET', resource, { query });
export const put = (resource, body) => request('PUT', resource, { body });
export const post = (resource, body) => request('POST', resource, { body });
export const remove = (resource, query) => request('DELETE', resource, { query });

/** A put that fails rather than replace a user or role. */
export const create = (resource, body) => request('PUT', resource, { body, headers: { 'If-None-Match': '*' } });

/** Yields each line of a stream of JSON lines. */
export async function* stream(resource, query, signal) {
  const response = await send('GET', resource, { query, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split('\n');
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}
