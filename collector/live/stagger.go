package live

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/machine"
	"oprof/collector/perf"
)

// longestCycle bounds the time over which timers are spread, and so how long that takes.
const longestCycle = uint64(20 * time.Millisecond)

// phase returns when in each cycle a CPU's timer should fire. Multiples of the
// golden ratio lie well apart whichever CPUs are online.
func phase(cpu int, cycle uint64) uint64 {
	_, fraction := math.Modf(float64(cpu) * math.Phi)
	return uint64(fraction * float64(cycle))
}

// staggerTimers spreads the CPUs' clock samples over the period.
//
// Timers that are started together fire together for good. A CPU that works on
// behalf of another, as it does for steered packets, would then be sampled just
// while the other is stopped for its own sample, and would look idle.
func staggerTimers(cpus []*cpuEvents) {
	type timer struct {
		*counter
		cycle, phase uint64
	}
	var timers []timer
	for _, c := range cpus {
		for _, k := range c.counters {
			if k.ring != nil && k.stream.isClock() {
				cycle := min(k.stream.period, longestCycle)
				timers = append(timers, timer{k, cycle, phase(c.cpu, cycle)})
			}
		}
	}
	slices.SortFunc(timers, func(a, b timer) int { return cmp.Compare(a.phase, b.phase) })

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if slack, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); err == nil {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)                // the sleeps below must be exact
		defer unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) //nolint:errcheck // any value is allowed
	}

	// A timer that was restarted late, as on a busy machine, gets another turn.
	// After the last, its phase is as good as random.
	const turns = 4
	for range turns {
		timers = slices.DeleteFunc(timers, func(t timer) bool { return t.restartAt(t.phase, t.cycle) })
	}
}

// restartAt begins a new period at a phase of the cycle, and reports whether it was in time.
func (k *counter) restartAt(phase, cycle uint64) bool {
	tolerance := cycle / 16
	now := machine.Now()
	if late := (now - phase) % cycle; late > tolerance/2 {
		at := unix.NsecToTimespec(int64(now - late + cycle))
		_ = unix.ClockNanosleep(unix.CLOCK_MONOTONIC, unix.TIMER_ABSTIME, &at, nil) // a signal only makes it early
	}
	_ = perf.SetPeriod(k.fds[0], k.stream.period) // it fails only if the CPU has just gone
	return (machine.Now()-phase)%cycle <= tolerance
}
