// Keeps the page in step with its address and with the samples: asks for the
// timeline, then for the profile of the range, and has each drawn.

/** @import {Chart, Span} from './types.js' */
import {choose, go, link, param, pick, reset, span, spell, view} from './address.js';
import {isDragging} from './brush.js';
import {drawControls, drawState} from './controls.js';
import {$, html, replace} from './dom.js';
import {openFile} from './file.js';
import {previewFlame} from './flame.js';
import {localNote} from './format.js';
import {server} from './server.js';
import {drawTimeline} from './timeline.js';
import {drawRange} from './range.js';
import {drawView} from './view.js';

const FILTERS = ['event', 'wait', 'program', 'container', 'select', 'group'];
const REFINEMENTS = ['view', 'zoom', 'search', 'sort', 'rows', 'function', 'image'];
const POLL_MS = 1000;
const SLOW_MS = 1500;
// The daemon holds a sample back for up to ten seconds, and charges waiting later still.
const SETTLING_SECONDS = 30;

const embedded = document.getElementById('data')?.textContent;
const backend = embedded ? await openFile(embedded) : server;

/** @type {Chart | undefined} */
let chart;
let chartQuery = '';
let profileQuery = '';
let updating = new AbortController();
let timer = 0;

// A click would be lost if its element were replaced while the button is down.
let released = Promise.resolve();
addEventListener('pointerdown', () => {
  released = new Promise((resolve) => {
    setTimeout(resolve, POLL_MS);
    addEventListener('pointerup', () => setTimeout(resolve), {once: true});
  });
});

/**
 * Which samples the profile and the download hold. A range is cut at the end of
 * the timeline, so that the query changes as samples arrive.
 * @param {Chart} chart
 */
function selection(chart) {
  const query = pick([...FILTERS, 'inlines']);
  query.set('session', chart.session);
  query.set('event', chart.event);
  if (chart.timeless) return query;
  const cut = (/** @type {Span} */ [since, until]) =>
    spell([since, chart.state && since < chart.end ? Math.min(until, chart.end) : until]);
  /** @type {Span} */
  const range = span('range') ?? [chart.since, chart.until];
  const base = span('base');
  // What is no span goes as it is, for the backend to say so.
  query.set('range', param('range') && !span('range') ? param('range') : cut(range));
  if (param('base')) query.set('base', base ? cut(base) : param('base'));
  const settled = Math.max(range[1], base?.[1] ?? 0) + SETTLING_SECONDS;
  query.set('as-of', spell([chart.first, Math.min(settled, chart.end)]));
  return query;
}

/** @type {(signal: AbortSignal, poll: boolean) => Promise<Chart>} */
async function loadChart(signal, poll) {
  const query = pick([...FILTERS, 'session', 'last', 'window']);
  const key = query.toString();
  const range = span('range');
  const elsewhere = chart && range && (range[1] <= chart.since || range[0] >= chart.until);
  if (chart && key === chartQuery && !poll && !elsewhere) return chart;
  query.set('buckets', String(Math.round(Math.max(60, Math.min(480, document.body.clientWidth / 3)))));
  if (range) query.set('range', spell(range));
  if (chart && key === chartQuery) query.set('known', chart.version);
  const answer = await backend.chart(query, signal);
  await released;
  signal.throwIfAborted();
  // A drag is measured against what was on the screen when it began.
  if (answer && !(poll && isDragging())) {
    chart = answer;
    chartQuery = key;
  }
  return /** @type {Chart} */ (chart);
}

/** @type {(chart: Chart, signal: AbortSignal) => Promise<void>} */
async function loadProfile(chart, signal) {
  const selected = selection(chart);
  const query = new URLSearchParams([...selected, ...pick(REFINEMENTS)]);
  if (query.toString() === profileQuery) return;
  const profile = await backend.profile(query, signal);
  await released;
  signal.throwIfAborted();
  document.body.classList.remove('stale');
  profileQuery = query.toString();
  drawView(profile, selected.toString(), chart);
  $('download').setAttribute('href', `download?${selected}`);
  // Callers and Source were given the hottest function. It stays their subject.
  if (profile.chosen && !param('function')) go(choose(profile.chosen), true);
}

/** @param {Chart} chart */
function drawChart(chart) {
  drawControls(chart, backend);
  drawTimeline(chart);
  drawRange(chart);
}

/** @param {unknown} error */
function drawError(error) {
  const message = localNote(error instanceof Error ? error.message : String(error));
  const wayOut = Object.keys(reset()).length > 0 ? [link(reset(), {class: 'button'}, 'Start again')] : [];
  replace($('error'), [html('span', {}, message), ...wayOut]);
}

/** @param {boolean} poll Whether time has passed, and not the address changed. */
async function update(poll) {
  clearTimeout(timer);
  updating.abort();
  updating = new AbortController();
  const {signal} = updating;
  const began = performance.now();
  if (!poll) {
    document.body.setAttribute('aria-busy', 'true');
    profileQuery = '';
    if (chart) drawChart(chart);
    if (chart && view() === 'flame') previewFlame(selection(chart).toString());
  }
  let failed = false;
  try {
    const before = chart;
    const loaded = await loadChart(signal, poll);
    if (loaded !== before) drawChart(loaded);
    if (!loaded.empty) await loadProfile(loaded, signal);
    drawState(loaded, (performance.now() - began) / 1000);
  } catch (error) {
    if (signal.aborted) return;
    failed = true;
    drawError(error);
    $('state').hidden = true;
  }
  if (signal.aborted) return;
  $('error').hidden = !failed;
  // What is on the screen answers another question.
  document.body.classList.toggle('stale', failed && !profileQuery);
  document.body.setAttribute('aria-busy', 'false');
  if (!backend.served) return;
  // A view that takes seconds to read is not read all the time.
  const took = performance.now() - began;
  const again = () => {
    if (document.hidden) timer = setTimeout(again, POLL_MS);
    else update(true);
  };
  timer = setTimeout(again, poll && took > SLOW_MS ? 4 * took : POLL_MS);
}

addEventListener('popstate', () => update(false));
update(false);
