// The stacks and counts of a file, unpacked from their columns.

/** @import {FileData, FileEvent} from './file.js' */

/** @typedef {{node: number, task: number, step: number, samples: number, weight: number}} Count */

/**
 * @typedef {object} Path The samples of one side with one stack in one group.
 * @property {number[]} subjects The group, then the functions from the outermost.
 * @property {number[]} frames Those of the functions, with a gap for the group.
 * @property {boolean} inlined Whether its innermost frame is inlined code that is not shown.
 * @property {number} weight
 * @property {boolean} isBase
 */

export class Stacks {
  /** @type {Map<FileEvent, Count[]>} */
  #counts = new Map();
  #parents = [0];
  /** For each subject, the first of its kind with the same name. @type {number[]} */
  #namesakes;

  /** @param {FileData} data */
  constructor(data) {
    this.data = data;
    data.nodes.up.forEach((up, before) => {
      let parent = before;
      for (let i = 0; i < up; i++) parent = this.#parents[parent];
      this.#parents.push(parent);
    });
    /** @type {Map<string, number>} */
    const first = new Map();
    this.#namesakes = data.subjects.map(({name, kind}, i) => {
      if (kind === 'group') return i;
      if (!first.has(name)) first.set(name, i);
      return first.get(name) ?? i;
    });
  }

  /** @param {FileEvent} event */
  countsOf(event) {
    const {node, task, step, samples, weight} = event.counts;
    let last = {node: 0, task: 0, step: 0, samples: 0, weight: 0};
    const counts = this.#counts.get(event) ?? node.map((further, i) => {
      const after = further === 0 && task[i] === last.task ? last.step : 0;
      last = {node: last.node + further, task: task[i], step: after + step[i], samples: samples[i], weight: weight[i]};
      return last;
    });
    this.#counts.set(event, counts);
    return counts;
  }

  /**
   * @param {Count[][]} sides The range's counts, and the baseline's.
   * @param {(count: Count) => number} groupOf
   * @param {{inlines: boolean, byName: boolean}} options
   */
  paths(sides, groupOf, {inlines, byName}) {
    const {frames, nodes} = this.data;
    /** @type {Path[]} */
    const paths = [];
    sides.forEach((counts, side) => counts.forEach((count, i) => {
      // Counts come in the order of their stacks and tasks.
      if (i > 0 && counts[i - 1].node === count.node && groupOf(counts[i - 1]) === groupOf(count)) {
        paths[paths.length - 1].weight += count.weight;
        return;
      }
      const shown = [];
      for (let node = count.node; node !== 0; node = this.#parents[node]) {
        if (inlines || !frames.inlined[nodes.frame[node - 1]]) shown.push(nodes.frame[node - 1]);
      }
      const inlined = shown[0] !== nodes.frame[count.node - 1];
      shown.push(-1);
      shown.reverse();
      const subjects = shown.map((frame) => {
        if (frame < 0) return groupOf(count);
        return byName ? this.#namesakes[frames.subject[frame]] : frames.subject[frame];
      });
      paths.push({subjects, frames: shown, inlined, weight: count.weight, isBase: side === 1});
    }));
    return paths;
  }
}
