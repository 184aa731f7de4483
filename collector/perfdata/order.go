package perfdata

import (
	"cmp"
	"errors"
	"iter"
	"math"
	"slices"
)

// maxQueuedWords bounds the records that wait to be sorted: 64 MiB. Two rounds
// fit, unless perf's rings held more than half of that.
const maxQueuedWords = 8 << 20

// sorter puts records in order of time. perf empties one CPU's ring after another,
// and then writes PERF_RECORD_FINISHED_ROUND. No record after the next such mark
// is older than the newest before this one.
type sorter struct {
	visit func(entry) error

	queue        []queued
	words, spare []uint64
	// newest is the latest time so far, and settled what it was at the last mark.
	newest, settled uint64
}

type queued struct {
	time       uint64
	event      *event
	start, end uint32 // in words
}

func (s *sorter) add(e entry) error {
	if e.Type() == recordFinishedRound {
		limit := s.settled
		s.settled = s.newest
		return s.flush(limit)
	}
	if e.time == 0 {
		return nil // the survey has it
	}
	if len(s.words)+len(e.Record) > cap(s.words) {
		s.words = slices.Grow(s.words, min(len(s.words), maxQueuedWords/2)+len(e.Record))
	}
	s.newest = max(s.newest, e.time)
	s.queue = append(s.queue, queued{e.time, e.event, uint32(len(s.words)), uint32(len(s.words) + len(e.Record))})
	s.words = append(s.words, e.Record...)
	if len(s.words) < maxQueuedWords {
		return nil
	}
	s.sort()
	return s.flush(s.queue[len(s.queue)/2].time)
}

func (s *sorter) sort() {
	slices.SortFunc(s.queue, func(a, b queued) int {
		if a.time != b.time {
			return cmp.Compare(a.time, b.time)
		}
		return cmp.Compare(a.start, b.start)
	})
}

// flush visits the records up to a time.
func (s *sorter) flush(limit uint64) error {
	s.sort()
	if len(s.queue) == 0 || s.queue[0].time > limit {
		return nil
	}
	kept, words := s.queue[:0], s.spare[:0]
	for _, q := range s.queue {
		rec := s.words[q.start:q.end]
		if q.time > limit {
			kept = append(kept, queued{q.time, q.event, uint32(len(words)), uint32(len(words) + len(rec))})
			words = append(words, rec...)
		} else if err := s.visit(entry{rec, q.time, q.event}); err != nil {
			return err
		}
	}
	s.queue, s.words, s.spare = kept, words, s.words
	return nil
}

var errStopped = errors.New("no more records are wanted")

// inOrder visits the records that have a time, oldest first. The survey has judged how each part ends.
func (r *recording) inOrder(visit func(entry) error) error {
	s := &sorter{visit: visit}
	var err error
	if len(r.parts) == 1 {
		err = ignorePartial(r.eachEntry(r.parts[0], s.add))
	} else {
		err = r.interleave(s.add)
	}
	if err != nil {
		return err
	}
	return s.flush(math.MaxUint64)
}

func ignorePartial(err error) error {
	if err == errPartial || err == errPartialCompressed {
		return nil
	}
	return err
}

// interleave visits the records of all parts, each time from the part that lags most.
func (r *recording) interleave(visit func(entry) error) error {
	type source struct {
		next func() (entry, bool)
		time uint64
	}
	var sources []*source
	var failure error
	for _, part := range r.parts {
		next, stop := iter.Pull(func(yield func(entry) bool) {
			err := r.eachEntry(part, func(e entry) error {
				if e.time == 0 || yield(e) { // a round's mark holds for no other part
					return nil
				}
				return errStopped
			})
			failure = cmp.Or(failure, ignorePartial(err))
		})
		defer stop()
		sources = append(sources, &source{next: next})
	}
	for len(sources) > 0 && failure == nil {
		lagging := slices.MinFunc(sources, func(a, b *source) int { return cmp.Compare(a.time, b.time) })
		e, ok := lagging.next()
		if !ok {
			sources = slices.DeleteFunc(sources, func(s *source) bool { return s == lagging })
			continue
		}
		lagging.time = e.time
		failure = visit(e)
	}
	return failure
}
