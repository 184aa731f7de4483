package perfmap

import (
	"errors"
	"hash/maphash"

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
}

var seed = maphash.MakeSeed()

// errFull says that a history has reached its limit.
var errFull = errors.New("it announces more code than can be followed")

// Add records announcements and returns the lines to append to the log. A
// function announced again in the same place, as when a runtime writes its
// whole map anew, is no new turn.
func (h *history) Add(functions []announcement) (log []byte, err error) {
	for _, a := range functions {
		e := entry{a.earliest, a.latest, maphash.Comparable(seed, a.Symbol)}
		if h.newest(a.Start) == e.identity && h.newest(a.Start+a.Size-1) == e.identity {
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

func (h *history) newest(address uint64) (identity uint64) {
	for _, e := range h.index.Turns(address) {
		identity = e.identity
	}
	return identity
}

// Spans returns the size of the history, in the unit of [jitmap.MaxSpans].
func (h *history) Spans() int { return h.index.Spans() }

// Offset returns the frame offset for a sample at address and time t. Code
// that was not announced by then takes the first turn, whenever that comes:
// some runtimes write their map only at exit.
func (h *history) Offset(address, t uint64) uint64 {
	current := 0
	for turn, e := range h.index.Turns(address) {
		if turn == 0 || e.latest <= t {
			current = turn
		} else if e.earliest < t {
			current = jitmap.Unsure
		}
	}
	return jitmap.Offset(address, current)
}
