package live

import (
	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/internal/sample"
)

// readCounters reads the counted events, and with all, the others too. Reading
// an event interrupts its CPU.
func (s *Source) readCounters(all bool) {
	for _, c := range s.cpus {
		if all && s.sampled(c.cpu) {
			c.sideband.update()
		}
		for _, k := range c.counters {
			if all || k.stream.counted {
				k.update()
			}
		}
	}
}

// update reads the counter. A failed read leaves the last reading.
func (k *counter) update() {
	var sum perf.Reading
	for _, fd := range k.fds {
		r, err := perf.Read(fd)
		if err != nil {
			return
		}
		sum = sum.Add(r)
	}
	if k.output >= 0 {
		r, err := perf.Read(k.output)
		if err != nil {
			return
		}
		sum.Lost += r.Lost
	}
	k.read = sum
}

// account hands over what the last readings add to the ledgers.
func (s *Source) account(now uint64, handle record.Handler) {
	var sums [maxEvents]perf.Reading
	for k := range s.counters {
		if k.read == k.accounted {
			continue
		}
		if k.ring != nil {
			s.accountForLosses(k, now, handle)
		}
		if k.stream != nil {
			s.addReading(&sums[k.stream.id], k)
		}
		k.accounted = k.read
	}
	midpoint := (s.accountedAt + now) / 2
	s.accountedAt = now
	for _, st := range s.streams {
		t, sum := now, sums[st.id]
		if st.counted {
			t = midpoint
		}
		handle(t, &record.Ledger{Event: st.id, Value: sum.Count, Enabled: sum.Enabled, Running: sum.Running})
	}
}

func (s *Source) addReading(sum *perf.Reading, k *counter) {
	delta := k.read.Sub(k.accounted)
	longest := max(sum.Enabled, delta.Enabled)
	*sum = sum.Add(delta)
	// A thread's event is enabled on every CPU while the thread runs on any,
	// so only all CPUs together show whether it had to share a counter.
	if k.perTask {
		sum.Enabled = sum.Running
		if k.stream.opened.Type != unix.PERF_TYPE_SOFTWARE && s.cfg.CPUs == nil {
			sum.Enabled = max(longest, sum.Running)
		}
	}
}

// accountForLosses compares a reading with what k's ring has given.
func (s *Source) accountForLosses(k *counter, now uint64, handle record.Handler) {
	r, st := k.ring, k.stream
	// PERF_FORMAT_LOST counts drops of every cause, and is ahead of PERF_RECORD_LOST.
	lost := s.rings.samplesAmong(r, k.read.Lost)
	unexplained := lost - min(lost, r.lost+r.dropped)
	if r.overflowed || st == nil {
		r.raiseLost(r.lost+unexplained, now, handle)
	} else {
		r.dropped += unexplained
		lose(st.id, sample.LostSkipped, unexplained, now, handle)
	}
	r.overflowed = false

	// While other BPF work runs on a CPU, the kernel drops the sample and
	// tells nobody. A clock skips ticks by itself, so it cannot show this.
	if st != nil && st.unwinder == UnwindBPF && st.period != 0 && !st.isClock() && s.wholeMachine() {
		due, seen := k.read.Count/st.period, r.samples+r.lost+r.dropped+k.skipped+1
		if due > seen {
			k.skipped += due - seen
			lose(st.id, sample.LostSkipped, due-seen, now, handle)
		}
	}
}

// lose accounts for samples that were taken and never reached the resolver.
func lose(event sample.EventID, cause sample.Loss, n, t uint64, handle record.Handler) {
	if n > 0 {
		ledger := &record.Ledger{Event: event, Taken: n}
		ledger.Lost[cause] = n
		handle(t, ledger)
	}
}
