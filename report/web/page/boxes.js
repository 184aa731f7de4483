// Lays a call tree out as the boxes of a flame graph, and names them.

/** @import {Scale} from './figures.js' */
/** @import {Box, Figures, Flame, Subject} from './types.js' */
import {integer} from './format.js';

const LEAST_PIXELS = 2;
const LETTER_PIXELS = 6.6;
const DOTTED_QUALIFIER = /^[\w$<>]+\.(?=[\w$<])/;
// A part of a Go package's path, a namespace or class, or a Go receiver.
const NATIVE_QUALIFIER = /^[\w.~-]+\/|^(\w+|\([\w ]+\))(<[^<>]*>)?::|^[\w.]+\.\(\*?\w+\)\./;

/**
 * @typedef {object} Placed
 * @property {Subject} subject
 * @property {Figures} [figures] A box above the zoomed one has none.
 * @property {number} left In pixels.
 * @property {number} width
 * @property {number} depth
 * @property {Placed} [parent]
 * @property {Placed[]} children
 */

/** Whether two IDs name one subject. In a comparison they leave out the image. */
export const sameID = (/** @type {string} */ a, /** @type {string} */ b) => a.startsWith(b) || b.startsWith(a);

/**
 * The part of a flame graph that a zoom leads to, or undefined if it lacks that.
 * @type {(flame: Flame, zoom: string[]) => Flame | undefined}
 */
export function descend({subjects, path, root}, zoom) {
  const above = path.slice(1);
  if (!above.every((subject, i) => i < zoom.length && sameID(subjects[subject].id, zoom[i]))) return undefined;
  const flame = {subjects, path: [...path], root};
  for (const id of zoom.slice(above.length)) {
    const child = flame.root.children?.find((box) => sameID(subjects[box.subject].id, id));
    if (!child) return undefined;
    flame.root = child;
    flame.path.push(child.subject);
  }
  return flame;
}

/** What a box has that is neither its own nor in the given children. @type {(box: Box, shown: Box[]) => Figures} */
function rest(box, shown) {
  const rest = {self: 0, total: box.total - box.self, baseTotal: (box.baseTotal ?? 0) - (box.baseSelf ?? 0)};
  for (const child of shown) {
    rest.total -= child.total;
    rest.baseTotal -= child.baseTotal ?? 0;
  }
  return rest;
}

/** Callers come before their callees. @type {(flame: Flame, scale: Scale, width: number) => Placed[]} */
export function layOut({subjects, path, root}, scale, width) {
  /** @type {Placed[]} */
  const all = [];
  /** @type {(subject: Subject, figures: Figures | undefined, left: number, width: number, parent?: Placed) => Placed} */
  const place = (subject, figures, left, width, parent) => {
    const placed = {subject, figures, left, width, depth: parent ? parent.depth + 1 : 0, parent, children: []};
    parent?.children.push(placed);
    all.push(placed);
    return placed;
  };
  const perUnit = width / (scale.size(root) || 1);
  const pixels = (/** @type {Figures} */ figures) => scale.size(figures) * perUnit;
  /** @type {(box: Box, left: number, parent?: Placed) => void} */
  const visit = (box, left, parent) => {
    const placed = place(subjects[box.subject], box, left, pixels(box), parent);
    const children = box.children ?? [];
    const shown = children.filter((child) => pixels(child) >= LEAST_PIXELS).sort((a, b) => pixels(b) - pixels(a));
    for (const child of shown) {
      visit(child, left, placed);
      left += pixels(child);
    }
    // Left blank, calls that are too narrow would read as the caller's own time.
    const omitted = (box.omitted ?? 0) + children.length - shown.length;
    const others = rest(box, shown);
    if (omitted > 0 && pixels(others) >= LEAST_PIXELS) {
      const name = `${integer(omitted)} more`;
      place({id: '', name: `${name}, too narrow to draw`, label: name, image: '', kind: 'rest'},
          others, left, pixels(others), placed);
    }
  };
  for (const subject of path.slice(0, -1)) place(subjects[subject], undefined, 0, width, all.at(-1));
  visit(root, 0, all.at(-1));
  return all;
}

/** The zoom that leads to a box. @param {Placed} box */
export function zoomTo(box) {
  const ids = [];
  for (let at = box; at.parent; at = at.parent) ids.push(at.subject.id);
  return ids.reverse().filter(Boolean).join('.');
}

/**
 * What a box of some width says. Qualifiers are dropped from the front, so that the
 * function's own name stays. A program's or a file's name has none, whatever dots it holds.
 * @type {(subject: Subject, width: number) => string}
 */
export function caption({label, kind}, width) {
  const letters = (width - 6) / LETTER_PIXELS;
  if (letters < 3) return '';
  if (kind === 'group' || kind === 'rest' || /^\[|\+0x|@offset=/.test(label)) return label;
  const dotted = kind === 'java' || kind === 'python' || kind === 'javascript';
  const qualifier = dotted ? DOTTED_QUALIFIER : NATIVE_QUALIFIER;
  let text = label;
  while (text.length > letters && qualifier.test(text)) text = text.replace(qualifier, '');
  return text;
}
