package text

import (
	"bufio"
	"cmp"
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
func Timeline(w io.Writer, t *query.Timeline, o Options) error {
	top := cmp.Or(o.Top, len(t.Programs))
	if o.JSON {
		return timelineJSON(w, t, top)
	}
	if o.WholePaths {
		for i, p := range t.Programs {
			t.Programs[i].Name = strings.Replace(p.Name, p.Group.Label(), p.Path, 1)
		}
	}
	out := bufio.NewWriter(w)
	titles := io.Writer(out)
	if o.NoHeader {
		titles = io.Discard
	}
	unit, rate := "per second", brief
	if t.Event.Measure == sample.CPUTime {
		unit, rate = "CPUs", func(v float64) string { return fmt.Sprintf("%.2f", v) }
	}
	widest := math.MaxInt
	if o.Screen.Columns > 0 {
		widest = widestColumn
	}
	peak := 0.0
	for i := range t.Buckets {
		peak = max(peak, t.Rate(&t.Buckets[i], t.Buckets[i].Weight))
	}
	header := Header(spanOf(t), t.Event)
	fmt.Fprintf(titles, "%s; %s a row\n\n", strings.Join(header, "\n"), units.FormatDuration(t.Step))
	if t.Event.Measure.HasWaiting() {
		waitTimeline(out, t, top)
		return out.Flush()
	}
	fmt.Fprintf(titles, "%-19s %10s  %*s", "time", unit, barWidth, "")
	widths := make([]int, len(t.Counters))
	for i, counter := range t.Counters {
		widths[i] = max(len(counter.Name), 7)
		fmt.Fprintf(titles, "  %*s", widths[i], counter.Name)
	}
	fmt.Fprintf(titles, "  %s\n", groupsTitle(t))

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
				parts = append(parts, fmt.Sprintf("%s %.0f%%", clip(t.Programs[use.Program].Name, widest), share))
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

// spanOf returns a timeline's times and event as a profile without samples.
func spanOf(t *query.Timeline) *query.Profile {
	return &query.Profile{
		Start: t.Start, End: t.End, Observed: t.Event.Observed, Series: []query.Series{t.Event}, Notes: t.Notes,
	}
}

// groupsTitle says what the rows of a timeline are divided by.
func groupsTitle(t *query.Timeline) string {
	if len(t.Keys) == 0 || t.Keys.String() == string(query.ByProgram) {
		return "programs"
	}
	return t.Keys.String()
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

func timelineJSON(w io.Writer, t *query.Timeline, top int) error {
	type program struct {
		Path    string `json:"path"`
		Samples uint64 `json:"samples"`
		Weight  uint64 `json:"weight"`
		Wait    string `json:"wait,omitempty"`
	}
	type step struct {
		Start     time.Time         `json:"start"`
		Observed  float64           `json:"observed_seconds"`
		Samples   uint64            `json:"samples"`
		Weight    uint64            `json:"weight"`
		Lost      uint64            `json:"lost"`
		Throttled uint64            `json:"throttled"`
		Programs  []program         `json:"programs"`
		Groups    []row             `json:"groups,omitempty"`
		Counted   map[string]uint64 `json:"counted,omitempty"`
		Waits     map[string]uint64 `json:"waits,omitempty"` // weights by kind
	}
	byProgram := groupsTitle(t) == "programs"
	rows := make([]step, len(t.Buckets))
	for i, b := range t.Buckets {
		rows[i] = step{
			Start: b.Start, Observed: b.Observed.Seconds(), Samples: b.Samples, Weight: b.Weight, Lost: b.Lost,
			Throttled: b.Throttled, Programs: []program{}, Counted: map[string]uint64{}, Waits: map[string]uint64{},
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
			if byProgram {
				rows[i].Programs = append(rows[i].Programs, entry)
			}
			if len(t.Keys) > 0 {
				group := t.Programs[use.Program].Group.Fields()
				group["samples"], group["total"] = use.Samples, use.Weight
				if entry.Wait != "" {
					group["wait"] = entry.Wait
				}
				rows[i].Groups = append(rows[i].Groups, group)
			}
		}
		for j, reading := range b.Counters {
			rows[i].Counted[t.Counters[j].Name] = reading.Value
		}
	}
	return writeJSON(w, struct {
		document
		Step float64 `json:"step_seconds"`
		Rows []step  `json:"rows"`
	}{newDocument(spanOf(t), 0), t.Step.Seconds(), rows})
}
