package text

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"oprof/internal/sample"
	"oprof/report/annotate"
	"oprof/report/graph"
	"oprof/report/query"
)

// Diff lists, for each event that two profiles share, the functions by how much
// they changed. With keys, each group has its own rows.
func Diff(w io.Writer, base, changed *query.Profile, keys query.Keys, basis query.Basis, o Options) error {
	options := o.forGraph(keys)
	options.Granularity, options.Totals, options.Short = graph.ByName, true, false
	before, after := graph.New(base, options), graph.New(changed, options)
	var changes []*graph.Change
	var functions []*graph.Function
	for _, change := range graph.DiffInGroups(before, after) {
		functions = append(functions, change.Node.Function)
		if o.wants(change.Node.Function) {
			changes = append(changes, change)
		}
	}
	if len(changes) == 0 {
		return annotate.ErrNoFunction
	}
	if o.Names == ShortNames {
		graph.ShortenLabels(functions)
	}
	return writeDiff(w, before, after, changes, basis, newNamer(&o, keys, true, before, after))
}

// GroupDiff is [Diff] with a row for each group.
func GroupDiff(w io.Writer, base, changed *query.Totals, basis query.Basis, o Options) error {
	before, after := graph.FromTotals(base), graph.FromTotals(changed)
	var changes []*graph.Change
	for _, change := range graph.DiffInGroups(before, after) {
		changes = append(changes, change)
	}
	return writeDiff(w, before, after, changes, basis, newNamer(&o, changed.Keys, false, before, after))
}

// diffReport is the JSON of one event's changes.
type diffReport struct {
	Event       string       `json:"event"`
	Unit        string       `json:"unit"`
	By          query.Basis  `json:"by"`
	Before      document     `json:"before"`
	After       document     `json:"after"`
	Rows        []row        `json:"rows"`
	OtherEvents []diffReport `json:"other_events,omitempty"`
}

func newDiffReport(base, changed *query.Profile, pair graph.Pair, basis query.Basis, rows []row) diffReport {
	after := newDocument(changed, pair.Changed)
	return diffReport{
		Event: after.Event, Unit: after.Unit, By: basis, Before: newDocument(base, pair.Base), After: after, Rows: rows,
	}
}

func writeDiff(w io.Writer, before, after *graph.Graph, changes []*graph.Change, basis query.Basis, n *namer) error {
	base, changed := before.Profile, after.Profile
	pairs, err := graph.PairSeries(base, changed)
	if err != nil {
		return err
	}
	var reports []diffReport
	var text strings.Builder
	for i, pair := range pairs {
		d := &diffSection{namer: n, comparison: graph.Compare(before, after, pair, basis), basis: basis}
		d.choose(changes, &graph.Change{Before: before.Total, After: after.Total}, len(pairs))
		if n.JSON {
			reports = append(reports, newDiffReport(base, changed, pair, basis, d.rows()))
			continue
		}
		if i > 0 {
			fmt.Fprintln(&text)
		}
		unit, scale := diffUnit(&changed.Series[pair.Changed], basis)
		if !n.NoHeader {
			fmt.Fprintln(&text, "Before:", describeSide(base, pair.Base))
			fmt.Fprintln(&text, "After: ", describeSide(changed, pair.Changed))
			fmt.Fprintf(&text, "Figures are %s, before and after; ~ marks sampling noise\n\n", unit)
		}
		d.write(&text, scale)
	}
	if n.JSON {
		reports[0].OtherEvents = reports[1:]
		return writeJSON(w, reports[0])
	}
	_, err = io.WriteString(w, text.String())
	return err
}

// diffUnit returns what the figures are in, and what turns a compared value into that.
func diffUnit(event *query.Series, basis query.Basis) (name string, scale float64) {
	switch {
	case basis == query.ByShare:
		return "percent of " + event.Name, 100
	case basis == query.ByRate && event.Measure.HasWaiting():
		return "threads", 1 / float64(time.Second)
	case basis == query.ByRate && event.Measure == sample.CPUTime:
		return "percent of one CPU", 100 / float64(time.Second)
	}
	name, scale = event.Name, 1
	switch {
	case event.Measure == sample.CPUTime:
		name, scale = "milliseconds of CPU", 1/float64(time.Millisecond)
	case event.Unit == sample.Nanoseconds:
		name, scale = "milliseconds of "+name, 1/float64(time.Millisecond)
	case event.Unit != "" && event.Unit != "count":
		name = event.Unit + " of " + name
	}
	if basis == query.ByRate {
		name += " a second"
	}
	return name, scale
}

func describeSide(p *query.Profile, series int) string {
	window, event := describeWindow(p), describeSeries(&p.Series[series])
	if window == "" {
		return event
	}
	return window + "\n        " + event
}

// diffSection is a table of changes in one event.
type diffSection struct {
	*namer
	comparison  graph.Comparison
	basis       query.Basis
	shown       []changeRow
	rest, noise int // how many rows a limit left out, and how many were folded away
}

type changeRow struct {
	*graph.Node
	self, total shift
}

// shift is one figure on both sides, on the comparison's basis.
type shift struct {
	before, after float64
	size          float32 // of the change; coarse, so that rounding errors do not decide the order
	noise         bool
}

func (d *diffSection) shift(change *graph.Change) shift {
	before, after := d.comparison.Values(change)
	s := shift{before: before, after: after, noise: d.comparison.WithinNoise(change)}
	if size := math.Abs(after - before); size > 1e-12*after {
		s.size = float32(size)
	}
	return s
}

// choose picks the rows and puts them in order. whole is the change of everything.
func (d *diffSection) choose(changes []*graph.Change, whole *graph.Change, tables int) {
	least := d.Threshold / 100 * max(d.shift(whole).before, d.shift(whole).after)
	var rows []changeRow
	for _, change := range changes {
		r := changeRow{change.Node, d.shift(change), d.shift(change.Totals())}
		first, _ := d.order(&r)
		switch {
		case r.total.before == 0 && r.total.after == 0:
		case d.Screen.Rows > 0 && r.self.noise && r.total.noise && len(d.Include) == 0:
			d.noise++
		case float64(first.size) < least:
			d.rest++
		default:
			rows = append(rows, r)
		}
	}
	slices.SortFunc(rows, func(a, b changeRow) int {
		a1, a2 := d.order(&a)
		b1, b2 := d.order(&b)
		if order := cmp.Or(cmp.Compare(b1.size, a1.size), cmp.Compare(b2.size, a2.size)); order != 0 {
			return order
		}
		// Of a chain of callers that changed alike, the innermost has the least besides.
		return cmp.Or(cmp.Compare(a.total.after, b.total.after), byName(a.Node, b.Node))
	})
	const headerLines = 4 // more than other reports have
	o := *d.Options
	if o.Screen.Rows > headerLines {
		o.Screen.Rows -= headerLines
	}
	d.shown = rows[:o.limit(len(rows), tables)]
	d.rest += len(rows) - len(d.shown)
}

func (d *diffSection) order(r *changeRow) (first, second shift) {
	if d.ByTotal {
		return r.total, r.self
	}
	return r.self, r.total
}

func (s shift) row() row {
	return row{"before": s.before, "after": s.after, "change": s.after - s.before, "noise": s.noise}
}

func (d *diffSection) rows() []row {
	rows := make([]row, len(d.shown))
	for i, r := range d.shown {
		rows[i] = fields(r.Group, r.Function)
		rows[i]["total"] = r.total.row()
		if d.functions {
			rows[i]["self"] = r.self.row()
		}
	}
	return rows
}

func (s shift) cells(scale float64, decimals int) []string {
	spell := func(v float64) string { return strconv.FormatFloat(scale*v, 'f', decimals, 64) }
	change := spell(math.Abs(s.after - s.before))
	switch {
	case s.size == 0:
	case s.after > s.before:
		change = "+" + change
	default:
		change = "-" + change
	}
	mark := " "
	if s.noise && s.before+s.after > 0 {
		mark = "~"
	}
	return []string{spell(s.before), spell(s.after), change + mark}
}

// relative spells the change as a part of what was there before.
func (s shift) relative() string {
	switch {
	case s.size == 0:
		return ""
	case s.before == 0:
		return "new"
	case s.after == 0:
		return "gone"
	case s.after >= 10*s.before:
		return fmt.Sprintf("x%.0f", s.after/s.before)
	}
	return fmt.Sprintf("%+.0f%%", 100*(s.after-s.before)/s.before)
}

func (d *diffSection) write(w io.Writer, scale float64) {
	t := &table{Options: d.Options, columns: figures("before", "after", "change ", "")}
	if d.functions {
		t.columns = figures("self", "after", "change ", "total", "after", "change ", "")
	}
	t.columns = append(t.columns, d.columns()...)
	decimals := 2
	if slices.ContainsFunc(d.shown, func(r changeRow) bool { return scale*max(r.total.before, r.total.after) >= 1000 }) {
		decimals = 0
	}
	for _, r := range d.shown {
		var self []string
		if d.functions {
			self = r.self.cells(scale, decimals)
		}
		t.add(self, r.total.cells(scale, decimals), []string{r.total.relative()}, d.cells(r.Group, r.Function, ""))
	}
	if len(d.shown) > 0 {
		t.write(w)
	}
	switch {
	case d.NoHeader:
	case d.noise == 0:
		d.writeRest(w, d.rest, "row", "")
	case d.rest > 0:
		fmt.Fprintf(w, "and %s, and %s within noise; --all shows them\n",
			plural(d.rest, "more row"), query.Number(uint64(d.noise)))
	case len(d.shown) > 0:
		fmt.Fprintf(w, "and %s within noise; --all shows them\n", plural(d.noise, "row"))
	case d.basis == query.ByShare:
		fmt.Fprintln(w, "No share changed by more than noise; --by rate and --by total compare amounts")
	default:
		fmt.Fprintln(w, "Nothing changed by more than noise; --all shows every row")
	}
}
