// Package why says what changed in a stretch of time, and finds the stretches in
// which something did. docs/internals/why.md describes the method.
package why

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/report/query"
)

// Report is the answer to one question.
type Report struct {
	// Since and Until bound the time that was looked at.
	Since, Until time.Time
	// Searched says that the stretches were found in that time, and not given.
	Searched bool
	// Stretches holds the most unusual first. A given one is there even if it has no causes.
	Stretches []Stretch
	// Notes are the caveats, each a printable sentence.
	Notes []string
}

// Stretch is a time, compared with a quiet one.
type Stretch struct {
	Since, Until                 time.Time
	BaselineSince, BaselineUntil time.Time
	// Causes holds the likeliest first. It is empty if nothing stands out from noise.
	Causes []Cause
}

// Cause is a way in which one program ran or waited more than in the baseline.
// Its strings are printable.
type Cause struct {
	Program  string // its path
	Selector string // selects the program
	Event    string
	Wait     sample.WaitKind
	// Before and After are the program's rates in the baseline and in the stretch.
	Before, After float64
	Unit          string // of those: "cores", "threads" or "a second"

	// Path is the calls that best explain the change, outermost first.
	Path []string
	// Function is the one in Path that gained a share of the program's time, if any did.
	Function                string
	ShareBefore, ShareAfter float64

	// NewProgram says that the program had no sample in the baseline.
	NewProgram bool
	// Replaces is the base name of a program with much the same code that it took over from. Before is then that one's.
	Replaces string
	NewBuild *Build
	// Process is set if the change is mostly in one new process, or in one of several.
	Process *Process
	// Within names the container or systemd unit that the change is mostly in.
	Within string
	// Outside says that the program is not selected, but took the CPUs that selected ones waited for.
	Outside bool
	// Effect says that this waiting probably follows from an earlier cause.
	Effect bool

	source  *source
	score   float64
	telling int // the index in Path of the call that tells most
}

// Build is a build of a program that the baseline lacks.
type Build struct {
	ID    string
	First time.Time // when it was first sampled
}

// Process is a process of a cause's program.
type Process struct {
	PID       int32
	Arguments string    // empty unless they were recorded
	First     time.Time // when it was first sampled; zero if the baseline has it
	// Seconds is its CPU time. Usual is that of the program's other processes, if it has many and this one took far more.
	Seconds, Usual float64
}

const (
	// searchBack is how much of a session is searched if no time is given.
	searchBack = 24 * time.Hour
	// moment is what a time without an end stands for, if the data goes on for several more.
	moment = 5 * time.Minute
	// longWindow is the length from which a window may hide a shorter stretch.
	longWindow = 2 * time.Minute
)

// Explain compares the selected window with a quiet time. Without a window, or if
// there is nothing beside it to compare with, it looks for the unusual stretches.
// If nothing is selected, the error is a [*query.EmptyError].
func Explain(rd *query.Reader, sel query.Selection) (*Report, error) {
	defer rd.FoldWarnings()()
	window, all, err := extents(rd, sel)
	if err != nil {
		return nil, err
	}
	x := &explainer{rd: rd, sel: sel, all: all}
	if x.affordable, err = affordableTime(rd); err != nil {
		return nil, err
	}
	rd.Remember() // the same stacks are read several times
	report := &Report{Since: window.since, Until: window.until}
	if sel.Since.IsZero() {
		window.since = later(window.since, window.until.Add(-searchBack))
		report.Since = window.since
	} else if err := x.given(report, window); err != nil {
		return nil, err
	}

	found := len(report.Stretches) > 0 && len(report.Stretches[0].Causes) > 0
	if !found && (len(report.Stretches) == 0 || window.length() >= longWindow) {
		stretches, err := x.search(window)
		if err != nil {
			return nil, err
		}
		if len(stretches) > 0 || len(report.Stretches) == 0 {
			report.Searched, report.Stretches = true, stretches
		}
	}
	if !x.matched {
		return nil, rd.Unmatched(sel)
	}
	report.Notes = x.notes
	return report, nil
}

// extents returns the time that the sessions have within the selected window, and in all.
func extents(rd *query.Reader, sel query.Selection) (window, all interval, err error) {
	whole := sel
	whole.Since, whole.Until = time.Time{}, time.Time{}
	all.since, all.until, err = rd.Extent(whole)
	if err != nil {
		return window, all, err
	}
	window = all
	if !sel.Since.IsZero() {
		window.since = later(all.since, sel.Since.Truncate(time.Second))
	}
	if !sel.Until.IsZero() {
		window.until = earlier(all.until, sel.Until.Add(time.Second-1).Truncate(time.Second))
	}
	if window.length() <= 0 {
		return window, all, rd.Unmatched(sel)
	}
	return window, all, nil
}

// explainer answers one question.
type explainer struct {
	rd  *query.Reader
	sel query.Selection
	all interval // of the selected sessions
	// affordable is the longest time whose stacks are read without regard to summaries.
	affordable time.Duration

	matched bool // some sample was selected
	notes   []string
}

// given adds the stretch that the user asked about, unless there is nothing to compare it with.
func (x *explainer) given(report *Report, window interval) error {
	tries := []interval{window}
	if x.sel.Until.IsZero() && window.since.After(x.all.since) && window.length() > 6*moment {
		tries = []interval{{window.since, window.since.Add(moment)}, window}
	}
	for _, try := range tries {
		stretch, err := x.explain(candidate{interval: try}, asked)
		if errors.Is(err, errNoBaseline) {
			report.Stretches = nil
			continue
		}
		if err != nil {
			return err
		}
		report.Stretches = []Stretch{stretch}
		if len(stretch.Causes) > 0 {
			break
		}
	}
	return nil
}

func (x *explainer) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(x.notes, note) {
		x.notes = append(x.notes, note)
	}
}

// interval is the time from since until just before until.
type interval struct{ since, until time.Time }

func (i interval) length() time.Duration { return i.until.Sub(i.since) }

func (i interval) overlaps(o interval) bool {
	return i.since.Before(o.until) && o.since.Before(i.until)
}

func (i interval) of(sel query.Selection) query.Selection {
	sel.Since, sel.Until = i.since, i.until
	return sel
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
