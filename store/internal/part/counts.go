package part

import (
	"cmp"
	"errors"
	"slices"

	"oprof/internal/sample"
)

// The counts of a slice are stored in groups, one for each thread, event and
// CPU. A group lists its stacks by rank, in order, as gaps.

const (
	countGroups = iota // of each slice
	groupThread
	groupEvent
	groupCPU
	groupSize
	countFirstRank
	countRankGap
	countSamples
	countWeight
	countColumns
)

// A block ends once it holds this much, which bounds what is decoded in vain
// at the edges of a window, and what one damaged byte can cost.
const (
	blockCounts = 32 << 10
	blockSlices = 1 << 10
)

type groupKey struct {
	thread uint32
	cpu    int32
	event  sample.EventID
}

// blockWriter fills one block of counts after another.
type blockWriter struct {
	cols           [countColumns]column
	periods        []period
	counts, slices int

	// Scratch space for one slice.
	numbers map[groupKey]uint32
	groups  []countGroup
	groupOf []uint32
	ranked  []uint64 // by group: a count's rank above its index
	sums    []sample.Count
}

type countGroup struct {
	groupKey
	program   sample.TaskID
	run       *runTable
	size, end uint32
}

var errNotInTotals = errors.New("a count is missing from the totals")

// putCounts adds a slice's counts to the block, and returns their summary.
func (e *Encoder) putCounts(counts []sample.Count) ([]sample.Count, error) {
	w := &e.block
	if err := e.groupCounts(counts); err != nil {
		return nil, err
	}
	w.cols[countGroups].uint(uint64(len(w.groups)))
	w.sums = w.sums[:0]
	var thread uint32
	for _, g := range w.groups {
		w.cols[groupThread].uint(uint64(g.thread - thread))
		w.cols[groupEvent].uint(uint64(g.event))
		w.cols[groupCPU].int(int64(g.cpu))
		w.cols[groupSize].uint(uint64(g.size))
		thread = g.thread
		ranked := w.ranked[g.end-g.size : g.end]
		slices.Sort(ranked)
		sum := sample.Count{Task: g.program, Event: g.event}
		ranks, last := &w.cols[countFirstRank], uint64(0)
		for _, entry := range ranked {
			c := &counts[uint32(entry)]
			ranks.uint(entry>>32 - last)
			ranks, last = &w.cols[countRankGap], entry>>32
			w.cols[countSamples].uint(c.Samples - 1)
			w.periods[g.event].put(&w.cols[countWeight], c.Samples, c.Weight)
			sum.Samples += c.Samples
			sum.Weight += c.Weight
		}
		w.sums = append(w.sums, sum)
		if e.summary != nil {
			e.summary.addGroup(g.groupKey, &sum)
		}
	}
	w.counts += len(counts)
	w.slices++
	return sumTotals(w.sums), nil
}

// groupCounts fills the block's groups, in order, and their ranks, unsorted.
func (e *Encoder) groupCounts(counts []sample.Count) error {
	w := &e.block
	clear(w.numbers)
	w.groups, w.groupOf = w.groups[:0], w.groupOf[:0]
	var number uint32
	for i := range counts {
		c := &counts[i]
		thread, ok := e.thread(c.Task)
		if !ok {
			return errNotInTotals
		}
		if key := (groupKey{thread, c.CPU, c.Event}); i == 0 || key != w.groups[number].groupKey {
			number, ok = w.numbers[key]
			if !ok {
				number = uint32(len(w.groups))
				w.numbers[key] = number
				g := countGroup{groupKey: key, program: e.threads[thread].program}
				g.run = e.runs[runKey{g.program, g.event}]
				if g.run == nil {
					return errNotInTotals
				}
				w.groups = append(w.groups, g)
			}
		}
		w.groups[number].size++
		w.groupOf = append(w.groupOf, number)
	}
	for i := 1; i < len(w.groups); i++ {
		w.groups[i].end = w.groups[i-1].end + w.groups[i-1].size
	}
	w.ranked = slices.Grow(w.ranked[:0], len(counts))[:len(counts)]
	for i := range counts {
		g := &w.groups[w.groupOf[i]]
		slot := g.run.slot(counts[i].Stack)
		if slot.stack == 0 {
			return errNotInTotals
		}
		w.ranked[g.end] = uint64(slot.rank)<<32 | uint64(i)
		g.end++
		if e.summary != nil {
			e.summary.addCount(slot.summary, &counts[i])
		}
	}
	slices.SortFunc(w.groups, func(a, b countGroup) int {
		return cmp.Or(cmp.Compare(a.thread, b.thread), cmp.Compare(a.event, b.event), cmp.Compare(a.cpu, b.cpu))
	})
	return nil
}
