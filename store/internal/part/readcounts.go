package part

import (
	"slices"

	"oprof/internal/sample"
)

// entry is a count within its group.
type entry struct {
	samples, weight uint64
	rank            int // an index into Reader.ranked
}

// Counts calls visit with each slice of a block and its real counts, which
// are good until visit returns. They belong to threads after LoadThreads, and
// to programs otherwise. Those of a task for which wanted is false are left
// out. It needs LoadTotals.
func (r *Reader) Counts(b Block, wanted []bool, visit func(*Slice, []sample.Count)) error {
	r.counts = r.counts[:0]
	return r.eachGroup(b, wanted, func(_ *Slice, c sample.Count, entries []entry) {
		for _, e := range entries {
			c.Samples, c.Weight, c.Stack = e.samples, e.weight, r.Totals[r.ranked[e.rank]].Stack
			r.counts = append(r.counts, c)
		}
	}, func(s *Slice) {
		visit(s, r.counts)
		r.counts = r.counts[:0]
	})
}

// Tally adds up a part's counts by program, event and stack. It takes a third of
// the time of a [sample.Sum], as the format has already numbered them.
type Tally struct {
	reader  *Reader
	sums    []struct{ samples, weight uint64 } // parallel to Reader.ranked
	touched []uint32
}

// NewTally returns an empty tally. It needs LoadTotals.
func (r *Reader) NewTally() *Tally {
	return &Tally{reader: r, sums: make([]struct{ samples, weight uint64 }, len(r.Totals))}
}

// Add goes through the slices of a block, and adds the counts of those for which
// enter returns true. wanted is as for [Reader.Counts].
func (t *Tally) Add(b Block, wanted []bool, enter func(*Slice) bool) error {
	var asked *Slice
	var taken bool
	ask := func(s *Slice) {
		if s != asked {
			asked, taken = s, enter(s)
		}
	}
	return t.reader.eachGroup(b, wanted, func(s *Slice, _ sample.Count, entries []entry) {
		ask(s)
		if !taken {
			return
		}
		for _, e := range entries {
			sum := &t.sums[e.rank]
			if sum.samples == 0 {
				t.touched = append(t.touched, uint32(e.rank))
			}
			sum.samples += e.samples
			sum.weight += e.weight
		}
	}, ask)
}

// Take returns the counts, and empties the tally.
func (t *Tally) Take() []sample.Count {
	counts := make([]sample.Count, len(t.touched))
	for i, rank := range t.touched {
		c, sum := &counts[i], &t.sums[rank]
		*c = t.reader.Totals[t.reader.ranked[rank]]
		c.Samples, c.Weight, sum.samples, sum.weight = sum.samples, sum.weight, 0, 0
	}
	t.touched = t.touched[:0]
	return counts
}

// eachGroup calls visit with the task, event and CPU and the entries of each
// wanted group in a block, and end after each slice.
func (r *Reader) eachGroup(b Block, wanted []bool, visit func(*Slice, sample.Count, []entry), end func(*Slice)) error {
	if err := r.loadThreadTable(); err != nil {
		return err
	}
	r.loadRanks()
	return r.decode(blockName(b.number), countColumns, func(cols []cursor) bool {
		periods := make([]period, len(r.Events))
		for i := range b.Slices {
			var thread uint64
			var counts int
			for range cols[countGroups].count(&cols[groupThread]) {
				thread += cols[groupThread].uint()
				event, cpu := cols[groupEvent].uint(), cols[groupCPU].int()
				size := cols[groupSize].count(&cols[countSamples])
				counts += size
				if thread >= uint64(len(r.threads)) || event >= uint64(len(r.Events)) || counts > maxRows {
					return false
				}
				c := sample.Count{Task: r.taskOf(thread), CPU: int32(cpu), Event: sample.EventID(event)}
				r.entries = slices.Grow(r.entries[:0], size)[:size]
				if !decodeEntries(r.entries, cols, r.runs[runKey{r.threads[thread].program, c.Event}], &periods[event]) {
					return false
				}
				if wanted == nil || wanted[c.Task] {
					visit(&b.Slices[i], c, r.entries)
				}
			}
			end(&b.Slices[i])
		}
		return true
	})
}

func decodeEntries(entries []entry, cols []cursor, r run, period *period) bool {
	ranks, rank := &cols[countFirstRank], uint64(0)
	gaps, samples, weights := &cols[countRankGap], &cols[countSamples], &cols[countWeight]
	for i := range entries {
		rank += ranks.uint()
		if rank >= uint64(r.end-r.start) {
			return false
		}
		ranks = gaps
		n := samples.uint() + 1
		entries[i] = entry{n, period.get(weights, n), r.start + int(rank)}
	}
	return true
}

// taskOf returns the task of a thread: its own after LoadThreads, and otherwise its program.
func (r *Reader) taskOf(thread uint64) sample.TaskID {
	if len(r.Tasks) > r.Programs {
		return sample.TaskID(uint64(r.Programs) + thread)
	}
	return r.threads[thread].program
}

// ProgramOf returns the program of a task.
func (r *Reader) ProgramOf(task sample.TaskID) sample.TaskID {
	if int(task) < r.Programs {
		return task
	}
	return r.threads[int(task)-r.Programs].program
}
