package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/store"
)

// EmptyError says why no sample was selected, and what there is instead.
type EmptyError struct {
	Reason string   // one line
	Holds  []string // printable lines
}

func (e *EmptyError) Error() string {
	return strings.Join(append([]string{printable.Text(e.Reason)}, e.Holds...), "\n  ")
}

// NoSession returns an [*EmptyError] that lists the sessions there are.
func (rd *Reader) NoSession(reason string) error {
	e := &EmptyError{Reason: reason + " in " + cmp.Or(rd.archive, rd.dir)}
	sessions, err := rd.Store.Sessions()
	if err != nil {
		return err
	}
	var names []string
	for _, session := range sessions {
		names = append(names, printable.Text(session.Name))
	}
	if len(names) == 0 {
		e.Holds = []string{"take samples with 'oprof start' or 'oprof record'"}
	} else {
		e.Holds = []string{"the sessions, which session:NAME selects, are: " + strings.Join(names, ", ")}
	}
	return e
}

// inventory is what a window holds, whatever the selectors.
type inventory struct {
	busy, idle uint64
	ledger     sample.Ledger             // of the sampled events together
	events     map[string]uint64         // samples by name
	values     map[Key]map[string]uint64 // likewise, for the keys that the selectors use
	cpus       int
	waiting    bool // was recorded
}

func newInventory(sel *Selection) *inventory {
	v := &inventory{events: map[string]uint64{}, values: map[Key]map[string]uint64{ByProgram: {}}}
	for key, selector := range map[Key][]string{
		ByThread: sel.Comms, ByUser: sel.Users, ByCgroup: sel.Cgroups, ByUnit: sel.Units, ByContainer: sel.Containers,
		ByPod: sel.Pods, ByBuild: sel.Builds,
	} {
		if len(selector) > 0 {
			v.values[key] = map[string]uint64{}
		}
	}
	return v
}

func (v *inventory) add(b *sample.Batch) error {
	v.cpus = b.Host.CPUs
	busy := make([]uint64, len(b.Tasks))
	for i := range b.Slices {
		for _, ledger := range b.Slices[i].Ledgers {
			if event := &b.Events[ledger.Event]; event.Measure == sample.WaitTime {
				v.waiting = true
			} else if !event.Counted {
				v.ledger.Add(&ledger)
				v.events[event.Name] += 0
			}
		}
		for _, c := range b.Slices[i].Counts {
			task := &b.Tasks[c.Task]
			if task.Waits() {
				continue
			}
			if task.Idle {
				v.idle += c.Samples
				continue
			}
			v.busy += c.Samples
			v.events[b.Events[c.Event].Name] += c.Samples
			busy[c.Task] += c.Samples
		}
	}
	for key, samples := range v.values {
		for i, n := range busy {
			if name := taskName(key, &b.Tasks[i]); n > 0 && name != None {
				samples[name] += n
			}
		}
	}
	return nil
}

// busiest lists the names with the most samples.
func busiest(what string, samples map[string]uint64) string {
	const most = 8
	names := largestFirst(samples)
	var parts []string
	for _, name := range names[:min(len(names), most)] {
		parts = append(parts, fmt.Sprintf("%s (%s)", printable.Text(name), Number(samples[name])))
	}
	if len(names) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(names)-most))
	}
	return what + ": " + cmp.Or(strings.Join(parts, ", "), "none")
}

// empty explains a scan that selected nothing.
func (rd *Reader) empty(sel *Selection, scanned *store.Result) error {
	v := newInventory(sel)
	window, err := rd.scan(sel, store.Query{Since: sel.Since, Until: sel.Until}, v.add)
	if err != nil {
		return err
	}
	where := cmp.Or(rd.archive, "session "+cmp.Or(strings.Join(sel.Sessions, ", "), store.Current))
	e := &EmptyError{Holds: scanNotes(scanned, 0)}
	span := Span(window.Start, window.End)
	switch {
	case window.Start.IsZero():
		whole := *sel
		whole.Since, whole.Until = window.Start, window.End
		start, end, err := rd.Extent(whole)
		if err != nil {
			return err
		}
		if start.IsZero() {
			return rd.nothingStored(where, e)
		}
		e.Reason = "nothing was sampled " + sel.window()
		e.Holds = append(e.Holds, where+" runs from "+Span(start, end)+"; 'oprof-report timeline' shows its gaps")
	case sel.OnlyWaiting() && !v.waiting && rd.archive != "":
		e.Reason = fmt.Sprintf("%s holds no waiting that oprof recorded from %s", where, span)
		e.Holds = append(e.Holds, busiest("events", v.events))
	case sel.OnlyWaiting() && !v.waiting:
		e.Reason = fmt.Sprintf("waiting was not recorded from %s: --waiting=false turns it off; "+
			"'oprof status' says why a daemon does not record it", span)
	case sel.OnlyWaiting():
		e.Reason = fmt.Sprintf("no waiting from %s matches %s", span, strings.Join(sel.words, " "))
	case v.busy == 0 && v.idle > 0 && !sel.Idle:
		e.Reason = fmt.Sprintf("the machine was idle in all %s samples from %s; --idle shows them", Number(v.idle), span)
	case v.busy+v.idle == 0:
		e.Reason = fmt.Sprintf("%s has no samples from %s: %s", where, span, v.whyNone())
	default:
		e.Reason = "no sample matches " + cmp.Or(strings.Join(sel.words, " "), "the selection")
		e.Holds = append(e.Holds, fmt.Sprintf("%s has %s samples from %s", printable.Text(where), Number(v.busy), span))
		e.Holds = append(e.Holds, v.choices(sel)...)
		if len(sel.Functions) > 0 {
			similar, err := rd.similarFunctions(*sel)
			if err != nil {
				return err
			}
			e.Holds = append(e.Holds, busiest("function: takes a whole name or a pattern; names that hold yours", similar))
		}
	}
	return e
}

func (rd *Reader) nothingStored(where string, e *EmptyError) error {
	e.Reason = where + " holds no samples"
	if len(e.Holds) > 0 {
		e.Reason += " that can be read"
		return e
	}
	if rd.archive != "" {
		return e
	}
	return rd.NoSession(e.Reason)
}

func (v *inventory) whyNone() string {
	if v.ledger.Taken > 0 {
		return fmt.Sprintf("of the %s taken, %s were filtered out by --image or --cgroup and %s were lost",
			Number(v.ledger.Taken), Number(v.ledger.Filtered), Number(v.ledger.TotalLost()))
	}
	events := printable.Text(strings.Join(slices.Sorted(maps.Keys(v.events)), ", "))
	return events + " never reached its period; sample for longer, or more often with -F or a smaller count"
}

// choices lists what the selectors in use could have matched.
func (v *inventory) choices(sel *Selection) []string {
	lines := []string{busiest("events", v.events)}
	for _, key := range AllKeys {
		if samples, ok := v.values[key]; ok {
			lines = append(lines, busiest(string(key)+"s", samples))
		}
	}
	if sel.byID() {
		lines = append(lines, "'oprof-report --group-by process' lists the processes")
	}
	if len(sel.CPUs) > 0 {
		lines = append(lines, fmt.Sprintf("the machine has %d CPUs", v.cpus))
	}
	return lines
}

// window describes the selected time.
func (s *Selection) window() string {
	switch {
	case s.Since.IsZero():
		return "before " + s.Until.Local().Format(TimeLayout)
	case s.Until.IsZero():
		return "since " + s.Since.Local().Format(TimeLayout)
	}
	return "from " + Span(s.Since, s.Until)
}
