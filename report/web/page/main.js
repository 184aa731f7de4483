// The page. Its address holds the whole view; docs/viewing.md lists the parameters.

import {clock, day, html, localTime, swatch} from './format.js';
import {Frame} from './frame.js';
import {Timeline} from './timeline.js';

const FILTERS = ['session', 'event', 'program', 'container'];
const POLL_MS = 2000;
// A longer view is profiled only when asked, so that browsing a month stays quick.
const UNASKED_SECONDS = 26 * 3600;
// The server leaves out the lists that are empty.
const NO_LISTS = {notes: [], sessions: [], events: [], choices: [], containers: [], programs: [], counters: []};

const $ = (id) => document.getElementById(id);
const param = (name) => new URLSearchParams(location.search).get(name) ?? '';
const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
const params = (names) => Object.fromEntries(names.map((name) => [name, param(name)]));
const spell = (span) => span?.join('-') ?? '';
const span = (name) => /^(\d{1,11})-(\d{1,11})$/.exec(param(name))?.slice(1).map(Number);
const timelineQuery = () => query(params([...FILTERS, 'last', 'window']));
const view = () => ['top', 'peek', 'source'].find((name) => name === param('view')) ?? 'flamegraph';

let data; // the server's last answer
let answered; // the query that data answers
let asked, fetching, timer;

const timeline = new Timeline($('timeline'), $('tooltip'), (kind, range) => {
  timeline.picking = false;
  go({[kind]: spell(range), pprof: ''});
});
const frame = new Frame($('frames'), (view, pprof) => {
  history.replaceState(null, '', address({view: view === 'flamegraph' ? '' : view, pprof}));
  drawControls();
});

function address(changes) {
  return `${location.pathname}?${query({...Object.fromEntries(new URLSearchParams(location.search)), ...changes})}`;
}

function go(changes) {
  const next = address(changes);
  if (next !== location.pathname + location.search) history.pushState(null, '', next);
  update();
}

function update() {
  if (timelineQuery() !== asked) refresh();
  else if (answered === asked) draw();
}

async function refresh() {
  clearTimeout(timer);
  fetching?.abort();
  const own = fetching = new AbortController();
  const began = performance.now();
  asked = timelineQuery();
  try {
    const buckets = Math.round(Math.max(60, Math.min(480, document.body.clientWidth / 3)));
    const response = await fetch(`timeline?${asked}&buckets=${buckets}`, {signal: own.signal});
    if (!response.ok) throw new Error(await response.text());
    const answer = {...NO_LISTS, ...await response.json()};
    if (own.signal.aborted) return;
    // A drag is measured against what was on the screen when it began.
    if (!timeline.dragging) {
      [data, answered] = [answer, asked];
      drawData();
      draw();
    }
    $('error').hidden = true;
  } catch (error) {
    if (own.signal.aborted) return;
    $('error').hidden = false;
    $('error').textContent = error instanceof TypeError ? 'oprof-report serve does not answer. Trying again…' : error.message;
  }
  const poll = () => document.hidden ? timer = setTimeout(poll, POLL_MS) : refresh();
  timer = setTimeout(poll, Math.max(POLL_MS, 10 * (performance.now() - began)));
}

// replace leaves a node alone if nothing changed, so that an update takes
// neither the focus nor an open menu away.
function replace(node, children) {
  const same = children.length === node.children.length && children.every((child, i) => child.isEqualNode(node.children[i]));
  if (!same) node.replaceChildren(...children);
}

function fillMenu(name, chosen, options) {
  const menu = $(name);
  if (chosen && !options.some(([value]) => value === chosen)) options.push([chosen, chosen]);
  if (document.activeElement !== menu || menu.value !== chosen || menu.length < 2) {
    replace(menu, options.map(([value, label]) => html('option', {value, title: value}, label)));
  }
  menu.value = chosen;
  menu.parentElement.hidden = !options.some(([value]) => value);
}

function drawData() {
  document.title = data.host ? `${data.host} · oprof` : 'oprof';
  $('host').textContent = data.host;
  $('state').hidden = !data.state;
  $('state').textContent = $('state').className = data.state;
  fillMenu('session', data.session, data.sessions.map((name) => [name, name]));
  fillMenu('event', data.event, data.events.map((name) => [name, name]));
  fillMenu('program', param('program'), [['', 'all'], ...data.choices.map((p) => [p.path, p.name])]);
  fillMenu('container', param('container'), [['', 'all'], ...data.containers.map((id) => [id, id.slice(0, 12)])]);

  const empty = data.empty !== '';
  $('empty').hidden = !empty;
  $('history').hidden = $('detail').hidden = empty;
  if (empty) {
    $('empty-title').textContent = data.state === 'live' ? 'Waiting for the first samples' : 'No samples yet';
    $('empty-reason').textContent = data.empty;
    $('empty-help').hidden = data.state === 'live';
    return;
  }
  $('measure').textContent = data.measure;
  timeline.show(data);
  const name = (text) => html('span', {class: 'name'}, text);
  const key = (mark, text) => html('span', {class: 'key'}, mark, name(text));
  const entries = data.programs.map((p) => p.path ?
    html('button', {'data-path': p.path, 'title': p.path, 'aria-pressed': p.path === param('program')}, swatch(timeline.colour(p)), name(p.name)) :
    key(swatch(timeline.colour(p)), p.name));
  if (data.observed.includes(0)) entries.push(key(html('span', {class: 'swatch gap'}), 'not sampled'));
  if (data.lost.some(Boolean)) entries.push(key(html('span', {class: 'swatch loss'}), 'samples lost'));
  replace($('legend'), entries.map((entry) => html('li', {}, entry)));
  replace($('notes'), data.notes.map((note) => html('li', {}, note)));
}

// profiled returns the range whose profile is shown: the one dragged, else all in view.
const profiled = () => span('range') ?? [data.since, data.until];

function hint() {
  if (timeline.picking) return 'Now drag over the baseline to compare with';
  const base = span('base');
  if (base) return `Compared with ${day(base[0])}, ${clock(base[0])} – ${clock(base[1])}: red grew, green shrank`;
  return span('range') ? 'Shift-drag over another range to compare' : 'Drag over a spike to see what ran';
}

function drawControls() {
  const press = (button, pressed) => button.setAttribute('aria-pressed', pressed);
  for (const button of $('views').children) press(button, button.dataset.view === view());
  for (const button of $('spans').children) press(button, button.dataset.last === data.last);
  press($('compare'), timeline.picking || Boolean(span('base')));
  $('hint').textContent = hint();
  $('hint').classList.toggle('asking', timeline.picking);
  $('zoom-in').disabled = !span('range');
  $('zoom-out').disabled = data.since <= data.first && data.until >= data.end;
  $('clear').disabled = !span('range') && !span('base') && !param('pprof');
  if (!$('times').contains(document.activeElement)) [$('since').value, $('until').value] = profiled().map(localTime);
}

function draw() {
  if (data.empty) return;
  timeline.mark(span('range'), span('base'));
  drawControls();
  const choice = {...params(FILTERS), session: data.session, event: data.event, base: param('base')};
  const profile = query({...choice, range: spell(profiled())});
  $('download').href = `download?${profile}`;
  const waiting = !span('range') && data.until - data.since > UNASKED_SECONDS;
  [$('too-long').hidden, $('frames').hidden] = [!waiting, waiting];
  if (waiting) return;
  // In the path, because pprof's links replace the query.
  frame.show(query({...choice, range: param('range') || answered}), {profile: `profile/${encodeURIComponent(profile)}/`, view: view(), search: param('pprof')});
}

// around returns a stretch that holds a span with as much again on each side.
function around([since, until]) {
  const margin = Math.max(until - since, 5);
  return [Math.max(0, since - margin), until + margin];
}

function onButton(group, act) {
  $(group).addEventListener('click', (e) => {
    const button = e.target.closest('button');
    if (button) act(button.dataset);
  });
}

onButton('views', ({view}) => {
  // A function picked in the flame graph becomes the subject of Callers and Source.
  const pprof = new URLSearchParams(param('pprof'));
  if (pprof.has('p') && ['peek', 'source'].includes(view)) pprof.set('f', pprof.get('p').replace(/\\?#\d+$/, ''));
  else if (pprof.has('p')) pprof.delete('f');
  go({view: view === 'flamegraph' ? '' : view, pprof: pprof.toString()});
});
onButton('spans', ({last}) => go({last, window: ''}));
onButton('legend', ({path}) => go({program: path === param('program') ? '' : path, pprof: ''}));
for (const name of FILTERS) {
  const reset = name === 'session' ? {event: '', program: '', container: '', window: '', range: '', base: ''} : {};
  $(name).addEventListener('change', () => {
    go({...reset, [name]: $(name).value, pprof: ''});
    $(name).blur();
  });
}

// Times take effect once they are typed whole, not at each digit.
const typedRange = () => [$('since'), $('until')].map((input) => new Date(input.value) / 1000);
let editedFrom;
function applyTimes() {
  const range = typedRange();
  if (!(range[0] >= 0 && range[1] > 0) || spell(range) === editedFrom) return;
  if (range[1] <= range[0]) range[1] = range[0] + 60;
  const inView = range[0] >= data.since && range[1] <= data.until;
  go({range: spell(range), ...inView ? {} : {window: spell(around(range)), last: ''}});
}
$('times').addEventListener('focusin', (e) => {
  if (!$('times').contains(e.relatedTarget)) editedFrom = spell(typedRange());
});
$('times').addEventListener('focusout', (e) => $('times').contains(e.relatedTarget) || applyTimes());
$('times').addEventListener('keydown', (e) => e.key === 'Enter' && e.target.blur());

$('zoom-in').addEventListener('click', () => go({window: param('range'), last: '', range: ''}));
$('zoom-out').addEventListener('click', () => {
  const [since, until] = around([data.since, data.until]);
  const whole = since <= data.first && until >= data.end;
  go(whole ? {window: '', last: 'all'} : {window: spell([since, until]), last: ''});
});
$('compare').addEventListener('click', () => {
  timeline.picking = !timeline.picking && !span('base');
  go({base: ''});
});
$('clear').addEventListener('click', () => {
  timeline.picking = false;
  go({range: '', base: '', pprof: ''});
});
addEventListener('popstate', update);
refresh();
