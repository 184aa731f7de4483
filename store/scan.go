package store

import (
	"runtime"
	"sync"
	"time"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// maxJobs bounds how many parts are decoded, and so held in memory, at once.
// A visitor is serial, and keeps about this many busy.
const maxJobs = 4

// flushesPerJob is how many parts of an unsealed segment are merged into one batch.
const flushesPerJob = 16

// largeFlush is the number of samples from which merging a flush twice costs more than a batch does.
const largeFlush = 10_000

// Scan hands the selected samples to visit, part by part in the order they were
// written, in batches that are visit's to keep. Each batch is of one host and boot.
// One bucket of time may appear in several slices, which add up. Scan stops at the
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
	sc := &scan{
		sel: q.selection(), keep: q.Keep, merging: q.Merging, sampled: wholeSeconds{},
		jobs:    make(chan chan *sample.Batch, max(min(runtime.GOMAXPROCS(0), maxJobs)-1, 1)),
		stopped: make(chan struct{}),
	}
	sc.running.Go(func() { sc.openParts(snap) })
	err = sc.handOver(visit)
	close(sc.stopped)
	sc.running.Wait()
	sc.result.Problems = snap.problems()
	return sc.result, err
}

// scan is a pipeline. One goroutine opens the parts in order, and starts a job for
// each sealed one or run of flushes. The jobs decode side by side, and the caller
// takes their batches in order.
type scan struct {
	sel     selection
	keep    Detail
	merging bool

	jobs    chan chan *sample.Batch
	stopped chan struct{}
	running sync.WaitGroup

	// These belong to the goroutine that opens the parts.
	sampled wholeSeconds
	seconds secondCounter
	result  Result
}

func (sc *scan) handOver(visit func(*sample.Batch) error) error {
	for batches := range sc.jobs {
		for b := range batches {
			if err := visit(b); err != nil {
				return err
			}
		}
	}
	return nil
}

func (sc *scan) openParts(snap snapshot) {
	defer close(sc.jobs)
	var flushes []*partScan
	startFlushes := func() bool {
		parts := flushes
		flushes = nil
		return len(parts) == 0 || sc.start(func(yield func(*sample.Batch) bool) { sc.mergeFlushes(parts, yield) })
	}
	for _, seg := range snap {
		seg.load()
		for _, ref := range seg.parts {
			p := sc.open(ref)
			goesOn := true
			switch {
			case p == nil:
			case seg.sealed(), sc.merging && p.Samples >= largeFlush:
				goesOn = startFlushes() && sc.start(func(yield func(*sample.Batch) bool) { p.extract(sc.keep, sc.sel.step, yield) })
			default:
				flushes = append(flushes, p)
				goesOn = len(flushes) < flushesPerJob || startFlushes()
			}
			if !goesOn {
				return
			}
		}
		seg.records, seg.parts = nil, nil
	}
	startFlushes()
}

// open returns a part that has selected slices, which it adds to the result, or else nil.
func (sc *scan) open(ref partRef) *partScan {
	if !sc.sel.touches(ref.Extent) {
		return nil
	}
	p, err := openPart(ref, &sc.sel)
	if ref.segment.damaged(err) {
		return nil
	}
	taken := false
	for s := range p.slices {
		if sc.sel.takes(s) {
			taken = true
			sc.account(s)
		} else if sc.sel.covers(s) {
			sc.result.Gone = extend(sc.result.Gone, s)
		}
	}
	if !taken {
		return nil
	}
	sc.sampled.fill(p)
	return p
}

// start runs a job once there is room for it. It reports whether the scan goes on.
func (sc *scan) start(job func(yield func(*sample.Batch) bool)) bool {
	batches := make(chan *sample.Batch)
	select {
	case sc.jobs <- batches:
	case <-sc.stopped:
		return false
	}
	sc.running.Go(func() {
		defer close(batches)
		job(func(b *sample.Batch) bool {
			select {
			case batches <- b:
				return true
			case <-sc.stopped:
				return false
			}
		})
	})
	return true
}

// mergeFlushes merges small parts, which mostly repeat each other's stacks.
func (sc *scan) mergeFlushes(parts []*partScan, yield func(*sample.Batch) bool) {
	m := partMerger{step: sc.sel.step}
	emit := func() bool {
		b := m.finish()
		if b == nil {
			return true
		}
		batch := b.Batch // without the builder's indexes
		return yield(&batch)
	}
	for i, p := range parts {
		parts[i] = nil
		if m.batch != nil && (m.batch.Host != p.Host || m.full()) && !emit() {
			return
		}
		if !p.segment.damaged(p.load(sc.keep)) {
			m.add(p)
		}
	}
	emit()
}

func (sc *scan) account(s *part.Slice) {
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
