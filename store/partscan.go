package store

import (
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
	// summaries is set when the slices' summaries hold all that is wanted, so
	// that no block of counts is read.
	summaries bool
	merger    *sample.Merger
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
	p.keep = keep
	detail := keep | p.sel.need
	if detail&Threads != 0 {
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
	nothingWanted := p.wanted != nil && !slices.Contains(p.wanted, true)
	p.summaries = detail == 0 || nothingWanted || detail&Stacks == 0 && p.all(rolledUp)
	if p.summaries || p.Totals != nil {
		return nil
	}
	if keep&Stacks != 0 {
		if err := p.LoadStacks(); err != nil {
			return err
		}
	}
	return p.LoadTotals()
}

// totalsSuffice reports whether the part's totals hold the selected counts.
func (p *partScan) totalsSuffice() bool {
	return p.keep|p.sel.need == Stacks && p.all(p.sel.takes)
}

// read calls visit with each selected slice of a block, and its counts.
func (p *partScan) read(b part.Block, visit func(*part.Slice, []sample.Count)) {
	visitTaken := func(s *part.Slice, counts []sample.Count) {
		if p.sel.takes(s) {
			visit(s, counts)
		}
	}
	if p.summaries {
		for i := range b.Slices {
			visitTaken(&b.Slices[i], b.Slices[i].Counts)
		}
	} else if slices.ContainsFunc(b.Slices, func(s part.Slice) bool { return p.sel.takes(&s) }) {
		p.segment.damaged(p.Counts(b, p.wanted, visitTaken))
	}
}

// mergeInto directs addCounts, addLedgers and addNames to a batch.
func (p *partScan) mergeInto(b *sample.Builder) {
	keep := sample.Keep{Threads: p.keep&Threads != 0, CPUs: p.keep&CPUs != 0}
	switch {
	case p.Stacks == nil:
		keep.Frames = sample.NoFrames
	case p.sel.ends:
		keep.Frames = sample.RootAndLeafFrames
	default:
		keep.Frames = sample.AllFrames
	}
	from := &sample.Batch{Events: p.Events, Images: p.Images, Tasks: p.Tasks, Stacks: p.Stacks}
	p.merger = sample.NewMerger(b, from, keep)
	for id := range p.Events {
		p.merger.Event(sample.EventID(id)) // so that they keep their order
	}
}

// addCounts adds the selected counts to sum.
func (p *partScan) addCounts(sum *sample.Sum, counts []sample.Count) {
	cpu, cpuWanted := int32(math.MinInt32), p.sel.cpus == nil
	for i := range counts {
		c := &counts[i]
		if p.sel.cpus != nil && c.CPU != cpu {
			cpu, cpuWanted = c.CPU, p.sel.cpus[c.CPU]
		}
		if cpuWanted && (p.wanted == nil || p.wanted[c.Task]) {
			p.merger.AddCount(sum, c)
		}
	}
}

func (p *partScan) addLedgers(into *sample.Slice, s *part.Slice) {
	for i := range s.Ledgers {
		p.merger.AddLedger(into, &s.Ledgers[i])
	}
}

// addNames gives the batch the names of the frames that it took from here.
func (p *partScan) addNames() {
	if p.Stacks != nil {
		p.segment.damaged(p.Names(p.merger.Merged, p.merger.AddName))
	}
}
