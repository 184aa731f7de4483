package pmu_test

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"oprof/collector/perf"
	"oprof/events/internal/pmu"
	"oprof/events/internal/pmu/pmutest"
	"oprof/internal/testenv/property"
)

// counter is a model of a PMU under a busy loop.
type counter struct {
	perMillisecond uint64 // of CPU time
	interrupts     uint64 // how many ever arrive
	throttled      bool
	unscheduled    bool
	slowdown       int // of the wall clock against CPU time
}

const (
	gigahertz = 1_000_000
	unlimited = 1 << 60
)

func (c counter) watch(t *testing.T) (pmu.Code, pmu.Progress) {
	t.Helper()
	var p pmu.Progress
	code, seen, err := pmu.Watch(20, func() (pmu.Progress, error) {
		p.CPU += time.Millisecond
		p.Wall += time.Duration(max(1, c.slowdown)) * time.Millisecond
		if p.Enabled = uint64(p.CPU); !c.unscheduled {
			p.Running = p.Enabled
			p.Count += c.perMillisecond
		}
		if p.Samples = min(c.interrupts, p.Count/pmu.TrialPeriod); c.throttled {
			p.Throttles = p.Samples / 2
		}
		return p, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return code, seen
}

func TestWatchTellsFaultsApartInTime(t *testing.T) {
	for _, c := range []struct {
		counter counter
		want    pmu.Code
		within  time.Duration
	}{
		{counter{perMillisecond: gigahertz, interrupts: unlimited}, pmu.OK, 25 * time.Millisecond},
		{counter{perMillisecond: gigahertz / 20, interrupts: unlimited}, pmu.OK, time.Second},
		{counter{perMillisecond: gigahertz, interrupts: unlimited, slowdown: 200}, pmu.OK, 2 * time.Second},
		{counter{perMillisecond: gigahertz, interrupts: unlimited, throttled: true}, pmu.Throttled, time.Second},
		{counter{}, pmu.NeverCounts, time.Second},
		{counter{perMillisecond: 1}, pmu.NeverCounts, time.Second},
		{counter{slowdown: 50}, pmu.NeverCounts, 2 * time.Second},
		{counter{perMillisecond: gigahertz}, pmu.NeverInterrupts, time.Second},
		{counter{perMillisecond: gigahertz, slowdown: 50}, pmu.NeverInterrupts, 2 * time.Second},
		{counter{perMillisecond: gigahertz, interrupts: 1}, pmu.InterruptsStopped, time.Second},
		{counter{perMillisecond: gigahertz, interrupts: 19, throttled: true}, pmu.InterruptsStopped, time.Second},
		{counter{perMillisecond: gigahertz, interrupts: 3, slowdown: 20}, pmu.InterruptsStopped, 2 * time.Second},
		{counter{unscheduled: true}, pmu.Busy, time.Second},
	} {
		if code, seen := c.counter.watch(t); code != c.want || seen.Wall > c.within {
			t.Errorf("%+v is %s after %v, want %s within %v", c.counter, code, seen.Wall, c.want, c.within)
		}
	}
}

// afterStorm is a Cortex-A9 whose first interrupt fired until the kernel gave up.
func afterStorm() *pmutest.Fixture {
	return pmutest.CortexA9().
		Write("proc/interrupts", "      CPU0  CPU1\n 41:  100001     0  GIC-0  86 Level  arm-pmu\n 42:  0  0  GIC-0  87 Level  arm-pmu").
		Write("proc/irq/41/spurious", "count 0\nunhandled 0\nlast_unhandled 84210 ms")
}

func TestDiagnose(t *testing.T) {
	logged := pmutest.CortexA9()
	logged.Log = "<3>[   84.2] irq 42: nobody cared (try booting with the \"irqpoll\" option)\n<0>[   84.3] Disabling IRQ #42"
	otherDevice := pmutest.CortexA9()
	otherDevice.Log = "irq 29: nobody cared"
	for _, c := range []struct {
		f          *pmutest.Fixture
		seen, want pmu.Code
		says       string
	}{
		{pmutest.PentiumIIIWithoutAPIC(), pmu.NeverInterrupts, pmu.NeverInterrupts, "no local APIC to deliver the interrupt; enable it in the firmware or boot with lapic"},
		{pmutest.PentiumIIIWithoutAPIC().Write("proc/cmdline", "ro nolapic"), pmu.NeverInterrupts, pmu.NeverInterrupts, "boot without nolapic"},
		{pmutest.Intel(0x5e, 3), pmu.NeverInterrupts, pmu.NeverInterrupts, "hypervisor or the firmware"},
		{pmutest.BigLittle(), pmu.NeverInterrupts, pmu.NeverInterrupts, "device tree"},
		{pmutest.CortexA9(), pmu.NeverInterrupts, pmu.NeverInterrupts, "cross-trigger interface (CTI)"},
		{otherDevice, pmu.NeverInterrupts, pmu.NeverInterrupts, "CTI"},
		{pmutest.CortexA9(), pmu.NeverCounts, pmu.NeverCounts, "NIDEN"},
		{pmutest.CortexA9(), pmu.InterruptsStopped, pmu.InterruptsStopped, "stopped for good"},
		{afterStorm(), pmu.NeverInterrupts, pmu.InterruptDisabled, "(IRQ 41) after a storm"},
		{afterStorm(), pmu.InterruptsStopped, pmu.InterruptDisabled, "acknowledge it there too"},
		{logged, pmu.NeverInterrupts, pmu.InterruptDisabled, "(IRQ 42)"},
		// As many interrupts, all of them handled, are a long profile and no storm.
		{afterStorm().Write("proc/irq/41/spurious", "count 1\nunhandled 0\nlast_unhandled 0 ms"), pmu.InterruptsStopped, pmu.InterruptsStopped, "dmesg"},
		{afterStorm(), pmu.OK, pmu.OK, "counts and interrupts"},
		{pmutest.Intel(0x5e, 3).Write("proc/sys/kernel/perf_event_max_sample_rate", "750"), pmu.Throttled, pmu.Throttled, "750 samples a second"},
		{pmutest.Intel(0x5e, 3), pmu.Busy, pmu.Busy, "nmi_watchdog"},
	} {
		m := c.f.Machine()
		v := m.Diagnose(m.Cores()[0], c.seen, pmu.Progress{Reading: perf.Reading{Count: 9e6}})
		if v.Code != c.want || !strings.Contains(v.Error(), c.says) {
			t.Errorf("want %s and %q, got %s: %v", c.want, c.says, v.Code, v)
		}
	}
}

func TestFieldsRoundTrip(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		field := pmu.Field{Word: rapid.IntRange(0, 2).Draw(t, "word"), Mask: rapid.Uint64Min(1).Draw(t, "mask")}
		value := rapid.Uint64Max(field.Max()).Draw(t, "value")
		before := rapid.Uint64().Draw(t, "before")
		config := pmu.Config{before, before, before}
		if field.Set(&config, value); field.Get(config) != value || (config[field.Word]^before)&^field.Mask != 0 {
			t.Fatalf("%#x in %v turned %#x into %#x", value, field, before, config)
		}
	})
}

func FuzzParseField(f *testing.F) {
	f.Add("config:0-7,32-35")
	f.Add("config1:63")
	f.Fuzz(func(t *testing.T, text string) {
		if field, err := pmu.ParseField(text); err == nil && (field.Mask == 0 || field.Get(pmu.Config{}) != 0 || field.String() == "") {
			t.Errorf("%q is %+v", text, field)
		}
	})
}

func FuzzProcFiles(f *testing.F) {
	f.Add("processor : 0\nCPU implementer : 0x41\nCPU part : 0xc09", " 41: 100001 GIC arm-pmu")
	f.Fuzz(func(t *testing.T, cpuinfo, interrupts string) {
		m := afterStorm().Write("proc/cpuinfo", cpuinfo).Write("proc/interrupts", interrupts).Machine()
		if v := m.Diagnose(m.Cores()[0], pmu.NeverInterrupts, pmu.Progress{}); v.Fix == "" || m.Absence().Fix == "" {
			t.Errorf("there is no fix for %v", v)
		}
	})
}
