package graph

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/report/query"
)

// Change is the samples of one function, or one group, in two profiles.
type Change struct {
	Key                            // the image is the later one, if the function is in both
	Node                    *Node  // the later one likewise
	Before, After           Values // self; nil where there are no samples
	BeforeTotal, AfterTotal Values // nil unless the graphs have totals
}

// Totals returns the change with its totals in place of its self values.
func (c *Change) Totals() *Change {
	return &Change{Key: c.Key, Node: c.Node, Before: c.BeforeTotal, After: c.AfterTotal}
}

// Diff matches the functions of two graphs by name alone, so that builds compare
// whatever their paths and addresses. Totals are right for graphs made [ByName].
func Diff(before, after *Graph) map[string]*Change {
	return diff(before, after, func(n *Node) string { return n.Name })
}

// DiffInGroups is [Diff] within each group. The keys are the names of group and function.
func DiffInGroups(before, after *Graph) map[[2]string]*Change {
	return diff(before, after, func(n *Node) [2]string { return [2]string{n.Group.Name, n.Name} })
}

func diff[K comparable](before, after *Graph, keyOf func(*Node) K) map[K]*Change {
	changes := make(map[K]*Change, len(after.Nodes))
	of := func(n *Node) *Change {
		key := keyOf(n)
		change := changes[key]
		if change == nil {
			change = new(Change)
			changes[key] = change
		}
		change.Key, change.Node = n.Key, n
		return change
	}
	for _, n := range before.Nodes {
		change := of(n)
		change.Before = change.Before.Plus(n.Self)
		if n.Total != nil {
			change.BeforeTotal = change.BeforeTotal.Plus(n.Total)
		}
	}
	for _, n := range after.Nodes {
		change := of(n)
		change.After = change.After.Plus(n.Self)
		if n.Total != nil {
			change.AfterTotal = change.AfterTotal.Plus(n.Total)
		}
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
type Comparison struct {
	before, after side
	basis         query.Basis
}

type side struct {
	series  int
	divisor float64
	period  float64 // that of a typical event's sample
}

// Compare prepares to measure the changes of two graphs whose columns are their events.
func Compare(before, after *Graph, pair Pair, basis query.Basis) Comparison {
	return Comparison{newSide(before, pair.Base, basis), newSide(after, pair.Changed, basis), basis}
}

// newSide averages the period over events and not over samples. A flood of
// samples with tiny periods then cannot make a profile seem more precise.
func newSide(g *Graph, series int, basis query.Basis) side {
	p := g.Profile
	var squares float64
	add := func(v Value) { squares += float64(v.Weight) * float64(v.Weight) / float64(max(v.Samples, 1)) }
	for c := range p.Counts {
		if p.SeriesOf(c.Event) == series {
			add(Value{c.Samples, c.Weight})
		}
	}
	if squares == 0 { // the graph is one of totals
		for _, group := range g.Groups {
			add(group.Total[series])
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
// taking a function's samples for Poisson counts at one rate on both sides, or
// for binomial ones if shares are compared.
func (c Comparison) WithinNoise(change *Change) bool {
	before, after := c.Values(change)
	variance := before*c.after.period/c.after.divisor + after*c.before.period/c.before.divisor
	variance *= max(1, c.before.coarseness(change.Before), c.after.coarseness(change.After))
	if c.basis == query.ByShare {
		variance *= 1 - min(before, after)
	}
	return math.Abs(after-before) <= 3*math.Sqrt(variance)
}
