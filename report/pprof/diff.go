package pprof

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/google/pprof/profile"

	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// ExportDiff writes changed less base, as pprof's -diff_base would make it, with
// base scaled to changed's footing and counted in samples of changed's period.
func ExportDiff(w io.Writer, base, changed *query.Profile, basis query.Basis) error {
	pairs, err := graph.PairSeries(base, changed)
	if err != nil {
		return err
	}
	header, locations := newHeader(changed)
	types := header.SampleType[:1:1]
	for _, pair := range pairs {
		types = append(types, header.SampleType[1+pair.Changed])
	}
	header.SampleType, header.DefaultSampleType, header.PeriodType = types, types[1].Type, types[1]
	header.Period = int64(changed.Series[pairs[0].Changed].Period())
	baseLocations := addLocations(header, base)
	for _, comment := range append(base.Readings(), base.Notes...) {
		if !slices.Contains(header.Comments, comment) {
			header.Comments = append(header.Comments, comment)
		}
	}
	since := query.Span(base.Start, base.End)
	header.Comments = append(header.Comments, fmt.Sprintf("the change since %s, compared by %s", since, basis))

	e, err := newExporter(w, header)
	if err != nil {
		return err
	}
	e.writeSamples(changed, locations, newLabeler(changed.Tasks), changedValuer(changed, pairs))
	baseLabels := newLabeler(base.Tasks)
	baseLabels.base = true
	e.writeSamples(base, baseLocations, baseLabels, baseValuer(base, changed, pairs, basis))
	return e.close()
}

func changedValuer(changed *query.Profile, pairs []graph.Pair) valuer {
	own := sampleValuer(changed)
	values := make([]int64, 1+len(pairs))
	return func(c *sample.Count) []int64 {
		series := changed.SeriesOf(c.Event)
		at := slices.IndexFunc(pairs, func(pair graph.Pair) bool { return pair.Changed == series })
		if at < 0 {
			return nil
		}
		clear(values)
		values[0], values[1+at] = own(c)[0], int64(c.Weight)
		return values
	}
}

func baseValuer(base, changed *query.Profile, pairs []graph.Pair, basis query.Basis) valuer {
	values := make([]int64, 1+len(pairs))
	// The fractions that rounding leaves are carried on, or the many stacks
	// with one sample each would all round the same way.
	carry := make([]float64, len(values))
	negate := func(column int, value float64) {
		whole := math.Round(carry[column] + value)
		carry[column] += value - whole
		values[column] = -int64(whole)
	}
	return func(c *sample.Count) []int64 {
		clear(values)
		for i, pair := range pairs {
			if pair.Base != base.SeriesOf(c.Event) {
				continue
			}
			weight := float64(c.Weight) * basis.Divisor(changed, pair.Changed) / basis.Divisor(base, pair.Base)
			series := &changed.Series[pair.Changed]
			negate(0, weight*float64(series.Samples)/float64(series.Weight))
			negate(1+i, weight)
		}
		if !slices.ContainsFunc(values, func(v int64) bool { return v != 0 }) {
			return nil
		}
		return values
	}
}

// Diff returns what [ExportDiff] writes.
func Diff(base, changed *query.Profile, basis query.Basis) (*profile.Profile, error) {
	var file bytes.Buffer
	if err := ExportDiff(&file, base, changed, basis); err != nil {
		return nil, err
	}
	return profile.Parse(&file)
}
