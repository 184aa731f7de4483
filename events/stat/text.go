package stat

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// line is a row, or one part of it.
type line struct {
	Part
	row   *Row
	label string
}

// lines returns a line for each part, and for each row that has none.
func (r *Report) lines() (lines []line, labelWidth int) {
	for i := range r.Events {
		row := &r.Events[i]
		label := row.Name
		// OProfile's syntax keeps the modes and the unit mask out of the name.
		if slices.ContainsFunc(r.Events, func(other Row) bool { return other.Name == row.Name && other.Spec != row.Spec }) {
			label = row.Spec
		}
		if row.UserOnly && row.event.Measure != sample.CPUTime {
			label += ":u"
		}
		label = printable.Text(label)
		labelWidth = max(labelWidth, len(label))
		if row.Parts == nil {
			lines = append(lines, line{Part{Figure: row.Figure}, row, label})
		}
		for _, part := range row.Parts {
			lines = append(lines, line{part, row, label})
		}
	}
	return lines, labelWidth
}

func commas(count uint64) string { return humanize.Comma(int64(min(count, math.MaxInt64))) }

func (p Part) place(cpu, thread string) string {
	var text string
	if p.Thread != nil {
		text += fmt.Sprintf(thread, *p.Thread)
	}
	if p.CPU != nil {
		text += fmt.Sprintf(cpu, *p.CPU)
	}
	return text
}

// WriteText lays the report out for "oprof stat". An interval's lines begin
// with its time and have no heading.
func (r *Report) WriteText(w io.Writer, interval bool) error {
	var b strings.Builder
	prefix := fmt.Sprintf("%9.3f  ", r.Time.Seconds())
	if !interval {
		prefix = ""
		fmt.Fprintf(&b, "\nCounts for %s, over %.3f s:\n\n", printable.Text(r.Subject), r.Elapsed.Seconds())
	}
	lines, width := r.lines()
	for _, l := range lines {
		count := commas(l.Count)
		if value, unit := l.row.scaled(l.Count); unit != "" {
			count = humanize.FormatFloat("#,###.##", value) + " " + printable.Text(unit)
		}
		if l.starved() {
			count = "not counted"
		}
		text := fmt.Sprintf("%s%s%18s  %-*s  %s", prefix, l.place("CPU %-4d", "thread %-8d"), count, width, l.label, l.remarks())
		b.WriteString(strings.TrimRight(text, " ") + "\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func (l line) remarks() string {
	var text string
	if m := l.Metric; m != nil {
		value := fmt.Sprintf("%.2f", m.Value)
		if m.Value >= 1000 {
			value = commas(uint64(m.Value))
		}
		text = fmt.Sprintf("%13s %s", value, printable.Text(m.Unit))
	}
	if l.Share < 0.9995 && !l.starved() {
		text += fmt.Sprintf("  (scaled from %.1f%% of the time)", 100*l.Share)
	}
	if l.row.WholeMachine {
		text += "  (whole machine)"
	}
	return text
}

// WriteOcount lays the report out as ocount does. brief is its comma-separated
// form; stamp, unless it is zero, is the time of an interval.
func (r *Report) WriteOcount(w io.Writer, brief bool, stamp time.Time) error {
	var b strings.Builder
	lines, width := r.lines()
	width = max(width, 24)
	seconds := fmt.Sprintf("%d.%d", stamp.Unix(), stamp.Nanosecond()/1e8)
	switch {
	case stamp.IsZero():
	case brief:
		fmt.Fprintf(&b, "timestamp,%s\n", seconds)
	default:
		fmt.Fprintf(&b, "\nCurrent time (seconds since epoch): %s\n", seconds)
	}
	if !brief {
		kind := "actual"
		if slices.ContainsFunc(lines, func(l line) bool { return l.Share < 1 }) {
			kind = "scaled"
		}
		if stamp.IsZero() {
			fmt.Fprintf(&b, "\nEvents were actively counted for %.1f seconds.\n", r.Elapsed.Seconds())
		}
		fmt.Fprintf(&b, "Event counts (%s) for %s:\n", kind, printable.Text(r.Subject))
		var titles string
		if lines[0].Thread != nil {
			titles += "Task ID   "
		}
		if lines[0].CPU != nil {
			titles += "CPU   "
		}
		fmt.Fprintf(&b, "\t%-*s %s%-24s %% time counted\n", width, "Event", titles, "Count")
	}
	for _, l := range lines {
		if brief {
			fmt.Fprintf(&b, "%s%s,%d,%.2f\n", l.place("%d,", "%d,"), l.label, l.Count, 100*l.Share)
		} else {
			fmt.Fprintf(&b, "\t%-*s %s%-24s %.2f\n", width, l.label, l.place("%-6d", "%-10d"), commas(l.Count), 100*l.Share)
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}
