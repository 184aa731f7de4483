// What is below the tabs: the headline, the notes, the chosen function, and one view.

/** @import {Chart, Profile, Side} from './types.js' */
import {link, param, view} from './address.js';
import {$, html, replace, swatch} from './dom.js';
import {rateText, Scale} from './figures.js';
import {drawFlame} from './flame.js';
import {amount, between, count, duration, localNote} from './format.js';
import {sourceFiles} from './source.js';
import {callTables, sortedTable} from './table.js';
import {causeLists} from './why.js';

/** @type {(profile: Profile, scale: Scale, timeless: boolean) => HTMLElement[]} */
function headline(profile, scale, timeless) {
  const {range, base, event, measure} = profile;
  const what = {'wait': 'of waiting', 'wall': 'running or waiting'}[event] ?? (measure === 'cpu' ? 'of CPU' : event);
  const weight = (/** @type {Side} */ side) => html('data', {value: side.weight}, scale.amount(side.weight));
  const samples = measure === 'threads' || range.samples === range.weight ? '' : ` · ${count(range.samples, 'sample')}`;
  if (timeless) return [html('span', {}, html('b', {}, weight(range), ` ${what}`), samples)];
  if (!base) {
    const rate = `${amount(scale.rate(range.weight, range))} ${scale.rateUnit}`;
    return [html('span', {}, html('b', {}, weight(range), ` ${what}`),
        ` in ${duration(range.seconds)} · ${rate}${samples}`)];
  }
  const [before, after] = scale.rates(scale.whole, 'total');
  const percent = before > 0 ? `, ${after < before ? '−' : '+'}${Math.abs(100 * (after / before - 1)).toFixed(0)}%` : '';
  return [
    html('span', {}, html('b', {}, `${rateText(before)} → ${rateText(after)} ${scale.rateUnit} `),
        html('b', {class: scale.trend(scale.whole, 'total')}, scale.change(scale.whole, 'total') + percent)),
    html('span', {}, `against ${between(base.since, base.until)}`),
  ];
}

/** @type {(profile: Profile, scale: Scale) => HTMLElement[]} */
function found({found}, scale) {
  if (!found) return [];
  if (found.count === 0) return [html('span', {class: 'found'}, `No function matches “${param('search')}”`)];
  return [link({view: 'top'}, {class: 'found'},
      `${count(found.count, 'function')} found: ${scale.describe(found, 'total')}`)];
}

/** @type {(profile: Profile, scale: Scale) => HTMLElement[]} */
function subject({chosen, flame}, scale) {
  // The line is there all along, so that a click does not move the graph under the pointer.
  const hint = html('span', {class: 'image'}, 'Click a box to zoom in. Its function becomes that of Callers and Source.');
  if (!param('function') || view() === 'why') return flame ? [hint] : [];
  const figures = chosen ?
    `Self ${scale.describe(chosen, 'self')} · Total ${scale.describe(chosen, 'total')}` :
    'No samples in this selection';
  const always = ['peek', 'source'].includes(view());
  return [
    swatch(chosen?.kind ?? 'others'),
    html('code', {title: param('function')}, param('function')),
    html('span', {class: 'image', title: param('image')}, chosen?.image ?? param('image')),
    html('span', {class: 'figures'}, figures),
    ...always ? [] : [link({function: '', image: ''}, {'class': 'button', 'aria-label': 'Choose no function'}, '×')],
  ];
}

/** The notes take one line until they are opened. @param {string[]} notes */
function drawNotes(notes) {
  const [first = '', ...more] = [...new Set(notes)].map(localNote);
  $('notes').hidden = !first;
  if ($('first-note').textContent !== first) $('first-note').textContent = first;
  $('note-count').textContent = more.length > 0 ? `and ${more.length} more` : '';
  replace($('more-notes'), more.map((note) => html('li', {}, note)));
}

/** @type {(profile: Profile, scale: Scale, chart: Chart) => HTMLElement[]} */
function content(profile, scale, chart) {
  if (profile.empty) return [html('p', {class: 'message'}, localNote(profile.empty))];
  if (profile.table) return sortedTable(profile.table, scale, view() === 'groups' ? chart.group : 'function');
  if (profile.callers && profile.callees) return callTables(profile.callers, profile.callees, scale);
  if (profile.files) return sourceFiles(profile.files, scale);
  if (profile.stretches) return causeLists(profile.stretches);
  return [];
}

/**
 * @param {Profile} profile
 * @param {string} selection Tells which samples it is of.
 * @param {Chart} chart
 */
export function drawView(profile, selection, chart) {
  const scale = new Scale(profile);
  const sampled = profile.range.seconds > 0 || profile.range.weight > 0;
  replace($('headline'), sampled ? [...headline(profile, scale, chart.timeless), ...found(profile, scale)] : []);
  drawNotes([...chart.notes, ...profile.notes]);
  replace($('subject'), subject(profile, scale));
  $('content').classList.toggle('comparing', scale.comparing);
  replace($('content'), content(profile, scale, chart));
  drawFlame(profile.flame, scale, selection);
}
