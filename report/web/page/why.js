// The answer of "oprof-report why". Each cause leads to the comparison that shows it.

/** @import {Cause, Stretch} from './types.js' */
import {link, spell} from './address.js';
import {html} from './dom.js';
import {between, localNote} from './format.js';

/** @type {(cause: Cause, stretch: Stretch) => HTMLElement} */
function causeItem({headline, details, path, address}, {range, base}) {
  const elsewhere = {view: '', zoom: '', search: '', image: '', program: '', container: ''};
  const comparison = {...elsewhere, ...address, range: spell(range), base: spell(base)};
  return html('li', {},
      html('b', {}, headline), ' ', link(comparison, {'class': 'button', 'data-key': headline}, 'Show'),
      ...details.map((detail) => html('p', {}, localNote(detail))),
      html('code', {}, path));
}

/** @param {Stretch[]} stretches */
export const causeLists = (stretches) => stretches.map((stretch) => html('section', {class: 'causes'},
    html('p', {}, `${between(...stretch.range)}, against ${between(...stretch.base)}`),
    stretch.causes.length > 0 ?
      html('ol', {}, ...stretch.causes.map((cause) => causeItem(cause, stretch))) :
      html('b', {}, 'Nothing stands out from noise')));
