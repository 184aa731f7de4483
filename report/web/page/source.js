// The source of one function, with the samples of each line.

/** @import {Scale} from './figures.js' */
/** @import {Line, SourceFile} from './types.js' */
import {html} from './dom.js';
import {localNote} from './format.js';

/** @type {(line: Line, previous: Line | undefined, scale: Scale) => HTMLElement} */
function lineRow(line, previous, scale) {
  const classes = [];
  if (scale.size(line) > 0) classes.push('sampled');
  if (previous && previous.number !== line.number - 1) classes.push('after-gap');
  return html('tr', {'class': classes.join(' '), 'data-line': line.number},
      ...scale.cells(line, 'self'), ...scale.cells(line, 'total'),
      html('td', {class: 'number'}, line.number > 0 ? String(line.number) : '?'),
      html('td', {class: 'code'}, line.text ?? ''));
}

/** @type {(files: SourceFile[], scale: Scale) => HTMLElement[]} */
export function sourceFiles(files, scale) {
  return files.map(({path, notes, lines}) => {
    const titles = ['Self', 'Total'].flatMap((name) => {
      const [detail, figure] = scale.titles(name);
      return [html('th', {class: 'detail'}, detail), html('th', {class: 'figure'}, figure)];
    });
    const head = html('tr', {}, ...titles, html('th', {class: 'number'}), html('th', {class: 'subject'}, path));
    return html('section', {class: 'source'},
        html('ul', {class: 'notes'}, ...notes.map((note) => html('li', {}, localNote(note)))),
        html('table', {},
            html('thead', {}, head),
            html('tbody', {}, ...lines.map((line, i) => lineRow(line, lines[i - 1], scale)))));
  });
}
