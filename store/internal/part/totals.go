package part

import (
	"cmp"
	"math/bits"
	"slices"

	"oprof/internal/sample"
)

// The totals serve twice. A window that covers the whole part reads nothing
// else. And they rank each program's stacks from hot to cold, so that the
// counts of a slice can name a stack by its rank, which is mostly small.

// runKey identifies a run: the totals of one program for one event.
type runKey struct {
	program sample.TaskID
	event   sample.EventID
}

func compareRuns(a, b runKey) int {
	return cmp.Or(cmp.Compare(a.program, b.program), cmp.Compare(a.event, b.event))
}

// run is a range of the totals.
type run struct{ start, end int }

const (
	totalRuns = iota // program, event, length
	totalStack
	totalSamples
	totalWeight
	totalColumns
)

// sumTotals sorts totals by program, event and stack, and merges equal ones.
func sumTotals(totals []sample.Count) []sample.Count {
	slices.SortFunc(totals, func(a, b sample.Count) int {
		if a.Task != b.Task || a.Event != b.Event {
			return cmp.Or(cmp.Compare(a.Task, b.Task), cmp.Compare(a.Event, b.Event))
		}
		return cmp.Compare(a.Stack, b.Stack)
	})
	out := totals[:0]
	for _, c := range totals {
		if n := len(out) - 1; n >= 0 && out[n].Task == c.Task && out[n].Event == c.Event && out[n].Stack == c.Stack {
			out[n].Samples += c.Samples
			out[n].Weight += c.Weight
		} else {
			out = append(out, c)
		}
	}
	return out
}

// eachRun calls visit with each run of sorted totals.
func eachRun(totals []sample.Count, visit func(runKey, run)) {
	for start, end := 0, 0; start < len(totals); start = end {
		key := runKey{totals[start].Task, totals[start].Event}
		for end < len(totals) && totals[end].Task == key.program && totals[end].Event == key.event {
			end++
		}
		visit(key, run{start, end})
	}
}

// rank calls visit with the rank of each total of a run, given their samples: by the bit
// length of those, longest first, and then by stack.
func rank(samples []uint64, visit func(index, rank int)) {
	var next [66]int
	for _, n := range samples {
		next[bits.LeadingZeros64(n)+1]++
	}
	for i := 1; i < len(next); i++ {
		next[i] += next[i-1]
	}
	for i, n := range samples {
		class := bits.LeadingZeros64(n)
		visit(i, next[class])
		next[class]++
	}
}

func totalsToColumns(totals []sample.Count, events int) []column {
	cols := make([]column, totalColumns)
	periods := make([]period, events)
	eachRun(totals, func(key runKey, r run) {
		for _, v := range []uint64{uint64(key.program), uint64(key.event), uint64(r.end - r.start)} {
			cols[totalRuns].uint(v)
		}
		var last sample.StackID
		for _, c := range totals[r.start:r.end] {
			cols[totalStack].uint(uint64(c.Stack - last))
			cols[totalSamples].uint(c.Samples - 1)
			periods[key.event].put(&cols[totalWeight], c.Samples, c.Weight)
			last = c.Stack
		}
	})
	return cols
}

// eachTotals decodes the totals, and calls visit with each run's rows, whose keys are stacks.
// begin is told how many there are at most.
func (r *Reader) eachTotals(begin func(most int), visit func(runKey, *rows)) error {
	return r.decode(totalsValue, totalColumns, func(cols []cursor) bool {
		periods := make([]period, len(r.Events))
		left := min(len(cols[totalStack].data), maxRows)
		begin(left)
		var rows rows
		for runs := &cols[totalRuns]; runs.more(); {
			program, event, n := runs.uint(), runs.uint(), runs.count(&cols[totalStack])
			left -= n
			if program >= uint64(r.Programs) || event >= uint64(len(r.Events)) || left < 0 {
				return false
			}
			rows.read(n, &cols[totalSamples], &cols[totalWeight], &periods[event])
			cols[totalStack].uints(rows.keys)
			if !rows.addUpKeys(0, r.treeSize) {
				return false
			}
			visit(runKey{sample.TaskID(program), sample.EventID(event)}, &rows)
		}
		return true
	})
}

// Totals returns the sum over all slices for each event, stack and wanted program. wanted
// is as for [Reader.Counts]. It needs LoadStacks.
func (r *Reader) Totals(wanted []bool) (totals []sample.Count, err error) {
	err = r.eachTotals(func(most int) { totals = make([]sample.Count, 0, most) }, func(key runKey, rows *rows) {
		if wanted != nil && !wanted[key.program] {
			return
		}
		added := totals[len(totals):][:len(rows.keys)]
		for i, stack := range rows.keys {
			c := &added[i]
			c.Samples, c.Weight, c.Stack = rows.samples[i], rows.weights[i], sample.StackID(stack)
			c.Task, c.CPU, c.Event = key.program, sample.Dropped, key.event
		}
		totals = totals[:len(totals)+len(added)]
	})
	return totals, err
}

// ranks is what blocks of counts refer to.
type ranks struct {
	stacks []sample.StackID // each run's, by rank
	runs   map[runKey]run
	order  []keyedRun
}

type keyedRun struct {
	runKey
	run
}

func (r *Reader) loadRanks() error {
	if r.ranks != nil {
		return nil
	}
	all := &ranks{runs: map[runKey]run{}}
	err := r.eachTotals(func(most int) { all.stacks = make([]sample.StackID, 0, most) }, func(key runKey, rows *rows) {
		in := run{len(all.stacks), len(all.stacks) + len(rows.keys)}
		all.stacks, all.runs[key], all.order = all.stacks[:in.end], in, append(all.order, keyedRun{key, in})
		stacks := all.stacks[in.start:]
		rank(rows.samples, func(i, rank int) { stacks[rank] = sample.StackID(rows.keys[i]) })
	})
	if err == nil {
		r.ranks = all
	}
	return err
}
