// The controls of time: what is in view, and the range's typed times.

/** @import {Chart, Span} from './types.js' */
import {go, link, param, span, spell} from './address.js';
import {isPicking, pickBaseline} from './brush.js';
import {$, field, replace} from './dom.js';
import {clock, localTime, utcOffset, zone} from './format.js';

const RECENT = {'5m': '300', '1h': '3600', '24h': '86400', '7d': '604800', 'All': 'all'};
const INPUTS = ['since', 'until'];

/** @type {Chart} */
let chart;
/** What the inputs showed before anything was typed. @type {Span} */
let shown;

/** @param {Chart} next */
export function drawRange(next) {
  chart = next;
  replace($('spans'), Object.entries(RECENT).map(([title, last]) => link({last, window: '', range: ''},
      {'class': 'button', 'data-key': last, 'aria-current': last === chart.last ? 'true' : undefined}, title)));
  $('compare').setAttribute('aria-pressed', String(isPicking() || Boolean(param('base'))));
  field('zoom-in').disabled = !span('range');
  field('zoom-out').disabled = chart.since <= chart.first && chart.until >= chart.end;
  field('clear').disabled = !param('range') && !param('base');
  $('hint').textContent = hint();
  $('hint').classList.toggle('asking', isPicking());
  if (!$('times').contains(document.activeElement)) drawTimes();
}

function hint() {
  if (isPicking()) return 'Now drag over the baseline, or press an arrow key';
  if (param('base')) return '';
  return span('range') ? 'Shift-drag over another range to compare' : 'Drag over a spike to see what ran';
}

function drawTimes() {
  shown = span('range') ?? [chart.since, chart.until];
  INPUTS.forEach((id, i) => {
    field(id).value = localTime(shown[i]);
  });
  $('zone').textContent = [...new Set(shown.map(zone))].join(' – ');
}

/**
 * Reads "2026-12-25 03:12:00", in which the date and the seconds are optional and an offset
 * may follow. In the hour that repeats in autumn a local time has two meanings, and the one
 * nearer to what the input held is taken. Anything else gives NaN.
 * @type {(text: string, near: number) => number}
 */
function parseLocal(text, near) {
  const match = /^(?:(\d{4}-\d\d-\d\d)[ T]+)?(\d\d?):(\d\d(?::\d\d)?)(?:\.\d+)? ?(Z|[+-]\d\d:\d\d)?$/.exec(text.trim());
  if (!match) return NaN;
  const [, date = localTime(near).slice(0, 10), hour, rest, offset] = match;
  const asUTC = Date.parse(`${date}T${hour.padStart(2, '0')}:${rest}${offset ?? 'Z'}`) / 1000;
  if (offset) return asUTC;
  const meanings = [-86400, 86400].map((shift) => asUTC - utcOffset(asUTC + shift));
  const real = meanings.filter((t) => t + utcOffset(t) === asUTC);
  return real.sort((a, b) => Math.abs(a - near) - Math.abs(b - near))[0] ?? meanings[0];
}

/** A stretch that holds a span, with as much again on each side. @type {(span: Span) => Span} */
function around([since, until]) {
  const margin = Math.max(until - since, 5);
  return [Math.max(0, since - margin), until + margin];
}

function applyTimes() {
  let [since, until] = INPUTS.map((id, i) => parseLocal(field(id).value, shown[i]));
  const wrong = INPUTS.find((_, i) => !([since, until][i] >= 0 && [since, until][i] < 2 ** 32));
  if (wrong) {
    field(wrong).setCustomValidity(`Type a time such as ${localTime(shown[0])}, or ${clock(shown[0])}`);
    if ($('times').contains(document.activeElement)) field(wrong).reportValidity();
    else drawTimes();
    return;
  }
  if (spell([since, until]) === spell(shown)) return;
  // The end that was typed stays, and the range keeps its length.
  if (until <= since && since === shown[0]) since = Math.max(0, until - (shown[1] - shown[0]));
  else if (until <= since) until = since + (shown[1] - shown[0]);
  const inView = since >= chart.since && (until <= chart.until || chart.until >= chart.end && since < chart.end);
  go({range: spell([since, until]), ...inView ? {} : {window: spell(around([since, until])), last: ''}});
  drawTimes();
}

// Times take effect once they are typed whole, not at each digit.
$('times').addEventListener('focusout', (e) => {
  if (!$('times').contains(/** @type {Node | null} */ (e.relatedTarget))) applyTimes();
});
$('times').addEventListener('input', () => INPUTS.forEach((id) => field(id).setCustomValidity('')));
$('times').addEventListener('keydown', (e) => {
  if (e.key === 'Enter') applyTimes();
});

$('zoom-in').addEventListener('click', () => go({window: param('range'), last: '', range: ''}));
$('zoom-out').addEventListener('click', () => {
  const [since, until] = around([chart.since, chart.until]);
  const whole = since <= chart.first && until >= chart.end;
  go(whole ? {window: '', last: 'all'} : {window: spell([since, until]), last: ''});
});
$('compare').addEventListener('click', () => {
  pickBaseline(!isPicking() && !param('base'));
  go({base: ''});
  if (isPicking()) $('timeline').focus();
});
$('clear').addEventListener('click', () => {
  pickBaseline(false);
  go({range: '', base: ''});
});
