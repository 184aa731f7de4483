// Text and elements. Names come from the sampled programs, so they enter the
// page only as text nodes and attribute values.

const SVG = 'http://www.w3.org/2000/svg';

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);

export function swatch(colour) {
  const node = html('span', {class: 'swatch'});
  node.style.background = colour;
  return node;
}

const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});

// amount writes 0.25, 12.3 or 4.56M.
export const amount = (n) => compact.format(n).replace('B', 'G');

// duration writes a number of seconds in its two largest units.
export function duration(seconds) {
  if (seconds < 10) return Number(seconds.toFixed(2)) + 's';
  const parts = [];
  for (const [unit, size] of [['d', 86400], ['h', 3600], ['m', 60], ['s', 1]]) {
    if (seconds >= size || parts.length > 0) parts.push(Math.floor(seconds / size) + unit);
    seconds %= size;
  }
  return parts.slice(0, 2).filter((part) => !part.startsWith('0')).join(' ') || '0s';
}

// utcOffset returns how many seconds the viewer's clock is ahead of UTC at time t.
export const utcOffset = (t) => -60 * new Date(t * 1000).getTimezoneOffset();

// Times are Unix seconds, and are shown in the viewer's time zone.
export const localTime = (t) => new Date((t + utcOffset(t)) * 1000).toISOString().slice(0, 19);
export const clock = (t) => localTime(t).slice(11);
export const day = (t) => new Date(t * 1000).toLocaleDateString('en', {month: 'short', day: 'numeric'});
