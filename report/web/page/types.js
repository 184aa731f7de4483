// What the page is told, by the server (report/web) or from a file's own data (file.js).
// Times are Unix seconds. Weights are in the event's unit.

/** @typedef {[number, number]} Span From the first time until just before the second. */

/**
 * @typedef {object} Chart The timeline, and what the menus offer.
 * @property {string} version Changes whenever the rest may have.
 * @property {string} host
 * @property {'live' | 'paused' | ''} state
 * @property {number} behind For how many seconds a live session had been sampled beyond `end`.
 * @property {string} empty Why there is nothing to show at all.
 * @property {string[]} notes
 * @property {string[]} scope The selectors that the command was given.
 * @property {string} session
 * @property {string[]} sessions
 * @property {string} event
 * @property {string[]} events
 * @property {string} group
 * @property {string[]} groups
 * @property {string[]} waits The kinds of waiting, if it was recorded.
 * @property {boolean} timeless The samples have no times.
 * @property {number} first
 * @property {number} end
 * @property {string} last
 * @property {number} since
 * @property {number} until
 * @property {number} step
 * @property {Lane[]} lanes
 */

/**
 * @typedef {object} Lane One event over time. Each list has a figure for every step.
 * @property {string} event Empty for one that was only counted.
 * @property {string} title
 * @property {Layer[]} layers
 * @property {number[]} observed Seconds.
 * @property {number[]} lost
 */

/**
 * @typedef {object} Layer A group's rate, or with `others` that of so many more groups.
 * @property {string} name
 * @property {string} label
 * @property {string} selector
 * @property {number} others
 * @property {number[]} values
 */

/**
 * @typedef {object} Subject A function, or a group of samples such as a program.
 * @property {string} id Stands for it in the address.
 * @property {string} name
 * @property {string} label A short name.
 * @property {string} image
 * @property {string} kind Its language, or 'group'.
 * @property {string} [selector] Selects a group.
 */

/** @typedef {{self: number, total: number, baseSelf?: number, baseTotal?: number}} Figures */
/** @typedef {Subject & Figures} Row */
/** @typedef {{rows: Row[], count: number}} Table The first of `count` rows. */
/** @typedef {Figures & {subject: number, children?: Box[], omitted?: number}} Box */

/**
 * @typedef {object} Flame
 * @property {Subject[]} subjects What boxes refer to. The first is the whole selection.
 * @property {number[]} path The subjects from the whole selection down to `root`.
 * @property {Box} root
 */

/** @typedef {Figures & {number: number, text?: string}} Line */
/** @typedef {{path: string, notes: string[], lines: Line[]}} SourceFile */
/** @typedef {{headline: string, details: string[], path: string, address: Record<string, string>}} Cause */
/** @typedef {{range: Span, base: Span, causes: Cause[]}} Stretch */

/**
 * @typedef {object} Side A range, or its baseline.
 * @property {number} since
 * @property {number} until
 * @property {number} seconds For how long it was sampled.
 * @property {number} samples
 * @property {number} weight
 */

/**
 * @typedef {object} Profile One view of a range. It has the part that was asked for.
 * @property {string} empty Why there is nothing to show.
 * @property {string[]} notes
 * @property {string} event
 * @property {string} unit
 * @property {'cpu' | 'threads' | 'count'} measure
 * @property {Side} range
 * @property {Side} [base]
 * @property {Figures & {count: number}} [found] The functions that match the search.
 * @property {Row} [chosen] The function that the address names, if it has samples.
 * @property {Flame} [flame]
 * @property {Table} [table]
 * @property {Table} [callers]
 * @property {Table} [callees]
 * @property {SourceFile[]} [files]
 * @property {Stretch[]} [stretches]
 */

/**
 * @typedef {object} Backend
 * @property {boolean} served Whether there is a server, for downloads, `why` and any selector.
 * @property {string[]} contents What a file says of itself.
 * @property {(query: URLSearchParams, signal: AbortSignal) => Promise<Chart | null>} chart
 *     Gives null if the query's `known` version still holds.
 * @property {(query: URLSearchParams, signal: AbortSignal) => Promise<Profile>} profile
 */

export {};
