// The timeline: programs stacked over time, a lane for each counted event,
// gaps and losses, and the ranges that the viewer drags over it.

import {amount, clock, day, duration, html, svg, swatch, utcOffset} from './format.js';

const LEFT = 56, RIGHT = 14, TOP = 16, PLOT = 150, LANE = 48, AXIS = 22;
const PALETTE = ['#4c78c8', '#f08c2e', '#45a59b', '#d9534f', '#9467bd', '#e3bb2f', '#5fae54', '#e58bb5', '#9c6f55', '#6cc3e6'];
const OTHERS = '#b8c0cc';
const TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800, 2419200];

// roundStep returns the least of 1, 2 or 5 times a power of ten that is at least n.
function roundStep(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return [1, 2, 5, 10].find((factor) => factor * power >= n) * power;
}

// runs returns [first, beyond) for each stretch of buckets that pass the test.
function runs(values, test) {
  const found = [];
  values.forEach((value, i) => {
    if (!test(value)) return;
    if (found.at(-1)?.[1] === i) found.at(-1)[1]++;
    else found.push([i, i + 1]);
  });
  return found;
}

export class Timeline {
  #root; #tooltip; #data; #width; #bottom; #drag;
  #marks = {};
  #colours = new Map();
  #overlay = svg('g');
  #cursor = svg('rect', {class: 'cursor', width: 0});

  // onRange(kind, [since, until]) is called after a drag, and with null after
  // a click. kind is 'base' while picking is set or Shift is down, else 'range'.
  constructor(root, tooltip, onRange) {
    this.#root = root;
    this.#tooltip = tooltip;
    this.picking = false;
    root.addEventListener('pointerdown', (e) => {
      if (e.button !== 0) return;
      root.setPointerCapture(e.pointerId);
      this.#drag = {kind: this.picking || e.shiftKey ? 'base' : 'range', x: e.clientX, anchor: this.#timeAt(e), span: null};
    });
    root.addEventListener('pointermove', (e) => {
      this.#describe(e);
      const drag = this.#drag;
      if (!drag || !drag.span && Math.abs(e.clientX - drag.x) < 3) return;
      drag.span = this.#wholeBuckets(drag.anchor, this.#timeAt(e));
      this.#drawMarks();
    });
    root.addEventListener('pointerup', () => {
      const drag = this.#drag;
      this.#drag = null;
      if (drag) onRange(drag.kind, drag.span);
    });
    root.addEventListener('pointercancel', () => {
      this.#drag = null;
      this.#drawMarks();
    });
    root.addEventListener('pointerleave', () => {
      tooltip.hidden = true;
      this.#cursor.setAttribute('width', 0);
    });
    new ResizeObserver(() => requestAnimationFrame(() => this.#draw())).observe(root.parentElement);
  }

  get dragging() { return Boolean(this.#drag); }

  // colour returns a program's colour, which it keeps while it stays in view.
  colour(program) { return this.#colours.get(program.path) ?? OTHERS; }

  show(data) {
    this.#data = data;
    const paths = data.programs.map((p) => p.path).filter(Boolean);
    const taken = new Set();
    const fresh = paths.filter((path) => {
      const colour = this.#colours.get(path);
      if (!colour || taken.has(colour)) return true;
      taken.add(colour);
      return false;
    });
    const free = PALETTE.filter((colour) => !taken.has(colour));
    fresh.forEach((path, i) => this.#colours.set(path, free[i]));
    this.#draw();
  }

  mark(range, base) {
    this.#marks = {range, base};
    this.#drawMarks();
  }

  #x(t) {
    const {since, until} = this.#data;
    return LEFT + Math.min(1, Math.max(0, (t - since) / (until - since))) * (this.#width - LEFT - RIGHT);
  }

  #edge(bucket) { return this.#x(this.#data.since + bucket * this.#data.step); }

  #timeAt(event) {
    const {since, until} = this.#data;
    const share = (event.clientX - this.#root.getBoundingClientRect().left - LEFT) / (this.#width - LEFT - RIGHT);
    return Math.min(until - 0.001, Math.max(since, since + share * (until - since)));
  }

  #bucketAt(t) { return Math.floor((t - this.#data.since) / this.#data.step); }

  #wholeBuckets(a, b) {
    const {since, step} = this.#data;
    return [since + this.#bucketAt(Math.min(a, b)) * step, since + (this.#bucketAt(Math.max(a, b)) + 1) * step];
  }

  // #area outlines one height for each bucket, as steps above floor.
  #area(heights, floor) {
    const steps = heights.map((h, i) => `V${(floor - h).toFixed(1)}H${this.#edge(i + 1).toFixed(1)}`);
    return `M${LEFT},${floor}${steps.join('')}V${floor}Z`;
  }

  #rule(y, kind) { return svg('line', {class: kind, x1: LEFT, x2: this.#width - RIGHT, y1: y, y2: y}); }

  #scaleLabel(y, value) { return svg('text', {x: LEFT - 7, y: y + 4, 'text-anchor': 'end'}, amount(value)); }

  #draw() {
    const data = this.#data;
    this.#width = this.#root.clientWidth;
    if (!data || this.#width === 0) return;
    this.#bottom = TOP + PLOT + data.counters.length * LANE;
    this.#root.setAttribute('height', this.#bottom + AXIS);
    const hatch = svg('pattern', {id: 'hatch', width: 7, height: 7, patternUnits: 'userSpaceOnUse', patternTransform: 'rotate(45)'},
        svg('line', {class: 'hatch', y2: 7}));
    const band = ([first, beyond], attributes) =>
      svg('rect', {x: this.#edge(first), width: Math.max(3, this.#edge(beyond) - this.#edge(first)), ...attributes});
    this.#root.replaceChildren(
        hatch,
        ...runs(data.observed, (seconds) => seconds === 0).map((run) => band(run, {class: 'gap', y: TOP, height: this.#bottom - TOP, fill: 'url(#hatch)'})),
        ...this.#programs(),
        ...data.counters.flatMap((counter, i) => this.#lane(counter, TOP + PLOT + (i + 1) * LANE)),
        ...runs(data.lost, (n) => n > 0).map((run) => band(run, {class: 'loss', y: TOP, height: 8})),
        ...this.#timeAxis(),
        this.#cursor,
        this.#overlay);
    this.#drawMarks();
  }

  #programs() {
    const floor = TOP + PLOT;
    let sums = this.#data.observed.map(() => 0);
    const layers = this.#data.programs.map((program) => {
      sums = sums.map((sum, i) => sum + program.values[i]);
      return {program, sums};
    });
    const peak = Math.max(...sums) || 1;
    const step = roundStep(peak / 5);
    const scale = PLOT / (peak * 1.08);
    const nodes = [];
    for (let i = 0; i * step * scale <= PLOT; i++) {
      const y = floor - i * step * scale;
      nodes.push(this.#rule(y, i === 0 ? 'axis' : 'grid'), this.#scaleLabel(y, i * step));
    }
    // Each layer reaches down to the floor, and the lower ones paint over it.
    for (const {program, sums} of layers.reverse()) {
      nodes.push(svg('path', {'d': this.#area(sums.map((sum) => sum * scale), floor), 'fill': this.colour(program), 'data-program': program.name}));
    }
    return nodes;
  }

  #lane(counter, floor) {
    const peak = Math.max(...counter.values), height = LANE - 24;
    return [
      svg('path', {class: 'counter', d: this.#area(counter.values.map((v) => v / (peak || 1) * height), floor)}),
      this.#rule(floor, 'axis'),
      this.#scaleLabel(floor - height, peak),
      svg('text', {class: 'title', x: LEFT, y: floor - height - 4}, `${counter.name} per second`),
    ];
  }

  #timeAxis() {
    const {since, until} = this.#data;
    const least = (until - since) * 90 / (this.#width - LEFT - RIGHT);
    const step = TICKS.find((seconds) => seconds >= least) ?? roundStep(least / 86400) * 86400;
    const nodes = [];
    for (let local = Math.ceil((since + utcOffset(since)) / step) * step; ; local += step) {
      const t = local - utcOffset(local - utcOffset(since));
      if (t > until) return nodes;
      const x = this.#x(t);
      const label = local % 86400 === 0 ? day(t) : clock(t).slice(0, step < 60 ? 8 : 5);
      nodes.push(svg('line', {class: 'axis', x1: x, x2: x, y1: this.#bottom, y2: this.#bottom + 4}));
      if (x < this.#width - 28) nodes.push(svg('text', {x, 'y': this.#bottom + 16, 'text-anchor': 'middle'}, label));
    }
  }

  #drawMarks() {
    if (!this.#data || !this.#width) return;
    const marks = {...this.#marks};
    if (this.#drag?.span) marks[this.#drag.kind] = this.#drag.span;
    const nodes = [];
    for (const [kind, span] of Object.entries(marks)) {
      if (!span || span[1] <= this.#data.since || span[0] >= this.#data.until) continue;
      const left = this.#x(span[0]), right = this.#x(span[1]);
      const label = (kind === 'base' ? 'baseline, ' : '') + duration(span[1] - span[0]);
      nodes.push(
          svg('rect', {class: kind, x: left, y: TOP, width: Math.max(1, right - left), height: this.#bottom - TOP}),
          svg('text', {'class': kind, 'x': (left + right) / 2, 'y': TOP - 5, 'text-anchor': 'middle'}, label));
    }
    this.#overlay.replaceChildren(...nodes);
  }

  // #describe shows the figures of the bucket under the pointer.
  #describe(event) {
    const data = this.#data;
    const i = this.#bucketAt(this.#timeAt(event));
    const start = data.since + i * data.step;
    const row = (name, value, ...key) => html('div', {}, ...key, html('span', {class: 'name'}, name), html('b', {}, value));
    const rows = [row(`${day(start)}, ${clock(start)}`, duration(data.step))];
    if (data.observed[i] === 0) {
      rows.push(row('Sampling was off', ''));
    } else {
      const active = data.programs.filter((p) => p.values[i] > 0).sort((a, b) => b.values[i] - a.values[i]);
      rows.push(
          ...active.map((p) => row(p.name, amount(p.values[i]), swatch(this.colour(p)))),
          ...data.counters.map((c) => row(c.name, `${amount(c.values[i])}/s`)));
      if (data.observed[i] < data.step) rows.push(row('Sampled for', duration(data.observed[i])));
    }
    if (data.lost[i] > 0) rows.push(row('Samples lost', amount(data.lost[i]), html('span', {class: 'swatch loss'})));
    const tip = this.#tooltip, left = this.#edge(i), right = this.#edge(i + 1);
    tip.replaceChildren(...rows);
    tip.hidden = false;
    const fits = right + 12 + tip.offsetWidth < this.#width;
    tip.style.left = `${fits ? right + 12 : Math.max(0, left - 12 - tip.offsetWidth)}px`;
    for (const [name, value] of Object.entries({x: left, y: TOP, width: Math.max(1, right - left), height: this.#bottom - TOP})) {
      this.#cursor.setAttribute(name, value);
    }
  }
}
