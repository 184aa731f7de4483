package why

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"oprof/report/query"
)

const (
	// A search looks at the load in searchSteps, and at shares of code in codeSteps.
	searchSteps = 1500
	codeSteps   = 120
	// In a heavy time, codeSteps would take seconds, and the start of each of fewCodeSteps has to do.
	fewCodeSteps = 24
	// It explains at most maxTries candidates, and reports maxStretches.
	maxTries     = 5
	maxStretches = 3
	// shortestRise is the shortest that is looked for.
	shortestRise = 3 * time.Second
)

// candidate is a time in which something seems to have risen.
type candidate struct {
	interval
	score  float64
	ofLoad bool // a rate rose, and not a share of code or one process
}

// search returns the most unusual stretches in a time. Candidates come from rises in
// the load, in shares of code and in single processes. Each must then stand the comparison that a given time gets.
func (x *explainer) search(in interval) ([]Stretch, error) {
	candidates, err := x.candidates(in)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.score, a.score), a.since.Compare(b.since), a.until.Compare(b.until))
	})

	var stretches []Stretch
	var tried []interval
	for _, c := range candidates {
		if len(tried) == maxTries || len(stretches) == maxStretches {
			break
		}
		taken := func(s Stretch) bool { return c.overlaps(interval{s.Since, s.Until}) }
		if !c.overlaps(in) || slices.ContainsFunc(stretches, taken) || slices.ContainsFunc(tried, c.isMuchLike) {
			continue
		}
		tried = append(tried, c.interval)
		stretch, err := x.explain(c, searched)
		if err != nil && !errors.Is(err, errNoBaseline) {
			return nil, err
		}
		if len(stretch.Causes) > 0 && !stretch.Causes[0].Wait.MayBeIdle() {
			stretches = append(stretches, stretch)
		}
	}
	return stretches, nil
}

func (x *explainer) candidates(in interval) ([]candidate, error) {
	if !x.heavy(in) {
		in.since = later(in.since.Add(-in.length()/8), x.all.since) // for a rise at its beginning
	}
	step := query.StepFor(in.length(), searchSteps)
	ran, err := x.readLoad(x.sel, in, step, running)
	if err != nil {
		return nil, err
	}
	step = x.stepFor(in, step)
	waited, err := x.readLoad(x.sel, x.wholeSteps(in, step), step, waiting)
	l := cmp.Or(ran, waited)
	if l == nil || err != nil {
		return nil, err
	}
	if sampled := l.busy.sampled(l.whole()); sampled < (shortestRise + minBaseline).Seconds() {
		x.notef("%.0f s of samples are too few to tell the unusual from the usual; -l shows where the time went", sampled)
	}
	inCode, err := x.searchCode(l, in)
	if err != nil {
		return nil, err
	}
	inProcesses, err := x.searchProcesses(l)
	return slices.Concat(searchLoad(ran, l), searchLoad(waited, l), inCode, inProcesses), err
}

// wholeSteps leaves out the ends of a heavy time, which no summary has.
func (x *explainer) wholeSteps(in interval, step time.Duration) interval {
	if whole := aligned(in, step); x.heavy(in) && whole.length() > 0 {
		return whole
	}
	return in
}

func (i interval) isMuchLike(o interval) bool {
	common := interval{later(i.since, o.since), earlier(i.until, o.until)}
	return 2*common.length() > max(i.length(), o.length())
}

// searchLoad returns the rises in l. What matters is judged by the running in another load of the same time.
func searchLoad(l, other *load) (candidates []candidate) {
	if l == nil {
		return nil
	}
	busy := other.busy.rate(other.whole())
	for _, s := range l.sources {
		if s.wait.MayBeIdle() || isOprof(s.name) {
			continue
		}
		ran, busy := other.runningRate(s, other.whole()), busy
		if !s.runs() && !other.timed() {
			ran, busy = 0, 0
		}
		least := func(before float64) float64 { return searched.least(s, before, ran, busy) }
		for _, r := range s.rises(l.shortest(), least) {
			// Many threads can queue behind one cause.
			size := r.size
			if !s.runs() {
				size = min(size, math.Sqrt(size)) / 2
			}
			c := l.candidate(r.span, size)
			c.ofLoad = true
			candidates = append(candidates, c)
		}
	}
	return candidates
}

func (g *grid) shortest() int { return max(int(shortestRise/g.step), 1) }

// candidate weighs a rise more by its height than by its length.
func (g *grid) candidate(s span, size float64) candidate {
	return candidate{interval: g.interval(s), score: size * math.Sqrt(g.interval(s).length().Seconds())}
}

func (x *explainer) searchCode(l *load, in interval) (candidates []candidate, err error) {
	steps, probe := codeSteps, time.Duration(0)
	if x.heavy(in) {
		steps, probe = fewCodeSteps, x.period(in.since)
	}
	step := x.stepFor(in, l.stepOf(l.whole(), steps))
	whole := x.wholeSteps(in, step)
	g := grid{start: whole.since.Add(-time.Duration(whole.since.UnixNano()) % step), step: step}
	g.steps = int((whole.until.Sub(g.start) + step - 1) / step)
	t, examined := newCalls(), map[*source]*stacks{}
	for _, s := range l.busiest(l.whole(), maxExamined) {
		examined[s] = &stacks{}
	}
	if err := t.read(x.rd, whole.of(x.sel), examined, step, probe, g.index); err != nil {
		return nil, err
	}
	for s, own := range examined {
		shares := t.shares(own, g.steps)
		for _, amounts := range shares.byFunction {
			// A share is a rate for each second of the program's own time.
			share := series{amounts: amounts, seconds: shares.all, quantum: s.quantum}
			least := func(before float64) float64 { return max(minShare, minCost*(1-before)/(1+minCost)) }
			for _, r := range share.rises(g.shortest(), least) {
				size := r.size * s.rate(l.span(g.interval(r.span)))
				if size >= searched.least(s, 0, 0, l.busy.rate(l.whole()))/3 {
					c := g.candidate(r.span, size)
					c.since, c.until = later(c.since, whole.since), earlier(c.until, whole.until)
					candidates = append(candidates, c)
				}
			}
		}
	}
	return candidates, nil
}

func (x *explainer) searchProcesses(l *load) (candidates []candidate, err error) {
	byProgram, err := x.readProcesses(x.sel, l, l.busiest(l.whole(), maxExamined), l.whole())
	for _, peers := range byProgram {
		for _, p := range peers[:min(len(peers), 2)] {
			if life := p.life(); life != l.whole() && usualOf(p, peers) > 0 {
				candidates = append(candidates, l.candidate(life, p.total/l.interval(life).length().Seconds()))
			}
		}
	}
	return candidates, err
}

// rise is a span in which a series is higher than before it.
type rise struct {
	span
	size  float64
	clear bool // it stands out from the other changes of its length
}

// rises returns the clearest rises of a series, unless it has so many alike that they are its habit.
// least gives the smallest that matters, from the rate before.
//
// It compares the rate in runs of 1, 2, 4, ... times the shortest with the rate just
// before each, so that a slow tide, such as that of day and night, is no rise.
func (s *series) rises(shortest int, least func(before float64) float64) []rise {
	const habit, most = 4, 2
	n := len(s.amounts)
	amounts, seconds := make([]float64, n+1), make([]float64, n+1) // up to each step
	for i := range n {
		amounts[i+1], seconds[i+1] = amounts[i]+s.amounts[i], seconds[i]+s.seconds[i]
	}
	var found []rise
	for width := shortest; width < n; width *= 2 {
		var all []rise
		var sizes []float64
		for from := max(shortest, width/4, 2); from+width <= n; from += max(width/4, 1) {
			start, to := max(from-max(2*width, 10), 0), from+width
			timeBefore, timeAfter := seconds[from]-seconds[start], seconds[to]-seconds[from]
			if timeBefore < timeAfter/5 || timeAfter <= 0 {
				continue
			}
			before, after := (amounts[from]-amounts[start])/timeBefore, (amounts[to]-amounts[from])/timeAfter
			sizes = append(sizes, math.Abs(after-before))
			counting := math.Sqrt(s.quantum * (before/timeBefore + after/timeAfter))
			if after-before >= max(least(before), 4*counting) {
				all = append(all, rise{span: span{from, to}, size: after - before})
			}
		}
		noise := 0.0
		if len(all) > 0 && n >= 8*width {
			noise = 5 * quantile(sizes, 0.5) // over three standard deviations
		}
		for _, r := range all {
			r.clear = r.size >= noise
			found = append(found, r)
		}
	}

	weight := func(r rise) float64 { return r.size * math.Sqrt(float64(r.length())) }
	slices.SortStableFunc(found, func(a, b rise) int { return cmp.Compare(weight(b), weight(a)) })
	var distinct []rise
	for _, r := range found {
		overlaps := func(o rise) bool { return r.from < o.to && o.from < r.to }
		if len(distinct) == habit || weight(r) < weight(found[0])/2 {
			break
		}
		if !slices.ContainsFunc(distinct, overlaps) {
			distinct = append(distinct, s.fit(r))
		}
	}
	if len(distinct) == habit {
		return nil
	}
	distinct = slices.DeleteFunc(distinct, func(r rise) bool { return !r.clear })
	return distinct[:min(len(distinct), most)]
}

// fit moves the ends of a rise to where the series crosses half its height.
func (s *series) fit(r rise) rise {
	level := s.rate(r.span) - r.size/2
	around := span{max(r.from-r.length(), 0), min(r.to+2*r.length(), len(s.amounts))}
	excess := make([]float64, around.length())
	for i := range excess {
		excess[i] = s.amounts[around.from+i] - level*s.seconds[around.from+i]
	}
	best := bestRun(excess)
	best = span{around.from + best.from, around.from + best.to}
	if best.from >= r.to || best.to <= r.from {
		return r
	}
	return rise{best, r.size + s.rate(best) - s.rate(r.span), r.clear}
}
