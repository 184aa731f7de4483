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

// rank calls visit with the rank of each total of a run: by the bit length of
// its samples, longest first, and then by stack.
func rank(totals []sample.Count, visit func(index, rank int)) {
	var next [66]int
	for i := range totals {
		next[bits.LeadingZeros64(totals[i].Samples)+1]++
	}
	for i := 1; i < len(next); i++ {
		next[i] += next[i-1]
	}
	for i := range totals {
		class := bits.LeadingZeros64(totals[i].Samples)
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

// LoadTotals fills Totals.
func (r *Reader) LoadTotals() error {
	stacks := uint64(len(r.nodes))
	if stacks == 0 {
		stacks = maxRows
	}
	return r.decode(totalsValue, totalColumns, func(cols []cursor) bool {
		periods := make([]period, len(r.Events))
		totals := make([]sample.Count, 0, min(len(cols[totalWeight].data), len(cols[totalStack].data), maxRows))
		for runs := &cols[totalRuns]; runs.more(); {
			program, event, n := runs.uint(), runs.uint(), runs.count(&cols[totalStack])
			if program >= uint64(r.Programs) || event >= uint64(len(r.Events)) || len(totals)+n > maxRows {
				return false
			}
			var stack uint64
			for range n {
				stack += cols[totalStack].uint()
				if stack >= stacks {
					return false
				}
				samples := cols[totalSamples].uint() + 1
				totals = append(totals, sample.Count{
					Samples: samples, Weight: periods[event].get(&cols[totalWeight], samples),
					Task: sample.TaskID(program), Stack: sample.StackID(stack),
					CPU: sample.Dropped, Event: sample.EventID(event),
				})
			}
		}
		r.Totals = totals
		return true
	})
}

// loadRanks derives from Totals what a block of counts refers to.
func (r *Reader) loadRanks() {
	if r.runs != nil {
		return
	}
	r.runs, r.ranked = map[runKey]run{}, make([]uint32, len(r.Totals))
	eachRun(r.Totals, func(key runKey, run run) {
		r.runs[key] = run
		rank(r.Totals[run.start:run.end], func(i, rank int) { r.ranked[run.start+rank] = uint32(run.start + i) })
	})
}
