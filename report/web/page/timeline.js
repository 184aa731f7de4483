// The timeline: a lane for running, for waiting and for each counted event, with
// gaps and losses, and its legend.

/** @import {Chart, Lane, Layer} from './types.js' */
import {filterBy, link} from './address.js';
import {Axis, roundStep} from './axis.js';
import {drawMarks, marks, pointOf} from './brush.js';
import {$, html, replace, svg, swatch, tooltip, tooltipRow} from './dom.js';
import {amount, clock, day, duration} from './format.js';

const TOP = 18;
const TITLE = 18;
const TICKS = 22;
const COLOURS = 12; // style.css has a class for each

const root = $('timeline');
const cursor = svg('rect', {class: 'cursor', width: 0});

/** @type {Axis | undefined} */
let axis;
/** @type {{lane: Lane, top: number, floor: number}[]} */
let lanes = [];
/** A group keeps its colour while it stays in view. @type {Map<string, number>} */
let colours = new Map();

/** @param {Layer} layer */
const colour = (layer) => layer.others || !colours.has(layer.name) ? 'others' : `layer${colours.get(layer.name)}`;

/** A short label that two groups share gives way to the whole name. @param {Layer} layer */
function label(layer) {
  const isShared = lanes.some(({lane}) => lane.layers.some((l) => l.label === layer.label && l.name !== layer.name));
  return isShared ? layer.name : layer.label;
}

/** @param {Chart} chart */
function assignColours(chart) {
  const layers = chart.lanes.filter((lane) => lane.event).flatMap((lane) => lane.layers);
  const names = new Set(layers.filter((layer) => !layer.others).map((layer) => layer.name));
  colours = new Map([...colours].filter(([name]) => names.has(name)));
  const free = [...Array(COLOURS).keys()].filter((n) => ![...colours.values()].includes(n));
  for (const name of names) {
    if (!colours.has(name)) colours.set(name, free.shift() ?? colours.size % COLOURS);
  }
}

/** The first step and the one beyond, of each stretch that passes a test. */
function runs(/** @type {number[]} */ values, /** @type {(value: number) => boolean} */ test) {
  /** @type {[number, number][]} */
  const found = [];
  values.forEach((value, i) => {
    const last = found.at(-1);
    if (test(value) && last?.[1] === i) last[1]++;
    else if (test(value)) found.push([i, i + 1]);
  });
  return found;
}

/** @type {(axis: Axis, lane: Lane, top: number, floor: number) => SVGElement} */
function drawLane(axis, lane, top, floor) {
  let sums = lane.observed.map(() => 0);
  const stacked = lane.layers.map((layer) => {
    sums = sums.map((sum, i) => sum + layer.values[i]);
    return {layer, sums};
  });
  const peak = Math.max(...sums) || 1;
  const height = floor - top - TITLE;
  const scale = height / peak;
  const step = roundStep(peak / Math.max(2, height / 22));
  const nodes = [];
  for (let i = 0; i * step <= peak * 1.001; i++) {
    const y = floor - i * step * scale;
    nodes.push(svg('line', {class: i === 0 ? 'axis' : 'grid', x1: axis.left, x2: axis.right, y1: y, y2: y}));
    nodes.push(svg('text', {'x': axis.left - 6, 'y': y + 4, 'text-anchor': 'end'}, amount(i * step)));
  }
  /** @type {(run: [number, number], kind: string, height: number) => SVGElement} */
  const band = ([first, beyond], kind, height) => svg('rect', {
    class: kind, x: axis.edge(first), width: Math.max(2, axis.edge(beyond) - axis.edge(first)), y: top + TITLE, height,
  });
  nodes.push(...runs(lane.observed, (seconds) => seconds === 0).map((run) => band(run, 'gap', height)));
  // Each layer reaches down to the floor, and the lower ones paint over it.
  for (const {layer, sums} of stacked.reverse()) {
    const steps = sums.map((sum, i) => `V${(floor - sum * scale).toFixed(1)}H${axis.edge(i + 1).toFixed(1)}`);
    const outline = `M${axis.left},${floor}${steps.join('')}V${floor}Z`;
    nodes.push(svg('path', {'d': outline, 'class': colour(layer), 'data-layer': layer.label}));
  }
  nodes.push(...runs(lane.lost, (n) => n > 0).map((run) => band(run, 'loss', 6)));
  const {event} = axis.chart;
  const profiled = lane.event === event || lane.event && event === 'wall';
  nodes.push(svg('text', {class: profiled ? 'title profiled' : 'title', x: axis.left + 2, y: top + 13}, lane.title));
  return svg('g', {'data-lane': lane.event}, ...nodes);
}

/** @param {Chart} chart */
function drawLegend(chart) {
  const layers = chart.lanes.filter((lane) => lane.event).flatMap((lane) => lane.layers);
  const name = (/** @type {string} */ text) => html('span', {class: 'name'}, text);
  const entries = [...new Map(layers.filter((l) => !l.others).map((l) => [l.name, l])).values()].map((layer) => {
    const content = [swatch(colour(layer)), name(label(layer))];
    if (!layer.selector) return html('span', {title: layer.name}, ...content);
    return link(filterBy(layer.selector), {'title': `Only ${layer.name}`, 'data-key': layer.name}, ...content);
  });
  const others = layers.find((layer) => layer.others);
  if (others) {
    const all = {view: 'groups', search: ''};
    entries.push(link(all, {'data-key': 'others'}, swatch('others'), name(others.label)));
  }
  if (chart.lanes.some((lane) => lane.observed.includes(0))) {
    entries.push(html('span', {}, swatch('gap'), name('not sampled')));
  }
  if (chart.lanes.some((lane) => lane.lost.some(Boolean))) {
    entries.push(html('span', {}, swatch('loss'), name('samples lost')));
  }
  replace($('legend'), entries.map((entry) => html('li', {}, entry)));
}

/** @param {Chart} chart */
export function drawTimeline(chart) {
  const width = root.clientWidth;
  if (chart.empty || width === 0) return;
  if (axis?.chart !== chart || axis.right !== new Axis(chart, width).right) {
    const drawn = new Axis(chart, width);
    axis = drawn;
    assignColours(chart);
    let floor = TOP;
    lanes = chart.lanes.map((lane, i) => {
      const top = floor;
      floor += TITLE + (i === 0 ? 96 : lane.event ? 50 : 26);
      return {lane, top, floor};
    });
    root.setAttribute('height', String(floor + TICKS));
    $('plot').replaceChildren(
        ...lanes.map(({lane, top, floor}) => drawLane(drawn, lane, top, floor)), ...axis.ticks(floor), cursor, marks);
  }
  const eventAt = (/** @type {number} */ y) => laneAt(y)?.lane.event ?? '';
  drawMarks({axis, top: TOP, bottom: lanes.at(-1)?.floor ?? TOP, eventAt});
  drawLegend(chart);
}

/** @param {number} y */
const laneAt = (y) => lanes.find(({floor}) => y < floor);

root.addEventListener('pointermove', (e) => {
  const {x, y} = pointOf(e);
  const hovered = laneAt(y);
  if (!axis || !hovered) return;
  const {lane, top, floor} = hovered;
  const i = axis.bucketAt(x);
  const {step} = axis.chart;
  const rows = [tooltipRow(`${day(axis.start(i))}, ${clock(axis.start(i))}`, duration(step))];
  const active = lane.layers.filter((layer) => layer.values[i] > 0).sort((a, b) => b.values[i] - a.values[i]);
  rows.push(...active.map((layer) => tooltipRow(label(layer), amount(layer.values[i]), swatch(colour(layer)))));
  if (lane.observed[i] === 0) rows.push(tooltipRow('Sampling was off', ''));
  else if (lane.observed[i] < step - 0.05) rows.push(tooltipRow('Sampled for', duration(lane.observed[i])));
  if (lane.lost[i] > 0) rows.push(tooltipRow('Samples lost', amount(lane.lost[i]), swatch('loss')));
  tooltip(rows, e.clientX, e.clientY);
  const place = {x: axis.edge(i), y: top, width: Math.max(1, axis.edge(i + 1) - axis.edge(i)), height: floor - top};
  for (const [name, value] of Object.entries(place)) cursor.setAttribute(name, String(value));
});

root.addEventListener('pointerleave', () => {
  tooltip();
  cursor.setAttribute('width', '0');
});

addEventListener('resize', () => axis && drawTimeline(axis.chart));
