package store

import (
	"slices"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

const (
	// maxBacklogBytes is a few hours of a lightly loaded machine, or some
	// minutes of a large and busy one.
	maxBacklogBytes = 2 << 20
	// partOverhead is the memory of a waiting part beside its values.
	partOverhead = 1 << 10
	// maxDroppedSlices bounds the account of what did not fit.
	maxDroppedSlices = 1024
)

// backlog holds what has not been written yet. Past its bound, only the
// ledgers of a batch are kept, with its samples counted as lost.
type backlog struct {
	parts []*part.Part
	bytes int

	dropped *sample.Builder
	width   int64 // of dropped's slices; it grows so that they stay few
}

func (q *backlog) push(p *part.Part) {
	q.parts = append(q.parts, p)
	q.bytes += p.Size() + partOverhead
}

// first returns what to write next, or nil.
func (q *backlog) first() *part.Part {
	if len(q.parts) == 0 && q.dropped != nil {
		// The batch was built here and is small, so it encodes.
		if p, _ := part.Encode(&q.dropped.Batch, bootedAt()); p != nil {
			q.push(p)
		}
		q.dropped = nil
	}
	if len(q.parts) == 0 {
		return nil
	}
	return q.parts[0]
}

func (q *backlog) pop() { q.remove(0) }

func (q *backlog) remove(i int) {
	q.bytes -= q.parts[i].Size() + partOverhead
	q.parts = slices.Delete(q.parts, i, i+1)
}

func (q *backlog) samples() (n uint64) {
	for _, p := range q.parts {
		n += p.Samples
	}
	return n
}

// overflow drops p, the part made of b, if it is still waiting and does not fit.
func (q *backlog) overflow(p *part.Part, b *sample.Batch) bool {
	last := len(q.parts) - 1
	if q.bytes <= maxBacklogBytes || q.parts[last] != p {
		return false
	}
	q.remove(last)
	if q.dropped == nil {
		q.dropped, q.width = sample.NewBuilder(b.Host), 1
	}
	for _, s := range b.Slices {
		into := q.slice(s.Start)
		for _, l := range s.Ledgers {
			into.Ledger(q.dropped.Event(b.Events[l.Event])).Add(&l)
		}
		for _, c := range s.Counts {
			into.Ledger(q.dropped.Event(b.Events[c.Event])).Lost[sample.LostDisk] += c.Samples
		}
	}
	for len(q.dropped.Slices) > maxDroppedSlices {
		q.coarsen()
	}
	return true
}

func (q *backlog) slice(start int64) *sample.Slice {
	all := &q.dropped.Slices
	start = alignDown(start, q.width)
	if len(*all) == 0 || (*all)[len(*all)-1].Start != start {
		*all = append(*all, sample.Slice{Start: start, Width: q.width})
	}
	return &(*all)[len(*all)-1]
}

func (q *backlog) coarsen() {
	fine := q.dropped.Slices
	slices.SortFunc(fine, byStart)
	q.dropped.Slices, q.width = nil, max(minuteWidth, q.width*10)
	for _, s := range fine {
		for _, l := range s.Ledgers {
			q.slice(s.Start).Ledger(l.Event).Add(&l)
		}
	}
}

func alignDown(t, width int64) int64 { return t - (t%width+width)%width }
