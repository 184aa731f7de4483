package sample

import (
	"strconv"
	"time"
)

// Loss is a cause for which samples were taken but not kept.
type Loss uint8

// The causes of loss.
const (
	LostRing    Loss = iota // a ring was full
	LostSkipped             // the kernel dropped the sample although the ring had room
	LostCorrupt             // the record could not be decoded
	LostMemory              // the collector reached its memory bound
	LostDisk                // the store could not write, and the backlog was full
	Losses                  // the number of causes
)

var lossNames = [Losses]string{"ring", "skipped", "corrupt", "memory", "disk"}

func (l Loss) String() string {
	if l < Losses {
		return lossNames[l]
	}
	return "cause " + strconv.Itoa(int(l))
}

// Ledger accounts for one event during one slice. Over the slices of a batch
// from the collector, Taken equals the samples in their counts plus Filtered
// plus Lost. A second with a ledger was observed, even if nothing ran.
type Ledger struct {
	Event EventID
	// Sampled is for how much of the slice, by the wall clock, the event was
	// enabled. Rates divide by it. The store keeps it to the millisecond, and
	// takes whole seconds for a batch that has it nowhere.
	Sampled  time.Duration
	Taken    uint64 // counted where samples enter, never derived
	Filtered uint64 // left out by --image or --cgroup
	Lost     [Losses]uint64
	// Throttled is how often the kernel stopped the event for firing too fast.
	Throttled uint64
	// LostRecords counts lost side-band records (MMAP2, COMM, FORK, EXIT). It is
	// kept with the first event only.
	LostRecords uint64
	// Value is how far the event's own counter advanced, unscaled and summed
	// over CPUs. Running is less than Enabled when the event had to share a
	// counter; both are in nanoseconds. Sampled events are read once a flush
	// and counted events once a second.
	Value, Enabled, Running uint64
}

// Add adds o's figures to l.
func (l *Ledger) Add(o *Ledger) {
	l.Sampled += o.Sampled
	l.Taken += o.Taken
	l.Filtered += o.Filtered
	for cause, n := range o.Lost {
		l.Lost[cause] += n
	}
	l.Throttled += o.Throttled
	l.LostRecords += o.LostRecords
	l.Value += o.Value
	l.Enabled += o.Enabled
	l.Running += o.Running
}

// TotalLost returns the samples lost for all causes.
func (l *Ledger) TotalLost() uint64 {
	var total uint64
	for _, n := range l.Lost {
		total += n
	}
	return total
}

// Ledger returns the slice's ledger for an event, adding it if need be. The
// pointer is good until the next call.
func (s *Slice) Ledger(event EventID) *Ledger {
	for i := range s.Ledgers {
		if s.Ledgers[i].Event == event {
			return &s.Ledgers[i]
		}
	}
	s.Ledgers = append(s.Ledgers, Ledger{Event: event})
	return &s.Ledgers[len(s.Ledgers)-1]
}
