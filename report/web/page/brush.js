// Choosing the range and its baseline on the timeline, by dragging or by keys, and their marks.

/** @import {Axis} from './axis.js' */
/** @import {Span} from './types.js' */
import {go, param, span, spell} from './address.js';
import {$, svg} from './dom.js';
import {duration} from './format.js';

/** @typedef {'range' | 'base'} Kind */
/** @typedef {{axis: Axis, top: number, bottom: number, eventAt: (y: number) => string}} Plot */

const LETTER_PIXELS = 6.5;

export const marks = svg('g');
const root = $('timeline');

/** @type {Plot | undefined} */
let plot;
/** @type {{kind: Kind, x: number, event: string, span?: Span} | undefined} */
let drag;
let picking = false;

export const isDragging = () => Boolean(drag);
export const isPicking = () => picking;

/** Has the next drag choose the baseline. @param {boolean} on */
export function pickBaseline(on) {
  picking = on;
}

/** @param {Plot} next */
export function drawMarks(next) {
  plot = next;
  const {axis, top, bottom} = plot;
  const shown = /** @type {Kind[]} */ (['range', 'base']).flatMap((kind) => {
    const [since, until] = (drag?.kind === kind && drag.span || span(kind)) ?? [0, 0];
    if (until <= axis.chart.since || since >= axis.chart.until) return [];
    const label = (kind === 'base' ? 'baseline, ' : '') + duration(until - since);
    const [left, right] = [axis.x(since), axis.x(until)];
    return [{kind, left, right, label, middle: (left + right) / 2, half: label.length * LETTER_PIXELS / 2 + 4}];
  }).sort((a, b) => a.middle - b.middle);
  // Each label is pushed off the one before it, and then back off the right edge.
  let limit = 0;
  for (const mark of shown) {
    mark.middle = Math.max(mark.middle, limit + mark.half);
    limit = mark.middle + mark.half;
  }
  limit = axis.right;
  for (const mark of [...shown].reverse()) {
    mark.middle = Math.min(mark.middle, limit - mark.half);
    limit = mark.middle - mark.half;
  }
  marks.replaceChildren(...shown.flatMap(({kind, left, right, label, middle}) => [
    svg('rect', {class: kind, x: left, y: top, width: Math.max(1, right - left), height: bottom - top}),
    svg('text', {'class': kind, 'x': middle, 'y': top - 5, 'text-anchor': 'middle'}, label),
  ]));
}

/** A pointer's place in the timeline. @param {PointerEvent} e */
export function pointOf(e) {
  const {left, top} = root.getBoundingClientRect();
  return {x: e.clientX - left, y: e.clientY - top};
}

root.addEventListener('pointerdown', (e) => {
  if (e.button !== 0 || !plot) return;
  root.setPointerCapture(e.pointerId);
  const {x, y} = pointOf(e);
  drag = {kind: picking || e.shiftKey ? 'base' : 'range', x, event: plot.eventAt(y)};
});

root.addEventListener('pointermove', (e) => {
  const {x} = pointOf(e);
  if (!drag || !plot || !drag.span && Math.abs(x - drag.x) < 3) return;
  drag.span = plot.axis.span(drag.x, x);
  drawMarks(plot);
});

root.addEventListener('pointerup', () => {
  if (!drag || !plot) return;
  const {kind, event, span} = drag;
  drag = undefined;
  picking = false;
  // A range that is dragged in a lane is of that lane's event.
  const shown = plot.axis.chart.event;
  const switches = span && kind === 'range' && event && event !== shown && shown !== 'wall';
  go({[kind]: spell(span), event: switches ? event : param('event')});
});

root.addEventListener('pointercancel', () => {
  drag = undefined;
  if (plot) drawMarks(plot);
});

/** A span after an arrow key: moved by its length, or with its end moved. @type {(old: Span, e: KeyboardEvent) => Span} */
function moved([since, until], e) {
  const {chart} = /** @type {Plot} */ (plot).axis;
  const direction = e.key === 'ArrowLeft' ? -1 : 1;
  if (e.shiftKey) return [since, Math.max(since + chart.step, Math.min(chart.until, until + direction * chart.step))];
  const length = until - since;
  const start = Math.max(chart.since, Math.min(chart.until - length, since + direction * length));
  return [start, start + length];
}

root.addEventListener('keydown', (e) => {
  if (!plot || e.altKey || e.ctrlKey || e.metaKey) return;
  const button = {'+': 'zoom-in', '=': 'zoom-in', '-': 'zoom-out', 'Escape': 'clear', 'c': 'compare'}[e.key];
  if (button) $(button).click();
  if (e.key === 'Enter' && picking) {
    picking = false;
    go({});
  }
  if (e.key !== 'ArrowLeft' && e.key !== 'ArrowRight') return;
  e.preventDefault();
  const {since, until, step} = plot.axis.chart;
  const kind = picking ? 'base' : 'range';
  const old = span(kind) ?? span('range');
  const tenth = Math.ceil((until - since) / step / 10) * step;
  const start = e.key === 'ArrowLeft' ? Math.max(since, until - tenth) : since;
  go({[kind]: spell(old ? moved(old, e) : [start, start + tenth])}, e.repeat);
});
