package events

import (
	"slices"
	"strconv"
	"strings"
)

// Code returns the event's code and, as OProfile's "extra mask", the bits of its
// config that are neither code nor unit mask. An event with no code has its config.
func (e Event) Code() (code, extra uint64) {
	s := e.Sources[0]
	format := s.pmu.Format()
	event, ok := format["event"]
	if !ok || !s.rawKnown {
		return s.Attr.Config, 0
	}
	return event.Get(s.raw), s.raw[0] &^ event.Mask &^ format["umask"].Mask
}

// AssignCounters numbers events as OProfile did, those that only some counters
// can count first. The kernel makes the real choice, and lets events take turns,
// so a number is repeated where two events can have only the same counter.
func AssignCounters(events []Event) []int {
	assigned := slices.Repeat([]int{-1}, len(events))
	for i, e := range events {
		for item := range strings.SplitSeq(e.Counters, ",") {
			if n, err := strconv.Atoi(item); err == nil && n >= 0 {
				if assigned[i] = n; !slices.Contains(assigned[:i], n) {
					break
				}
			}
		}
	}
	for i, next := 0, 0; i < len(events); i++ {
		for ; assigned[i] < 0; next++ {
			if !slices.Contains(assigned, next) {
				assigned[i] = next
			}
		}
	}
	return assigned
}
