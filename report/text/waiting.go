package text

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"oprof/internal/sample"
	"oprof/report/query"
)

// waitRow is a place's average number of threads in a profile, and in the one before.
type waitRow struct {
	query.WaitPlace
	time        time.Duration
	now, before float64
}

// rank puts what has grown first. Threads that always wait there count for little,
// however many they are.
func (r *waitRow) rank() float64 {
	const mostSteady = 4
	return max(r.now-r.before, 0) + min(r.now, mostSteady)/mostSteady
}

func waitRows(p, before *query.Profile) []*waitRow {
	byKey := map[query.WaitPlace]*waitRow{}
	var rows []*waitRow
	row := func(place query.WaitPlace) *waitRow {
		if byKey[place.Key()] == nil {
			byKey[place.Key()] = &waitRow{WaitPlace: place}
			rows = append(rows, byKey[place.Key()])
		}
		return byKey[place.Key()]
	}
	for place, weight := range p.WaitPlaces() {
		r := row(place)
		r.time, r.now = time.Duration(weight), float64(weight)/float64(p.Observed)
	}
	if before != nil {
		for place, weight := range before.WaitPlaces() {
			row(place).before = float64(weight) / float64(before.Observed)
		}
	}
	slices.SortFunc(rows, func(a, b *waitRow) int {
		return cmp.Or(cmp.Compare(b.rank(), a.rank()), cmp.Compare(b.before, a.before),
			cmp.Compare(a.Program, b.Program), cmp.Compare(a.Where, b.Where), cmp.Compare(a.Kind, b.Kind))
	})
	return rows
}

// Waiting writes where a profile's threads waited: first the waits that hold up work,
// then those that may be idleness. Wall time has one list. before, unless nil, is a
// profile to compare with.
func Waiting(w io.Writer, p, before *query.Profile, o Options) error {
	rows := slices.DeleteFunc(waitRows(p, before), func(r *waitRow) bool {
		return 100*float64(r.time) < o.Threshold*float64(p.Series[0].Weight)
	})
	if o.JSON {
		return waitingJSON(w, p, rows, &o)
	}
	out := bufio.NewWriter(w)
	if !o.NoHeader {
		fmt.Fprintln(out, strings.Join(Header(p, p.Series[0]), "\n"))
	}
	if before != nil && !o.NoHeader {
		fmt.Fprintf(out, "The change is since %s\n", query.Span(before.Start, before.End))
	}
	if p.Series[0].Measure == sample.WallTime {
		writeWaitRows(out, "All time", rows, before != nil, o.limit(len(rows), 1))
		return out.Flush()
	}
	idle := slices.DeleteFunc(slices.Clone(rows), func(r *waitRow) bool { return !r.Kind.MayBeIdle() })
	rows = slices.DeleteFunc(rows, func(r *waitRow) bool { return r.Kind.MayBeIdle() })
	writeWaitRows(out, "Held up", rows, before != nil, o.limit(len(rows), 2))
	writeWaitRows(out, "Waiting for work, or for others", idle, before != nil, o.limit(len(idle), 2))
	return out.Flush()
}

// WaitingDiff lists the places where waiting changed from one profile to another, the
// largest change first, whatever its kind.
func WaitingDiff(w io.Writer, base, changed *query.Profile, o Options) error {
	rows := waitRows(changed, base)
	// Where threads went matters more than where they came from.
	size := func(r *waitRow) float64 { return max(r.now-r.before, (r.before-r.now)/2) }
	slices.SortStableFunc(rows, func(a, b *waitRow) int { return cmp.Compare(size(b), size(a)) })
	shown := rows[:o.limit(len(rows), 1)]
	if o.JSON {
		return waitingDiffJSON(w, base, changed, shown)
	}
	out := bufio.NewWriter(w)
	if !o.NoHeader {
		fmt.Fprintln(out, "Before:", describeSide(base, 0))
		fmt.Fprintln(out, "After: ", describeSide(changed, 0))
		fmt.Fprint(out, "Figures are threads, on average\n\n")
		fmt.Fprintf(out, "%9s %9s %9s  %-9s  %-16s  %s\n", "before", "after", "change", "kind", "program", "where")
	}
	for _, r := range shown {
		fmt.Fprintf(out, "%9.2f %9.2f %9s  %-9s  %-16s  %s\n", r.before, r.now, r.change(), r.Kind, r.Program, r.Where)
	}
	o.writeRest(out, len(rows)-len(shown), "row", "")
	return out.Flush()
}

func (r *waitRow) change() string {
	if math.Abs(r.now-r.before) < 0.005 {
		return "0"
	}
	return fmt.Sprintf("%+.2f", r.now-r.before)
}

func writeWaitRows(out io.Writer, title string, rows []*waitRow, compared bool, top int) {
	rows = slices.DeleteFunc(rows, func(r *waitRow) bool { return r.time == 0 })
	if len(rows) == 0 {
		return
	}
	totals := make([]float64, len(sample.WaitKindNames))
	var kinds []sample.WaitKind // in the order of their first rows
	for _, r := range rows {
		if totals[r.Kind] == 0 {
			kinds = append(kinds, r.Kind)
		}
		totals[r.Kind] += r.now
	}
	var parts []string
	for _, kind := range kinds {
		parts = append(parts, fmt.Sprintf("%s %.2f", kind, totals[kind]))
	}
	fmt.Fprintf(out, "\n%s: %s\n", title, strings.Join(parts, ", "))
	line := func(threads, change, seconds, kind, program, where string) {
		if compared {
			threads = fmt.Sprintf("%9s %9s", threads, change)
		}
		fmt.Fprintf(out, "%9s %11s  %-9s  %-16s  %s\n", threads, seconds, kind, program, where)
	}
	line("threads", "change", "seconds", "kind", "program", "where")
	for _, r := range rows[:min(top, len(rows))] {
		line(fmt.Sprintf("%.2f", r.now), r.change(), fmt.Sprintf("%.3f", r.time.Seconds()), r.Kind.String(), r.Program, r.Where)
	}
	if more := len(rows) - top; more > 0 {
		fmt.Fprintf(out, "%9s and %d more; see --all, and the selector wait:KIND\n", "", more)
	}
}

// waitTimeline writes a timeline of waiting or wall time, with a column for each
// kind. The bar and the programs leave out what may be idleness, unless that is all there is.
func waitTimeline(out io.Writer, t *query.Timeline, top int) {
	var kinds []sample.WaitKind
	for _, program := range t.Programs {
		kinds = append(kinds, program.Wait)
	}
	slices.Sort(kinds)
	kinds = slices.Compact(kinds)
	shown := func(use query.Use) bool { return !t.Programs[use.Program].Wait.MayBeIdle() || kinds[0].MayBeIdle() }
	values, peak := make([]float64, len(t.Buckets)), 0.0
	for i := range t.Buckets {
		for _, use := range t.Buckets[i].Programs {
			if shown(use) {
				values[i] += t.Rate(&t.Buckets[i], use.Weight)
			}
		}
		peak = max(peak, values[i])
	}
	fmt.Fprintf(out, "%-19s", "time (threads)")
	for _, kind := range kinds {
		fmt.Fprintf(out, " %9s", kind)
	}
	fmt.Fprintf(out, "  %*s  programs\n", barWidth, "")
	for i := range t.Buckets {
		b := &t.Buckets[i]
		line := b.Start.Format(query.TimeLayout)
		if b.Observed == 0 {
			if i == 0 || t.Buckets[i-1].Observed != 0 {
				fmt.Fprintln(out, line, " not recorded from here")
			}
			continue
		}
		weights := t.ByWait(b)
		for _, kind := range kinds {
			line += fmt.Sprintf(" %9.2f", t.Rate(b, weights[kind]))
		}
		var parts []string
		for _, use := range b.Programs {
			if threads := t.Rate(b, use.Weight); shown(use) && len(parts) < top && threads >= 0.005 {
				parts = append(parts, fmt.Sprintf("%s %.2f", t.Programs[use.Program].Name, threads))
			}
		}
		line += fmt.Sprintf("  %-*s  %s", barWidth, bar(values[i], peak), strings.Join(parts, ", "))
		fmt.Fprintln(out, strings.TrimRight(line, " "))
	}
}
