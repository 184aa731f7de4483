package store

import (
	"runtime"
	"slices"
	"sync"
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

// maxReadAhead bounds how many parts are decoded, and so held in memory, beside
// the one being merged. Merging is serial, and keeps about this many busy.
const maxReadAhead = 3

// Scan hands the selected samples to visit, in the order they were written, in
// batches that are visit's to keep. Each batch is of one host and boot. One
// bucket of time may appear in several slices, which add up. Scan stops at the
// first error from visit, and returns it.
func (s *Store) Scan(q Query, visit func(*sample.Batch) error) (Result, error) {
	var snap snapshot
	var err error
	if q.Sessions != nil {
		snap, err = s.snapshotSessions(q.Sessions)
	} else {
		snap, err = s.snapshot(q.Session)
	}
	if err != nil {
		return Result{}, err
	}
	defer s.release(snap)
	sc := newScanner(q.selection(), q.Keep, visit)
	sc.sel.ends = q.Ends
	if q.Step > 0 {
		sc.step = int64((q.Step-1)/time.Second) + 1
	}
	sc.scanSegments(snap)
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

	batch   *sample.Builder
	counts  int        // in the batch's finished slices
	sum     sample.Sum // the counts of its last slice
	seconds secondCounter
	sampled wholeSeconds
	result  Result
}

func newScanner(sel selection, keep Detail, visit func(*sample.Batch) error) *scanner {
	return &scanner{sel: sel, keep: keep, visit: visit, sampled: wholeSeconds{}}
}

// size returns the number of counts in the batch so far.
func (sc *scanner) size() int { return sc.counts + len(sc.sum.Counts) }

func (sc *scanner) full() bool {
	b := sc.batch
	return sc.size() >= maxBatchCounts || len(b.Stacks) >= maxBatchStacks ||
		len(b.Tasks) >= maxBatchTasks || len(b.Events) >= maxBatchEvents
}

// scanSegments merges the selected parts in order, while other goroutines
// decode the next ones.
func (sc *scanner) scanSegments(snap snapshot) {
	type loading struct {
		segment *segmentFile
		part    *partScan
		err     error
		done    sync.WaitGroup
	}
	var queue []*loading
	mergeFirst := func() {
		l := queue[0]
		queue = slices.Delete(queue, 0, 1)
		l.done.Wait()
		if !l.segment.damaged(l.err) && sc.err == nil {
			sc.scan(l.part)
		}
	}
	ahead := min(runtime.GOMAXPROCS(0)-1, maxReadAhead)
	for _, seg := range snap {
		seg.load()
		for _, ref := range seg.parts {
			if sc.err != nil || !sc.sel.touches(ref.Extent) {
				continue
			}
			l := &loading{segment: seg}
			l.done.Go(func() { l.part, l.err = loadPart(ref, &sc.sel, sc.keep) })
			queue = append(queue, l)
			if len(queue) > ahead {
				mergeFirst()
			}
		}
		seg.records, seg.parts = nil, nil
	}
	for len(queue) > 0 {
		mergeFirst()
	}
}

// scan adds a loaded part, handing over batches as they fill up.
func (sc *scanner) scan(p *partScan) {
	if sc.batch != nil && (sc.batch.Host != p.Host || sc.full()) {
		sc.emit()
	}
	sc.add(p, func() {
		if sc.full() {
			p.addNames()
			sc.emit()
			sc.bind(p)
		}
	})
}

// add adds a loaded part to the batch, and calls between before each later
// block. It reports whether any slice was selected.
func (sc *scanner) add(p *partScan, between func()) bool {
	for s := range p.slices {
		if sc.sel.covers(s) && sc.sel.gone(s) {
			sc.result.Gone = extend(sc.result.Gone, s)
		}
	}
	if !p.any(sc.sel.takes) {
		return false
	}
	sc.sampled.fill(p)
	sc.bind(p)
	if !sc.distrustTotals && p.totalsSuffice() && sc.inOneSlice(p.Extent) {
		sc.addTotals(p)
	} else {
		for i, b := range p.blocks {
			if i > 0 {
				between()
			}
			if sc.err == nil {
				p.read(b, func(s *part.Slice, counts []sample.Count) { sc.addSlice(p, s, counts) })
			}
		}
	}
	p.addNames()
	return true
}

func (sc *scanner) addTotals(p *partScan) {
	for s := range p.slices {
		sc.addSlice(p, s, nil)
	}
	if len(sc.batch.Stacks) == 1 && sc.sel.tasks == nil && !sc.sel.ends {
		sc.batch.Stacks = slices.Grow(sc.batch.Stacks, len(p.Stacks)) // all of them will be needed
	}
	p.addCounts(&sc.sum, p.Totals)
}

// bind makes p merge into the current batch, starting one if need be.
func (sc *scanner) bind(p *partScan) {
	if sc.batch == nil {
		sc.batch = sample.NewBuilder(p.Host)
	}
	p.mergeInto(sc.batch)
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

func (sc *scanner) addSlice(p *partScan, s *part.Slice, counts []sample.Count) {
	b := sc.batch
	start, width := bucket(s, sc.step)
	n := len(b.Slices)
	if n == 0 || sc.step > 0 && (b.Slices[n-1].Start != start || b.Slices[n-1].Width != width) {
		sc.endSlice()
		b.Slices = append(b.Slices, sample.Slice{Start: start, Width: width})
	}
	into := &b.Slices[len(b.Slices)-1]
	into.Cover(&sample.Slice{Start: start, Width: width})
	p.addLedgers(into, s)
	p.addCounts(&sc.sum, counts)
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
	r.Observed += time.Duration(sc.seconds.add(s)) * time.Second
	if rolledUp(s) {
		r.RolledUp = extend(r.RolledUp, s)
		r.Overhang = r.Overhang || s.Start < sc.sel.since || s.Start+s.Width > sc.sel.until
	}
}

// extend adds a slice's time to a list of stretches.
func extend(stretches []Stretch, s *part.Slice) []Stretch {
	start, end := s.Time(), time.Unix(s.Start+s.Width, 0)
	n := len(stretches) - 1
	if n >= 0 && !start.Before(stretches[n].Start) && !start.After(stretches[n].End) {
		if end.After(stretches[n].End) {
			stretches[n].End = end
		}
		return stretches
	}
	return append(stretches, Stretch{start, end})
}

func (sc *scanner) endSlice() {
	if n := len(sc.batch.Slices); n > 0 && len(sc.sum.Counts) > 0 {
		sc.batch.Slices[n-1].Counts = slices.Clone(sc.sum.Counts)
		sc.counts += len(sc.sum.Counts)
		sc.sum.Reset()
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
