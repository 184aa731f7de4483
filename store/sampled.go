package store

import (
	"time"

	"oprof/store/internal/part"
)

// secondCounter counts the distinct seconds in a run of slices. The zero value
// has seen none.
type secondCounter struct {
	begun    bool
	latest   int64  // the start of the latest one-second slice
	position uint64 // of the latest slice
}

// add returns the seconds that s adds. Flushes share the seconds around them;
// a longer way back is a clock that was set, and those seconds are new.
func (c *secondCounter) add(s *part.Slice) int64 {
	const lateness = 3
	if s.Width > 1 {
		if s.Position == c.position {
			return 0
		}
		c.position = s.Position
		return s.Seconds
	}
	if c.begun && s.Start <= c.latest && s.Start > c.latest-lateness {
		return 0
	}
	c.begun, c.latest = true, s.Start
	return 1
}

// wholeSeconds supplies Ledger.Sampled to parts that were stored without it: an
// event was sampled for all of each second in which it has a ledger.
type wholeSeconds map[eventName]*secondCounter

// eventName is the same for an event at any rate.
type eventName struct {
	name     string
	unitMask uint64
	counted  bool
}

// fill must be given the parts in the order they were written.
func (w wholeSeconds) fill(p *partScan) {
	if p.Timed {
		return
	}
	counters := make([]*secondCounter, len(p.Events))
	for id, e := range p.Events {
		key := eventName{e.Name, e.UnitMask, e.Counted}
		if w[key] == nil {
			w[key] = new(secondCounter)
		}
		counters[id] = w[key]
	}
	for s := range p.slices {
		for i := range s.Ledgers {
			l := &s.Ledgers[i]
			l.Sampled = time.Duration(counters[l.Event].add(s)) * time.Second
		}
	}
}
