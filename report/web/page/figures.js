// A profile's weights as figures: amounts and shares, or in a comparison rates and their change.

/** @import {Figures, Profile, Side} from './types.js' */
import {html, tooltipRow} from './dom.js';
import {amount, integer} from './format.js';

/** @typedef {'self' | 'total'} Which */

export class Scale {
  #profile;

  /** @param {Profile} profile */
  constructor(profile) {
    this.#profile = profile;
    this.comparing = Boolean(profile.base);
    this.rateUnit = {cpu: 'CPUs', threads: 'threads', count: `${profile.event}/s`}[profile.measure];
  }

  /** @param {number} weight */
  amount(weight) {
    const {unit} = this.#profile;
    if (unit === 'bytes') return `${amount(weight)}B`;
    if (unit !== 'nanoseconds') return integer(weight);
    if (weight >= 1e12) return `${integer(weight / 1e9)} s`;
    return weight >= 1e9 ? `${(weight / 1e9).toFixed(2)} s` : `${amount(weight / 1e6)} ms`;
  }

  /** @param {number} weight */
  share(weight) { return weight / (this.#profile.range.weight || 1); }

  /** @param {number} weight */
  percent(weight) { return `${(100 * this.share(weight)).toFixed(2)}%`; }

  /** Per second sampled. @type {(weight: number, side: Side | undefined) => number} */
  rate(weight, side) {
    return side?.seconds ? weight / side.seconds / (this.#profile.measure === 'count' ? 1 : 1e9) : 0;
  }

  /** The rates of the baseline and the range. @type {(figures: Figures, which: Which) => [number, number]} */
  rates(figures, which) {
    const before = (which === 'self' ? figures.baseSelf : figures.baseTotal) ?? 0;
    return [this.rate(before, this.#profile.base), this.rate(figures[which], this.#profile.range)];
  }

  /** What a box's width goes by. With both sides in it, what has gone still shows. @param {Figures} figures */
  size(figures, /** @type {Which} */ which = 'total') {
    if (!this.comparing) return figures[which];
    const [before, after] = this.rates(figures, which);
    return before + after;
  }

  /**
   * Whether a change is under three standard deviations, taking samples as Poisson counts.
   * @type {(figures: Figures, which: Which) => boolean}
   */
  isNoise(figures, which) {
    const {base, range} = this.#profile;
    const [before, after] = this.rates(figures, which);
    const ofOneSample = (/** @type {Side | undefined} */ side) =>
      side?.samples ? this.rate(side.weight / side.samples, side) : 0;
    const [coarseBefore, coarseAfter] = [ofOneSample(base), ofOneSample(range)];
    const variance = before * (coarseAfter || coarseBefore) + after * (coarseBefore || coarseAfter);
    return Math.abs(after - before) <= 3 * Math.sqrt(variance);
  }

  /** The class that colours a change. @type {(figures: Figures, which: Which) => string} */
  trend(figures, which) {
    if (this.isNoise(figures, which)) return 'same';
    const [before, after] = this.rates(figures, which);
    const strength = Math.ceil(3 * Math.abs(after - before) / Math.max(before, after));
    return `${after > before ? 'grew' : 'shrank'} by${Math.min(3, strength)}`;
  }

  /** @type {(figures: Figures, which: Which) => string} */
  change(figures, which) {
    const [before, after] = this.rates(figures, which);
    return `${after < before ? '−' : '+'}${rateText(Math.abs(after - before))}`;
  }

  /** The titles of the two cells of a figure. @param {string} name */
  titles(name) { return this.comparing ? [`${name}, before → after`, `${name} change`] : [name, `${name} %`]; }

  /** @type {(figures: Figures, which: Which) => HTMLElement[]} */
  cells(figures, which) {
    const weight = figures[which];
    if (this.size(figures, which) === 0) return [html('td', {class: 'detail'}), html('td', {class: which})];
    const bar = html('span', {class: 'meter'});
    if (!this.comparing) {
      bar.style.width = `${100 * this.share(weight)}%`;
      return [
        html('td', {class: 'detail'}, html('data', {class: which, value: weight}, this.amount(weight))),
        html('td', {class: `figure ${which}`}, bar, this.percent(weight)),
      ];
    }
    const [before, after] = this.rates(figures, which);
    const whole = Math.max(...this.rates(this.whole, 'total'));
    bar.style.width = `${100 * Math.abs(after - before) / whole}%`;
    const noise = this.isNoise(figures, which);
    return [
      html('td', {class: 'detail'},
          html('data', {class: `base-${which}`, value: before}, rateText(before)), ' → ',
          html('data', {class: which, value: after}, rateText(after))),
      html('td', {class: `figure ${which} ${this.trend(figures, which)}`, title: noise ? 'Within noise' : undefined},
          bar, (noise ? '~ ' : '') + this.change(figures, which)),
    ];
  }

  /** @type {(figures: Figures, which: Which) => string} */
  describe(figures, which) {
    if (!this.comparing) return `${this.amount(figures[which])}, ${this.percent(figures[which])}`;
    const [before, after] = this.rates(figures, which).map(rateText);
    const noise = this.isNoise(figures, which) ? ', within noise' : '';
    return `${before} → ${after} ${this.rateUnit} (${this.change(figures, which)}${noise})`;
  }

  /** @param {Figures} figures */
  tooltipRows(figures) {
    return [tooltipRow('Total', this.describe(figures, 'total')), tooltipRow('Self', this.describe(figures, 'self'))];
  }

  /** The figures of the whole selection. @returns {Figures} */
  get whole() { return {self: 0, total: this.#profile.range.weight, baseTotal: this.#profile.base?.weight}; }
}

/** @param {number} rate */
export function rateText(rate) {
  if (rate >= 1000) return amount(rate);
  if (rate > 0 && rate < 0.001) return rate.toFixed(Math.ceil(-Math.log10(rate)));
  return rate.toFixed(rate >= 100 ? 1 : 3);
}
