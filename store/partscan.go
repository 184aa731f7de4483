package store

import (
	"iter"
	"math"
	"slices"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// partScan reads the selected counts of one part, and merges them into a batch.
// It decodes no more than the selection and the detail call for. Damage is
// noted in the part's segment, and costs only what depends on the damaged value.
type partScan struct {
	*part.Reader
	segment *segmentFile
	blocks  []part.Block
	sel     *selection
	keep    Detail
	wanted  []bool // by task; nil for all
	// detail is what must be read: what is kept or filtered by, if the part has it.
	// Without any, the slices' sums by program will do, and no block of counts is read.
	detail Detail
	merger *sample.Merger
}

// openPart reads a part's head, programs and slices. Like [partScan.load], it
// changes nothing that another part shares, and may run beside any other work.
func openPart(ref partRef, sel *selection) (*partScan, error) {
	r, err := ref.open()
	if err != nil {
		return nil, err
	}
	if err := r.LoadPrograms(); err != nil {
		return nil, err
	}
	blocks, err := r.Blocks()
	if err != nil {
		return nil, err
	}
	return &partScan{Reader: r, segment: ref.segment, blocks: blocks, sel: sel}, nil
}

// loadPart opens a part, and loads it if the selection takes any of its slices.
func loadPart(ref partRef, sel *selection, keep Detail) (*partScan, error) {
	p, err := openPart(ref, sel)
	if err != nil || !p.any(sel.takes) {
		return p, err
	}
	return p, p.load(keep)
}

// slices yields every slice of the part, with its summary.
func (p *partScan) slices(yield func(*part.Slice) bool) {
	for _, b := range p.blocks {
		for i := range b.Slices {
			if !yield(&b.Slices[i]) {
				return
			}
		}
	}
}

// any reports whether f holds for some slice.
func (p *partScan) any(f func(*part.Slice) bool) bool {
	for s := range p.slices {
		if f(s) {
			return true
		}
	}
	return false
}

// all reports whether f holds for every slice.
func (p *partScan) all(f func(*part.Slice) bool) bool {
	return !p.any(func(s *part.Slice) bool { return !f(s) })
}

// load decodes the tables that it takes to give the detail in keep.
func (p *partScan) load(keep Detail) error {
	if err := p.selectTasks(keep); err != nil {
		return err
	}
	return p.loadStacks()
}

// selectTasks sets keep, wanted and detail.
func (p *partScan) selectTasks(keep Detail) error {
	p.keep, p.detail = keep, keep|p.sel.need
	if p.detail&Threads != 0 {
		if err := p.LoadThreads(); err != nil {
			return err
		}
	}
	if p.sel.tasks != nil {
		p.wanted = make([]bool, len(p.Tasks))
		for i := range p.Tasks {
			p.wanted[i] = p.sel.tasks(&p.Tasks[i])
		}
	}
	switch {
	case p.wanted != nil && !slices.Contains(p.wanted, true):
		p.detail = 0
	case p.all(rolledUp) && (p.detail&Threads == 0 || p.detail&Stacks == 0 || !p.HasIDs()):
		p.detail &= Stacks
	}
	return nil
}

func (p *partScan) loadStacks() error {
	if p.detail&Stacks == 0 {
		return nil
	}
	return p.LoadStacks()
}

// totalsSuffice reports whether the part's totals hold the selected counts, at a given step.
func (p *partScan) totalsSuffice(step int64) bool {
	inOneSlice := step == 0 || alignDown(p.Start, step) == alignDown(p.End-1, step)
	return p.detail == Stacks && inOneSlice && p.all(p.sel.takes)
}

// read calls visit with each selected slice of a block, and its counts.
func (p *partScan) read(b part.Block, visit func(*part.Slice, []sample.Count)) {
	visitTaken := func(s *part.Slice, counts []sample.Count) {
		if p.sel.takes(s) {
			visit(s, counts)
		}
	}
	if p.detail == 0 {
		for i := range b.Slices {
			visitTaken(&b.Slices[i], b.Slices[i].Counts)
		}
	} else if slices.ContainsFunc(b.Slices, func(s part.Slice) bool { return p.sel.takes(&s) }) {
		p.segment.damaged(p.Counts(b, p.wanted, visitTaken))
	}
}

// mergeInto directs addCounts, addLedgers and addNames to a batch.
func (p *partScan) mergeInto(b *sample.Builder) {
	from := &sample.Batch{Events: p.Events, Images: p.Images, Tasks: p.Tasks, Numbered: p.Stacks()}
	keep := sample.Keep{Stacks: from.Numbered != nil, Threads: p.keep&Threads != 0, CPUs: p.keep&CPUs != 0}
	p.merger = sample.NewMerger(b, from, keep)
	for id := range p.Events {
		p.merger.Event(sample.EventID(id)) // so that they keep their order
	}
}

// selected yields the counts that pass the filters.
func (p *partScan) selected(counts []sample.Count) iter.Seq[*sample.Count] {
	return func(yield func(*sample.Count) bool) {
		cpu, cpuWanted := int32(math.MinInt32), p.sel.cpus == nil
		for i := range counts {
			c := &counts[i]
			if p.sel.cpus != nil && c.CPU != cpu {
				cpu, cpuWanted = c.CPU, p.sel.cpus[c.CPU]
			}
			if cpuWanted && (p.wanted == nil || p.wanted[c.Task]) && !yield(c) {
				return
			}
		}
	}
}

// addCounts adds the selected counts to sum.
func (p *partScan) addCounts(sum *sample.Sum, counts []sample.Count) {
	for c := range p.selected(counts) {
		p.merger.AddCount(sum, c)
	}
}

func (p *partScan) addLedgers(into *sample.Slice, s *part.Slice) {
	for i := range s.Ledgers {
		p.merger.AddLedger(into, &s.Ledgers[i])
	}
}

// addNames gives the batch the names of the frames that it took from here.
func (p *partScan) addNames() {
	if p.detail&p.keep&Stacks != 0 {
		p.segment.damaged(p.Names(p.merger.Merged, p.merger.AddName))
	}
}
