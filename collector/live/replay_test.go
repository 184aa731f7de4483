package live

import (
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/code"
	"oprof/collector/code/kernel"
	"oprof/collector/code/native"
	"oprof/collector/machine/machinetest"
	"oprof/collector/perf"
	"oprof/collector/perf/perftest"
	"oprof/collector/record"
	"oprof/collector/resolve"
	"oprof/collector/warnings"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

const (
	replayCgroup = 9
	textStart    = 0x400000
)

// replay reads rings in memory, of which the first is side-band.
type replay struct {
	rings
	machine *machinetest.Machine
	handle  record.Handler
	after   func() // each round
}

func newReplay(sampleRings, ringSize int) *replay {
	r := &replay{machine: machinetest.New(), after: func() {}}
	r.all = []*ring{{Ring: perf.InMemory(16 << 10)}}
	st := &stream{period: 1000, unwinder: UnwindFP, layout: perftest.ChainLayout, maxChain: 127}
	for cpu := range sampleRings {
		r.all = append(r.all, &ring{Ring: perf.InMemory(ringSize), stream: st, cpu: int32(cpu)})
	}
	return r
}

func (r *replay) tick() uint64 {
	r.machine.Time++
	return r.machine.Time
}

func (r *replay) tell(rec any) bool { return r.all[0].Write(perftest.Sideband(r.tick(), rec)) }

func (r *replay) sample(cpu int, pid int32) {
	r.all[1+cpu].Write(perftest.Sample(r.tick(), pid, pid, replayCgroup, textStart))
}

func (r *replay) step() {
	r.handle(r.machine.Time, &r.clock)
	r.read(r.machine.Time, r.handle)
	r.after()
}

// trace returns a line for each record of one round.
func (r *replay) trace() (lines []string) {
	r.handle = func(_ uint64, rec any) {
		switch rec := rec.(type) {
		case *record.Sample:
			lines = append(lines, fmt.Sprint("sample of ", rec.PID))
		case perf.Comm:
			lines = append(lines, "exec "+rec.Name)
		case record.Gap:
			lines = append(lines, "gap")
		case *record.Ledger:
			lines = append(lines, fmt.Sprintf("lost %d records, %d samples", rec.LostRecords, rec.Lost[sample.LostRing]))
		}
	}
	r.step()
	return lines
}

func TestSamplesKeepTheirOrderAgainstSidebandRecords(t *testing.T) {
	r := newReplay(3, 4096)
	var want []string
	for pid := range int32(2) {
		r.tell(perf.Comm{Name: fmt.Sprint(pid), Exec: true})
		want = append(want, fmt.Sprint("exec ", pid))
		for cpu := range 3 {
			r.sample(2-cpu, pid)
			want = append(want, fmt.Sprint("sample of ", pid))
		}
	}
	if got := r.trace(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFullSidebandRingIsAGapBeforeTheKernelSaysSo(t *testing.T) {
	r := newReplay(1, 4096)
	r.sample(0, 1)
	for r.tell(perf.Exit{PID: 5, TID: 5}) {
	}
	r.sample(0, 2)
	if got, want := r.trace(), []string{"sample of 1", "gap", "sample of 2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	r.tell(perf.Lost{Records: 3})
	r.all[1].Write(perftest.Sideband(r.tick(), perf.Lost{Records: 40}))
	want := []string{"lost 3 records, 0 samples", "lost 0 records, 40 samples"}
	if got := r.trace(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASampleInAVirtualMachineIsMarked(t *testing.T) {
	r := newReplay(1, 4096)
	for mode, want := range map[uint64]bool{
		unix.PERF_RECORD_MISC_USER: false, unix.PERF_RECORD_MISC_GUEST_KERNEL: true, unix.PERF_RECORD_MISC_GUEST_USER: true,
	} {
		rec := perftest.Sample(1, 1, 1, 0, textStart)
		rec[0] = rec[0]&^(unix.PERF_RECORD_MISC_CPUMODE_MASK<<32) | mode<<32
		if s, _ := r.decoder.decode(r.all[1], rec, nil); s.(*record.Sample).Guest != want {
			t.Errorf("mode %d gives %+v", mode, s)
		}
	}
}

// knownStacks prepares the replay of 24-frame stacks that have been seen
// before. fill writes a round of samples across the rings, and returns how many.
func knownStacks(rings int) (r *replay, fill func() int) {
	const perRound, threads, stacks, firstPID = 8192, 16, 64, 100
	r = newReplay(rings, (4<<20)/rings)
	resolver := resolve.New(resolve.Config{
		Machine: r.machine, Cache: machinetest.Cache{}, Warnings: warnings.New(slog.New(slog.DiscardHandler)),
		Kinds:     []func(*code.Env) code.Kind{kernel.New, native.New},
		Unwinding: code.Unwinding{Depth: 512}, Events: []sample.Event{{Name: "cpu-clock"}}, CgroupIDs: true,
	})
	r.handle = resolver.Apply
	r.after = func() {
		for _, job := range resolver.Jobs() {
			job.Run()
			resolver.Apply(resolver.Now(), job)
		}
		resolver.EndRound()
	}
	r.tell(perf.Cgroup{ID: replayCgroup, Path: "/replay"})
	r.machine.Write("/bin/busy", machinetest.ELF("busy"))
	for pid := int32(firstPID); pid < firstPID+threads; pid++ {
		r.tell(perf.Comm{PID: pid, TID: pid, Name: "busy", Exec: true})
		r.tell(r.machine.Mmap(pid, textStart, "/bin/busy"))
	}
	records := make([]perf.Record, perRound)
	for i := range records {
		chain := make([]uint64, 24)
		for frame := range chain {
			chain[frame] = textStart + uint64(0x400*frame+8*(i/rings%stacks)+1)
		}
		pid := firstPID + int32(i%rings%threads)
		records[i] = perftest.Sample(0, pid, pid, replayCgroup, chain...)
	}
	fill = func() int {
		for i, record := range records {
			record[4] = r.tick()
			r.all[1+i%rings].Write(record)
		}
		return perRound
	}
	for range 3 {
		fill()
		r.step()
	}
	return r, fill
}

func TestAKnownStackTakesNoAllocation(t *testing.T) {
	r, fill := knownStacks(2)
	// A new second of the wall clock allocates its slice; the average rounds that away.
	if allocations := testing.AllocsPerRun(200, func() { fill(); r.step() }); allocations != 0 {
		t.Errorf("%v allocations for %d samples", allocations, fill())
	}
}

// bareInterrupt measures the time that a sample with no call chain, as plain
// "perf record" takes them, costs a spinning thread.
func bareInterrupt(b *testing.B) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: 250_000,
		Sample_type: perf.CommonFields, Bits: unix.PerfBitExcludeKernel,
	}
	fd, err := perf.Open(&attr, 0, -1, -1)
	if err != nil {
		testenv.Missing(b, "cannot sample: %v", err)
	}
	defer unix.Close(fd)
	samples, err := perf.Map(fd, 256<<10)
	if err != nil {
		b.Fatal(err)
	}
	defer samples.Close()
	gaps := make([]time.Duration, 0, 4000)
	for start, last := time.Now(), time.Duration(0); len(gaps) < cap(gaps); {
		now := time.Since(start)
		if now-last > time.Microsecond {
			gaps = append(gaps, now-last)
		}
		last = now
	}
	slices.Sort(gaps)
	return gaps[len(gaps)/2]
}

// BenchmarkReplay times a known 24-frame stack from ring bytes to its count.
func BenchmarkReplay(b *testing.B) {
	for _, rings := range []int{2, 256} {
		b.Run(fmt.Sprint(rings, "-rings"), func(b *testing.B) {
			interrupt := bareInterrupt(b)
			r, fill := knownStacks(rings)
			var (
				spent         time.Duration
				samples       int
				before, after runtime.MemStats
			)
			runtime.ReadMemStats(&before)
			for range 200 * b.N {
				samples += fill()
				start := time.Now()
				r.step()
				spent += time.Since(start)
			}
			runtime.ReadMemStats(&after)
			each := float64(spent) / float64(samples)
			b.ReportMetric(each, "ns/sample")
			b.ReportMetric(float64(after.Mallocs-before.Mallocs)/float64(samples), "allocs/sample")
			b.ReportMetric(float64(interrupt), "ns/interrupt")
			b.ReportMetric(100*each/float64(interrupt), "%-of-interrupt")
			b.Log("target: no allocation, and at most 5% of an interrupt")
		})
	}
}
