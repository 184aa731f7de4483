package query

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/internal/units"
	"oprof/store"
)

// A shortfall matters when less than this share of stacks is whole, or an event
// had a counter for less than this share of the time.
const goodShare = 0.99

// noteList collects caveats.
type noteList []string

func (n *noteList) addf(format string, args ...any) { *n = append(*n, fmt.Sprintf(format, args...)) }

// scanNotes tells what the store could not give to a report that kept some detail.
func scanNotes(r *store.Result, keep store.Detail) []string {
	var notes noteList
	var skipped, damaged []error
	for _, problem := range r.Problems {
		if errors.Is(problem, store.ErrTooNew) || errors.Is(problem, fs.ErrPermission) {
			skipped = append(skipped, problem)
		} else {
			damaged = append(damaged, problem)
		}
	}
	if len(skipped) > 0 {
		notes.addf("a segment was skipped, so samples are missing: %s", firstProblem(skipped))
	}
	if len(damaged) > 0 {
		notes.addf("damaged data was skipped, so samples are missing: %s; "+
			"'oprof-report check --repair' keeps what can be read", firstProblem(damaged))
	}
	if len(r.Gone) > 0 {
		notes.addf("samples from %s are left out: they have been rolled up, "+
			"and no longer have the PID, TID or CPU that the selectors ask for", stretches(r.Gone))
	}
	if len(r.RolledUp) > 0 && keep&(store.Threads|store.CPUs) != 0 {
		notes.addf("samples from %s have been rolled up, and no longer have a PID, TID or CPU", stretches(r.RolledUp))
	}
	if r.Overhang {
		notes.addf("this time has been rolled up into slices of up to %s, so the report covers %s, "+
			"which is more than was asked for", units.FormatDuration(r.Width), Span(r.Start, r.End))
	}
	return notes
}

func firstProblem(problems []error) string {
	text := printable.Text(problems[0].Error())
	if len(problems) > 1 {
		text += fmt.Sprintf(" (and %d more, which 'oprof-report check' lists)", len(problems)-1)
	}
	return text
}

// stretches describes the time from the first stretch to the last.
func stretches(all []store.Stretch) string {
	start := slices.MinFunc(all, func(a, b store.Stretch) int { return a.Start.Compare(b.Start) }).Start
	end := slices.MaxFunc(all, func(a, b store.Stretch) int { return a.End.Compare(b.End) }).End
	return Span(start, end)
}

// percent rounds down, so that a shortfall never reads as 99% or 100%.
func percent(part, total uint64) string {
	tenths := int(1000 * float64(part) / float64(total))
	if tenths == 0 && part > 0 {
		return "under 0.1%"
	}
	return fmt.Sprintf("%d.%d%%", tenths/10, tenths%10)
}

// Number spells a count with thousands separators.
func Number(n uint64) string { return humanize.Comma(int64(n)) }

var lossCauses = [sample.Losses]string{
	sample.LostRing:    "a full ring buffer (sample less often, or without stacks: --callgraph 0)",
	sample.LostSkipped: "the kernel skipping them or merging overflows (sample less often)",
	sample.LostCorrupt: "records that could not be decoded",
	sample.LostMemory:  "the collector's memory limit",
	sample.LostDisk:    "a full or failing disk",
}

// KernelDeniedNote is the caveat for an event whose KernelDenied is set.
func KernelDeniedNote(e *sample.Event) string {
	privilege := "run as root"
	if os.Geteuid() == 0 {
		privilege = "sample with CAP_PERFMON"
	}
	return fmt.Sprintf("the kernel was left out of %s, because the user was not allowed to profile it: "+
		"system calls, page faults and interrupts are missing; %s, or set kernel.perf_event_paranoid to 1",
		printable.Text(e.Name), privilege)
}

// ledgerNotes tells what the sampled machine lost or held back. A lost sample
// belongs to no known program, so selectors do not narrow these figures.
func ledgerNotes(all []Series) []string {
	var notes noteList
	for i := range all {
		series := &all[i]
		ledger := &series.Ledger
		if series.Measure == sample.WaitTime {
			notes = append(notes, waitLedgerNotes(ledger)...)
			continue
		}
		if series.KernelDenied {
			notes = append(notes, KernelDeniedNote(&series.Event))
		}
		if lost := ledger.TotalLost(); lost > 0 {
			notes.addf("%s of the %s %s samples taken in this time (%s) were lost: %s",
				Number(lost), Number(ledger.Taken), series.Name, percent(lost, max(ledger.Taken, lost)), losses(ledger))
		}
		if ledger.LostRecords > 0 {
			notes.addf("%s records of new processes and mappings were lost, so some short-lived programs may be unnamed",
				Number(ledger.LostRecords))
		}
		if ledger.Throttled > 0 {
			notes.addf("the kernel throttled %s %s times for firing too fast, so its busiest moments have too few samples: "+
				"sample less often, or raise kernel.perf_event_max_sample_rate", series.Name, Number(ledger.Throttled))
		}
		if series.Share() < goodShare {
			notes.addf("%s was multiplexed: it had a counter for only %s of the time, and its samples are not scaled up; "+
				"ask for fewer events at once", series.Name, percent(ledger.Running, ledger.Enabled))
		}
		if series.MixedRates {
			notes.addf("%s was sampled at more than one rate; counts and percentages weigh each sample by its period",
				series.Name)
		}
	}
	return notes
}

// losses lists a ledger's lost samples by cause.
func losses(ledger *sample.Ledger) string {
	var parts []string
	for cause, n := range ledger.Lost {
		if n > 0 {
			parts = append(parts, Number(n)+" to "+cmp.Or(lossCauses[cause], sample.Loss(cause).String()))
		}
	}
	return strings.Join(parts, ", ")
}

// Readings returns a line for each counted event, with its total for the
// profile's time. Counters are not kept by program, so selectors do not narrow it.
func (p *Profile) Readings() []string {
	var lines []string
	for i := range p.Counters {
		counter := &p.Counters[i]
		line := fmt.Sprintf("Measured %s: %d", counter.Name, counter.Estimate())
		if counter.Unit != "" && counter.Unit != "count" {
			line += " " + counter.Unit
		}
		line += " in " + units.FormatDuration(max(counter.Observed.Round(time.Second), time.Second))
		if counter.Share() < 1 {
			line += ", scaled up from " + percent(counter.Ledger.Running, counter.Ledger.Enabled) + " of the time"
		}
		if counter.KernelDenied {
			line += ", without the kernel, which the user was not allowed to count"
		}
		lines = append(lines, line)
	}
	return lines
}

// unwinderNotes tells a reader of stacks when they cannot be taken at face value.
func (p *Profile) unwinderNotes() []string {
	var notes []string
	used := func(unwinder string) bool {
		return slices.ContainsFunc(p.Events, func(e sample.Event) bool { return !e.Counted && e.Unwinder == unwinder })
	}
	if used("fp") || used(sample.PerfChains) {
		notes = append(notes, "stacks were walked by frame pointer: "+
			"code built without frame pointers can lack callers")
	}
	if used(sample.PerfLeaves) {
		notes = append(notes, "perf recorded these samples without callers: add --call-graph dwarf to 'perf record'")
	}
	if used("none") {
		notes = append(notes, "samples were taken with --callgraph 0 and have no callers")
	}
	return notes
}
