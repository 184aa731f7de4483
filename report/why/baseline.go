package why

import (
	"errors"
	"math"
	"time"
)

var errNoBaseline = errors.New("there is too little beside that time to compare it with")

const (
	// A baseline is looked for within contextTimes the stretch's length, but at least
	// minContext, and beyond maxContext only as far as that length.
	maxContext   = 3 * time.Hour
	contextTimes = 8
	minContext   = 15 * time.Minute
	// minBaseline is the least sampled time that a baseline has, and usualBaseline
	// how much it has if it can, or else twice the stretch's length.
	minBaseline   = 3 * time.Second
	usualBaseline = time.Minute
)

// context returns the time in which to look for a stretch's baseline. What follows
// the stretch may be its aftermath, or more of the same, so it serves only if too little precedes it.
func (x *explainer) context(stretch interval, after bool) interval {
	reach := min(max(contextTimes*stretch.length(), minContext), max(maxContext, stretch.length()))
	if stretch.length() < 2*x.period(stretch.since) {
		reach = min(reach, max(x.affordable-stretch.length(), stretch.length())) // summaries cannot serve
	}
	if after {
		return interval{stretch.since, earlier(stretch.until.Add(reach), x.all.until)}
	}
	return interval{later(stretch.since.Add(-reach), x.all.since), stretch.until}
}

// enough reports whether some sampled seconds can be the baseline of a stretch.
func enough(seconds float64, stretch interval) bool {
	return seconds >= max(minBaseline, stretch.length()/5).Seconds()-0.5
}

// quietest returns the run of steps, within a context, in which the programs keep
// closest to their medians. The least busy run would make any other look unusual.
func (l *load) quietest(context, stretch span) span {
	// Smoothing keeps a load that comes in bursts from passing for a string of incidents.
	width := max(min(stretch.length()/2, context.length()/4), 1)
	distance := make([]float64, context.length())
	rates, sorted := make([]float64, context.length()), make([]float64, 0, context.length())
	for _, s := range l.sources {
		if s.wait.MayBeIdle() || s.amount(context) == 0 {
			continue
		}
		sorted = sorted[:0]
		for i := range rates {
			from := min(max(context.from+i-width/2, context.from), context.to-width)
			rates[i] = s.rate(span{from, from + width})
			if s.seconds[context.from+i] > 0 {
				sorted = append(sorted, rates[i])
			}
		}
		median := quantile(sorted, 0.5)
		for i, rate := range rates {
			distance[i] += math.Abs(rate - median)
		}
	}

	sampled := func(i int) bool { return l.busy.seconds[context.from+i] > 0 }
	sorted = sorted[:0]
	for i, d := range distance {
		if sampled(i) {
			sorted = append(sorted, d)
		}
	}
	tolerance := 2.5*quantile(sorted, 0.5) + 0.03*l.busy.rate(context) + 1e-3
	for i, d := range distance {
		distance[i] = tolerance - d
		if !sampled(i) {
			distance[i] = -tolerance / 2
		}
	}
	best := bestRun(distance)
	best = span{context.from + best.from, context.from + best.to}
	if l.busy.sampled(best) < minBaseline.Seconds() {
		best = context
	}

	most := max(2*stretch.length(), int(usualBaseline/l.step), 4)
	if context.from >= stretch.to {
		return span{best.from, min(best.to, best.from+most)}
	}
	return span{max(best.from, best.to-most), best.to}
}
