// Adds a file's stacks up into the views. As in report/graph, a sample counts once
// towards a total, however often recursion repeats the function, the call or the line.

/** @import {Path, Stacks} from './stacks.js' */
/** @import {Box, Figures, Flame, Profile, Row, SourceFile, Subject, Table} from './types.js' */
import {sameID} from './boxes.js';
import {Scale} from './figures.js';

const LEAST_SHARE = 0.002;
const MOST_BOXES = 1500;
const FIRST_ROWS = 100;
const CONTEXT_LINES = 6;
const NAME_ID_LENGTH = 7;
const NO_SAMPLES = 'This function has no samples here. Choose another in the flame graph or the table.';

/** @typedef {Required<Figures> & {last?: Path}} Sum */

/** @returns {Sum} */
const zero = () => ({self: 0, total: 0, baseSelf: 0, baseTotal: 0});

/** @type {(sum: Sum, path: Path, isSelf: boolean) => void} */
function add(sum, path, isSelf) {
  if (isSelf) sum[path.isBase ? 'baseSelf' : 'self'] += path.weight;
  if (sum.last !== path) sum[path.isBase ? 'baseTotal' : 'total'] += path.weight;
  sum.last = path;
}

/**
 * Sums by the key that each depth of each path has, if any.
 * @template Key
 * @param {Path[]} paths
 * @param {(path: Path, depth: number) => Key | undefined} keyAt
 */
function sumBy(paths, keyAt, isSelf = (/** @type {Path} */ _) => true) {
  /** @type {Map<Key, Sum>} */
  const sums = new Map();
  for (const path of paths) {
    for (let depth = 0; depth < path.subjects.length; depth++) {
      const key = keyAt(path, depth);
      if (key === undefined) continue;
      const sum = sums.get(key) ?? zero();
      sums.set(key, sum);
      add(sum, path, depth === path.subjects.length - 1 && isSelf(path));
    }
  }
  return sums;
}

/** The next level of a call tree. @type {(paths: Path[], depth: number) => Map<number, Path[]>} */
function partition(paths, depth) {
  /** @type {Map<number, Path[]>} */
  const parts = new Map();
  for (const path of paths) {
    if (depth >= path.subjects.length) continue;
    const part = parts.get(path.subjects[depth]) ?? [];
    part.push(path);
    parts.set(path.subjects[depth], part);
  }
  return parts;
}

/** @type {(paths: Path[], depth: number, subject: number) => Box} */
function boxOf(paths, depth, subject) {
  const sum = zero();
  for (const path of paths) add(sum, path, path.subjects.length === depth);
  return {...sum, subject};
}

/** @type {(all: Path[], subjects: Subject[], scale: Scale, zoom: string[]) => Flame} */
function flameOf(all, subjects, scale, zoom) {
  const whole = subjects.length - 1;
  const path = [whole];
  let paths = all;
  for (const id of zoom) {
    const step = [...partition(paths, path.length - 1)].find(([subject]) => sameID(subjects[subject].id, id));
    if (!step) return flameOf(all, subjects, scale, []);
    path.push(step[0]);
    paths = step[1];
  }
  const root = boxOf(paths, zoom.length, path[zoom.length]);
  // Each round lets narrower boxes in, until there are enough.
  let waiting = [{box: root, paths, depth: zoom.length, parent: /** @type {Box | undefined} */ (undefined)}];
  let room = MOST_BOXES;
  for (let share = 1024 * LEAST_SHARE; share >= LEAST_SHARE; share /= 2) {
    const narrower = [];
    for (const next of waiting) {
      const {box, paths, depth, parent} = next;
      if (room === 0 || scale.size(box) < share * scale.size(root)) {
        narrower.push(next);
        continue;
      }
      room--;
      const parts = partition(paths, depth);
      Object.assign(box, {children: [], omitted: parts.size});
      if (parent) Object.assign(parent, {children: [...parent.children ?? [], box], omitted: (parent.omitted ?? 0) - 1});
      for (const [subject, own] of parts) {
        waiting.push({box: boxOf(own, depth + 1, subject), paths: own, depth: depth + 1, parent: box});
      }
    }
    waiting = narrower;
  }
  return {subjects, path, root};
}

/** @type {(rows: Row[], scale: Scale, by: string, most: number) => Table} */
function tableOf(rows, scale, by, most) {
  /** @type {(row: Row, which: 'self' | 'total') => number} */
  const size = (row, which) => scale.comparing ? Math.abs(scale.rates(row, which).reduce((a, b) => a - b)) : row[which];
  rows.sort((a, b) => {
    const [bySelf, byTotal] = [size(b, 'self') - size(a, 'self'), size(b, 'total') - size(a, 'total')];
    const first = by === 'total' ? byTotal || bySelf : bySelf || byTotal;
    return by !== 'name' && first || Number(a.name > b.name) - Number(a.name < b.name) || first;
  });
  return {rows: rows.slice(0, most), count: rows.length};
}

/** @type {(stacks: Stacks, paths: Path[], subject: number) => Partial<Profile>} */
function sourceOf({data: {frames, sources}}, paths, subject) {
  if (!sources) return {empty: 'This file has no sources. oprof-report html --sources adds them.'};
  /** @type {(path: Path, depth: number) => string | undefined} */
  const lineAt = (path, depth) => {
    const frame = path.frames[depth];
    return path.subjects[depth] === subject && frames.file[frame] ? `${frames.file[frame]}:${frames.line[frame]}` : undefined;
  };
  const sums = sumBy(paths, lineAt, (path) => !path.inlined);
  const sampled = [...sums.keys()].map((key) => key.split(':').map(Number));
  if (sampled.length === 0) return {empty: 'There are no source lines for this function.'};
  /** @type {SourceFile[]} */
  const files = [...new Set(sampled.map(([file]) => file))].map((file) => {
    const near = (/** @type {number} */ number) => sampled.some(([other, line]) =>
      other === file && (line === number || line > 0 && number > 0 && Math.abs(line - number) <= CONTEXT_LINES));
    const lines = sources[file].lines.filter(({number}) => near(number));
    return {...sources[file], lines: lines.map((line) => ({...line, ...sums.get(`${file}:${line.number}`)}))};
  });
  return {files};
}

/** @type {(stacks: Stacks, paths: Path[], profile: Profile, query: URLSearchParams) => Partial<Profile>} */
export function addUp(stacks, paths, profile, query) {
  const scale = new Scale(profile);
  const subjects = [
    ...stacks.data.subjects.map((s) => scale.comparing ? {...s, id: s.id.slice(0, NAME_ID_LENGTH)} : s),
    {id: '', name: 'all', label: 'all', image: '', kind: 'group'},
  ];
  const [view, search, name, image] = ['view', 'search', 'function', 'image'].map((key) => query.get(key) ?? '');
  const found = subjects.map((s) => s.name.toLowerCase().includes(search.toLowerCase()));
  /** @type {(keyAt: (path: Path, depth: number) => number | undefined, by: string) => Table} */
  const table = (keyAt, by) => tableOf([...sumBy(paths, keyAt)].map(([s, sum]) => ({...subjects[s], ...sum, index: s})),
      scale, by, Number(query.get('rows')) || FIRST_ROWS);
  /** @type {(wanted: boolean[]) => (path: Path, depth: number) => number | undefined} */
  const among = (wanted) => (path, depth) => depth > 0 && wanted[path.subjects[depth]] ? path.subjects[depth] : undefined;
  const sort = query.get('sort') ?? 'self';

  /** @type {Partial<Profile>} */
  const answer = {};
  if (search && view !== 'groups') {
    const any = sumBy(paths, (path, depth) => among(found)(path, depth) === undefined ? undefined : true);
    answer.found = {...any.get(true) ?? zero(), count: sumBy(paths, among(found)).size};
  }
  if (name || view === 'peek' || view === 'source') {
    const named = subjects.map((s) => !name || s.name === name && (!image || scale.comparing || s.image === image));
    answer.chosen = table(among(named), 'self').rows[0];
  }
  const chosen = /** @type {{index?: number} | undefined} */ (answer.chosen)?.index ?? -1;
  switch (view || 'flame') {
    case 'flame':
      return {...answer, flame: flameOf(paths, subjects, scale, (query.get('zoom') ?? '').split('.').filter(Boolean))};
    case 'top':
      return {...answer, table: table(among(found), sort)};
    case 'groups':
      answer.table = table(({subjects: [group]}, depth) => depth === 0 && found[group] ? group : undefined, sort);
      return answer;
    case 'peek':
    case 'source':
      if (chosen < 0) return {...answer, empty: NO_SAMPLES};
      if (view === 'source') return {...answer, ...sourceOf(stacks, paths, chosen)};
      return {
        ...answer,
        callers: table(({subjects: s}, depth) => depth > 0 && s[depth + 1] === chosen ? s[depth] : undefined, 'total'),
        callees: table(({subjects: s}, depth) => s[depth - 1] === chosen ? s[depth] : undefined, 'total'),
      };
  }
  throw new Error(`This file has no view called ${view}`);
}
