// Numbers and times as text. Times are Unix seconds, and are shown in the reader's zone.

const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});
const whole = new Intl.NumberFormat('en', {maximumFractionDigits: 0});
const dayFormat = new Intl.DateTimeFormat('en', {month: 'short', day: 'numeric'});
const zoneFormat = new Intl.DateTimeFormat('en', {timeZoneName: 'short'});

/** Writes 0.25, 12.3 or 4.56M. @param {number} n */
export const amount = (n) => compact.format(n).replace('B', 'G');

/** @param {number} n */
export const integer = (n) => whole.format(n);

/** @type {(n: number, noun: string) => string} */
export const count = (n, noun) => `${integer(n)} ${noun}${n === 1 ? '' : 's'}`;

/** Writes seconds in their two largest units. @param {number} seconds */
export function duration(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(2))}s`;
  const parts = [];
  let rest = Math.round(seconds);
  for (const [unit, size] of Object.entries({d: 86400, h: 3600, m: 60, s: 1})) {
    if (rest >= size || parts.length > 0) parts.push(Math.floor(rest / size) + unit);
    rest %= size;
  }
  return parts.slice(0, 2).filter((part) => !part.startsWith('0')).join(' ');
}

/** How many seconds the reader's clock is ahead of UTC. @param {number} t */
export const utcOffset = (t) => -60 * new Date(t * 1000).getTimezoneOffset();

/** @param {number} t */
export const localTime = (t) => new Date((t + utcOffset(t)) * 1000).toISOString().slice(0, 19).replace('T', ' ');

/** @param {number} t */
export const clock = (t) => localTime(t).slice(11);

/** @param {number} t */
export const day = (t) => dayFormat.format(t * 1000);

/** @param {number} t */
export const zone = (t) => zoneFormat.formatToParts(t * 1000).find((p) => p.type === 'timeZoneName')?.value ?? '';

/** @type {(since: number, until: number) => string} */
export function between(since, until) {
  const end = day(since) === day(until) && until - since < 86400 ? clock(until) : `${day(until)}, ${clock(until)}`;
  return `${day(since)}, ${clock(since)} – ${end}`;
}

/** Puts a note's times, which are in UTC, in the reader's zone. @param {string} note */
export const localNote = (note) => note.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, (text) => {
  const t = Date.parse(text) / 1000;
  return Number.isNaN(t) ? text : localTime(t);
});

/** @param {string} path */
export const baseName = (path) => path.startsWith('/') ? path.slice(path.lastIndexOf('/') + 1) : path;
