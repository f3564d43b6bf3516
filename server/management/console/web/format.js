// Numbers and times as people read them.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const count = (n) => whole.format(n);
export const compact = (n) => rounded.format(n);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const yesNo = (flag) => (flag ? 'Yes' : 'No');
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll('_', ' ');

export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  const value = n / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[power]}`;
}

export function duration(seconds) {
  const [size, unit] = [[86_400, 'd'], [3600, 'h'], [60, 'min']].find(([least]) => seconds >= 2 * least) ?? [1, 's'];
  return `${count(Math.max(Math.floor(seconds / size), 0))} ${unit}`;
}

export const ago = (time) => `${duration((Date.now() - new Date(time)) / 1000)} ago`;

/** A payload as it came, or in hexadecimal if it is not text. */
export function payload(message) {
  if (message.payload_encoding !== 'base64') return message.payload;
  return [...atob(message.payload)].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, '0')).join(' ');
}

/** A table of arguments on one line. */
export const pairs = (table) => Object.entries(table ?? {}).map(([name, value]) => `${name}: ${JSON.stringify(value)}`).join(', ');
