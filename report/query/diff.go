package query

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/sample"
)

// Pair is an event that two profiles have in common, as indexes into their Series.
type Pair struct{ Base, Changed int }

// PairSeries finds the events that can be compared. The two clocks count as one.
func PairSeries(base, changed *Profile) ([]Pair, error) {
	var pairs []Pair
	for i := range changed.Series {
		is := &changed.Series[i]
		at := slices.IndexFunc(base.Series, func(was Series) bool { return was.is(&is.Event) })
		if at < 0 && is.Measure == sample.CPUTime {
			at = slices.IndexFunc(base.Series, func(was Series) bool { return was.Measure == sample.CPUTime })
		}
		if at >= 0 && is.Weight > 0 && base.Series[at].Weight > 0 {
			pairs = append(pairs, Pair{at, i})
		}
	}
	if len(pairs) == 0 {
		return nil, fmt.Errorf("the two profiles have no event in common: the first has %s and the second %s", base.sampledEvents(), changed.sampledEvents())
	}
	return pairs, nil
}

func (p *Profile) sampledEvents() string {
	var names []string
	for _, series := range p.Series {
		if series.Samples > 0 {
			names = append(names, series.Name)
		}
	}
	return strings.Join(names, ", ")
}

// Basis is what two profiles are put on an equal footing by. Each is fair across
// sampling rates, because it compares the events that samples stand for.
type Basis string

// The bases of a comparison.
const (
	// ByShare compares each function's part of its own profile.
	ByShare Basis = "share"
	// ByRate compares events for each second observed, such as CPUs in use.
	ByRate Basis = "rate"
	// ByTotal compares events as they are, for two runs of the same job.
	ByTotal Basis = "total"
)

// Divisor returns what a profile's weights are divided by on this basis.
func (b Basis) Divisor(p *Profile, series int) float64 {
	switch b {
	case ByRate:
		return p.Series[series].Seconds()
	case ByTotal:
		return 1
	}
	return float64(p.Series[series].Weight)
}

// Notes returns the caveats of comparing two profiles on this basis.
func (b Basis) Notes(base, changed *Profile) []string {
	const rough = 10 * time.Second
	shorter := min(base.Observed, changed.Observed)
	// A fraction shows that the time is known more finely.
	if b != ByRate || shorter >= rough || shorter%time.Second != 0 {
		return nil
	}
	return []string{"time is kept in whole seconds, so a rate over " + FormatObserved(shorter) +
		" is rough unless sampling ran for all of them"}
}

// Figure is a row on one side of a comparison.
type Figure struct {
	Series          *Series
	Samples, Weight uint64
	Scale           float64 // turns Weight into the unit of the comparison
}

// sampleWorth returns what one more sample would add to the figure. Where the
// period varies, the mean says too little: a flood of samples with short periods
// adds no certainty. So each period counts by its weight.
func (f *Figure) sampleWorth() float64 {
	period := f.Series.squares / float64(f.Series.Weight)
	if f.Samples > 0 {
		period = max(period, float64(f.Weight)/float64(f.Samples))
	}
	return f.Scale * period
}

// WithinNoise reports whether a row changed by less than three standard
// deviations, taking its samples for Poisson counts at one rate on both sides.
func WithinNoise(before, after Figure) bool {
	was, is := before.Scale*float64(before.Weight), after.Scale*float64(after.Weight)
	return math.Abs(is-was) < 3*math.Sqrt(was*after.sampleWorth()+is*before.sampleWorth())
}

// DiffPprof is [ByShare.DiffPprof].
func DiffPprof(base, changed *Profile) (*profile.Profile, error) {
	return ByShare.DiffPprof(base, changed)
}

// DiffPprof returns changed less base, as pprof's -diff_base would make it, with
// base scaled to changed's footing and counted in samples of changed's period.
func (b Basis) DiffPprof(base, changed *Profile) (*profile.Profile, error) {
	pairs, err := PairSeries(base, changed)
	if err != nil {
		return nil, err
	}
	was, is := base.Pprof(), changed.Pprof()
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
			if weight := float64(s.Value[1+pair.Base]); weight > 0 {
				weight *= b.Divisor(changed, pair.Changed) / b.Divisor(base, pair.Base)
				series := &changed.Series[pair.Changed]
				values[0], values[1+i] = negate(0, weight*float64(series.Samples)/float64(series.Weight)), negate(1+i, weight)
			}
		}
		s.Value = values
		s.Label["pprof::base"] = []string{"true"}
	}
	for _, s := range is.Sample {
		values := make([]int64, len(types))
		for i, pair := range pairs {
			if values[1+i] = s.Value[1+pair.Changed]; values[1+i] > 0 {
				values[0] = s.Value[0]
			}
		}
		s.Value = values
	}
	period := int64(changed.Series[pairs[0].Changed].Period())
	for _, p := range []*profile.Profile{was, is} {
		p.SampleType, p.DefaultSampleType, p.PeriodType, p.Period = types, types[1].Type, types[1], period
	}
	diff, err := profile.Merge([]*profile.Profile{is, was})
	if err != nil {
		return nil, err
	}
	diff.TimeNanos, diff.DurationNanos = is.TimeNanos, is.DurationNanos
	diff.Comments = append(diff.Comments, fmt.Sprintf("the change since %s, compared by %s", Span(base.Start, base.End), b))
	return diff, nil
}
