package store

import (
	"math"
	"time"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// selection is which slices and counts are wanted.
type selection struct {
	since, until int64  // Unix seconds
	after        uint64 // a position
	step, probe  int64  // as in [Query], in seconds
	tasks        func(*sample.Task) bool
	cpus         map[int32]bool
	need         Detail
	coarse       func(*sample.Task) sample.Task
}

var everything = selection{since: math.MinInt64, until: math.MaxInt64}

func (q *Query) selection() selection {
	sel := everything
	sel.tasks, sel.coarse, sel.need = q.Tasks, q.Coarse, q.Need&(Threads|CPUs)
	if q.Step > 0 {
		sel.step, sel.probe = int64((q.Step-1)/time.Second)+1, int64(q.Probe/time.Second)
	}
	if !q.Since.IsZero() {
		sel.since = q.Since.Unix()
	}
	if !q.Until.IsZero() {
		sel.until = q.Until.Add(time.Second - 1).Unix()
	}
	if q.CPUs != nil {
		sel.need |= CPUs
		sel.cpus = map[int32]bool{}
		for _, cpu := range q.CPUs {
			sel.cpus[int32(cpu)] = true
		}
	}
	return sel
}

// touches reports whether a part may have a slice that the selection covers.
func (sel *selection) touches(e part.Extent) bool {
	return e.End > sel.since && e.Start < sel.until && e.Last > sel.after
}

func (sel *selection) covers(s *part.Slice) bool {
	return s.Start+s.Width > sel.since && s.Start < sel.until && s.Position > sel.after &&
		(sel.probe == 0 || s.Start-alignDown(s.Start, sel.step) < sel.probe)
}

// gone reports whether the selection needs detail that s has lost.
func (sel *selection) gone(s *part.Slice) bool { return sel.need != 0 && rolledUp(s) }

func (sel *selection) takes(s *part.Slice) bool { return sel.covers(s) && !sel.gone(s) }

// rolledUp reports whether a slice has counts without PID, TID or CPU.
func rolledUp(s *part.Slice) bool { return s.Width > 1 && len(s.Counts) > 0 }
