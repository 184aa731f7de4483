package perfdata

import (
	"cmp"
	"errors"
	"iter"
	"math"
	"slices"

	"oprof/collector/perf"
)

// maxQueuedWords bounds the records that wait to be sorted: 64 MiB. Two rounds
// fit, unless perf's rings held more than half of that.
const maxQueuedWords = 8 << 20

// sorter puts records in order of time. perf empties one CPU's ring after another,
// and then writes PERF_RECORD_FINISHED_ROUND. No record after the next such mark
// is older than the newest before this one.
type sorter struct {
	visit func(entry) error

	queue []queued
	words int // of the records in it
	added uint64
	last  *chunk // the one being filled
	free  []*chunk
	// newest is the latest time so far, and settled what it was at the last mark.
	newest, settled uint64
}

type queued struct {
	entry
	number uint64 // in the order of the file
	chunk  *chunk
}

// chunk holds copies of records.
type chunk struct {
	words  []uint64
	queued int
}

// chunkWords is the size of a chunk: four of the largest records.
const chunkWords = 32 << 10

// keep copies a record.
func (s *sorter) keep(rec perf.Record) (perf.Record, *chunk) {
	if s.last == nil || len(s.last.words)+len(rec) > chunkWords {
		if n := len(s.free); n > 0 {
			s.last, s.free = s.free[n-1], s.free[:n-1]
		} else {
			s.last = &chunk{words: make([]uint64, 0, chunkWords)}
		}
	}
	c := s.last
	c.words, c.queued, s.words = append(c.words, rec...), c.queued+1, s.words+len(rec)
	return c.words[len(c.words)-len(rec):], c
}

func (s *sorter) release(q *queued) {
	q.chunk.queued--
	s.words -= len(q.Record)
	if q.chunk.queued > 0 {
		return
	}
	q.chunk.words = q.chunk.words[:0]
	if q.chunk != s.last {
		s.free = append(s.free, q.chunk)
	}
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
	s.newest = max(s.newest, e.time)
	s.added++
	q := queued{entry: e, number: s.added}
	q.Record, q.chunk = s.keep(e.Record)
	s.queue = append(s.queue, q)
	if s.words < maxQueuedWords {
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
		return cmp.Compare(a.number, b.number)
	})
}

// flush visits the records up to a time.
func (s *sorter) flush(limit uint64) error {
	s.sort()
	done := 0
	for ; done < len(s.queue) && s.queue[done].time <= limit; done++ {
		if err := s.visit(s.queue[done].entry); err != nil {
			return err
		}
		s.release(&s.queue[done])
	}
	s.queue = slices.Delete(s.queue, 0, done)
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
