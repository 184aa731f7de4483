package why

import (
	"math"
	"slices"
)

// span is the steps from one up to another.
type span struct{ from, to int }

func (s span) length() int { return s.to - s.from }

// series is an amount in each step of time: seconds of running or waiting, or occurrences.
type series struct {
	amounts []float64
	seconds []float64 // for how long each step was sampled; 0 in a gap
	quantum float64   // the amount of one sample
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

func (s *series) amount(in span) float64 { return sum(s.amounts[in.from:in.to]) }

func (s *series) sampled(in span) float64 { return sum(s.seconds[in.from:in.to]) }

// rate returns the amount for each second that was sampled, or 0 if none was.
func (s *series) rate(in span) float64 { return ratio(s.amount(in), s.sampled(in)) }

func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

// rates returns the rates over each run of some steps in a span, leaving out gaps.
func (s *series) rates(in span, width int) (rates []float64) {
	for from := in.from; from+width <= in.to; from += max(width/4, 1) {
		if run := (span{from, from + width}); s.sampled(run) > 0 {
			rates = append(rates, s.rate(run))
		}
	}
	return rates
}

// quantile returns the value that a fraction of the values do not exceed, or 0 if there are none. It sorts them.
func quantile(values []float64, fraction float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[int(fraction*float64(len(values)-1)+0.5)]
}

// wander returns the variance of the mean of one value, among values in the order
// of time. Where neighbours are alike, a mean of many varies more than if they
// were independent, so the variance is raised as for an AR(1) process.
func wander(values []float64) float64 {
	const mostCorrelated = 0.7
	if len(values) < 2 {
		return 0
	}
	mean := sum(values) / float64(len(values))
	var squares, products float64
	for i, v := range values {
		squares += (v - mean) * (v - mean)
		if i > 0 {
			products += (v - mean) * (values[i-1] - mean)
		}
	}
	correlation := min(max(ratio(products, squares), 0), mostCorrelated)
	return squares / float64(len(values)-1) * (1 + correlation) / (1 - correlation)
}

// deviations returns by how many standard errors the rate in a stretch exceeds that in
// a baseline. The error is that of the baseline's own steps, or at least that of counting samples.
func (s *series) deviations(baseline, stretch span) float64 {
	before, after := s.rate(baseline), s.rate(stretch)
	steps := s.rates(baseline, 1)
	observed := wander(steps) * (1/float64(len(steps)) + 1/float64(stretch.length()))
	counting := s.quantum * (ratio(before, s.sampled(baseline)) + ratio(after, s.sampled(stretch)))
	return ratio(after-before, math.Sqrt(max(observed, counting)))
}

// bestRun returns the run of values with the largest sum; the latest, if several have it.
func bestRun(values []float64) (best span) {
	var from int
	var total, most float64
	for i, v := range values {
		if total <= 0 {
			from, total = i, 0
		}
		total += v
		if v > 0 && total >= most {
			best, most = span{from, i + 1}, total
		}
	}
	return best
}
