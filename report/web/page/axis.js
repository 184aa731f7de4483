// Where times lie across the timeline, and the ticks below it.

/** @import {Chart, Span} from './types.js' */
import {svg} from './dom.js';
import {clock, day, utcOffset} from './format.js';

const LEFT = 44;
const RIGHT = 8;
const TICK_PIXELS = 90;
const TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

/** The least of 1, 2 or 5 times a power of ten that is at least n. @param {number} n */
export function roundStep(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return ([1, 2, 5].find((factor) => factor * power >= n) ?? 10) * power;
}

export class Axis {
  /**
   * @param {Chart} chart
   * @param {number} width
   */
  constructor(chart, width) {
    this.chart = chart;
    this.left = LEFT;
    this.right = width - RIGHT;
  }

  /** @param {number} t */
  x(t) {
    const {since, until} = this.chart;
    return LEFT + Math.min(1, Math.max(0, (t - since) / (until - since))) * (this.right - LEFT);
  }

  /** When a step begins. @param {number} bucket */
  start(bucket) { return this.chart.since + bucket * this.chart.step; }

  /** @param {number} bucket */
  edge(bucket) { return this.x(this.start(bucket)); }

  /** @param {number} x */
  bucketAt(x) {
    const {since, until, step} = this.chart;
    const seconds = (x - LEFT) / (this.right - LEFT) * (until - since);
    return Math.floor(Math.max(0, Math.min(until - since - 0.001, seconds)) / step);
  }

  /** The whole steps between two points. @type {(a: number, b: number) => Span} */
  span(a, b) {
    const until = this.start(this.bucketAt(Math.max(a, b)) + 1);
    return [this.start(this.bucketAt(Math.min(a, b))), Math.min(until, this.chart.until)];
  }

  /** @param {number} y */
  ticks(y) {
    const {since, until} = this.chart;
    const least = (until - since) * TICK_PIXELS / (this.right - LEFT);
    const step = TICKS.find((seconds) => seconds >= least) ?? roundStep(least / 86400) * 86400;
    const nodes = [];
    // Steps of under an hour go on through a change of the clocks; longer ones follow it.
    const offset = utcOffset(since);
    for (let local = Math.ceil((since + offset) / step) * step; ; local += step) {
      const t = local - (step <= 3600 ? offset : utcOffset(local - offset));
      if (t > until) return nodes;
      const x = this.x(t);
      const label = clock(t) === '00:00:00' ? day(t) : clock(t).slice(0, step < 60 ? 8 : 5);
      nodes.push(svg('line', {class: 'axis', x1: x, x2: x, y1: y, y2: y + 4}));
      if (x < this.right - 20) nodes.push(svg('text', {x, 'y': y + 16, 'text-anchor': 'middle'}, label));
    }
  }
}
