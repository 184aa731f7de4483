package store

import (
	"slices"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// extract hands over the selected samples of one part. Its tables hold each
// task and stack once, so the batches take them as they are, and nothing is merged.
// Whole periods come from a summary where one will do, and the rest from the part itself.
func (p *partScan) extract(keep Detail, step int64, yield func(*sample.Batch) bool) {
	if p.segment.damaged(p.selectTasks(keep)) {
		return
	}
	out := &extraction{part: p, from: p.Reader, step: step, yield: yield, summed: map[*part.Slice]bool{}}
	switch {
	case p.SummaryWidth == 0 || p.detail == 0:
	case p.detail == Stacks && p.sel.coarse != nil:
		p.segment.damaged(out.addSummary())
	case p.detail&Stacks == 0 && p.HasThreadSums():
		p.segment.damaged(out.addThreadSums())
	}
	if p.any(out.takes) && !out.stopped && !p.segment.damaged(p.loadStacks()) {
		p.segment.damaged(out.addCounts())
	}
	out.emit()
}

// extraction fills batches from one part.
type extraction struct {
	part    *partScan
	from    *part.Reader // the part or its summary: what the counts refer to
	step    int64
	yield   func(*sample.Batch) bool
	stopped bool
	summed  map[*part.Slice]bool // the slices that a summary has answered for

	slices []sample.Slice
	counts int // in all but the last of them
	// The counts of the last slice are in one of these.
	sum   sample.Sum
	tally *part.Tally
}

func (x *extraction) takes(s *part.Slice) bool { return x.part.sel.takes(s) && !x.summed[s] }

// addCounts adds the slices that no summary has answered for.
func (x *extraction) addCounts() (err error) {
	p := x.part
	if len(x.summed) == 0 && p.totalsSuffice(x.step) {
		return x.addTotals(p.wanted)
	}
	if p.detail == Stacks {
		if x.tally, err = p.NewTally(); err != nil {
			return err
		}
	}
	for _, b := range p.blocks {
		switch {
		case x.stopped:
		case p.detail == 0 || !x.needsCounts(b):
			for i := range b.Slices {
				if s := &b.Slices[i]; x.enterIfTaken(s) && p.detail == 0 {
					x.add(s.Counts)
				}
			}
		case x.tally != nil:
			p.segment.damaged(x.tally.Add(b, p.wanted, x.enterIfTaken))
		default:
			p.segment.damaged(p.Counts(b, p.wanted, func(s *part.Slice, counts []sample.Count) {
				if x.enterIfTaken(s) {
					x.add(counts)
				}
			}))
		}
	}
	return nil
}

// needsCounts reports whether a block may hold a selected count, by its slices' sums.
func (x *extraction) needsCounts(b part.Block) bool {
	p := x.part
	byProgram := p.wanted != nil && p.detail&Threads == 0
	for i := range b.Slices {
		s := &b.Slices[i]
		if x.takes(s) && slices.ContainsFunc(s.Counts, func(c sample.Count) bool { return !byProgram || p.wanted[c.Task] }) {
			return true
		}
	}
	return false
}

func (x *extraction) enterIfTaken(s *part.Slice) bool {
	taken := x.takes(s)
	if taken {
		x.enter(s)
	}
	return taken
}

// enter adds the time and the ledgers of a slice, whose counts come next.
func (x *extraction) enter(s *part.Slice) {
	if len(x.sum.Counts) >= maxBatchCounts {
		x.emit()
	}
	if !joinsLast(x.slices, s, x.step) {
		x.endSlice()
		if x.counts >= maxBatchCounts {
			x.emit()
		}
		x.slices = append(x.slices, sample.Slice{})
	}
	into := coverLast(x.slices, s, x.step)
	for i := range s.Ledgers {
		into.Ledger(s.Ledgers[i].Event).Add(&s.Ledgers[i])
	}
}

// add adds the selected counts to the last slice, with the detail that is kept.
func (x *extraction) add(counts []sample.Count) {
	p := x.part
	for c := range p.selected(counts) {
		kept := *c
		if p.keep&Stacks == 0 {
			kept.Stack = sample.NoStack
		}
		if p.keep&Threads == 0 {
			kept.Task = p.ProgramOf(c.Task)
		}
		if p.keep&CPUs == 0 {
			kept.CPU = sample.Dropped
		}
		x.sum.Add(&kept)
	}
}

// addTotals answers for the whole part, in one slice.
func (x *extraction) addTotals(wanted []bool) error {
	totals, err := x.from.Totals(wanted)
	if err != nil {
		return err
	}
	for s := range x.part.slices {
		x.enter(s)
		x.summed[s] = true
	}
	x.slices[0].Counts = totals
	return nil
}

func (x *extraction) endSlice() {
	if len(x.slices) == 0 {
		return
	}
	last := &x.slices[len(x.slices)-1]
	switch {
	case last.Counts != nil:
		return
	case x.tally != nil:
		last.Counts = x.tally.Take(x.step == 0)
	default:
		last.Counts = slices.Clone(x.sum.Counts)
		x.sum.Reset()
	}
	x.counts += len(last.Counts)
}

func (x *extraction) emit() {
	x.endSlice()
	if len(x.slices) > 0 && !x.stopped {
		slices.SortStableFunc(x.slices, byStart)
		b, err := x.from.Extract(x.slices)
		x.part.segment.damaged(err)
		x.stopped = !x.yield(b)
	}
	x.slices, x.counts = nil, 0
}
