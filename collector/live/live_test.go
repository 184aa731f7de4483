package live

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"oprof/collector/machine"
	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/collector/warnings"
	"oprof/events"
	"oprof/internal/sample"
	"oprof/internal/testenv"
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

func TestPacing(t *testing.T) {
	const now, justNow, lately = uint64(time.Hour), uint64(time.Hour - 1), uint64(time.Hour - 300*time.Millisecond)
	p := &pacer{longest: pauseQuiet, wary: pauseWary}
	for _, c := range []struct {
		activity record.Activity
		mapped   bool
		pause    time.Duration
		listen   bool
	}{
		{record.Activity{}, false, pauseQuiet, true},
		{record.Activity{}, true, pauseBusy, false},
		{record.Activity{NewCode: lately}, false, pauseWatchful, false},
		{record.Activity{Polling: true}, false, pauseWatchful, false},
		{record.Activity{Holding: true}, false, pauseHolding, false},
		{record.Activity{Fleeting: true, NewCode: justNow}, false, pauseBusy, true},
		{record.Activity{Fleeting: true}, true, pauseWary, false},
		{record.Activity{Fleeting: true, Unread: true}, false, pauseWary, false},
		{record.Activity{ContainerStarting: true, Unread: true}, false, pauseEager, false},
		{record.Activity{Unread: true, NewCode: justNow}, false, pauseWary, false},
		{record.Activity{NewCode: justNow}, false, pauseBusy, false},
	} {
		if pause, listen := p.plan(c.activity, now, c.mapped); pause != c.pause || listen != c.listen {
			t.Errorf("%+v: got %v, %t", c, pause, listen)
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

func openClock(t *testing.T, cpus []int) *Source {
	testenv.NeedRoot(t)
	if online, _ := perf.OnlineCPUs(); !slices.Contains(online, 0) || !slices.Contains(online, 1) {
		testenv.Missing(t, "CPUs 0 and 1 are not both online")
	}
	clock, err := events.Parse(events.Default, events.Options{})
	if err != nil {
		t.Fatal(err)
	}
	cfg := Config{Events: []events.Event{clock}, Frequency: 99, CPUs: cpus}
	s, err := Open(cfg, machine.Facts{}, warnings.New(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	if err := s.Enable(); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestTwoCPUsAreNotSampledAtOneInstant(t *testing.T) {
	const period, starts = uint64(time.Second / 99), 5
	together := 0
	for range starts {
		s := openClock(t, []int{0, 1})
		var phases [2][]uint64
		for deadline := time.Now().Add(time.Minute); min(len(phases[0]), len(phases[1])) < 5 && time.Now().Before(deadline); {
			time.Sleep(20 * time.Millisecond)
			s.Read(func(at uint64, rec any) {
				if sample, ok := rec.(*record.Sample); ok {
					phases[sample.CPU] = append(phases[sample.CPU], at%period)
				}
			})
		}
		s.Disable()
		if len(phases[0]) == 0 || len(phases[1]) == 0 {
			t.Fatal("a CPU gave no samples")
		}
		apart := (phases[0][len(phases[0])-1] + period - phases[1][len(phases[1])-1]) % period
		if min(apart, period-apart) < period/50 {
			together++
		}
	}
	// On a machine that is too busy to restart a timer in time, one in 25 is close by chance.
	if together > starts/2 {
		t.Errorf("the CPUs fired together after %d of %d starts", together, starts)
	}
}

// Reading an event interrupts its CPU.
func TestNoEventIsReadOnACPUThatIsNotSampled(t *testing.T) {
	s := openClock(t, []int{0})
	s.health.checked = 0
	s.RequestReadings()
	s.Read(func(uint64, any) {})
	for _, c := range s.cpus {
		if read := c.sideband.read != (perf.Reading{}); read != (c.cpu == 0) || c.onlining == 0 {
			t.Errorf("CPU %d: %+v, %+v", c.cpu, c, c.sideband)
		}
	}
}
