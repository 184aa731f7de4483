package store

import (
	"slices"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// A batch is ended once it passes one of these, which bounds the memory of a
// scan, and of sealing, however much they read.
const (
	maxBatchCounts = 1 << 20
	maxBatchStacks = 1 << 20
	maxBatchTasks  = 1 << 17
	maxBatchEvents = 1 << 10
)

// partMerger merges parts into one batch.
type partMerger struct {
	step int64
	// distrustTotals makes it read every count, as some may be damaged.
	distrustTotals bool

	batch  *sample.Builder
	counts int        // in the batch's finished slices
	sum    sample.Sum // the counts of its last slice
}

// size returns the number of counts in the batch so far.
func (m *partMerger) size() int { return m.counts + len(m.sum.Counts) }

func (m *partMerger) full() bool {
	b := m.batch
	return m.size() >= maxBatchCounts || len(b.Stacks) >= maxBatchStacks ||
		len(b.Tasks) >= maxBatchTasks || len(b.Events) >= maxBatchEvents
}

// add adds the selected slices of a loaded part.
func (m *partMerger) add(p *partScan) {
	m.bind(p)
	if !m.distrustTotals && p.totalsSuffice(m.step) {
		totals, err := p.Totals(p.wanted)
		if p.segment.damaged(err) {
			return
		}
		for s := range p.slices {
			m.addSlice(p, s, nil)
		}
		p.addCounts(&m.sum, totals)
	} else {
		for _, b := range p.blocks {
			p.read(b, func(s *part.Slice, counts []sample.Count) { m.addSlice(p, s, counts) })
		}
	}
	p.addNames()
}

// bind makes p merge into the current batch, starting one if need be.
func (m *partMerger) bind(p *partScan) {
	if m.batch == nil {
		m.batch = sample.NewBuilder(p.Host)
	}
	p.mergeInto(m.batch)
}

// bucket returns the slice that s goes into at a given step.
func bucket(s *part.Slice, step int64) (start, width int64) {
	if s.Width > step {
		return s.Start, s.Width
	}
	return alignDown(s.Start, step), step
}

// joinsLast reports whether s goes into the last of some slices, at a given step.
func joinsLast(all []sample.Slice, s *part.Slice, step int64) bool {
	start, width := bucket(s, step)
	n := len(all)
	return n > 0 && (step == 0 || all[n-1].Start == start && all[n-1].Width == width)
}

// coverLast widens the last of some slices to take in the bucket of s, and returns it.
func coverLast(all []sample.Slice, s *part.Slice, step int64) *sample.Slice {
	start, width := bucket(s, step)
	last := &all[len(all)-1]
	last.Cover(&sample.Slice{Start: start, Width: width})
	return last
}

func (m *partMerger) addSlice(p *partScan, s *part.Slice, counts []sample.Count) {
	b := m.batch
	if !joinsLast(b.Slices, s, m.step) {
		m.endSlice()
		b.Slices = append(b.Slices, sample.Slice{})
	}
	p.addLedgers(coverLast(b.Slices, s, m.step), s)
	p.addCounts(&m.sum, counts)
}

func (m *partMerger) endSlice() {
	if n := len(m.batch.Slices); n > 0 && len(m.sum.Counts) > 0 {
		m.batch.Slices[n-1].Counts = slices.Clone(m.sum.Counts)
		m.counts += len(m.sum.Counts)
		m.sum.Reset()
	}
}

// finish returns the batch so far, or nil, and starts another.
func (m *partMerger) finish() *sample.Builder {
	b := m.batch
	if b == nil {
		return nil
	}
	m.endSlice()
	m.batch, m.counts = nil, 0
	if len(b.Slices) == 0 {
		return nil
	}
	slices.SortStableFunc(b.Slices, byStart)
	return b
}
