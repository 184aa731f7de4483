package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"oprof/test/harness"
	"oprof/test/workloads"
)

// Two events that sample once in each interval: under "-icount shift=1" an
// instruction takes two cycles of a 1 GHz clock. QEMU may notice an overflow of
// the instruction counter only at the next system call or timer tick, 4 ms
// later, so the interval is longer than a tick.
const (
	interval     = 5 * time.Millisecond
	cycles       = "cycles:5000000"
	instructions = "instructions:2500000"
)

type doctorCheck struct{ Name, Status, Code, Detail, Cure string }

func doctor(t *testing.T, s *harness.Session) map[string]doctorCheck {
	t.Helper()
	var report struct{ Checks []doctorCheck }
	check(t, json.Unmarshal([]byte(s.Try("oprof", "doctor", "--json").Stdout), &report))
	checks := map[string]doctorCheck{}
	for _, c := range report.Checks {
		checks[c.Name] = c
	}
	return checks
}

// The machine's PMU is in the state that $PMU names. The doctor must say so,
// start must never sample with a dead one, and the default must not depend on it.
func TestPMUVerdict(t *testing.T) {
	want := os.Getenv("PMU")
	s := newSession(t)
	verdict := doctor(t, s)["pmu"]
	t.Logf("%+v", verdict)
	if verdict.Code != want || want != "ok" && verdict.Cure == "" {
		t.Errorf("want the verdict %q, and a cure for any fault", want)
	}

	if want != "ok" {
		refusal := s.Try("oprof", "start", "-e", "cycles")
		t.Log(refusal.Stderr)
		refusal.Fails(t, 1, "cycles", "cpu-clock")
	}
	s.Start("--waiting=false")
	status := s.Status()
	if len(status.Events) != 1 || status.Events[0].Name != "cpu-clock" {
		t.Errorf("the default is %+v, want cpu-clock", status.Events)
	}
	r := shares(t, 500*time.Millisecond)
	s.CheckLedger()
	if n := r.samples(s.Pprof(r.selector())); n < fewestSamples {
		t.Errorf("%d samples of half a second's work", n)
	}
}

func TestCyclesAndInstructions(t *testing.T) {
	s := newSession(t)
	s.Start("-e", cycles, "-e", instructions, "--waiting=false")
	if unwinder := s.Status().Unwinder; (unwinder == "bpf") != (runtime.GOARCH == "arm64") {
		t.Errorf("the unwinder is %s: %s", unwinder, s.Status().UnwinderReason)
	}
	// While the daemon reads the kernel's symbols and the program's file, it takes turns with
	// the program on the one CPU, and chance decides which of them each sample finds.
	shares(t, 100*time.Millisecond)
	s.Oprof("dump")
	r := shares(t, 1500*time.Millisecond)
	s.CheckLedger()
	for _, event := range []string{"cycles", "instructions"} {
		p := s.Pprof(r.selector(), "event:"+event)
		near(t, "samples of "+event, float64(harness.Total(p)), float64(r.cpu/interval), 0.05)
		total := float64(r.samples(p))
		for function, want := range map[string]float64{"main.sixty": 60, "main.thirty": 30, "main.ten": 10} {
			const points = 2
			near(t, fmt.Sprintf("percentage of %s in %s", event, function), 100*float64(harness.Under(p, function))/total, want, points/want)
		}
		if runtime.GOARCH == "arm64" {
			checkSampled(t, p)
		}
	}
}

// The machine has one CPU, so the busy process and the loop take turns on one counter.
func TestStatCountsInstructions(t *testing.T) {
	s := newSession(t)
	type count struct {
		Count   float64
		Enabled float64 `json:"enabled_ns"`
		Running float64 `json:"running_ns"`
	}
	stat := func(counters int) []count {
		var result struct{ Events []count }
		args := slices.Concat([]string{"stat", "--json"}, slices.Repeat([]string{"-e", "instructions:u"}, counters), []string{"--", workloads.FixedLoop.Path(t)})
		check(t, json.Unmarshal([]byte(s.Oprof(args...)), &result))
		if len(result.Events) != counters {
			t.Fatalf("%d counts, want %d", len(result.Events), counters)
		}
		return result.Events
	}
	near(t, "instructions alone", stat(1)[0].Count, workloads.FixedLoopInstructions, 0.01)

	// The PMU has six counters for instructions.
	for _, c := range stat(10) {
		near(t, "multiplexed instructions", c.Count, workloads.FixedLoopInstructions, 0.05)
		if c.Running > 0.8*c.Enabled {
			t.Errorf("not multiplexed: %+v", c)
		}
	}
	s.Try("oprof", "stat", "-e", "{"+strings.Repeat("instructions:u,", 7)+"instructions:u}", "--", "true").Fails(t, 1, "make the group smaller")

	harness.Start(t, exec.Command(workloads.Shares.Path(t), "1h"))
	near(t, "instructions beside a busy process", stat(1)[0].Count, workloads.FixedLoopInstructions, 0.01)
}

func TestThrottledVerdict(t *testing.T) {
	sysctl(t, "perf_event_max_sample_rate", "250")
	if verdict := doctor(t, newSession(t))["pmu"]; verdict.Code != "throttled" {
		t.Errorf("%+v", verdict)
	}
	s := newSession(t)
	harness.Contains(t, s.Must("oprof", "record", "--", workloads.Shares.Path(t), "500ms").Stderr, "cpu-clock at 119 Hz")
	if ledger := s.CheckLedger(); ledger.Stored == 0 {
		t.Errorf("at the adapted rate: %+v", ledger)
	}
	s.Try("oprof", "record", "-F", "999", "true").Fails(t, 1, "perf_event_max_sample_rate")
}

// sharesOn runs the workload for a tenth of a second on each CPU in turn.
func sharesOn(t *testing.T, cpus ...int) map[int]run {
	runs := map[int]run{}
	for _, cpu := range cpus {
		runs[cpu] = shares(t, 100*time.Millisecond, "taskset", "-c", strconv.Itoa(cpu))
	}
	return runs
}

// overflows returns how many interrupts the PMU has raised on each CPU, by the
// kernel's own count.
func overflows(t *testing.T) (byCPU []int64) {
	irqs, _ := filepath.Glob("/sys/kernel/irq/*")
	for _, irq := range irqs {
		if read(t, irq+"/actions") == "arm-pmu" {
			check(t, json.Unmarshal([]byte("["+read(t, irq+"/per_cpu_count")+"]"), &byCPU))
			return byCPU
		}
	}
	t.Fatal("the PMU has no interrupt")
	return nil
}

// sampleOverflows samples one event while work runs, and returns the profile.
// Each overflow that a CPU took meanwhile must be in it, as a sample of the right
// period on that CPU.
func sampleOverflows(t *testing.T, event string, work func()) *profile.Profile {
	s := newSession(t)
	before := overflows(t)
	s.Start("-e", event, "--waiting=false")
	started := overflows(t)
	work()
	s.Oprof("stop")
	after := overflows(t)

	s.CheckLedger()
	p := s.Pprof("--idle")
	stored := harness.ByLabel(p, "cpu")
	for cpu := range after {
		// Starting tries the PMU out, so not every overflow of that time is a sample.
		least, most := after[cpu]-started[cpu], after[cpu]-before[cpu]
		got := stored[strconv.Itoa(cpu)]
		t.Logf("CPU %d has %d samples of %s, for %d to %d overflows", cpu, got, event, least, most)
		const inFlight = 2 // as sampling stops or the CPU leaves
		if got < least-inFlight || got > most {
			t.Errorf("CPU %d lacks samples or has too many", cpu)
		}
	}
	for _, sample := range p.Sample {
		if period := sample.Value[1] / sample.Value[0]; !strings.HasSuffix(event, fmt.Sprint(":", period)) {
			t.Fatalf("a sample of %s has the period %d", event, period)
		}
	}
	return p
}

// checkOnCPUs checks that each run was sampled, and only on its own CPU. QEMU
// runs one CPU at a time while the counters of all advance, so overflows merge
// and only a part of those due is taken; sampleOverflows has the exact numbers.
func checkOnCPUs(t *testing.T, p *profile.Profile, runs map[int]run) {
	t.Helper()
	for cpu, r := range runs {
		own := &profile.Profile{}
		for _, s := range p.Sample {
			if harness.Label(s, "cpu") == strconv.Itoa(cpu) {
				own.Sample = append(own.Sample, s)
			}
		}
		// Overflows also come late, from before the run. An event opened twice would give double.
		n, due := r.samples(own), int64(r.cpu/interval)
		if n != r.samples(p) || n < due/4 || n > due*3/2 {
			t.Errorf("CPU %d has %d of process %d's %d samples, and %d were due; it has those of %v",
				cpu, n, r.pid, r.samples(p), due, harness.ByLabel(own, "pid"))
		}
	}
}

func TestEveryCPU(t *testing.T) {
	if runtime.NumCPU() != 16 {
		t.Fatalf("%d CPUs", runtime.NumCPU())
	}
	for _, event := range []string{cycles, instructions} {
		t.Run(event, func(t *testing.T) {
			var runs map[int]run
			p := sampleOverflows(t, event, func() { runs = sharesOn(t, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) })
			checkOnCPUs(t, p, runs)
		})
	}
}

func TestHotplug(t *testing.T) {
	setOnline := func(cpu int, state string) {
		write(t, fmt.Sprintf("/sys/devices/system/cpu/cpu%d/online", cpu), state)
	}
	setOnline(1, "0")
	for cpu := 4; cpu < 16; cpu++ {
		setOnline(cpu, "0")
	}
	if online := read(t, "/sys/devices/system/cpu/online"); online != "0,2-3" {
		t.Fatalf("CPUs %s are online", online)
	}
	var before, after map[int]run
	p := sampleOverflows(t, cycles, func() {
		before = sharesOn(t, 0, 2, 3)

		// CPU 2 is back before anyone could see that it left, CPU 3 stays away for a
		// while, and CPU 1 has never been seen.
		setOnline(2, "0")
		setOnline(2, "1")
		setOnline(3, "0")
		time.Sleep(noticeHotplug)
		setOnline(3, "1")
		setOnline(1, "1")
		time.Sleep(noticeHotplug)
		after = sharesOn(t, 0, 1, 2, 3)
	})
	checkOnCPUs(t, p, before)
	checkOnCPUs(t, p, after)
}

// noticeHotplug is how long the daemon may take to sample a CPU that came online.
const noticeHotplug = 3 * time.Second
