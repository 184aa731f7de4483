package collector

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/internal/clock"
	"oprof/collector/perf"
	"oprof/internal/sample"
)

const (
	tendEvery = uint64(900 * time.Millisecond) // so that a quiet collector tends at each wake-up
	// maxProbed bounds the silent CPUs that are interrupted at each tending.
	maxProbed = 8
)

// tending is the state of the checks made every second or two.
type tending struct {
	online  *int // the descriptor of the list of online CPUs
	text    [4096]byte
	last    uint64
	counted uint64 // when the counted events were last accounted for
	probed  int
}

func (t *tending) open() ([]int, error) {
	fd, err := unix.Open("/sys/devices/system/cpu/online", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("listing the online CPUs (is /sys mounted?): %w", err)
	}
	t.online, t.last, t.counted = &fd, clock.Now(), clock.Now()
	return t.onlineCPUs()
}

func (t *tending) onlineCPUs() ([]int, error) {
	n, err := unix.Pread(*t.online, t.text[:], 0)
	if err != nil {
		return nil, fmt.Errorf("listing the online CPUs: %w", err)
	}
	return perf.ParseCPUList(string(t.text[:n]))
}

func (t *tending) close() {
	if t.online != nil {
		_ = unix.Close(*t.online)
	}
}

// tend reads the counted events, and looks after CPUs and PMUs that have
// changed their state.
func (s *sampler) tend(p *pipeline) {
	t := &s.tending
	if p.now < t.last+tendEvery {
		return
	}
	t.last = p.now
	if len(s.cfg.Counted) > 0 {
		for k := range s.counters {
			if k.stream != nil && k.stream.counted {
				k.update()
			}
		}
		s.account(p)
	}
	online, err := t.onlineCPUs()
	if err != nil {
		return
	}

	var gone []*cpuEvents
	probes := 0
	for i := range s.cpus {
		c := s.cpus[(t.probed+i)%len(s.cpus)]
		silent := len(c.counters) == 0 || slices.ContainsFunc(c.counters, (*counter).silent)
		if s.cfg.PID == 0 && !slices.Contains(online, c.cpu) {
			gone = append(gone, c)
		} else if silent && probes < maxProbed {
			if probes++; !s.probe(c) {
				gone = append(gone, c)
			}
		}
	}
	t.probed += maxProbed
	for k := range s.counters {
		if k.feed != nil && !k.silent() {
			k.tendedSamples, k.tended, k.feed.throttled = k.feed.samples+k.feed.lost, perf.Reading{}, false
		}
	}
	if len(gone) > 0 {
		s.readCounters()
		p.drain(s.feeds, clock.Now)
		s.account(p)
		for _, c := range gone {
			c.close()
		}
		s.cpus = slices.DeleteFunc(s.cpus, func(c *cpuEvents) bool { return slices.Contains(gone, c) })
		s.listFeeds()
	}
	if len(online) > len(s.cpus) {
		s.welcome(p, online)
	}
}

// welcome opens the CPUs that have come online.
func (s *sampler) welcome(p *pipeline, online []int) {
	for _, cpu := range online {
		if slices.ContainsFunc(s.cpus, func(c *cpuEvents) bool { return c.cpu == cpu }) {
			continue
		}
		err := s.openCPU(cpu, false)
		if err == nil {
			err = s.cpus[len(s.cpus)-1].switchAll(unix.PERF_EVENT_IOC_ENABLE)
			p.doubt(clock.Now()) // processes have run there unseen
		}
		if err != nil {
			s.warnings.add("CPU %d came online and is not sampled: %v", cpu, err)
		}
	}
}

// silent reports whether k has shown no sign of life since it was last tended.
func (k *counter) silent() bool {
	return k.feed == nil || k.feed.samples+k.feed.lost == k.tendedSamples && !k.feed.throttled
}

// probe looks at a CPU that gave no samples, and reports whether its events
// still work. Going offline ends them for good, however briefly it lasted.
func (s *sampler) probe(c *cpuEvents) bool {
	if s.cfg.PID == 0 {
		// A dead event's clock has stopped, and so lags behind ours.
		const slack = uint64(250 * time.Millisecond)
		k := c.sideband
		before, elapsed := k.read.Enabled, clock.Now()-k.readAt
		if k.update(); k.read.Enabled == before || k.read.Enabled-before+slack+elapsed/100 < elapsed {
			return false
		}
	}
	for _, k := range c.counters {
		// Each short process leaves part of a period unsampled, so only a
		// CPU's own counter says how many samples are due.
		if k.feed == nil || !k.silent() || k.stream.opened.Type == unix.PERF_TYPE_SOFTWARE || s.cfg.PID != 0 {
			continue
		}
		k.update()
		const periodsMissed = 20
		if k.tended == (perf.Reading{}) {
			k.tended = k.read
		} else if k.feed.samples > 0 && k.read.Count-k.tended.Count > periodsMissed*k.feed.lastPeriod && k.feed.Refresh() == 0 {
			s.warnings.add("%s still counts on CPU %d, but its interrupts have stopped: the kernel may have disabled them after a storm. "+
				"Run 'oprof doctor', or sample with -e cpu-clock", k.stream.Name, c.cpu)
		}
	}
	return true
}

func (s *sampler) counters(yield func(*counter) bool) {
	for _, c := range s.cpus {
		if !yield(c.sideband) {
			return
		}
		for _, k := range c.counters {
			if !yield(k) {
				return
			}
		}
	}
}

// readCounters must be followed by a drain, and only then by account: every
// sample behind a reading is then either read or known to be lost.
func (s *sampler) readCounters() {
	for k := range s.counters {
		k.update()
	}
}

// account enters what the last readings add into the ledgers.
func (s *sampler) account(p *pipeline) {
	midpoint := (min(s.tending.counted, p.now) + p.now) / 2
	s.tending.counted = p.now
	var sums [maxEvents]perf.Reading
	for k := range s.counters {
		if f := k.feed; f != nil && k.read != k.accounted {
			switch unexplained := k.read.Lost - min(k.read.Lost, f.lost+f.dropped); {
			case f.overflowed || f.stream == nil:
				p.noteLost(f, p.now, f.lost+unexplained)
			default:
				p.tally.lose(p.now, f.stream.id, sample.LostSkipped, unexplained)
				f.dropped += unexplained
			}
			f.overflowed = false
		}
		st, delta := k.stream, k.read.Sub(k.accounted)
		if k.accounted = k.read; st == nil {
			continue
		}
		sum := &sums[st.id]
		longest := max(sum.Enabled, delta.Enabled)
		// A thread's event is enabled on every CPU while the thread runs on any,
		// so only all CPUs together show whether it had to share a counter.
		if *sum = sum.Add(delta); k.perTask {
			sum.Enabled = sum.Running
			if st.opened.Type != unix.PERF_TYPE_SOFTWARE && s.cfg.CPUs == nil {
				sum.Enabled = max(longest, sum.Running)
			}
		}

		// While other BPF work runs on a CPU, the kernel drops the sample and
		// tells nobody. A clock skips ticks by itself, so it cannot show this.
		if st.unwinder == UnwindBPF && st.period != 0 && !isClock(st.Event) && s.cfg.PID == 0 {
			if due, seen := k.read.Count/st.period, k.feed.samples+k.feed.lost+k.feed.dropped+k.skipped+1; due > seen {
				p.tally.lose(p.now, st.id, sample.LostSkipped, due-seen)
				k.skipped += due - seen
			}
		}
	}
	for _, st := range s.streams {
		at, sum := p.now, sums[st.id]
		if st.counted {
			at = midpoint
		}
		p.tally.at(at).Ledgers[st.id].Add(&sample.Ledger{Value: sum.Count, Enabled: sum.Enabled, Running: sum.Running})
	}
}
