// The address holds the whole view, and nothing else does. docs/viewing.md lists its parameters.

/** @import {Span, Subject} from './types.js' */
import {html} from './dom.js';

/** @typedef {Record<string, string | string[]>} Changes An empty value removes a parameter. */

const current = () => new URLSearchParams(location.search);

/** @param {string} name */
export const param = (name) => current().get(name) ?? '';

/** @param {string} name */
export const params = (name) => current().getAll(name);

/** @param {string[]} names */
export const pick = (names) => new URLSearchParams([...current()].filter(([name]) => names.includes(name)));

/** @type {(text: string | null) => Span | undefined} */
export function parseSpan(text) {
  const [, since, until] = /^(\d{1,10})-(\d{1,10})$/.exec(text ?? '')?.map(Number) ?? [];
  return since < until ? [since, until] : undefined;
}

/** @param {string} name */
export const span = (name) => parseSpan(param(name));

/** @param {Span | undefined} span */
export const spell = (span) => span?.join('-') ?? '';

export const view = () => param('view') || 'flame';

/** The IDs of the boxes from below the root to the one that fills the flame graph. */
export const zoom = () => param('zoom').split('.').filter(Boolean);

/** @type {(subject: Subject) => Changes} */
export const choose = (subject) => ({function: subject.name, image: subject.image});

/** Some selectors have a menu. @type {(selector: string) => Changes} */
export function filterBy(selector) {
  const [, menu, value] = /^(event|wait|session):(.+)$/.exec(selector) ?? [];
  if (menu === 'wait') return {wait: value, event: param('event') === 'wall' ? 'wall' : 'wait', zoom: ''};
  return menu ? {[menu]: value} : {select: [...new Set([...params('select'), selector])], zoom: ''};
}

/** @param {Changes} changes */
export function address(changes) {
  const next = current();
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values].flat().filter(Boolean)) next.append(name, value);
  }
  // Whole, because the document's base is elsewhere.
  const url = new URL(location.href);
  url.search = next.toString();
  return url.href;
}

/** The changes that lead back to the first view. */
export const reset = () => Object.fromEntries([...current().keys()].filter((n) => n !== 'token').map((n) => [n, '']));

/**
 * @param {string} url
 * @param {boolean} amend Whether it takes the place of the present entry in the history.
 */
function visit(url, amend) {
  if (amend) history.replaceState(null, '', url);
  else if (url !== location.href) history.pushState(null, '', url);
  dispatchEvent(new PopStateEvent('popstate'));
}

/** @param {Changes} changes */
export const go = (changes, amend = false) => visit(address(changes), amend);

/** @type {(changes: Changes, attributes: import('./dom.js').Attributes, ...children: (Node | string)[]) => HTMLElement} */
export const link = (changes, attributes, ...children) =>
  html('a', {'href': address(changes), 'data-link': '', ...attributes}, ...children);

document.addEventListener('click', (e) => {
  const target = e.target instanceof Element && e.target.closest('a[data-link]');
  if (!(target instanceof HTMLAnchorElement) || e.ctrlKey || e.metaKey || e.shiftKey) return;
  e.preventDefault();
  visit(target.href, false);
});
