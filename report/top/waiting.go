package top

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"oprof/report/query"
)

// waitLines draws the view of who waits now, in at most count lines.
func (m *model) waitLines(count int) []string {
	r := &m.reading
	if r.status != nil && !r.status.Waiting {
		return []string{caution(strings.TrimSuffix("waiting is not recorded; "+r.status.WaitingReason, "; "))}
	}
	const layout = "%8s %7s  %-9s %8s  %s  %s"
	header := fmt.Sprintf(layout, "THREADS", "FOR", "KIND", "PID", fit("PROGRAM", 16), "WHERE")
	lines := []string{heading(fit(header, m.width))}
	filter := strings.ToLower(m.filter)
	waits := slices.DeleteFunc(slices.Clone(r.waits), func(w query.PresentWait) bool {
		return !strings.Contains(strings.ToLower(w.Program+" "+w.Kind.String()+" "+w.Where), filter)
	})
	for _, w := range waits[:min(len(waits), max(count-1, 0))] {
		length := fmt.Sprintf("%.1fs", w.For.Seconds())
		if w.Longer {
			length = fmt.Sprintf(">%ds", w.For/time.Second)
		}
		line := fmt.Sprintf(layout,
			fmt.Sprintf("%.2f", w.Threads), length, w.Kind, fmt.Sprint(w.PID), fit(w.Program, 16), w.Where)
		if w.Kind.MayBeIdle() {
			line = faint(line)
		}
		lines = append(lines, line)
	}
	for !m.snapshot && len(lines) < count {
		lines = append(lines, "")
	}
	return lines
}
