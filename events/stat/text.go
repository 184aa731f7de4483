package stat

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// Line is a row, or one part of it, in a text layout.
type Line struct {
	Part
	row   *Row
	Label string
}

// Lines returns a line for each part, and for each row that has none.
func (r *Report) Lines() (lines []Line, labelWidth int) {
	for i := range r.Events {
		row := &r.Events[i]
		label := row.Name
		// OProfile's syntax keeps the modes and the unit mask out of the name.
		sameName := func(other Row) bool { return other.Name == row.Name && other.Spec != row.Spec }
		if slices.ContainsFunc(r.Events, sameName) {
			label = row.Spec
		}
		if row.UserOnly && row.event.Measure != sample.CPUTime {
			label += ":u"
		}
		label = printable.Text(label)
		labelWidth = max(labelWidth, len(label))
		if row.Parts == nil {
			lines = append(lines, Line{Part{Figure: row.Figure}, row, label})
		}
		for _, part := range row.Parts {
			lines = append(lines, Line{part, row, label})
		}
	}
	return lines, labelWidth
}

func commas(count uint64) string { return humanize.Comma(int64(min(count, math.MaxInt64))) }

// Scope spells the part's thread and CPU, where it has them, in the given formats.
func (p Part) Scope(cpu, thread string) string {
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
	lines, width := r.Lines()
	for _, l := range lines {
		count := commas(l.Count)
		if value, unit := l.row.scaled(l.Count); unit != "" {
			count = humanize.FormatFloat("#,###.##", value) + " " + printable.Text(unit)
		}
		if l.starved() {
			count = "not counted"
		}
		scope := l.Scope("CPU %-4d", "thread %-8d")
		text := fmt.Sprintf("%s%s%18s  %-*s  %s", prefix, scope, count, width, l.Label, l.remarks())
		b.WriteString(strings.TrimRight(text, " ") + "\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func (l Line) remarks() string {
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
