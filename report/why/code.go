package why

import (
	"math"
	"slices"
	"time"

	"oprof/internal/sample"
)

const (
	// A function stands out if it gains minShare of its program's time, and so much
	// that the program's work costs minCost more than the rest of its code accounts for.
	minShare = 0.06
	minCost  = 0.15
	// baselineSteps is into how many steps a baseline is cut, to see how much shares vary.
	baselineSteps = 20
)

// examineCode gives each cause its path, and a function that has gained a share, if one has.
// Step 0 of the stacks is the stretch, and the others are the baseline's.
func (x *explainer) examineCode(c *comparison, causes []Cause) error {
	t := newCalls()
	halves := map[bool]map[*source]*stacks{true: {}, false: {}}
	for _, cause := range causes {
		halves[cause.source.runs()][cause.source] = &stacks{}
	}
	ended := c.ended(causes)
	if ended != nil {
		halves[true][ended] = &stacks{}
	}
	baseline, step := c.interval(c.baseline), c.stepOf(c.baseline, baselineSteps)
	if x.heavy(baseline) {
		step = c.stepOf(c.baseline, baselineSteps/2)
	}
	steps := grid{baseline.since.Add(-time.Duration(baseline.since.UnixNano()) % step), step, int(baseline.length()/step) + 2}
	inBaseline := func(t time.Time) int { return 1 + steps.index(t) }
	for _, runs := range []bool{true, false} { // the order numbers the calls, and so breaks ties
		half := halves[runs]
		if err := t.read(x.rd, c.interval(c.stretch).of(c.sel), half, 0, 0, func(time.Time) int { return 0 }); err != nil {
			return err
		}
		step := step
		if !runs {
			step = 0
		}
		if err := t.read(x.rd, baseline.of(c.sel), half, step, 0, inBaseline); err != nil {
			return err
		}
	}
	for i := range causes {
		cause := &causes[i]
		own := halves[cause.source.runs()][cause.source]
		if ended != nil && cause.NewProgram && cause.source.runs() && t.alike(own, halves[true][ended]) {
			own.counts = append(own.counts, halves[true][ended].counts...)
			c.replace(cause, ended)
		}
		c.findPath(cause, t, own, 1+steps.steps)
	}
	return nil
}

// ended returns the busiest program of the baseline that has all but stopped, if a cause is a new one.
func (c *comparison) ended(causes []Cause) *source {
	if !slices.ContainsFunc(causes, func(cause Cause) bool { return cause.NewProgram && cause.source.runs() }) {
		return nil
	}
	for _, s := range c.busiest(c.baseline, 2*maxExamined) {
		examined := slices.ContainsFunc(causes, func(cause Cause) bool { return cause.source == s && cause.score > 0 })
		if !examined && s.rate(c.stretch) < s.rate(c.baseline)/5 {
			return s
		}
	}
	return nil
}

// replace makes a cause of a new program one of a release under a new name.
func (c *comparison) replace(cause *Cause, former *source) {
	cause.NewProgram, cause.Replaces = false, former.name
	both := *cause.source
	both.amounts = slices.Clone(both.amounts)
	for i, amount := range former.amounts {
		both.amounts[i] += amount
	}
	cause.Before, cause.After, cause.score = both.rate(c.baseline), both.rate(c.stretch), 0
	if c.grew(&both) {
		cause.score = cause.After - cause.Before
	}
}

func (c *comparison) findPath(cause *Cause, t *calls, own *stacks, steps int) {
	s := cause.source
	gainer, rest := int32(-1), 1.0
	if s.runs() {
		gainer = c.findGainer(cause, t, t.shares(own, steps))
	}
	if gainer >= 0 {
		// The baseline is scaled by what became of the program's other code.
		rest = min(ratio((1-cause.ShareAfter)*cause.After, (1-cause.ShareBefore)*cause.Before), 1)
		cause.Function = t.functions[gainer].name
		cause.score = max(cause.score, cause.ShareAfter*cause.After-rest*cause.ShareBefore*cause.Before)
	}
	after, before := ratio(1, s.sampled(c.stretch)), ratio(-rest, s.sampled(c.baseline))
	gains := t.gains(own, func(step int32) float64 {
		if step == 0 {
			return after
		}
		return before
	})
	var node int32
	for id := int32(1); gainer >= 0 && id < t.size(); id++ {
		if t.called(id) == gainer && (node == 0 || gains[id] > gains[node]) {
			node = id
		}
	}
	// How the kernel puts a thread to sleep is the same for all waits of most kinds.
	cause.Path, cause.telling = t.path(t.descend(node, gains), s.runs() || s.wait == sample.WaitKernel)
}

// findGainer returns the function that gained the largest share of a program's time, or -1.
// A caller of the culprit gains less, having had more; a callee gains less, or no more.
func (c *comparison) findGainer(cause *Cause, t *calls, s shares) int32 {
	const fewestSamples = 30
	quantum := cause.source.quantum
	allAfter, allBefore := s.all[0], sum(s.all[1:])
	if min(allAfter, allBefore) < fewestSamples*quantum {
		return -1
	}
	floor := c.bar.least(cause.source, 0, 0, c.busy.rate(c.baseline)) / 3
	befores, most := map[int32]float64{}, 0.0
	for f, amounts := range s.byFunction {
		after := amounts[0] / allAfter
		amounts, all := withoutLeadIn(amounts, s.all)
		before := sum(amounts[1:]) / sum(all[1:])
		gain := after - before
		// Addresses, which stand for missing names, move from build to build.
		if gain < max(minShare, minCost*(1-after)) || after*cause.After-before*cause.Before < floor ||
			slices.Contains(entries, t.functions[f].name) || t.functions[f].lost ||
			!t.functions[f].named && (cause.NewBuild != nil || cause.Replaces != "") {
			continue
		}
		if gain/shareError(amounts, all, quantum) >= c.bar.deviations {
			befores[f], most = before, max(most, gain)
		}
	}
	// Of a chain of calls that gained alike, the one to name is where new code begins,
	// or if none is new, the innermost. Nodes are numbered with callers first.
	best, bestMerit := int32(-1), 0
	seen := map[int32]bool{}
	for node := int32(1); node < t.size(); node++ {
		f := t.called(node)
		before, ok := befores[f]
		if !ok || seen[f] {
			continue
		}
		seen[f] = true
		after, merit := s.byFunction[f][0]/allAfter, 1
		isNew := before < after/20
		if isNew {
			merit++
		}
		if t.functions[f].named {
			merit += 2
		}
		if after-before >= 0.92*most && (merit > bestMerit || merit == bestMerit && !isNew) {
			best, bestMerit, cause.ShareBefore, cause.ShareAfter = f, merit, before, after
		}
	}
	return best
}

// withoutLeadIn drops the last steps of the baseline, up to two in five, for as long as a
// function's share in them is nearer to that in step 0. The change may precede the stretch.
func withoutLeadIn(amounts, all []float64) (keptAmounts, keptAll []float64) {
	end, fewest := len(all), 1+3*len(all)/5
	if fewest >= end || sum(all[1:fewest]) == 0 {
		return amounts, all
	}
	halfway := (amounts[0]/all[0] + sum(amounts[1:fewest])/sum(all[1:fewest])) / 2
	for end > fewest && amounts[end-1] >= halfway*all[end-1] {
		end--
	}
	return amounts[:end], all[:end]
}

// shareError returns the standard error of the difference between a function's share
// in step 0 and in the other steps: from how it varies among those, or at least from counting samples.
func shareError(amounts, all []float64, quantum float64) float64 {
	allAfter, allBefore := all[0], sum(all[1:])
	before, pooled := sum(amounts[1:])/allBefore, sum(amounts)/sum(all)
	var residuals []float64
	for i := 1; i < len(all); i++ {
		if all[i] > 0 {
			residuals = append(residuals, amounts[i]-before*all[i])
		}
	}
	observed := wander(residuals) * float64(len(residuals)) / allBefore
	return math.Sqrt(max(observed, pooled*(1-pooled)*quantum) * (1/allAfter + 1/allBefore))
}
