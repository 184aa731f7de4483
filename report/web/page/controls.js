// The header: the menus, the filters in force, and whether the page is live.

/** @import {Backend, Chart} from './types.js' */
import {filterBy, go, link, param, params, reset, view} from './address.js';
import {$, field, html, replace} from './dom.js';
import {duration, localNote} from './format.js';

// A live page that is further behind than this says by how much.
const LIVE_SECONDS = 5;

/** @param {string} word */
export const capital = (word) => word === 'cpu' ? 'CPU' : word[0].toUpperCase() + word.slice(1);

/** @type {(name: string, chosen: string, values: string[], labels?: Record<string, string>) => void} */
function fillMenu(name, chosen, values, labels = {}) {
  const menu = field(name);
  const all = [...new Set([...values, chosen])];
  replace(menu, all.map((value) => html('option', {value}, Object.hasOwn(labels, value) ? labels[value] : value)));
  if (menu.value !== chosen) menu.value = chosen;
  $(`${name}-menu`).hidden = all.length < 2;
}

/** Every filter in force has a chip, whatever the menus and the legend show. @param {Chart} chart */
function drawFilters(chart) {
  /** @type {(text: string, changes: import('./address.js').Changes) => HTMLElement} */
  const chip = (text, changes) => link({...changes, zoom: ''},
      {'class': 'chip', 'title': `Remove ${text}`, 'aria-label': `Remove the filter ${text}`, 'data-key': text},
      html('span', {class: 'name'}, text), '×');
  replace($('filters'), [
    ...chart.scope.map((text) => html('span', {class: 'chip fixed', title: 'Given on the command line'}, text)),
    ...['program', 'container'].filter(param).map((name) => chip(`${name} ${param(name)}`, {[name]: ''})),
    ...params('select').map((text) => chip(text, {select: params('select').filter((other) => other !== text)})),
  ]);
  const selectors = chart.lanes.flatMap((lane) => lane.layers.map((layer) => layer.selector)).filter(Boolean);
  replace($('selectors'), [...new Set(selectors)].map((value) => html('option', {value})));
}

/** @type {(chart: Chart, backend: Backend) => void} */
function drawTabs(chart, backend) {
  const tabs = {flame: 'Flame graph', top: 'Functions', groups: `By ${chart.group}`, peek: 'Callers', source: 'Source'};
  const all = Object.entries(backend.served && !chart.timeless ? {...tabs, why: 'Why?'} : tabs);
  replace($('views'), all.map(([name, title]) => link({view: name === 'flame' ? '' : name, rows: ''},
      {'data-view': name, 'data-key': name, 'aria-current': name === view() ? 'page' : undefined}, title)));
}

/** @type {(chart: Chart, backend: Backend) => void} */
export function drawControls(chart, backend) {
  document.title = chart.host ? `${chart.host} · oprof` : 'oprof';
  $('host').textContent = chart.host;
  fillMenu('session', chart.session, chart.sessions);
  fillMenu('event', chart.event, chart.events, {wait: 'waiting', wall: 'running and waiting'});
  fillMenu('group', chart.group, chart.groups);
  const waits = chart.waits.length > 0 ? ['', 'all', ...chart.waits] : [];
  fillMenu('wait', param('wait'), waits, {'': 'held up', 'all': 'all, idle too'});
  drawFilters(chart);
  drawTabs(chart, backend);
  if (document.activeElement !== field('search') || !typing) field('search').value = param('search');
  field('inlines').checked = Boolean(param('inlines'));
  $('select').hidden = $('download').hidden = !backend.served;
  replace($('contents'), backend.contents.map((text) => html('p', {}, localNote(text))));

  $('empty').hidden = !chart.empty;
  $('history').hidden = Boolean(chart.empty) || chart.timeless;
  $('detail').hidden = Boolean(chart.empty);
  const narrowed = Object.keys(reset()).length > 0;
  const title = chart.state === 'live' ? 'Waiting for the first samples' : 'No samples yet';
  $('empty-title').textContent = narrowed ? 'Nothing to show here' : title;
  $('empty-reason').textContent = localNote(chart.empty);
  $('empty-help').hidden = chart.state === 'live' || narrowed;
  replace($('empty-reset'), narrowed ? [link(reset(), {class: 'button'}, 'Start again')] : []);
}

let ageing = 0;

/** @type {(chart: Chart, secondsSinceAsked: number) => void} */
export function drawState(chart, secondsSinceAsked) {
  const asked = performance.now() - 1000 * secondsSinceAsked;
  const draw = () => {
    const behind = chart.behind + (performance.now() - asked) / 1000;
    const late = chart.state === 'live' && behind > LIVE_SECONDS;
    $('state').textContent = late ? `${duration(Math.round(behind))} behind` : chart.state;
    $('state').className = late ? 'late' : chart.state;
  };
  $('state').hidden = !chart.state;
  clearInterval(ageing);
  ageing = setInterval(draw, 1000);
  draw();
}

/** What a menu's choice makes meaningless. @type {Record<string, import('./address.js').Changes>} */
const VOIDS = {session: {event: '', window: '', range: '', base: ''}, group: {zoom: ''}, event: {}, wait: {}};
for (const [name, voided] of Object.entries(VOIDS)) {
  $(name).addEventListener('change', () => go({...voided, [name]: field(name).value}));
}

$('inlines').addEventListener('change', () => go({inlines: field('inlines').checked ? '1' : '', zoom: ''}));

$('select').addEventListener('change', () => {
  const selector = field('select').value.trim();
  field('select').value = '';
  if (selector) go(filterBy(selector));
});

// A word that is typed is one entry in the history, not one for each letter.
let typing = false;
let typed = false;
$('search').addEventListener('focus', () => {
  typed = false;
});
$('search').addEventListener('input', () => {
  typing = true;
  go({search: field('search').value, rows: ''}, typed);
  typing = false;
  typed = true;
});

document.addEventListener('keydown', (e) => {
  if (e.key !== '/' || e.target instanceof HTMLInputElement || e.ctrlKey || e.metaKey) return;
  e.preventDefault();
  field('search').select();
  field('search').focus();
});
