// Tables of self and total: of functions, of groups, and of one function's callers and callees.

/** @import {Scale} from './figures.js' */
/** @import {Row, Table} from './types.js' */
import {choose, filterBy, link, param, view} from './address.js';
import {capital} from './controls.js';
import {html, swatch} from './dom.js';
import {baseName, integer} from './format.js';

const PAGE = 500; // how many more rows a click asks for

/** @param {Row} row */
function nameCell(row) {
  const attributes = {'title': row.name, 'data-key': row.id};
  if (row.kind !== 'group') {
    const name = link({...choose(row), view: 'peek', rows: ''}, attributes, row.label);
    const image = html('span', {class: 'image', title: row.image}, baseName(row.image));
    return html('td', {class: 'subject'}, html('div', {}, swatch(row.kind), name, image));
  }
  const name = row.selector ?
    link({...filterBy(row.selector), view: '', search: ''}, attributes, row.name) :
    html('span', attributes, row.name);
  return html('td', {class: 'subject'}, html('div', {}, name));
}

/** @type {(table: Table, scale: Scale, columns: ('self' | 'total')[], titles: HTMLElement[]) => HTMLElement[]} */
function render({rows, count}, scale, columns, titles) {
  const isChosen = (/** @type {Row} */ row) => row.name === param('function') && row.image === param('image');
  const body = rows.map((row) => html('tr', {class: isChosen(row) ? 'chosen' : undefined},
      ...columns.flatMap((which) => scale.cells(row, which)), nameCell(row)));
  const nodes = [html('table', {}, html('thead', {}, html('tr', {}, ...titles)), html('tbody', {}, ...body))];
  if (count > rows.length) {
    const more = link({rows: String(rows.length + PAGE)}, {'class': 'button', 'data-key': 'more'}, 'Show more');
    nodes.push(html('p', {class: 'more'}, `${integer(rows.length)} of ${integer(count)} `, more));
  }
  return nodes;
}

/** @type {(table: Table, scale: Scale, noun: string) => HTMLElement[]} */
export function sortedTable(table, scale, noun) {
  if (table.count === 0) return [html('p', {class: 'message'}, `No ${noun} matches “${param('search')}”`)];
  /** @type {('self' | 'total')[]} */
  const columns = view() === 'groups' ? ['total'] : ['self', 'total'];
  const sort = [...columns, 'name'].find((name) => name === param('sort')) ?? columns[0];
  /** @type {(by: string, text: string, kind: string) => HTMLElement} */
  const title = (by, text, kind) => {
    const order = by === sort ? (by === 'name' ? 'ascending' : 'descending') : undefined;
    return html('th', {'class': kind, 'aria-sort': kind === 'detail' ? undefined : order},
        link({sort: by}, {'data-sort': by, 'data-key': text}, text));
  };
  const titles = columns.flatMap((which) => {
    const [detail, figure] = scale.titles(capital(which));
    return [title(which, detail, 'detail'), title(which, figure, 'figure')];
  });
  return render(table, scale, columns, [...titles, title('name', capital(noun), 'subject')]);
}

/** @type {(callers: Table, callees: Table, scale: Scale) => HTMLElement[]} */
export function callTables(callers, callees, scale) {
  const [detail, figure] = scale.titles('Total');
  /** @type {(table: Table, id: string, title: string, none: string) => HTMLElement} */
  const section = (table, id, title, none) => html('section', {id},
      ...render(table, scale, ['total'], [
        html('th', {class: 'detail'}, detail), html('th', {class: 'figure'}, figure), html('th', {class: 'subject'}, title),
      ]),
      ...table.count === 0 ? [html('p', {class: 'message'}, none)] : []);
  return [html('div', {class: 'calls'},
      section(callers, 'callers', 'Called by', 'It is the outermost function of its stacks'),
      section(callees, 'callees', 'Calls', 'It called nothing when it was sampled'))];
}
