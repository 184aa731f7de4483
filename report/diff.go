package report

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/internal/usage"
	"oprof/report/internal/opreport"
	"oprof/report/query"
	"oprof/store"
)

func hasBraces(words []string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return strings.HasPrefix(w, "{") || w == "}" })
}

// splitGroups reads COMMON { BASE } { CHANGED } and gives each group the common
// words. A brace may touch its neighbour, and a group may be one quoted word.
func splitGroups(words []string) (base, changed []string, err error) {
	var common []string
	var groups [][]string
	open := false
	for _, word := range words {
		word, opens := strings.CutPrefix(word, "{")
		if opens && open || word == "}" && !open && !opens {
			groups = nil
			break
		}
		if opens {
			groups, open = append(groups, nil), true
		}
		if !open {
			common = append(common, word)
			continue
		}
		word, closes := strings.CutSuffix(word, "}")
		members := []string{strings.TrimSpace(word)}
		if opens && closes || members[0] == "" {
			members = strings.Fields(word)
		}
		groups[len(groups)-1], open = append(groups[len(groups)-1], members...), !closes
	}
	if len(groups) != 2 || open {
		return nil, nil, errors.New("name the two selections in two pairs of braces, as in: { session:before } { session:after }")
	}
	return slices.Concat(common, groups[0]), slices.Concat(common, groups[1]), nil
}

// loadPair loads the two selections in braces and tells their caveats.
func (r *Request) loadPair(lines bool, keep store.Detail, basis query.Basis) (base, changed *query.Profile, err error) {
	first, second, err := splitGroups(r.Selectors)
	if err != nil {
		return nil, nil, usage.Wrap(err)
	}
	var selections [2]query.Selection
	now := time.Now()
	for i, words := range [][]string{first, second} {
		if selections[i], err = r.selection(words, now); err != nil {
			return nil, nil, err
		}
	}
	var profiles [2]*query.Profile
	for i, side := range []string{"before", "after"} {
		s, err := r.openSelection(selections[i], lines)
		if err == nil {
			profiles[i], err = s.LoadSide(s.Selection, selections[1-i], keep, basis)
			s.Close()
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", side, err)
		}
		for _, note := range profiles[i].Notes {
			r.warn(side + ": " + note)
		}
	}
	return profiles[0], profiles[1], nil
}

// DiffOptions adjusts [Diff].
type DiffOptions struct {
	// By is "share" (the default) to compare each function's part of its own
	// profile, "rate" for its events a second, or "total" for its events.
	By      string
	Pprof   bool // write a pprof diff in place of text
	Inlines bool // make rows of inlined functions
	Top     int  // show at most this many rows; 0 for all
}

// Diff writes what changed from one selection to another, given as
// COMMON { BEFORE } { AFTER }. Functions are matched by name alone.
func Diff(w io.Writer, r Request, o DiffOptions) error {
	basis := query.Basis(strings.ToLower(strings.TrimSpace(cmp.Or(o.By, string(query.ByShare)))))
	if err := opreport.CheckWords("--by", []string{string(basis)}, string(query.ByShare), string(query.ByRate), string(query.ByTotal)); err != nil {
		return usage.Wrap(err)
	}
	if o.Top < 0 {
		return usage.Errorf("--top %d is negative", o.Top)
	}
	var keep store.Detail
	if o.Pprof {
		keep = store.Stacks
	}
	base, changed, err := r.loadPair(o.Pprof || o.Inlines, keep, basis)
	if err != nil {
		return err
	}
	pairs, err := query.PairSeries(base, changed)
	if err != nil {
		return err
	}
	r.warn(basis.Notes(base, changed)...)
	if o.Pprof {
		diff, err := basis.DiffPprof(base, changed)
		if err != nil {
			return err
		}
		return query.WritePprof(w, diff)
	}
	out := bufio.NewWriter(w)
	for i, pair := range pairs {
		if i > 0 {
			fmt.Fprintln(out)
		}
		c := comparison{sides: [2]side{{base, pair.Base}, {changed, pair.Changed}}, basis: basis}
		c.write(out, c.changes(o.Inlines), o.Top)
	}
	return out.Flush()
}

// comparison is one event in two profiles.
type comparison struct {
	sides [2]side
	basis query.Basis
}

type side struct {
	*query.Profile
	series int
}

func (s side) event() *query.Series { return &s.Series[s.series] }

// change is one function on both sides, in the comparison's unit.
type change struct {
	function, image string
	samples, weight [2]uint64
	value           [2]float64
}

func (c *change) delta() float64 { return c.value[1] - c.value[0] }

// unit returns the name of what the figures are in, and what turns a weight on one side into that.
func (c *comparison) unit(s side) (name string, scale float64) {
	scale, event := 1/c.basis.Divisor(s.Profile, s.series), s.event()
	switch clock := event.Measure == sample.CPUTime; {
	case c.basis == query.ByShare:
		return "percent of " + event.Name, 100 * scale
	case c.basis == query.ByRate && clock:
		return "percent of one CPU", 100 * scale / float64(time.Second)
	case c.basis == query.ByRate:
		return event.Name + " a second", scale
	case clock:
		return "milliseconds of CPU", scale / float64(time.Millisecond)
	}
	return event.Name, scale
}

// changes returns every function, the largest change first.
func (c *comparison) changes(inlines bool) []*change {
	byName := map[string]*change{}
	for i, s := range c.sides {
		_, scale := c.unit(s)
		for count := range s.Counts {
			if s.SeriesOf(count.Event) != s.series {
				continue
			}
			site := &s.Sites[s.Leaf(count.Stack)]
			name, image := site.Lines[len(site.Lines)-1].Function, query.BaseName(s.ImagePath(site))
			if inlines {
				name = site.Lines[0].Function
			}
			row := byName[name]
			if row == nil {
				row = &change{function: name}
				byName[name] = row
			}
			if row.samples[i] == 0 {
				row.image = image
			} else if row.image != image {
				row.image = "(several)"
			}
			row.samples[i] += count.Samples
			row.weight[i] += count.Weight
			row.value[i] += scale * float64(count.Weight)
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *change) int {
		return cmp.Or(cmp.Compare(math.Abs(b.delta()), math.Abs(a.delta())), cmp.Compare(a.function, b.function))
	})
}

func (c *comparison) withinNoise(row *change) bool {
	var figures [2]query.Figure
	for i, s := range c.sides {
		_, scale := c.unit(s)
		figures[i] = query.Figure{Series: s.event(), Samples: row.samples[i], Weight: row.weight[i], Scale: scale}
	}
	return query.WithinNoise(figures[0], figures[1])
}

func (c *comparison) write(out *bufio.Writer, rows []*change, top int) {
	for i, label := range []string{"before:", "after: "} {
		s := c.sides[i]
		amount := query.Number(s.event().Weight) + " events"
		if s.event().Measure == sample.CPUTime {
			amount = time.Duration(s.event().Weight).Round(time.Millisecond).String() + " of CPU"
		}
		fmt.Fprintf(out, "%s %s, %s samples of %s, %s in %s\n", label, query.Span(s.Start, s.End), query.Number(s.event().Samples), s.event().Name, amount, query.FormatObserved(s.event().Observed))
	}
	unit, _ := c.unit(c.sides[1])
	fmt.Fprintf(out, "figures are %s; ~ marks a change within sampling noise\n", unit)
	fmt.Fprintf(out, "%12s %12s %12s    %-24s %s\n", "before", "after", "change", "image name", "symbol name")
	if top > 0 {
		rows = rows[:min(top, len(rows))]
	}
	for _, row := range rows {
		mark, delta := " ", math.Round(100*row.delta())/100
		if c.withinNoise(row) {
			mark = "~"
		}
		if delta == 0 {
			delta = 0 // not its negative twin
		}
		fmt.Fprintf(out, "%12.2f %12.2f %+12.2f %s  %-24s %s\n", row.value[0], row.value[1], delta, mark, printable.Text(row.image), row.function)
	}
}
