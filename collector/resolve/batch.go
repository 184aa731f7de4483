package resolve

import (
	"maps"
	"slices"
	"time"

	"oprof/collector/record"
	"oprof/internal/sample"
)

const (
	// largeBatch is the number of stack nodes, counts and tasks (each worth
	// several) at which an early flush is asked for: some 8 MB.
	largeBatch = 150_000
	// maxBatch is where samples are dropped if no flush comes.
	maxBatch = 16 * largeBatch
	// longestRound bounds the time that one round can claim as sampled. After a
	// longer one, as when the collector was frozen, the rings held too little of it.
	longestRound = uint64(time.Minute)
)

// batch is the batch being filled.
type batch struct {
	*sample.Builder
	host   sample.Host
	events []sample.Event
	full   chan struct{}

	// wallOffset turns a record's time into Unix nanoseconds.
	wallOffset int64
	seconds    map[int64]*second
	last       *second
	counts     int
	carried    int // stack nodes that the batch began with
}

// second is a slice being filled. Its ledgers are in the order of the events.
type second struct {
	sample.Slice
	sum sample.Sum
}

func newBatch(host sample.Host, events []sample.Event) *batch {
	b := &batch{host: host, events: events, full: make(chan struct{}, 1)}
	b.begin()
	return b
}

func (b *batch) begin() {
	b.Builder = sample.NewBuilder(b.host)
	for _, e := range b.events {
		b.Event(e)
	}
	b.seconds, b.last, b.counts, b.carried = map[int64]*second{}, nil, 0, 0
}

// advance enters the time for which the events were enabled in each second's ledgers.
func (b *batch) advance(now uint64, clock *record.Clock) {
	b.wallOffset = clock.WallOffset
	b.at(now)
	for t := clock.Since; t < min(clock.Until, clock.Since+longestRound); {
		s := b.at(t)
		end := min(uint64((s.Start+1)*int64(time.Second)-b.wallOffset), clock.Until)
		for i := range s.Ledgers {
			s.Ledgers[i].Sampled += time.Duration(end - t)
		}
		t = end
	}
}

// at returns the second that holds a record's time.
func (b *batch) at(t uint64) *second {
	start := (int64(t) + b.wallOffset) / int64(time.Second)
	if b.last == nil || b.last.Start != start {
		b.last = b.second(start)
	}
	return b.last
}

func (b *batch) second(start int64) *second {
	s := b.seconds[start]
	if s == nil {
		s = &second{Slice: sample.Slice{Start: start, Width: 1, Ledgers: make([]sample.Ledger, len(b.events))}}
		for i := range s.Ledgers {
			s.Ledgers[i].Event = sample.EventID(i)
		}
		b.seconds[start] = s
	}
	return s
}

func (b *batch) size() int { return len(b.Stacks) - b.carried + b.counts + 8*len(b.Tasks) }

func (b *batch) add(s *pending, task sample.TaskID, stack sample.StackID) {
	b.addCount(s.second, &sample.Count{Samples: 1, Weight: s.Weight, Task: task, Stack: stack, CPU: s.CPU, Event: s.Event})
}

func (b *batch) addCount(s *second, c *sample.Count) {
	sum := &s.sum
	before := len(sum.Counts)
	sum.Add(c)
	if len(sum.Counts) == before {
		return
	}
	b.counts++
	if b.size() > largeBatch {
		select {
		case b.full <- struct{}{}:
		default:
		}
	}
}

// take returns the batch and begins the next. Samples that are still held move
// to the next batch's ledgers, so that each batch balances.
func (b *batch) take(held []*pending) *sample.Batch {
	held = slices.DeleteFunc(slices.Clone(held), func(s *pending) bool { return s.site != nil })
	for _, s := range held {
		s.second.Ledgers[s.Event].Taken--
	}
	done := b.Batch
	for _, start := range slices.Sorted(maps.Keys(b.seconds)) {
		s := b.seconds[start]
		s.Counts = s.sum.Counts
		done.Slices = append(done.Slices, s.Slice)
	}
	b.begin()
	select {
	case <-b.full:
	default:
	}
	for _, s := range held {
		s.second = b.second(s.second.Start)
		s.second.Ledgers[s.Event].Taken++
	}
	return &done
}
