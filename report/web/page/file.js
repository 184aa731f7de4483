// The backend of a file that "oprof-report html" wrote. It answers as the server does, from the samples in the file.

/** @import {Backend, Chart, Lane, Layer, Profile, SourceFile, Span, Subject} from './types.js' */
/** @import {Count} from './stacks.js' */
import {parseSpan} from './address.js';
import {integer} from './format.js';
import {Stacks} from './stacks.js';
import {addUp} from './sums.js';

/**
 * @typedef {object} FileData report/web/filedata.go and stacktable.go describe it.
 * @property {string[]} contents
 * @property {Chart} chart
 * @property {string[]} heldUp
 * @property {FileEvent[]} events
 * @property {SourceFile[] | null} sources
 * @property {Subject[]} subjects
 * @property {number[][]} tasks
 * @property {Record<'subject' | 'inlined' | 'file' | 'line', number[]>} frames
 * @property {Record<'frame' | 'up', number[]>} nodes
 */

/**
 * @typedef {object} FileEvent
 * @property {Lane} lane
 * @property {string} unit
 * @property {Profile['measure']} measure
 * @property {number} share
 * @property {string[]} notes
 * @property {Record<'node' | 'task' | 'step' | 'samples' | 'weight', number[]>} counts
 */

const STACKED_GROUPS = 9;

/** What the address selects of a file. */
class Choice {
  /**
   * @param {Stacks} stacks
   * @param {URLSearchParams} query
   */
  constructor(stacks, query) {
    const {chart, tasks, subjects, heldUp} = stacks.data;
    this.stacks = stacks;
    this.event = query.get('event') || chart.event;
    this.group = query.get('group') || chart.group;
    this.key = chart.groups.indexOf(this.group);
    if (!chart.events.includes(this.event)) {
      throw new Error(`This file has ${chart.events.join(', ')}, and no ${this.event}`);
    }
    if (this.key < 0) throw new Error(`This file groups by ${chart.groups.join(', ')}, and not by ${this.group}`);
    const wait = query.get('wait');
    const waits = ['running', ...wait === 'all' ? chart.waits : wait ? [wait] : heldUp];
    this.foldsIdle = !wait && heldUp.length < chart.waits.length;
    /** @type {(task: number[], key: string, test: (value: Subject) => boolean) => boolean} */
    const has = (task, key, test) => test(subjects[task[chart.groups.indexOf(key)]]);
    const [program, container] = [query.get('program'), query.get('container')];
    this.selected = tasks.map((task) =>
      has(task, 'wait', ({name}) => waits.includes(name)) &&
      has(task, 'program', ({name, label}) => !program || name === program || label === program) &&
      has(task, 'container', ({name}) => !container || name.startsWith(container)) &&
      query.getAll('select').every((selector) => task.some((value) => subjects[value].selector === selector)));
  }

  /** The events that add up to one. @type {(name: string) => FileEvent[]} */
  parts(name) {
    const {events} = this.stacks.data;
    const own = events.filter(({lane}) => lane.event === name);
    const clock = events.filter(({measure}) => measure === 'cpu').slice(0, 1);
    return own.length > 0 ? own : [...clock, ...this.parts('wait')];
  }

  /** The selected counts of an event, in some steps. @type {(name: string, first: number, beyond: number) => Count[]} */
  counts(name, first, beyond) {
    return this.parts(name).flatMap((event) => this.stacks.countsOf(event))
        .filter(({task, step}) => this.selected[task] && step >= first && step < beyond);
  }

  /** @param {Count} count */
  groupOf(count) { return this.stacks.data.tasks[count.task][this.key]; }

  /** The first step of a span, and the one beyond it. @type {(span: Span) => [number, number]} */
  steps([since, until]) {
    const {chart} = this.stacks.data;
    const clamp = (/** @type {number} */ t) => (Math.max(chart.since, Math.min(chart.until, t)) - chart.since) / chart.step;
    return until <= chart.since || since >= chart.until ? [0, 0] : [Math.floor(clamp(since)), Math.ceil(clamp(until))];
  }
}

/** @type {(query: URLSearchParams, name: string) => Span | undefined} */
function spanOf(query, name) {
  const span = parseSpan(query.get(name));
  if (query.get(name) && !span) throw new Error(`${name} must be two rising times in Unix seconds`);
  return span;
}

/** @type {(choice: Choice, name: string, first: number, beyond: number) => Lane} */
function laneOf(choice, name, first, beyond) {
  const [{lane, measure, share}] = choice.parts(name);
  /** @type {Map<number, {weight: number, values: number[]}>} */
  const groups = new Map();
  for (const count of choice.counts(name, first, beyond)) {
    const group = groups.get(choice.groupOf(count)) ?? {weight: 0, values: Array(beyond - first).fill(0)};
    groups.set(choice.groupOf(count), group);
    group.weight += count.weight;
    const seconds = lane.observed[count.step] * share || 1;
    group.values[count.step - first] += count.weight / seconds / (measure === 'count' ? 1 : 1e9);
  }
  const ranked = [...groups].sort(([, a], [, b]) => b.weight - a.weight);
  /** @type {Layer[]} */
  const layers = ranked.slice(0, STACKED_GROUPS).map(([group, {values}]) =>
    ({selector: '', ...choice.stacks.data.subjects[group], others: 0, values}));
  const rest = ranked.slice(STACKED_GROUPS).map(([, {values}]) => values);
  if (rest.length > 0) {
    const values = rest.reduce((sums, next) => sums.map((sum, i) => sum + next[i]));
    layers.push({name: '', label: `${integer(rest.length)} more`, selector: '', others: rest.length, values});
  }
  const title = lane.title + (name === 'wait' && choice.foldsIdle ? ' held up' : '');
  return {...cut(lane, first, beyond), title, layers};
}

/** @type {(lane: Lane, first: number, beyond: number) => Lane} */
const cut = (lane, first, beyond) => ({
  ...lane,
  observed: lane.observed.slice(first, beyond),
  lost: lane.lost.slice(first, beyond),
  layers: lane.layers.map((layer) => ({...layer, values: layer.values.slice(first, beyond)})),
});

/** @type {(stacks: Stacks, query: URLSearchParams) => Chart} */
function chartOf(stacks, query) {
  const {chart} = stacks.data;
  const choice = new Choice(stacks, query);
  const window = spanOf(query, 'window');
  const last = window ? '' : query.get('last') || 'all';
  const [first, beyond] = choice.steps(window ?? [chart.end - (Number(last) || Infinity), chart.end]);
  if (first >= beyond) throw new Error('This file has nothing from that time');
  const waiting = (/** @type {string} */ name) => name === 'wait' || name === 'wall';
  const stored = stacks.data.events.map(({lane}) => lane.event);
  const running = waiting(choice.event) ? stored.filter((name) => !waiting(name)).slice(0, 1) : [choice.event];
  return {
    ...chart, last, event: choice.event, group: choice.group,
    since: chart.since + first * chart.step,
    until: Math.min(chart.until, chart.since + beyond * chart.step),
    lanes: [
      ...[...running, ...stored.filter(waiting)].map((name) => laneOf(choice, name, first, beyond)),
      ...chart.lanes.map((lane) => cut(lane, first, beyond)),
    ],
  };
}

/** @type {(choice: Choice, span: Span) => {side: import('./types.js').Side, counts: Count[]}} */
function sideOf(choice, span) {
  const {chart} = choice.stacks.data;
  const [first, beyond] = choice.steps(span);
  const [{lane, share}] = choice.parts(choice.event);
  const counts = choice.counts(choice.event, first, beyond);
  const side = {
    since: Math.max(chart.first, chart.since + first * chart.step),
    until: Math.min(chart.until, chart.since + beyond * chart.step),
    seconds: share * lane.observed.slice(first, beyond).reduce((sum, seconds) => sum + seconds, 0),
    samples: counts.reduce((sum, count) => sum + count.samples, 0),
    weight: counts.reduce((sum, count) => sum + count.weight, 0),
  };
  return {side, counts};
}

/** @type {(stacks: Stacks, query: URLSearchParams) => Profile} */
function profileOf(stacks, query) {
  const {chart, heldUp} = stacks.data;
  const choice = new Choice(stacks, query);
  const parts = choice.parts(choice.event);
  const asked = spanOf(query, 'range') ?? [chart.since, chart.until];
  const range = sideOf(choice, asked);
  const baseline = spanOf(query, 'base');
  let base = baseline && sideOf(choice, baseline);
  const notes = [];
  if (base?.side.weight === 0) {
    const why = base.side.seconds > 0 ?
      'the baseline was sampled, but nothing that is selected has samples in it' : 'nothing was sampled in the baseline';
    notes.push(`there is no comparison: ${why}, so this is the range alone`);
    base = undefined;
  }
  if (range.side.seconds > 0 && (range.side.since < Math.max(asked[0], chart.first) || range.side.until > asked[1])) {
    notes.push(`this file keeps time in steps of ${chart.step} s, so the range covers more than was asked for`);
  }
  if (choice.foldsIdle && parts.some(({measure}) => measure === 'threads')) {
    notes.push(`this is the waiting that holds up work (${heldUp.join(', ')}); the Waiting menu has the rest`);
  }
  notes.push(...parts.flatMap((event) => event.notes).map((note) => `in the whole file, ${note}`));
  const {unit, measure} = parts[parts.length - 1];
  const profile = {empty: '', notes, event: choice.event, unit, measure, range: range.side, base: base?.side};
  if (range.side.seconds === 0) return {...profile, base: undefined, empty: 'Nothing was sampled in this range'};
  if (range.side.weight === 0 && !base) return {...profile, empty: 'No sample in this range matches the filters'};
  const paths = stacks.paths([range.counts, base?.counts ?? []], (count) => choice.groupOf(count), {
    inlines: Boolean(query.get('inlines')), byName: Boolean(base),
  });
  return {...profile, ...addUp(stacks, paths, profile, query)};
}

/** @type {(base64: string) => Promise<Backend>} */
export async function openFile(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  const unzipped = new Blob([bytes]).stream().pipeThrough(new DecompressionStream('gzip'));
  const stacks = new Stacks(await new Response(unzipped).json());
  // A turn of the event loop lets the browser paint what the page has already drawn.
  const soon = () => new Promise((resolve) => setTimeout(resolve));
  return {
    served: false,
    contents: stacks.data.contents,
    chart: async (query) => chartOf(stacks, query),
    async profile(query, signal) {
      await soon();
      signal.throwIfAborted();
      return profileOf(stacks, query);
    },
  };
}
