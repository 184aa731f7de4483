// The flame graph: callers above, callees below. A click zooms into a box and chooses its function.

/** @import {Placed} from './boxes.js' */
/** @import {Scale} from './figures.js' */
/** @import {Flame} from './types.js' */
import {choose, go, param, zoom} from './address.js';
import {caption, descend, layOut, zoomTo} from './boxes.js';
import {$, html, replace, swatch, tooltip, tooltipRow} from './dom.js';

const ROW_PIXELS = 19;
const KEPT_ANSWERS = 20;
/** @type {Record<string, string>} */
const KINDS = {kernel: 'kernel', native: 'native', python: 'Python', java: 'Java', javascript: 'JavaScript', jit: 'JIT'};

const root = $('flame');

/** The latest answers for one selection, the last one first. @type {Flame[]} */
let answers = [];
let selection = '';
/** @type {Scale} */
let scale;
/** @type {Flame | undefined} */
let shown;
/** @type {Placed[]} */
let boxes = [];
/** The zoom that leads to the box at the keyboard's cursor. */
let cursor = '';

/** Gives the function that says a box's classes, under the present address. @returns {(box: Placed) => string} */
function classifier() {
  const chosen = {search: param('search').toLowerCase(), name: param('function'), image: param('image')};
  return (box) => classes(box, chosen);
}

/** @type {(box: Placed, chosen: {search: string, name: string, image: string}) => string} */
function classes({subject, figures}, {search, name, image}) {
  const list = [scale.comparing && figures && subject.kind !== 'rest' ? scale.trend(figures, 'total') : subject.kind];
  if (!figures) list.push('above');
  // The shade tells one image from the next.
  if (!scale.comparing) list.push(`shade${[...subject.image].reduce((sum, c) => sum + c.charCodeAt(0), 0) % 3}`);
  if (subject.kind === 'group' || subject.kind === 'rest') return list.join(' ');
  if (search) list.push(subject.name.toLowerCase().includes(search) ? 'match' : 'other');
  if (subject.name === name && (scale.comparing || subject.image === image)) list.push('chosen');
  return list.join(' ');
}

function draw() {
  const width = root.clientWidth;
  if (!shown || width === 0) return;
  boxes = layOut(shown, scale, width);
  const fragment = document.createDocumentFragment();
  const classOf = classifier();
  let depth = 0;
  boxes.forEach((box, i) => {
    const text = caption(box.subject, box.width);
    const node = html('div', {id: `box${i}`, class: classOf(box), role: 'treeitem'}, text);
    const [left, right] = [Math.round(box.left), Math.round(box.left + box.width)];
    node.style.cssText = `left:${left}px;top:${box.depth * ROW_PIXELS}px;width:${Math.max(1, right - left - 1)}px`;
    fragment.append(node);
    depth = Math.max(depth, box.depth);
  });
  root.replaceChildren(fragment);
  root.style.height = `${(depth + 1) * ROW_PIXELS}px`;
  if (document.activeElement === root) moveCursor(atCursor());
  drawKey(shown);
}

/** @param {Flame} flame */
function drawKey(flame) {
  const present = new Set(boxes.map((box) => box.subject.kind));
  const entries = scale.comparing ?
    [['grew by3', 'grew'], ['same', 'within noise'], ['shrank by3', 'shrank']] :
    Object.entries(KINDS).filter(([kind]) => present.has(kind));
  const items = entries.map(([colour, text]) => html('li', {}, swatch(colour), text));
  if (scale.comparing) items.push(html('li', {}, 'width: both sides'));
  if (flame.path.length - 1 < zoom().length) {
    items.push(html('li', {class: 'missing'}, 'The box that was zoomed into has no samples here'));
  }
  replace($('key'), items);
}

/** @type {(flame: Flame | undefined, itsScale: Scale, itsSelection: string) => void} */
export function drawFlame(flame, itsScale, itsSelection) {
  root.hidden = $('key').hidden = !flame;
  shown = flame;
  if (!flame) return;
  answers = itsSelection === selection ? [flame, ...answers.slice(0, KEPT_ANSWERS)] : [flame];
  selection = itsSelection;
  scale = itsScale;
  draw();
}

/** Draws the address's zoom and search from an earlier answer, if one has that part. @param {string} wanted */
export function previewFlame(wanted) {
  if (wanted !== selection || !shown) return;
  const nearestFirst = [...answers].sort((a, b) => b.path.length - a.path.length);
  const nearest = nearestFirst.map((flame) => descend(flame, zoom())).find(Boolean) ?? shown;
  if (nearest.root !== shown.root) {
    shown = nearest;
    draw();
    return;
  }
  const classOf = classifier();
  boxes.forEach((box, i) => {
    root.children[i].className = classOf(box);
  });
}

/** @type {(box: Placed, x: number, y: number) => void} */
function describe({subject, figures}, x, y) {
  tooltip([
    html('code', {}, subject.name),
    ...subject.image ? [tooltipRow(subject.image, '', swatch(subject.kind))] : [],
    ...figures ? scale.tooltipRows(figures) : [],
  ], x, y);
}

/** @param {Placed} box */
function open(box) {
  const isFunction = box.subject.kind !== 'group' && box.subject.kind !== 'rest';
  cursor = zoomTo(box);
  tooltip();
  go({zoom: cursor, ...isFunction ? choose(box.subject) : {function: '', image: ''}});
}

/** @param {Event} e */
const boxAt = (e) => e.target instanceof Element ? boxes[Number(e.target.id.slice('box'.length) || NaN)] : undefined;

function atCursor() {
  const depth = cursor ? cursor.split('.').length : 0;
  return boxes.find((box) => box.depth === depth && zoomTo(box) === cursor) ?? boxes.find((box) => box.figures) ?? boxes[0];
}

/** @param {Placed} box */
function moveCursor(box) {
  const node = $(`box${boxes.indexOf(box)}`);
  cursor = zoomTo(box);
  root.querySelector('.cursor')?.classList.remove('cursor');
  node.classList.add('cursor');
  node.ariaLabel = box.subject.name + (box.figures ? `, ${scale.describe(box.figures, 'total')}` : '');
  node.ariaLevel = String(box.depth + 1);
  root.setAttribute('aria-activedescendant', node.id);
  return node;
}

root.addEventListener('click', (e) => {
  const box = boxAt(e);
  if (box) open(box);
});

root.addEventListener('pointermove', (e) => {
  const box = boxAt(e);
  if (box && e.pointerType !== 'touch') describe(box, e.clientX, e.clientY);
  else tooltip();
});

root.addEventListener('pointerleave', () => tooltip());
root.addEventListener('blur', () => tooltip());
root.addEventListener('focus', () => moveCursor(atCursor()));

root.addEventListener('keydown', (e) => {
  if (e.altKey || e.ctrlKey || e.metaKey) return;
  const box = atCursor();
  if (e.key === 'Enter') open(box);
  if (e.key === 'Escape') open(boxes[0]);
  if (!e.key.startsWith('Arrow')) return;
  e.preventDefault();
  const row = boxes.filter((other) => other.depth === box.depth && other.subject.kind !== 'rest');
  const next = {
    ArrowUp: box.parent,
    ArrowDown: box.children.find((child) => child.subject.kind !== 'rest'),
    ArrowLeft: row[row.indexOf(box) - 1],
    ArrowRight: row[row.indexOf(box) + 1],
  }[e.key] ?? box;
  const node = moveCursor(next);
  node.scrollIntoView({block: 'nearest'});
  const {left, top} = node.getBoundingClientRect();
  describe(next, left, top + 6);
});

// A scroll bar that comes or goes changes the width too.
let drawnWidth = 0;
new ResizeObserver(() => {
  if (root.clientWidth === drawnWidth) return;
  drawnWidth = root.clientWidth;
  requestAnimationFrame(draw);
}).observe(root);
