package part

import (
	"math/bits"
	"slices"

	"oprof/internal/sample"
)

// rows is the counts of one group, or some totals, by column.
type rows struct {
	samples, weights []uint64
	keys             []uint64 // for a group, indexes into ranks.stacks
}

// read reads the figures of n rows, and makes room for their keys.
func (r *rows) read(n int, samples, weights *cursor, period *period) {
	if cap(r.keys) < n {
		*r = rows{make([]uint64, 2*n), make([]uint64, 2*n), make([]uint64, 2*n)}
	}
	r.samples, r.weights, r.keys = r.samples[:n], r.weights[:n], r.keys[:n]
	samples.uints(r.samples)
	weights.uints(r.weights)
	for i := range r.samples {
		r.samples[i]++
		r.weights[i] = period.weigh(r.weights[i], r.samples[i])
	}
}

// addUpKeys turns gaps into keys that count from first. It returns false if one reaches end.
func (r *rows) addUpKeys(first, end int) bool {
	key := uint64(first)
	for i, gap := range r.keys {
		key += gap
		if key >= uint64(end) || key < gap {
			return false
		}
		r.keys[i] = key
	}
	return true
}

// readRanks reads the keys of a group.
func (r *rows) readRanks(cols []cursor, in run) bool {
	if len(r.keys) > 0 {
		r.keys[0] = cols[countFirstRank].uint()
		cols[countRankGap].uints(r.keys[1:])
	}
	return r.addUpKeys(in.start, in.end)
}

// Counts calls visit with each slice of a block and its real counts, which
// are good until visit returns. They belong to threads after LoadThreads, and
// to programs otherwise. Those of a task for which wanted is false are left
// out. They have stacks only after LoadStacks.
func (r *Reader) Counts(b Block, wanted []bool, visit func(*Slice, []sample.Count)) error {
	r.counts = r.counts[:0]
	return r.eachGroup(b, wanted, func(_ *Slice, c sample.Count, rows *rows) {
		if r.ranks == nil {
			for i, samples := range rows.samples {
				c.Samples, c.Weight = c.Samples+samples, c.Weight+rows.weights[i]
			}
			r.counts = append(r.counts, c)
			return
		}
		for i, rank := range rows.keys {
			c.Samples, c.Weight, c.Stack = rows.samples[i], rows.weights[i], r.ranks.stacks[rank]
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
	reader *Reader
	// These are by index into ranks.stacks. touched has a bit for each.
	sums    []struct{ samples, weight uint64 }
	touched []uint64
}

// NewTally returns an empty tally. It needs LoadStacks.
func (r *Reader) NewTally() (*Tally, error) {
	if err := r.loadRanks(); err != nil {
		return nil, err
	}
	n := len(r.ranks.stacks)
	t := &Tally{reader: r, sums: make([]struct{ samples, weight uint64 }, n), touched: make([]uint64, n/64+1)}
	clear(t.sums[:min(n, 1<<17)]) // a new page that is read before it is written faults twice
	return t, nil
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
	return t.reader.eachGroup(b, wanted, func(s *Slice, _ sample.Count, rows *rows) {
		ask(s)
		if !taken {
			return
		}
		for i, rank := range rows.keys {
			sum := &t.sums[rank]
			sum.samples += rows.samples[i]
			sum.weight += rows.weights[i]
			t.touched[rank/64] |= 1 << (rank % 64)
		}
	}, ask)
}

// Take returns the counts, and empties the tally. With inOrder they come in the
// order of the totals, in which they are quickest to merge with those of other parts.
func (t *Tally) Take(inOrder bool) []sample.Count {
	size := 0
	for _, word := range t.touched {
		size += bits.OnesCount64(word)
	}
	counts, ranks := make([]sample.Count, 0, size), t.reader.ranks
	runs := ranks.order
	var entries []uint64 // of runs[0]: a stack above its index
	endRun := func() {
		if inOrder {
			slices.Sort(entries)
		}
		for _, entry := range entries {
			counts = counts[:len(counts)+1]
			c, sum := &counts[len(counts)-1], &t.sums[uint32(entry)]
			c.Task, c.Event, c.CPU, c.Stack = runs[0].program, runs[0].event, sample.Dropped, sample.StackID(entry>>32)
			c.Samples, c.Weight, sum.samples, sum.weight = sum.samples, sum.weight, 0, 0
		}
		entries = entries[:0]
	}
	for i, word := range t.touched {
		for ; word != 0; word &= word - 1 {
			index := 64*i + bits.TrailingZeros64(word)
			for ; index >= runs[0].end; runs = runs[1:] {
				endRun()
			}
			entries = append(entries, uint64(ranks.stacks[index])<<32|uint64(index))
		}
	}
	endRun()
	clear(t.touched)
	return counts
}

// eachGroup calls visit with the task, event and CPU and the rows of each wanted group
// in a block, and end after each slice. The rows have keys only after LoadStacks.
func (r *Reader) eachGroup(b Block, wanted []bool, visit func(*Slice, sample.Count, *rows), end func(*Slice)) error {
	if err := r.loadThreadTable(); err != nil {
		return err
	}
	unread := []int{countFirstRank, countRankGap}
	if r.treeSize > 0 {
		unread = nil
		if err := r.loadRanks(); err != nil {
			return err
		}
	}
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
				r.rows.read(size, &cols[countSamples], &cols[countWeight], &periods[event])
				if r.ranks != nil && !r.rows.readRanks(cols, r.ranks.runs[runKey{r.threads[thread].program, c.Event}]) {
					return false
				}
				if wanted == nil || wanted[c.Task] {
					visit(&b.Slices[i], c, &r.rows)
				}
			}
			end(&b.Slices[i])
		}
		return true
	}, unread...)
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
