package perfmap

import (
	"errors"
	"hash/maphash"
	"time"

	"oprof/internal/jitmap"
)

// history knows when each function of one process's log came into being. It
// holds no names: those go to the log.
type history struct {
	index    jitmap.Index[entry]
	logBytes int
}

type entry struct {
	earliest, latest uint64
	identity         uint64
	// snapshot is when a snapshot last listed it, or 0 if it was announced as it was made.
	snapshot uint64
}

// snapshotReach is how long before and after its writing a snapshot names samples.
const snapshotReach = uint64(time.Second)

var seed = maphash.MakeSeed()

// errFull says that a history has reached its limit.
var errFull = errors.New("it announces more code than can be followed")

// Add records announcements and returns the lines to append to the log. A
// function announced again in the same place, as when a runtime writes its
// whole map anew, is no new turn.
func (h *history) Add(functions []announcement) (log []byte, err error) {
	for _, a := range functions {
		e := entry{earliest: a.earliest, latest: a.latest, identity: maphash.Comparable(seed, a.Symbol)}
		if a.inSnapshot {
			e.snapshot = a.latest
		}
		if old := h.newest(a.Start); old != nil && old.identity == e.identity && h.newest(a.Start+a.Size-1) == old {
			old.snapshot = e.snapshot
			continue
		}
		longer := jitmap.AppendLine(log, a.Symbol)
		if h.logBytes+len(longer) > jitmap.MaxLogBytes || !h.index.Add(a.Start, a.Size, e) {
			err = errFull
			break
		}
		log = longer
	}
	h.logBytes += len(log)
	return log, err
}

func (h *history) newest(address uint64) (newest *entry) {
	for _, e := range h.index.Turns(address) {
		newest = e
	}
	return newest
}

// Spans returns the size of the history, in the unit of [jitmap.MaxSpans].
func (h *history) Spans() int { return h.index.Spans() }

// Turn returns the turn of the code that ran at address and time t, or
// [jitmap.Unsure] if no announcement vouches for one.
func (h *history) Turn(address, t uint64) int {
	current := jitmap.Unsure
	for turn, e := range h.index.Turns(address) {
		switch {
		case e.snapshot != 0:
			if max(t, e.snapshot)-min(t, e.snapshot) <= snapshotReach && (e.latest <= t || turn == 0) {
				current = turn
			} else if e.earliest < t {
				current = jitmap.Unsure
			}
		case e.latest <= t, turn == 0 && e.earliest < t: // code is announced before it runs
			current = turn
		case e.earliest < t:
			current = jitmap.Unsure
		}
	}
	return current
}
