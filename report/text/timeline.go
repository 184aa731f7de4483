package text

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"oprof/internal/sample"
	"oprof/internal/units"
	"oprof/report/query"
)

const barWidth = 20

// Timeline writes a row for each step of time: how busy the machine was, with
// which top programs, what the counted events read, and any gaps and losses.
func Timeline(w io.Writer, t *query.Timeline, top int) error {
	out := bufio.NewWriter(w)
	unit, rate := "per second", brief
	if t.Event.Measure == sample.CPUTime {
		unit, rate = "CPUs", func(v float64) string { return fmt.Sprintf("%.2f", v) }
	}
	peak := 0.0
	for i := range t.Buckets {
		peak = max(peak, t.Rate(&t.Buckets[i], t.Buckets[i].Weight))
	}
	fmt.Fprintf(out, "%s from %s, %s a row\n",
		eventLabel(&t.Event.Event), query.Span(t.Start, t.End), units.FormatDuration(t.Step))
	if t.Event.Measure.HasWaiting() {
		waitTimeline(out, t, top)
		return out.Flush()
	}
	fmt.Fprintf(out, "%-19s %10s  %*s", "time", unit, barWidth, "")
	widths := make([]int, len(t.Counters))
	for i, counter := range t.Counters {
		widths[i] = max(len(counter.Name), 7)
		fmt.Fprintf(out, "  %*s", widths[i], counter.Name)
	}
	fmt.Fprint(out, "  programs\n")

	for i := 0; i < len(t.Buckets); i++ {
		b := &t.Buckets[i]
		line := b.Start.Format(query.TimeLayout)
		if b.Observed == 0 {
			gap := t.Step
			for ; i+1 < len(t.Buckets) && t.Buckets[i+1].Observed == 0; i++ {
				gap += t.Step
			}
			fmt.Fprintf(out, "%s %10s  not sampled for %s\n", line, "-", units.FormatDuration(gap))
			continue
		}
		value := t.Rate(b, b.Weight)
		line += fmt.Sprintf(" %10s  %-*s", rate(value), barWidth, bar(value, peak))
		for j, reading := range b.Counters {
			line += fmt.Sprintf("  %*s", widths[j], brief(float64(reading.Value)))
		}
		var parts []string
		for _, use := range b.Programs[:min(top, len(b.Programs))] {
			if share := math.Round(100 * float64(use.Weight) / float64(max(b.Weight, 1))); share > 0 || len(parts) == 0 {
				parts = append(parts, fmt.Sprintf("%s %.0f%%", t.Programs[use.Program].Name, share))
			}
		}
		if b.Interrupted {
			parts = append(parts, "(sampled for "+query.FormatObserved(b.Observed)+")")
		}
		if b.Lost > 0 {
			parts = append(parts, "("+query.Number(b.Lost)+" lost)")
		}
		if b.Throttled > 0 {
			parts = append(parts, "(throttled)")
		}
		fmt.Fprintln(out, strings.TrimRight(line+"  "+strings.Join(parts, ", "), " "))
	}
	return out.Flush()
}

// brief spells a large number in few digits, such as 2.4G.
func brief(v float64) string {
	if v < 1000 {
		return humanize.FtoaWithDigits(v, 1)
	}
	return strings.ReplaceAll(humanize.SIWithDigits(v, 2, ""), " ", "")
}

// bar draws value in eighths of a column, the peak filling barWidth.
func bar(value, peak float64) string {
	if value == 0 {
		return ""
	}
	eighths := max(int(math.Round(8*barWidth*value/peak)), 1)
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}

// TimelineJSON is [Timeline] for programs.
func TimelineJSON(w io.Writer, t *query.Timeline, top int) error {
	type program struct {
		Path    string `json:"path"`
		Samples uint64 `json:"samples"`
		Weight  uint64 `json:"weight"`
		Wait    string `json:"wait,omitempty"`
	}
	type row struct {
		Start     time.Time         `json:"start"`
		Observed  float64           `json:"observed_seconds"`
		Samples   uint64            `json:"samples"`
		Weight    uint64            `json:"weight"`
		Lost      uint64            `json:"lost"`
		Throttled uint64            `json:"throttled"`
		Programs  []program         `json:"programs"`
		Counted   map[string]uint64 `json:"counted,omitempty"`
		Waits     map[string]uint64 `json:"waits,omitempty"` // weights by kind
	}
	rows := make([]row, len(t.Buckets))
	for i, b := range t.Buckets {
		rows[i] = row{
			b.Start, b.Observed.Seconds(), b.Samples, b.Weight, b.Lost, b.Throttled, []program{}, map[string]uint64{},
			map[string]uint64{},
		}
		for kind, weight := range t.ByWait(&b) {
			if t.Event.Measure.HasWaiting() {
				rows[i].Waits[kind.String()] = weight
			}
		}
		for _, use := range b.Programs[:min(top, len(b.Programs))] {
			entry := program{Path: t.Programs[use.Program].Path, Samples: use.Samples, Weight: use.Weight}
			if kind := t.Programs[use.Program].Wait; kind != sample.NotWaiting {
				entry.Wait = kind.String()
			}
			rows[i].Programs = append(rows[i].Programs, entry)
		}
		for j, reading := range b.Counters {
			rows[i].Counted[t.Counters[j].Name] = reading.Value
		}
	}
	return writeJSON(w, struct {
		Event string   `json:"event"`
		Unit  string   `json:"unit"`
		Step  float64  `json:"step_seconds"`
		Rows  []row    `json:"rows"`
		Notes []string `json:"notes,omitempty"`
	}{t.Event.Name, t.Event.Unit, t.Step.Seconds(), rows, t.Notes})
}
