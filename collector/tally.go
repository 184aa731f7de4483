package collector

import (
	"maps"
	"slices"
	"time"

	"oprof/internal/sample"
)

const (
	// largeBatch is the number of stack nodes, counts and tasks (each worth
	// several) at which an early flush is asked for: some 8 MB.
	largeBatch = 150_000
	// maxBatch is where samples are dropped if no flush comes.
	maxBatch = 16 * largeBatch
)

// tally is the batch being filled.
type tally struct {
	*sample.Builder
	host   sample.Host
	events []sample.Event
	full   chan struct{}

	// wallOffset turns a record's time into Unix nanoseconds.
	wallOffset int64
	seconds    map[int64]*second
	last       *second
	counts     int
}

// second is a slice with an index of its counts. Its ledgers are in the order
// of the events.
type second struct {
	sample.Slice
	index map[countKey]int32
}

// countKey holds a stack (25 bits), a task (20), a CPU (14) and an event (5),
// as maxBatch, the kernel and maxEvents bound them. One word hashes fastest.
type countKey uint64

func newTally(host sample.Host, events []sample.Event) *tally {
	t := &tally{host: host, events: events, full: make(chan struct{}, 1)}
	t.begin()
	return t
}

func (t *tally) begin() {
	t.Builder = sample.NewBuilder(t.host)
	for _, e := range t.events {
		t.Event(e)
	}
	t.seconds, t.last, t.counts = map[int64]*second{}, nil, 0
}

// at returns the second that holds a record's time.
func (t *tally) at(monotonic uint64) *second {
	start := (int64(monotonic) + t.wallOffset) / int64(time.Second)
	if t.last == nil || t.last.Start != start {
		t.last = t.second(start)
	}
	return t.last
}

func (t *tally) second(start int64) *second {
	s := t.seconds[start]
	if s == nil {
		s = &second{Slice: sample.Slice{Start: start, Width: 1, Ledgers: make([]sample.Ledger, len(t.events))}}
		for i := range s.Ledgers {
			s.Ledgers[i].Event = sample.EventID(i)
		}
		t.seconds[start] = s
	}
	return s
}

// lose records samples that were taken and never reached the pipeline.
func (t *tally) lose(monotonic uint64, event sample.EventID, cause sample.Loss, n uint64) {
	if n > 0 {
		ledger := &t.at(monotonic).Ledgers[event]
		ledger.Taken += n
		ledger.Lost[cause] += n
	}
}

func (t *tally) size() int { return len(t.Stacks) + t.counts + 8*len(t.Tasks) }

func (t *tally) add(o *observation, task sample.TaskID, stack sample.StackID) {
	s := o.second
	key := countKey(stack)<<39 | countKey(task)<<19 | countKey(o.cpu)<<5 | countKey(o.event)
	i, ok := s.index[key]
	if !ok {
		if s.index == nil {
			s.index = map[countKey]int32{}
		}
		i = int32(len(s.Counts))
		s.index[key] = i
		s.Counts = append(s.Counts, sample.Count{Task: task, Stack: stack, CPU: o.cpu, Event: o.event})
		if t.counts++; t.size() > largeBatch {
			select {
			case t.full <- struct{}{}:
			default:
			}
		}
	}
	s.Counts[i].Samples++
	s.Counts[i].Weight += o.weight
}

// cut returns the batch and begins the next. Samples that are still held move
// to the next batch's ledgers, so that each batch balances.
func (t *tally) cut(held []*observation) *sample.Batch {
	for _, o := range held {
		o.second.Ledgers[o.event].Taken--
	}
	batch := t.Batch
	for _, start := range slices.Sorted(maps.Keys(t.seconds)) {
		batch.Slices = append(batch.Slices, t.seconds[start].Slice)
	}
	t.begin()
	select {
	case <-t.full:
	default:
	}
	for _, o := range held {
		o.second = t.second(o.second.Start)
		o.second.Ledgers[o.event].Taken++
	}
	return &batch
}
