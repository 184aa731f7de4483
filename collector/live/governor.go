package live

import (
	"time"

	"oprof/collector/bpf"
)

// Effort is how much the recording of waiting may cost.
type Effort struct {
	Share float64 // of one CPU, for the sweeps and what they cause
	// Shortest is the mean pause between sweeps after some thread did something new, and
	// Settled the one when none has for NovelFor.
	Shortest, Settled, NovelFor time.Duration
	// EveryStack counts any thread whose stack was walked as doing something new.
	EveryStack bool
}

// The efforts for all day, and for one recording.
var (
	Lasting  = Effort{Share: 0.0015, Shortest: 100 * time.Millisecond, Settled: fullDetail, NovelFor: 10 * time.Second}
	Thorough = Effort{
		Share: 0.02, Shortest: 10 * time.Millisecond, Settled: 100 * time.Millisecond,
		NovelFor: 100 * time.Millisecond, EveryStack: true,
	}
)

const (
	// What a sweep costs besides its own CPU time: waking, and resolving and storing.
	wakeCost, reportCost, walkCost = 150 * time.Microsecond, 2 * time.Microsecond, 10 * time.Microsecond
	// maxCredit is the CPU time that can be saved up, for the first stacks of many threads.
	maxCredit = 500 * time.Millisecond
	// steadyPart of the effort goes to regular sweeps, and the rest to credit.
	steadyPart = 0.8
	// fullDetail is the longest mean pause that gives each second its own look.
	fullDetail = time.Second
	// hurriedPause follows a sweep that left the stacks of at least hurryFor threads to be had.
	hurriedPause, hurryFor = 50 * time.Millisecond, 16
)

// governor keeps the cost of sweeps within an [Effort]. It lengthens the pauses up to
// about a second, then walks the stacks of fewer threads, and only then lengthens them
// more. None of that changes a thread's totals.
type governor struct {
	Effort
	credit    time.Duration
	cost      time.Duration // of a regular sweep, smoothed
	walkShare float64
	pause     time.Duration // the mean between regular sweeps
	hurried   bool
	settled   time.Duration // since a sweep found something novel
}

func newGovernor(e Effort) *governor {
	return &governor{Effort: e, credit: maxCredit, walkShare: 1, hurried: true}
}

// settings returns what the next sweep is given. The timer slows down as sweeps do.
func (g *governor) settings() bpf.SweepSettings {
	return bpf.SweepSettings{
		WalkShare:   uint32(g.walkShare * bpf.WholeShare),
		TickPercent: uint32(100 + 100*min(g.pause, 4*fullDetail)/fullDetail),
		Allowance:   max(g.credit, time.Duration(g.Share*(1-steadyPart)*float64(g.pause))),
	}
}

// next takes the CPU time and figures of a sweep, and the time since the one before.
// It returns the mean pause before the next.
func (g *governor) next(cpu, elapsed time.Duration, f bpf.SweepFigures) time.Duration {
	cost := cpu + wakeCost + time.Duration(f.Reports)*reportCost + time.Duration(f.Walks)*walkCost
	g.credit = max(min(g.credit+time.Duration(float64(elapsed)*g.Share), maxCredit)-cost, 0)
	if !g.hurried {
		g.cost += (cost - min(f.Needed, cpu) - g.cost) / 4
	}
	const leastShare = 1.0 / 4 // below that, the rarer waits of a thread go without stacks for too long
	allowed := g.Share * steadyPart * float64(fullDetail) / 2
	g.walkShare = min(max(g.walkShare*min(allowed/float64(min(f.Walking, cpu)+1), 2), leastShare), 1)

	g.pause = max(time.Duration(float64(g.cost)/(g.Share*steadyPart)), g.Shortest)
	g.settled += elapsed
	if f.Novel > 0 || g.EveryStack && f.Walks > 0 {
		g.settled = 0
	}
	g.hurried = f.Unsettled >= hurryFor && g.credit > maxCredit/10
	if g.hurried {
		return min(hurriedPause, g.pause)
	}
	if g.settled >= g.NovelFor {
		return max(g.pause, g.Settled)
	}
	return g.pause
}

// limited reports whether detail is being given up.
func (g *governor) limited() bool { return g.pause > 2*fullDetail || g.walkShare < 1 }
