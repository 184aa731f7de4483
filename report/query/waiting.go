package query

import (
	"fmt"
	"slices"
	"strings"

	"oprof/internal/sample"
)

// wallEvent is running and waiting together.
var wallEvent = sample.Event{
	Name: "wall", Description: "Time that threads spent running or waiting", Measure: sample.WallTime,
	Unit: sample.Nanoseconds, Period: sample.WaitPeriod,
}

func addWaitKind(list *[]sample.WaitKind, name string) error {
	kinds := sample.WaitKindNames[1:]
	i := slices.Index(kinds, strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(name)))
	if i < 0 {
		return fmt.Errorf("%q is no kind of waiting; the kinds are %s", name, strings.Join(kinds, ", "))
	}
	*list = append(*list, sample.WaitKind(1+i))
	return nil
}

// Waiting reports whether the selection asks for waiting time, alone or as part of
// wall time. No pattern does.
func (s *Selection) Waiting() bool {
	return len(s.Waits) > 0 || slices.Contains(s.Events, sample.WaitEvent) || s.wall() ||
		len(s.Events) == 0 && s.GroupBy.Has(ByWait)
}

// OnlyWaiting reports whether the selection asks for nothing but waiting or wall time.
func (s *Selection) OnlyWaiting() bool {
	other := func(name string) bool { return name != sample.WaitEvent && name != wallEvent.Name }
	return s.Waiting() && !slices.ContainsFunc(s.Events, other)
}

func (s *Selection) wall() bool { return slices.Contains(s.Events, wallEvent.Name) }

// selectWaiting classifies a batch's waiting, keeps the selected kinds, and makes wall
// time of it if that is wanted.
func (rd *Reader) selectWaiting(s *Selection, b *sample.Batch) {
	rd.Classify(b)
	for i := range b.Slices {
		b.Slices[i].Counts = slices.DeleteFunc(b.Slices[i].Counts, func(c sample.Count) bool {
			task := &b.Tasks[c.Task]
			return task.Waits() && !among(s.Waits, task.Wait.Kind)
		})
	}
	if s.wall() {
		makeWall(b)
	}
}

// Parts that wall time can lack. They are kept in its event's description, which
// tells apart the stretches that have them.
const (
	lacksWaiting = "Time that threads spent running"
	lacksRunning = "Time that threads spent waiting"
)

// makeWall turns a batch's waiting, and the time of its first CPU clock, into wall time.
func makeWall(b *sample.Batch) {
	clock := slices.IndexFunc(b.Events, func(e sample.Event) bool { return e.Measure == sample.CPUTime && !e.Counted })
	runs := func(id sample.EventID) bool {
		return clock >= 0 && !b.Events[id].Counted && b.Events[id].Name == b.Events[clock].Name
	}
	waits := func(id sample.EventID) bool { return b.Events[id].Measure == sample.WaitTime }
	wall := wallEvent
	hasWaiting := slices.ContainsFunc(b.Events, func(e sample.Event) bool { return e.Measure == sample.WaitTime })
	if !hasWaiting {
		wall.Description = lacksWaiting
	} else if clock < 0 {
		wall.Description = lacksRunning
	}
	id := sample.EventID(len(b.Events))
	b.Events = append(b.Events, wall)
	for i := range b.Slices {
		slice := &b.Slices[i]
		for j := range slice.Counts {
			if c := &slice.Counts[j]; runs(c.Event) || waits(c.Event) {
				c.Event, c.Samples = id, max((c.Weight+sample.WaitPeriod/2)/sample.WaitPeriod, 1)
			}
		}
		for j := range slice.Ledgers {
			if l := &slice.Ledgers[j]; runs(l.Event) || clock < 0 && waits(l.Event) {
				l.Event = id
			}
		}
	}
}

// waitLedgerNotes tells what was given up in recording waiting.
func waitLedgerNotes(l *sample.Ledger) []string {
	var notes noteList
	if l.Throttled > 0 {
		notes.addf("to bound its cost, the recording of waiting gave up detail in %s sweeps: each thread's total is "+
			"whole, but was shared among its stacks and seconds from fewer looks", Number(l.Throttled))
	}
	if l.LostRecords > 0 {
		notes.addf("%s threads ended without their last figures, so their waiting is inexact", Number(l.LostRecords))
	}
	if l.TotalLost() > 0 {
		notes.addf("milliseconds of waiting were lost: %s", losses(l))
	}
	return notes
}

// schedulers are functions that show that a program runs many tasks on few threads.
var schedulers = []string{"runtime.findRunnable", "uv__io_poll", "BaseEventLoop._run_once", "VirtualThread", "tokio::"}

// waitNotes tells what a profile of waiting cannot show.
func (p *Profile) waitNotes() []string {
	var notes noteList
	has := func(description string) bool {
		return slices.ContainsFunc(p.Events, func(e sample.Event) bool { return e.Description == description })
	}
	if has(lacksWaiting) {
		notes.addf("waiting was not recorded in some or all of this time, so there wall time is CPU time alone")
	}
	if has(lacksRunning) {
		notes.addf("cpu-clock was not sampled in some or all of this time, so there wall time is waiting alone")
	}
	schedules := func(site Site) bool {
		name := site.Lines[0].Function
		return slices.ContainsFunc(schedulers, func(text string) bool { return strings.Contains(name, text) })
	}
	if slices.ContainsFunc(p.Sites, schedules) {
		notes.addf("goroutines, async tasks and virtual threads wait without a thread: " +
			"what they wait for shows only as their scheduler's idle threads")
	}
	return notes
}
