package pprof

import (
	"fmt"
	"math"

	"github.com/google/pprof/profile"

	"oprof/report/graph"
	"oprof/report/query"
)

// Diff returns changed less base, as pprof's -diff_base would make it, with base
// scaled to changed's footing and counted in samples of changed's period.
func Diff(base, changed *query.Profile, basis query.Basis) (*profile.Profile, error) {
	pairs, err := graph.PairSeries(base, changed)
	if err != nil {
		return nil, err
	}
	was, is := Convert(base), Convert(changed)
	types := is.SampleType[:1:1]
	for _, pair := range pairs {
		types = append(types, is.SampleType[1+pair.Changed])
	}
	// The fractions that rounding leaves are carried on, or the many stacks
	// with one sample each would all round the same way.
	carry := make([]float64, len(types))
	negate := func(column int, value float64) int64 {
		whole := math.Round(carry[column] + value)
		carry[column] += value - whole
		return -int64(whole)
	}
	for _, s := range was.Sample {
		values := make([]int64, len(types))
		for i, pair := range pairs {
			if s.Value[1+pair.Base] == 0 {
				continue
			}
			scale := basis.Divisor(changed, pair.Changed) / basis.Divisor(base, pair.Base)
			weight := scale * float64(s.Value[1+pair.Base])
			series := &changed.Series[pair.Changed]
			values[0] = negate(0, weight*float64(series.Samples)/float64(series.Weight))
			values[1+i] = negate(1+i, weight)
		}
		s.Value = values
		s.Label["pprof::base"] = []string{"true"}
	}
	for _, s := range is.Sample {
		values := make([]int64, len(types))
		for i, pair := range pairs {
			if weight := s.Value[1+pair.Changed]; weight > 0 {
				values[0] = s.Value[0]
				values[1+i] = weight
			}
		}
		s.Value = values
	}
	for _, p := range []*profile.Profile{was, is} {
		p.SampleType = types
		p.DefaultSampleType = types[1].Type
		p.PeriodType = types[1]
		p.Period = int64(changed.Series[pairs[0].Changed].Period())
	}
	diff, err := profile.Merge([]*profile.Profile{is, was})
	if err != nil {
		return nil, err
	}
	diff.TimeNanos = is.TimeNanos
	diff.DurationNanos = is.DurationNanos
	since := query.Span(base.Start, base.End)
	diff.Comments = append(diff.Comments, fmt.Sprintf("the change since %s, compared by %s", since, basis))
	return diff, nil
}
