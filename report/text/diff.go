package text

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// DiffOptions adjusts [Diff].
type DiffOptions struct {
	Basis   query.Basis
	Inlines bool // make rows of inlined functions
	Top     int  // show at most this many rows; 0 for all
}

// Diff lists, for each event that two profiles share, the functions by how much
// their self samples changed.
func Diff(w io.Writer, base, changed *query.Profile, o DiffOptions) error {
	pairs, err := graph.PairSeries(base, changed)
	if err != nil {
		return err
	}
	byName := graph.Options{Granularity: graph.ByName, Inlines: o.Inlines}
	before, after := graph.New(base, byName), graph.New(changed, byName)
	changes := graph.Diff(before, after)
	out := bufio.NewWriter(w)
	for i, pair := range pairs {
		if i > 0 {
			fmt.Fprintln(out)
		}
		unit, scale := diffUnit(&changed.Series[pair.Changed], o.Basis)
		fmt.Fprintln(out, "before:", describeSide(base, pair.Base))
		fmt.Fprintln(out, "after: ", describeSide(changed, pair.Changed))
		fmt.Fprintf(out, "figures are %s; ~ marks a change within sampling noise\n", unit)
		writeChanges(out, changes, graph.Compare(before, after, pair, o.Basis), scale, o.Top)
	}
	return out.Flush()
}

// diffUnit returns what the figures are in, and what turns a compared value into that.
func diffUnit(event *query.Series, basis query.Basis) (name string, scale float64) {
	isTime := event.Measure == sample.CPUTime
	switch {
	case basis == query.ByShare:
		return "percent of " + event.Name, 100
	case basis == query.ByRate && event.Measure.HasWaiting():
		return "threads", 1 / float64(time.Second)
	case event.Measure.HasWaiting():
		return "milliseconds", 1 / float64(time.Millisecond)
	case basis == query.ByRate && isTime:
		return "percent of one CPU", 100 / float64(time.Second)
	case basis == query.ByRate:
		return event.Name + " a second", 1
	case isTime:
		return "milliseconds of CPU", 1 / float64(time.Millisecond)
	}
	return event.Name, 1
}

func describeSide(p *query.Profile, series int) string {
	event := &p.Series[series]
	if event.Measure.HasWaiting() {
		return fmt.Sprintf("%s, %s of %s time in %s", cmp.Or(p.Window(), query.Span(p.Start, p.End)),
			time.Duration(event.Weight).Round(time.Millisecond), event.Name, query.FormatObserved(event.Observed))
	}
	amount := query.Number(event.Weight) + " events"
	if event.Measure == sample.CPUTime {
		amount = time.Duration(event.Weight).Round(time.Millisecond).String() + " of CPU"
	}
	return fmt.Sprintf("%s, %s samples of %s, %s in %s", cmp.Or(p.Window(), query.Span(p.Start, p.End)),
		query.Number(event.Samples), eventLabel(&event.Event), amount, query.FormatObserved(event.Observed))
}

func writeChanges(out io.Writer, changes map[string]*graph.Change, c graph.Comparison, scale float64, top int) {
	type row struct {
		*graph.Change
		before, after float64
		delta         float64 // rounded, so that rounding errors do not decide the order
	}
	var rows []row
	for _, change := range changes {
		before, after := c.Values(change)
		if before > 0 || after > 0 {
			rows = append(rows, row{change, scale * before, scale * after, math.Round(1e9*scale*(after-before)) / 1e9})
		}
	}
	slices.SortFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(math.Abs(b.delta), math.Abs(a.delta)), cmp.Compare(a.Name, b.Name))
	})
	if top > 0 {
		rows = rows[:min(top, len(rows))]
	}
	fmt.Fprintf(out, "%12s %12s %12s    %-24s %s\n", "before", "after", "change", "image name", "symbol name")
	for _, r := range rows {
		mark := " "
		if c.WithinNoise(r.Change) {
			mark = "~"
		}
		delta := math.Round(100*r.delta) / 100
		if delta == 0 {
			delta = 0 // not -0
		}
		image := printable.Text(query.BaseName(r.Image))
		fmt.Fprintf(out, "%12.2f %12.2f %+12.2f %s  %-24s %s\n", r.before, r.after, delta, mark, image, r.Name)
	}
}
