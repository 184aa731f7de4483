package why

import (
	"cmp"
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/report/query"
)

// bar is what a change must clear. The more places are tried, the higher it is.
type bar struct {
	deviations float64 // standard errors
	cores      float64 // of running, or threads of waiting
	ofBusy     float64 // the same, as a share of all the selected running
}

var (
	asked    = bar{deviations: 4.5, cores: 0.08, ofBusy: 0.01}
	searched = bar{deviations: 5.5, cores: 0.15, ofBusy: 0.015}
)

const (
	// The same work takes a fifth more CPU time on a busy or throttled core.
	minGrowth = 0.25
	// maxCauses bounds those of a stretch, and maxExamined the busy programs whose code is compared besides.
	maxCauses   = 5
	maxExamined = 4
)

// comparison is a stretch and its baseline.
type comparison struct {
	*load
	sel                        query.Selection
	bar                        bar
	context, baseline, stretch span
}

// explain compares a stretch with a baseline that it chooses.
func (x *explainer) explain(stretch candidate, bar bar) (Stretch, error) {
	c, err := x.compare(stretch.interval, bar)
	if err != nil || stretch.ofLoad && !slices.ContainsFunc(c.sources, c.grew) {
		return Stretch{}, err
	}
	causes, err := x.causes(c)
	if err != nil {
		return Stretch{}, err
	}
	if causes, err = x.addNeighbours(c, causes); err != nil {
		return Stretch{}, err
	}
	own, baseline := c.interval(c.stretch), c.interval(c.baseline)
	return Stretch{
		Since: later(own.since, x.all.since), Until: earlier(own.until, x.all.until),
		BaselineSince: later(baseline.since, x.all.since), BaselineUntil: earlier(baseline.until, x.all.until),
		Causes: causes[:min(len(causes), maxCauses)],
	}, nil
}

func (x *explainer) compare(stretch interval, bar bar) (*comparison, error) {
	const stepsInStretch = 40
	for _, after := range []bool{false, true} {
		context := x.context(stretch, after)
		if !enough((context.length() - stretch.length()).Seconds(), stretch) {
			continue
		}
		step := query.StepFor(stretch.length(), stepsInStretch)
		if coarse := x.stepFor(context, step); coarse != step && stretch.length() >= 2*coarse {
			step, context = coarse, aligned(context, coarse)
		}
		l, err := x.readLoad(x.sel, context, step, running, waiting)
		if err != nil {
			return nil, err
		}
		if l == nil || !l.interval(l.whole()).overlaps(stretch) || l.busy.sampled(l.span(stretch)) == 0 {
			return nil, x.rd.Unmatched(stretch.of(x.sel))
		}
		c := &comparison{load: l, sel: x.sel, bar: bar, stretch: l.span(stretch)}
		c.context = span{0, c.stretch.from}
		if after {
			c.context = span{c.stretch.to, l.steps}
		}
		if enough(l.busy.sampled(c.context), stretch) {
			c.baseline = l.quietest(c.context, c.stretch)
			return c, nil
		}
	}
	return nil, errNoBaseline
}

// causes returns what stands out, the likeliest cause first.
func (x *explainer) causes(c *comparison) ([]Cause, error) {
	var grown []Cause
	for _, s := range c.sources {
		if c.grew(s) {
			grown = append(grown, c.newCause(s))
		}
	}
	c.rank(grown)
	causes := grown[:min(len(grown), maxCauses)]

	// A program that is as busy as it can be shows a regression only in its code.
	for _, s := range c.busiest(c.stretch, maxExamined) {
		if !slices.ContainsFunc(causes, func(cause Cause) bool { return cause.source == s }) {
			causes = append(causes, c.newCause(s))
			causes[len(causes)-1].score = 0
		}
	}
	if err := x.examineCode(c, causes); err != nil {
		return nil, err
	}
	if err := x.examineProcesses(c, causes); err != nil {
		return nil, err
	}
	causes = slices.DeleteFunc(causes, func(cause Cause) bool { return cause.score == 0 })
	c.rank(causes)
	return causes, nil
}

// isOprof reports whether a program is one of ours, which are busy whenever a recording starts or is read.
func isOprof(name string) bool { return name == "oprofd" || name == "oprof" || name == "oprof-report" }

// busiest returns the programs that ran the most in a span, ours aside.
func (l *load) busiest(in span, most int) []*source {
	amounts := map[*source]float64{}
	var sources []*source
	for _, s := range l.sources {
		if amount := s.amount(in); s.runs() && !isOprof(s.name) && amount > 0.02*l.busy.amount(in) {
			amounts[s], sources = amount, append(sources, s)
		}
	}
	slices.SortStableFunc(sources, func(a, b *source) int { return cmp.Compare(amounts[b], amounts[a]) })
	return sources[:min(len(sources), most)]
}

// least returns the smallest rise that matters in a source that had some rate.
// ran is its program's rate of running, and busy that of all.
func (b bar) least(s *source, before, ran, busy float64) float64 {
	floor := b.ofBusy * busy
	if s.event.Measure.IsTime() {
		floor = max(floor, b.cores)
	}
	switch {
	case isOprof(s.name):
		return max(10*floor, before)
	case s.runs():
		return max(floor, minGrowth*before)
	case s.wait == sample.WaitRunQueue: // the least load beside it doubles this
		return max(3*floor, before, ran/3)
	}
	return max(1.5*floor, before/2, ran/10)
}

// grew reports whether a source's rate in the stretch stands out from noise.
func (c *comparison) grew(s *source) bool {
	if s.sampled(c.baseline) == 0 {
		return false
	}
	before, after := s.rate(c.baseline), s.rate(c.stretch)
	ran, busy := c.runningRate(s, c.baseline), c.busy.rate(c.baseline)
	if !s.runs() && !c.timed() {
		ran, busy = 0, 0
	}
	least := c.bar.least(s, before, ran, busy)
	switch {
	case s.wait.MayBeIdle() && !c.sel.OnlyWaiting():
		// This is a cause only if it took the place of work.
		lost := ran - c.runningRate(s, c.stretch)
		least = max(c.bar.cores, lost/2)
		if !c.timed() || lost < max(c.bar.cores, ran/2) || isOprof(s.name) {
			return false
		}
	case s.wait.MayBeIdle() && !c.present(s, c.baseline) && len(c.sel.Waits) == 0:
		return false // a new process that sleeps
	}
	if after-before < least || s.deviations(c.baseline, c.stretch) < c.bar.deviations {
		return false
	}
	// A rate that the context often has is nothing new, however quiet the baseline.
	often := quantile(s.rates(c.context, min(c.stretch.length(), c.context.length())), 0.7)
	return after-often >= least/2
}

// timed reports whether running is measured in seconds, and so compares with waiting.
func (l *load) timed() bool {
	return !slices.ContainsFunc(l.sources[:min(len(l.sources), 1)], func(s *source) bool { return !s.event.Measure.IsTime() })
}

func (c *comparison) newCause(s *source) Cause {
	cause := Cause{
		Event: s.event.Name, Wait: s.wait, Before: s.rate(c.baseline), After: s.rate(c.stretch), Unit: "a second",
		NewProgram: !c.present(s, c.baseline), source: s,
	}
	switch s.event.Measure {
	case sample.CPUTime:
		cause.Unit = "cores"
	case sample.WaitTime:
		cause.Unit = "threads"
	}
	cause.score = cause.After - cause.Before
	c.describeParts(&cause)
	return cause
}

// describeParts finds a cause's path, any new build, and the container or unit that it is in.
func (c *comparison) describeParts(cause *Cause) {
	s := cause.source
	// largest returns the value of a key that has the most in the stretch beyond weight times its rate in the baseline.
	largest := func(key query.Key, weight float64) (best *query.Value, most float64) {
		rates := map[string]float64{}
		for _, p := range s.parts {
			rates[p.value(key).Name] += ratio(amountIn(p.uses, c.stretch), s.sampled(c.stretch)) -
				weight*ratio(amountIn(p.uses, c.baseline), s.sampled(c.baseline))
		}
		for _, p := range s.parts {
			if v := p.value(key); best == nil || rates[v.Name] > most {
				best, most = v, rates[v.Name]
			}
		}
		return best, most
	}
	program, _ := largest(query.ByProgram, 0)
	cause.Program, cause.Selector = program.Name, program.Selector

	weight := 0.0
	if cause.After > (1+minGrowth)*cause.Before {
		weight = 1
	}
	for _, key := range []query.Key{query.ByUnit, query.ByContainer} {
		if v, rate := largest(key, weight); v.Name != query.None && rate > 0.6*(cause.After-weight*cause.Before) {
			cause.Within = string(key) + " " + v.Label
		}
	}

	build, _ := largest(query.ByBuild, 1)
	if build.Selector == "" || cause.NewProgram || c.baseline.from > c.stretch.from {
		return
	}
	first, others := c.stretch.to, false
	for _, other := range c.sources {
		for _, p := range other.parts {
			switch id := p.value(query.ByBuild); {
			case other.name != s.name || len(p.uses) == 0:
			case id.Name == build.Name:
				first = min(first, p.uses[0].step)
			case id.Selector != "" && amountIn(p.uses, c.baseline) > 0:
				others = true
			}
		}
	}
	// The baseline may end a little into the new build's time.
	if others && first >= c.baseline.to-c.baseline.length()/4 {
		cause.NewBuild = &Build{ID: build.Name, First: c.time(first)}
	}
}

// rank marks the effects among causes, and puts the likeliest first.
//
// Waiting is an effect when more running explains it: a program queues for a CPU, and
// so holds its locks for longer; or its own work has grown.
func (c *comparison) rank(causes []Cause) {
	var running float64
	starved, laden := map[string]bool{}, map[string]bool{}
	for _, cause := range causes {
		name := cause.source.name
		if cause.source.runs() {
			running = max(running, cause.score)
			laden[name] = cause.score > 0.25*cause.After && cause.After > 0.9*cause.Before
		}
		starved[name] = starved[name] || cause.Wait == sample.WaitRunQueue
	}
	for i := range causes {
		cause := &causes[i]
		name, idle := cause.source.name, cause.Wait.MayBeIdle()
		switch {
		case cause.source.runs():
		case idle:
			cause.Effect = slices.ContainsFunc(causes, func(other Cause) bool { return !other.Wait.MayBeIdle() })
		case cause.Wait == sample.WaitRunQueue:
			cause.Effect = running > 0
		default:
			cause.Effect = laden[name] || starved[name] && running > 2*c.bar.cores
		}
	}
	slices.SortStableFunc(causes, func(a, b Cause) int {
		return cmp.Or(cmp.Compare(a.class(), b.class()), cmp.Compare(b.score, a.score))
	})
}

func (c *Cause) class() (class int) {
	if c.Effect {
		class += 2
	}
	if c.Wait.MayBeIdle() {
		class++
	}
	return class
}

// addNeighbours looks outside the selection, if it queued for CPUs and its own running does not say why.
func (x *explainer) addNeighbours(c *comparison, causes []Cause) ([]Cause, error) {
	queued := func(cause Cause) bool { return cause.Wait == sample.WaitRunQueue && !cause.Effect }
	if !slices.ContainsFunc(causes, queued) {
		return causes, nil
	}
	all := query.Selection{
		Archive: x.sel.Archive, Sessions: x.sel.Sessions, ExcludeSessions: x.sel.ExcludeSessions,
		NoArguments: x.sel.NoArguments,
	}
	l, err := x.readLoad(all, c.interval(c.whole()), c.step, running)
	if l == nil || !l.timed() {
		return causes, err
	}
	within := func(s span) span { return l.span(c.interval(s)) }
	wide := &comparison{l, all, c.bar, within(c.context), within(c.baseline), within(c.stretch)}
	neighbours, err := x.causes(wide)
	neighbours = slices.DeleteFunc(neighbours, func(n Cause) bool { return n.After-n.Before < 2*c.bar.cores })
	for i := range neighbours {
		neighbours[i].Outside = c.byKey[neighbours[i].source.sourceKey] == nil
	}
	causes = append(neighbours[:min(len(neighbours), 2)], causes...)
	c.rank(causes)
	return causes, err
}

// stepOf returns a step that divides a span into about some number, and is a multiple of the load's.
func (l *load) stepOf(in span, steps int) time.Duration {
	return max(query.StepFor(l.interval(in).length(), steps).Truncate(l.step), l.step)
}
