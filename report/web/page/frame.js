// The frame that holds one of pprof's pages. A new page loads out of sight and
// then takes the old one's place, so nothing flashes.

import {html} from './format.js';

export class Frame {
  #holder; #onMove; #shown; #loading;
  #key = '';
  #staleAt = 0;

  // onMove(view, search) is called when the viewer goes elsewhere inside pprof.
  constructor(holder, onMove) {
    this.#holder = holder;
    this.#onMove = onMove;
  }

  // show loads a page unless it is there already. target holds the address of
  // the profile, the view and pprof's own query; key says what the viewer chose,
  // which leaves out the passing of time in a live session.
  show(key, target) {
    const full = [key, target.view, target.search].join('\n');
    if (full !== this.#key) {
      this.#key = full;
      this.#holder.setAttribute('aria-busy', true);
      this.#load(key, target);
    } else if (target.profile !== this.#shown?.dataset.profile && this.#idle()) {
      this.#load(key, target);
    }
  }

  // #idle holds when newer samples can be shown without disturbing anyone.
  #idle() {
    const page = this.#shown?.contentDocument;
    return !this.#loading && performance.now() > this.#staleAt && !this.#holder.matches(':hover') &&
      !page?.getElementById('search')?.value && !page?.querySelector('#stack-holder, #top, #content')?.scrollTop;
  }

  #load(key, {profile, view, search}) {
    this.#loading?.remove();
    const began = performance.now();
    const frame = html('iframe', {'class': 'loading', 'title': 'Profile', 'data-profile': profile, 'src': `${profile}${view}?${search}`});
    const follow = () => {
      if (frame !== this.#shown || this.#loading || !frame.contentDocument) return;
      const {pathname, search} = frame.contentWindow.location;
      const place = [pathname.split('/').pop(), search.slice(1)];
      this.#key = [key, ...place].join('\n');
      this.#onMove(...place);
    };
    frame.addEventListener('load', () => {
      if (frame === this.#loading) {
        this.#shown?.remove();
        [this.#shown, this.#loading] = [frame, null];
        frame.classList.remove('loading');
        this.#holder.setAttribute('aria-busy', false);
        this.#staleAt = performance.now() + Math.max(5000, 20 * (performance.now() - began));
      }
      if (!frame.contentDocument) { // the server is gone; try again when it answers
        this.#key = '';
        return;
      }
      // The flame graph changes its address without loading anything.
      for (const type of ['click', 'keyup', 'popstate']) frame.contentWindow.addEventListener(type, follow);
      follow();
    });
    this.#loading = frame;
    this.#holder.append(frame);
  }
}
