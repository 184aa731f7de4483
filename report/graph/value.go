package graph

import "oprof/internal/sample"

// Value is a number of samples and their weight, which is the sum of their
// periods. Shares and order go by weight, because periods can differ a
// thousandfold; Samples only says how precise the weight is.
type Value struct{ Samples, Weight uint64 }

func (v *Value) add(c *sample.Count) {
	v.Samples += c.Samples
	v.Weight += c.Weight
}

func (v *Value) plus(other Value) {
	v.Samples += other.Samples
	v.Weight += other.Weight
}

// PercentOf returns v's share of total.
func (v Value) PercentOf(total Value) float64 {
	if total.Weight == 0 {
		return 0
	}
	return 100 * float64(v.Weight) / float64(total.Weight)
}

// Values holds one value for each column of a graph.
type Values []Value

// Plus adds other to v in place and returns v, which may begin as nil.
func (v Values) Plus(other Values) Values {
	if v == nil {
		v = make(Values, len(other))
	}
	for i := range other {
		v[i].plus(other[i])
	}
	return v
}

// At returns the value in a column. That of nil Values is zero.
func (v Values) At(column int) Value {
	if v == nil {
		return Value{}
	}
	return v[column]
}

// Reaches reports whether any column has at least the given percentage of its total.
func (v Values) Reaches(percent float64, total Values) bool {
	for i := range v {
		if v[i].PercentOf(total[i]) >= percent {
			return true
		}
	}
	return false
}

// Heavier is the order of every report, for [slices.SortFunc]: by the weight of
// the first event over all its columns, then by that of the next event. Weights
// of different events are never added.
func (g *Graph) Heavier(a, b Values) int {
	var weightA, weightB uint64
	for i, series := range g.series {
		weightA += a[i].Weight
		weightB += b[i].Weight
		if i+1 < len(g.series) && g.series[i+1] == series {
			continue
		}
		if weightA > weightB {
			return -1
		}
		if weightA < weightB {
			return 1
		}
	}
	return 0
}

// Samples returns the number of samples to print for a value in a column: its
// weight, in samples of the event's mean period.
func (g *Graph) Samples(column int, v Value) uint64 {
	return g.Profile.Series[g.series[column]].WeightedSamples()(v.Weight)
}
