package live

import (
	"time"

	"oprof/collector/bpf"
)

// Effort is how much the recording of waiting may cost.
type Effort struct {
	Share    float64       // of one CPU, for the sweeps and what they cause
	Shortest time.Duration // mean pause between sweeps
}

// The efforts for all day, and for one recording.
var (
	Lasting  = Effort{Share: 0.0015, Shortest: 100 * time.Millisecond}
	Thorough = Effort{Share: 0.02, Shortest: 10 * time.Millisecond}
)

const (
	// What a sweep costs besides its own CPU time: waking, and resolving and storing.
	wakeCost, reportCost, walkCost = 50 * time.Microsecond, time.Microsecond, 5 * time.Microsecond
	// startCredit pays for the first stacks of all threads. Later, no more than
	// maxCredit is saved up.
	startCredit, maxCredit = 500 * time.Millisecond, 20 * time.Millisecond
	// fullDetail is the longest mean pause that gives each second its own look.
	fullDetail = time.Second
	// hurriedPause follows a sweep that left stacks to be had.
	hurriedPause = 40 * time.Millisecond
)

// governor keeps the cost of sweeps within an [Effort]. It lengthens the pauses up to
// a second, then walks the stacks of fewer threads, and only then lengthens them more.
// None of that changes a thread's totals.
type governor struct {
	Effort
	credit    time.Duration
	cost      time.Duration // of a sweep, smoothed
	walkShare float64
	pause     time.Duration // the last mean pause
	hurried   bool
}

func newGovernor(e Effort) *governor {
	return &governor{Effort: e, credit: startCredit, walkShare: 1, hurried: true}
}

// settings returns what the next sweep is given. The timer slows down as sweeps do.
func (g *governor) settings() (walkShare, tickPercent uint32) {
	return uint32(g.walkShare * bpf.WholeShare), uint32(100 + 100*min(g.pause, 4*fullDetail)/fullDetail)
}

// next takes the CPU time and figures of a sweep, and the time since the one before.
// It returns the mean pause before the next.
func (g *governor) next(cpu, elapsed time.Duration, f bpf.SweepFigures) time.Duration {
	cost := cpu + wakeCost + time.Duration(f.Reports)*reportCost + time.Duration(f.Walks)*walkCost
	earned := time.Duration(float64(elapsed) * g.Share)
	g.credit = min(g.credit+earned, max(g.credit, maxCredit)) - cost
	if !g.hurried {
		g.cost += (cost - g.cost) / 4
	}
	if walking := min(f.Walking, cpu); walking > 0 {
		const leastShare = 1.0 / 256
		allowed := g.Share * float64(fullDetail) / 2
		g.walkShare = min(max(g.walkShare*min(allowed/float64(walking), 2), leastShare), 1)
	} else {
		g.walkShare = min(2*g.walkShare, 1)
	}

	g.pause = max(time.Duration(float64(g.cost)/g.Share), g.Shortest)
	g.hurried = f.Unsettled > 0 && g.credit > maxCredit/2
	switch {
	case g.hurried:
		return min(hurriedPause, g.pause)
	case g.credit < 0:
		g.pause += min(time.Duration(float64(-g.credit)/g.Share), g.pause)
	case g.credit > maxCredit:
		g.credit -= g.credit / 8 // what the start did not need
	}
	return g.pause
}

// limited reports whether detail is being given up.
func (g *governor) limited() bool { return g.pause > 2*fullDetail || g.walkShare < 1 }
