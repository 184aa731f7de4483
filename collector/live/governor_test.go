package live

import (
	"testing"
	"time"

	"oprof/collector/bpf"
)

func TestGovernorBoundsTheCost(t *testing.T) {
	const visit, walk = 500 * time.Nanosecond, 20 * time.Microsecond
	for name, c := range map[string]struct {
		idle, active, fresh int
		limited             bool
	}{
		"quiet":                 {idle: 200, active: 5},
		"2,000 idle threads":    {idle: 2000, active: 12},
		"50,000 idle threads":   {idle: 50000, limited: true},
		"2,000 active threads":  {active: 2000, limited: true},
		"new threads, for ever": {idle: 200, fresh: 5000, limited: true},
	} {
		g := newGovernor(Lasting)
		var spent, elapsed, pause time.Duration
		for elapsed < 3*time.Hour {
			s := g.settings()
			drawn, needed := c.active*int(s.WalkShare)/bpf.WholeShare, min(c.fresh, int(s.Allowance/walk)+1)
			f := bpf.SweepFigures{
				Walking: time.Duration(drawn) * walk, Needed: time.Duration(needed) * walk,
				Reports: uint32(c.active + c.fresh), Walks: uint32(drawn + needed), Unsettled: uint32(c.fresh - needed),
			}
			cpu := time.Duration(c.idle+c.active+c.fresh)*visit + f.Walking + f.Needed
			pause = g.next(cpu, pause, f)
			spent, elapsed = spent+cpu, elapsed+pause
		}
		if share := float64(spent) / float64(elapsed); share > Lasting.Share || g.limited() != c.limited {
			t.Errorf("%s: %.3f%% of a CPU, with pauses of %v and limited = %v", name, 100*share, pause, g.limited())
		}
	}
}

func TestSweepsSlowDownWhileNothingIsNew(t *testing.T) {
	g := newGovernor(Lasting)
	var pause time.Duration
	for range 100 {
		pause = g.next(0, pause, bpf.SweepFigures{})
	}
	if soon := g.next(0, pause, bpf.SweepFigures{Novel: 1}); pause != Lasting.Settled || soon > 2*Lasting.Shortest {
		t.Errorf("the pause is %v, and %v after a new wait", pause, soon)
	}
}
