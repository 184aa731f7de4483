package graph

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/report/query"
)

// Change is the self samples of one function in two graphs.
type Change struct {
	Key                  // the image is the later one, if the function is in both
	Before, After Values // nil where the function has no samples
}

// Diff matches the functions of two graphs by name alone, so that builds compare
// whatever their paths and addresses.
func Diff(before, after *Graph) map[string]*Change {
	changes := map[string]*Change{}
	of := func(n *Node) *Change {
		if changes[n.Name] == nil {
			changes[n.Name] = new(Change)
		}
		changes[n.Name].Key = n.Key
		return changes[n.Name]
	}
	for _, n := range before.Nodes {
		change := of(n)
		change.Before = change.Before.Plus(n.Self)
	}
	for _, n := range after.Nodes {
		change := of(n)
		change.After = change.After.Plus(n.Self)
	}
	return changes
}

// Pair is an event that two profiles have in common, as indexes into their Series.
type Pair struct{ Base, Changed int }

// PairSeries finds the events that can be compared. All that measure CPU time count as one.
func PairSeries(base, changed *query.Profile) ([]Pair, error) {
	var pairs []Pair
	for i, is := range changed.Series {
		at := slices.IndexFunc(base.Series, func(was query.Series) bool {
			return was.Name == is.Name && was.UnitMask == is.UnitMask
		})
		if at < 0 && is.Measure == sample.CPUTime {
			at = slices.IndexFunc(base.Series, func(was query.Series) bool { return was.Measure == sample.CPUTime })
		}
		if at >= 0 && is.Weight > 0 && base.Series[at].Weight > 0 {
			pairs = append(pairs, Pair{at, i})
		}
	}
	if len(pairs) == 0 {
		return nil, fmt.Errorf("the two profiles have no event in common: the first has %s and the second %s",
			sampledEvents(base), sampledEvents(changed))
	}
	return pairs, nil
}

func sampledEvents(p *query.Profile) string {
	var names []string
	for _, series := range p.Series {
		if series.Samples > 0 {
			names = append(names, series.Name)
		}
	}
	return strings.Join(names, ", ")
}

// Comparison measures changes in one event on one basis.
type Comparison struct{ before, after side }

type side struct {
	series  int
	divisor float64
	period  float64 // that of a typical event's sample
}

// Compare prepares to measure the changes of two graphs whose columns are their events.
func Compare(before, after *Graph, pair Pair, basis query.Basis) Comparison {
	return Comparison{newSide(before.Profile, pair.Base, basis), newSide(after.Profile, pair.Changed, basis)}
}

// newSide averages the period over events and not over samples. A flood of
// samples with tiny periods then cannot make a profile seem more precise.
func newSide(p *query.Profile, series int, basis query.Basis) side {
	var squares float64
	for c := range p.Counts {
		if p.SeriesOf(c.Event) == series && c.Samples > 0 {
			squares += float64(c.Weight) * float64(c.Weight) / float64(c.Samples)
		}
	}
	return side{series: series, divisor: basis.Divisor(p, series), period: squares / float64(p.Series[series].Weight)}
}

// Values returns a function's weight on each side, on the comparison's basis.
func (c Comparison) Values(change *Change) (before, after float64) {
	return c.before.value(change.Before), c.after.value(change.After)
}

func (s side) value(v Values) float64 { return float64(v.At(s.series).Weight) / s.divisor }

// coarseness returns how many times longer than typical the periods of some samples are.
func (s side) coarseness(v Values) float64 {
	own := v.At(s.series)
	return float64(own.Weight) / float64(max(own.Samples, 1)) / s.period
}

// WithinNoise reports whether a change is under three standard deviations,
// taking a function's samples for Poisson counts at one rate on both sides.
func (c Comparison) WithinNoise(change *Change) bool {
	before, after := c.Values(change)
	variance := before*c.after.period/c.after.divisor + after*c.before.period/c.before.divisor
	variance *= max(1, c.before.coarseness(change.Before), c.after.coarseness(change.After))
	return math.Abs(after-before) < 3*math.Sqrt(variance)
}
