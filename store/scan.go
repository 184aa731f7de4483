package store

import (
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// A batch is handed over once it passes one of these, which bounds the memory
// of a scan, and of sealing, however much they read.
const (
	maxBatchCounts = 1 << 20
	maxBatchStacks = 1 << 20
	maxBatchTasks  = 1 << 17
	maxBatchEvents = 1 << 10
)

func full(b *sample.Builder, counts int) bool {
	return counts >= maxBatchCounts || len(b.Stacks) >= maxBatchStacks || len(b.Tasks) >= maxBatchTasks || len(b.Events) >= maxBatchEvents
}

// Scan hands the selected samples to visit, in the order they were written, in
// batches that are visit's to keep. Each batch is of one host and boot. One
// bucket of time may appear in several slices, which add up. Scan stops at the
// first error from visit, and returns it.
func (s *Store) Scan(q Query, visit func(*sample.Batch) error) (Result, error) {
	snap, err := s.snapshot(q.Session)
	if err != nil {
		return Result{}, err
	}
	defer s.release(snap)
	sc := newScanner(q.selection(), q.Keep, visit)
	sc.sel.ends = q.Ends
	if q.Step > 0 {
		sc.step = int64((q.Step-1)/time.Second) + 1
	}
	for _, seg := range snap {
		seg.load()
		for _, ref := range seg.parts {
			if sc.err == nil && sc.sel.touches(ref.Extent) {
				sc.scan(openSource(ref, &sc.sel))
			}
		}
		seg.records, seg.parts = nil, nil
	}
	sc.emit()
	sc.result.Problems = snap.problems()
	return sc.result, sc.err
}

// scanner merges parts into batches.
type scanner struct {
	sel   selection
	keep  Detail
	step  int64
	visit func(*sample.Batch) error
	err   error // from visit
	// distrustTotals makes it read every count, as some may be damaged.
	distrustTotals bool

	batch    *sample.Builder
	counts   int        // in the batch's finished slices
	tally    part.Tally // the counts of its last slice
	observer observer
	result   Result
}

func newScanner(sel selection, keep Detail, visit func(*sample.Batch) error) *scanner {
	return &scanner{sel: sel, keep: keep, visit: visit, observer: newObserver()}
}

func (sc *scanner) full() bool { return full(sc.batch, sc.counts+len(sc.tally.Counts)) }

// scan adds a part, handing over batches as they fill up.
func (sc *scanner) scan(src *source) {
	if src != nil && sc.batch != nil && (sc.batch.Host != src.Host || sc.full()) {
		sc.emit()
	}
	sc.add(src, func() {
		if sc.full() {
			src.addNames()
			sc.emit()
			sc.bind(src)
		}
	})
}

// add adds a part to the batch, and calls between before each later block.
func (sc *scanner) add(src *source, between func()) bool {
	if src == nil {
		return false
	}
	selected := false
	for s := range src.slices {
		if sc.sel.covers(s) && sc.sel.gone(s) {
			sc.result.Gone = extend(sc.result.Gone, s)
		}
		selected = selected || sc.sel.takes(s)
	}
	if !selected || !src.prepare(sc.keep) {
		return false
	}
	sc.bind(src)
	if !sc.distrustTotals && src.totalsSuffice() && sc.inOneSlice(src.Extent) {
		for s := range src.slices {
			sc.addSlice(src, s, nil)
		}
		if len(sc.batch.Stacks) == 1 && sc.sel.tasks == nil && !sc.sel.ends {
			sc.batch.Stacks = slices.Grow(sc.batch.Stacks, len(src.Stacks)) // all of them will be needed
		}
		src.addCounts(&sc.tally, src.Totals)
	} else {
		for i, b := range src.blocks {
			if i > 0 {
				between()
			}
			if sc.err == nil {
				src.read(b, func(s *part.Slice, counts []sample.Count) { sc.addSlice(src, s, counts) })
			}
		}
	}
	src.addNames()
	return true
}

func (sc *scanner) bind(src *source) {
	if sc.batch == nil {
		sc.batch = sample.NewBuilder(src.Host)
	}
	src.bind(sc.batch)
}

func (sc *scanner) inOneSlice(e part.Extent) bool {
	return sc.step == 0 || alignDown(e.Start, sc.step) == alignDown(e.End-1, sc.step)
}

// bucket returns the slice that s goes into at a given step.
func bucket(s *part.Slice, step int64) (start, width int64) {
	if s.Width > step {
		return s.Start, s.Width
	}
	return alignDown(s.Start, step), step
}

func (sc *scanner) addSlice(src *source, s *part.Slice, counts []sample.Count) {
	b := sc.batch
	start, width := bucket(s, sc.step)
	n := len(b.Slices)
	if n == 0 || sc.step > 0 && (b.Slices[n-1].Start != start || b.Slices[n-1].Width != width) {
		sc.endSlice()
		b.Slices = append(b.Slices, sample.Slice{Start: start, Width: width})
	}
	into := &b.Slices[len(b.Slices)-1]
	end := max(into.Start+into.Width, start+width)
	into.Start = min(into.Start, start)
	into.Width = end - into.Start
	src.addLedgers(into, s)
	src.addCounts(&sc.tally, counts)
	sc.account(s)
}

func (sc *scanner) account(s *part.Slice) {
	r := &sc.result
	if r.Width == 0 || s.Start < r.Start.Unix() {
		r.Start = s.Time()
	}
	if r.Width == 0 || s.Start+s.Width > r.End.Unix() {
		r.End = time.Unix(s.Start+s.Width, 0)
	}
	r.Width = max(r.Width, time.Duration(s.Width)*time.Second)
	r.Observed += time.Duration(sc.observer.add(s)) * time.Second
	if rolledUp(s) {
		r.RolledUp = extend(r.RolledUp, s)
		r.Overhang = r.Overhang || s.Start < sc.sel.since || s.Start+s.Width > sc.sel.until
	}
}

// extend adds a slice's time to a list of stretches.
func extend(stretches []Stretch, s *part.Slice) []Stretch {
	start, end := s.Time(), time.Unix(s.Start+s.Width, 0)
	if n := len(stretches) - 1; n >= 0 && !start.Before(stretches[n].Start) && !start.After(stretches[n].End) {
		if end.After(stretches[n].End) {
			stretches[n].End = end
		}
		return stretches
	}
	return append(stretches, Stretch{start, end})
}

func (sc *scanner) endSlice() {
	if n := len(sc.batch.Slices); n > 0 && len(sc.tally.Counts) > 0 {
		sc.batch.Slices[n-1].Counts = slices.Clone(sc.tally.Counts)
		sc.counts += len(sc.tally.Counts)
		sc.tally.Reset()
	}
}

// finish returns the batch so far, or nil, and starts another.
func (sc *scanner) finish() *sample.Builder {
	b := sc.batch
	if b == nil {
		return nil
	}
	sc.endSlice()
	sc.batch, sc.counts = nil, 0
	if len(b.Slices) == 0 {
		return nil
	}
	slices.SortStableFunc(b.Slices, byStart)
	return b
}

func (sc *scanner) emit() {
	if b := sc.finish(); b != nil && sc.err == nil {
		batch := b.Batch // without the builder's indexes
		sc.err = sc.visit(&batch)
	}
}
