package live

import (
	"testing"
	"time"

	"oprof/collector/record"
	"oprof/events"
	"oprof/internal/sample"
)

func TestRingsStayWithinTheirBound(t *testing.T) {
	for _, c := range []struct{ cpus, events, wantRing int }{
		{2, 1, 1 << 20}, {128, 1, 1 << 20}, {256, 1, 512 << 10}, {1024, 1, 128 << 10}, {64, 32, 64 << 10},
	} {
		s := &Source{cfg: Config{Events: make([]events.Event, c.events)}}
		for range c.events {
			clock := events.Event{Measure: sample.CPUTime}
			s.streams = append(s.streams, &stream{Event: clock, period: uint64(time.Second / 99), unwinder: UnwindBPF})
		}
		s.sizeRings(c.cpus)
		if total, ring := s.ringBytes(c.cpus), s.streams[0].ringSize; total > maxRingBytes || ring < c.wantRing {
			t.Errorf("%+v: %d MiB in all, and rings of %d KiB", c, total>>20, ring>>10)
		}
	}
}

func TestPause(t *testing.T) {
	p := &pacer{longest: pauseQuiet}
	for _, c := range []struct {
		activity     record.Activity
		sinceNewCode time.Duration
		want         time.Duration
	}{
		{record.Activity{}, time.Hour, pauseQuiet},
		{record.Activity{}, 300 * time.Millisecond, pauseWatchful},
		{record.Activity{Polling: true}, time.Hour, pauseWatchful},
		{record.Activity{Polling: true}, 0, pauseBusy},
		{record.Activity{Holding: true}, time.Hour, pauseHolding},
	} {
		if got := p.pause(c.activity, c.sinceNewCode); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestNeighbouringCPUsFireFarApart(t *testing.T) {
	const cycle = 10_000_000
	for _, cpus := range []int{2, 16, 64} {
		for a := range cpus {
			for b := range a {
				apart := (phase(a, cycle) + cycle - phase(b, cycle)) % cycle
				if min(apart, cycle-apart) < cycle/uint64(3*cpus) {
					t.Errorf("of %d CPUs, %d and %d fire %d ns apart", cpus, a, b, apart)
				}
			}
		}
	}
}
