package collector

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/internal/clock"
	"oprof/collector/perf"
	"oprof/collector/perf/perftest"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

// blackHole is an image cache that keeps nothing. If hang is set, its KeepFile
// blocks until that is closed.
type blackHole struct{ hang chan struct{} }

func (blackHole) Has(string) bool              { return true }
func (blackHole) Keep(string, io.Reader) error { return nil }
func (blackHole) Append(string, []byte) error  { return nil }
func (b blackHole) KeepFile(_ string, f *os.File) {
	if b.hang != nil {
		<-b.hang
	}
	_ = f.Close()
}

// replay drives a pipeline from rings in memory. Its first feed is side-band.
type replay struct {
	*pipeline
	t     testing.TB
	feeds []*feed
	time  uint64
}

const (
	replayCgroup = 9
	// replayPID is above the kernel's limit, so /proc knows nothing of it.
	replayPID = 1 << 23
	textStart = 0x400000
)

func newReplay(t testing.TB, cfg Config, rings, ringSize int) *replay {
	if cfg.Depth = 512; cfg.Cache == nil {
		cfg.Cache = blackHole{}
	}
	p, err := newPipeline(cfg, []sample.Event{{Name: "cpu-clock"}}, &warnings{log: slog.New(slog.DiscardHandler)}, func() {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.close)
	p.cgroups.inSamples = true
	r := &replay{pipeline: p, t: t, time: clock.Now() + uint64(time.Minute), feeds: []*feed{{Ring: perf.InMemory(16 << 10)}}}
	st := &stream{period: 1000, unwinder: UnwindFP, layout: perftest.ChainLayout, maxChain: 127}
	for cpu := range rings {
		r.feeds = append(r.feeds, &feed{Ring: perf.InMemory(ringSize), stream: st, cpu: int32(cpu)})
	}
	r.tell(perf.Cgroup{ID: replayCgroup, Path: "/replay"})
	return r
}

func (r *replay) tell(record any) bool {
	r.time++
	return r.feeds[0].Write(perftest.Sideband(r.time, record))
}

func (r *replay) exec(pid int32, path string) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		r.t.Fatal(err)
	}
	r.tell(perf.Comm{PID: pid, TID: pid, Name: filepath.Base(path), Exec: true})
	r.tell(perf.Mmap{PID: pid, Start: textStart, Size: 1 << 20, Device: st.Dev, Inode: st.Ino, Path: path})
}

func (r *replay) sample(cpu int, pid int32, chain ...uint64) {
	r.time++
	if !r.feeds[1+cpu].Write(perftest.Sample(r.time, pid, pid, replayCgroup, chain...)) {
		r.t.Fatal("the ring is full")
	}
}

func (r *replay) step() { r.drain(r.feeds, func() uint64 { return r.time }) }

func (r *replay) settleAll() {
	for r.step(); len(r.held) > 0; r.step() {
		time.Sleep(time.Millisecond)
		r.time += uint64(time.Millisecond)
	}
}

// leaves checks a batch's ledger and sums its samples by program and leaf image.
func (r *replay) leaves(b *sample.Batch) (map[string]uint64, sample.Ledger) {
	leaves := map[string]uint64{}
	var ledger sample.Ledger
	stored := uint64(0)
	for _, s := range b.Slices {
		ledger.Add(&s.Ledgers[0])
		for _, c := range s.Counts {
			image := b.Images[b.Stacks[c.Stack].Frame.Image]
			leaves[fmt.Sprintf("%s in %s, verified %t", filepath.Base(b.Tasks[c.Task].Exe), filepath.Base(image.Path), image.Key != "")] += c.Samples
			stored += c.Samples
		}
	}
	if ledger.Taken != stored+ledger.Filtered+ledger.TotalLost() {
		r.t.Errorf("%d samples stored, and the ledger is %+v", stored, ledger)
	}
	return leaves, ledger
}

func (r *replay) expect(want map[string]uint64) sample.Ledger {
	r.t.Helper()
	r.settleAll()
	got, ledger := r.leaves(r.cut())
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Errorf("got %v, want %v", got, want)
	}
	return ledger
}

// program returns the path of a new ELF file called name.
func program(t testing.TB, name string) string {
	data, err := os.ReadFile(testenv.NeedTool(t, "true"))
	path := filepath.Join(t.TempDir(), name)
	if err == nil {
		err = os.WriteFile(path, data, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSamplesMeetTheMappingsOfTheirOwnTime(t *testing.T) {
	r := newReplay(t, Config{}, 3, 4096)
	for _, name := range []string{"first", "second"} {
		r.exec(replayPID, program(t, name))
		for cpu := range 3 {
			r.sample(2-cpu, replayPID, textStart)
		}
	}
	r.expect(map[string]uint64{"first in first, verified true": 3, "second in second, verified true": 3})
}

func TestAFileThatIsGoneOrReplacedIsUnnamed(t *testing.T) {
	r := newReplay(t, Config{}, 1, 4096)
	replaced, rewritten := program(t, "replaced"), program(t, "rewritten")
	r.step()
	r.time = clock.Now() - uint64(time.Second) // before "rewritten" was written
	r.exec(replayPID, rewritten)
	r.sample(0, replayPID, textStart)
	r.time += uint64(2 * time.Second)
	r.exec(replayPID+1, replaced)
	r.sample(0, replayPID+1, textStart)
	if err := os.Rename(program(t, "new"), replaced); err != nil {
		t.Fatal(err)
	}
	r.expect(map[string]uint64{"replaced in replaced, verified false": 1, "rewritten in rewritten, verified false": 1})
}

func TestSamplesAfterMissedRecordsAreNotGivenToTheOldProgram(t *testing.T) {
	r := newReplay(t, Config{}, 1, 4096)
	r.exec(replayPID, program(t, "old"))
	r.sample(0, replayPID, textStart)
	for r.tell(perf.Exit{PID: 5, TID: 5}) {
	}
	r.exec(replayPID, program(t, "missed"))
	r.sample(0, replayPID, textStart)
	r.step()
	r.tell(perf.Lost{Records: 3})
	r.feeds[1].Write(perftest.Sideband(r.time, perf.Lost{Records: 40}))
	ledger := r.expect(map[string]uint64{"old in old, verified true": 1, "[unknown] in [unknown], verified false": 1})
	if ledger.LostRecords != 3 || ledger.Lost[sample.LostRing] != 40 {
		t.Errorf("ledger: %+v", ledger)
	}
}

func TestHeldSamplesMoveToTheNextBatch(t *testing.T) {
	r := newReplay(t, Config{}, 1, 4096)
	r.exec(replayPID, program(t, "slow"))
	r.sample(0, replayPID, textStart)
	r.step()
	if _, ledger := r.leaves(r.cut()); ledger.Taken != 0 {
		t.Errorf("the first batch took %d samples", ledger.Taken)
	}
	r.expect(map[string]uint64{"slow in slow, verified true": 1})
}

func TestAHungWorkerHoldsUpNoOtherFile(t *testing.T) {
	hang := make(chan struct{})
	defer close(hang)
	r := newReplay(t, Config{Cache: blackHole{hang}}, 1, 4096)
	for _, name := range []string{"first", "second"} {
		r.exec(replayPID, program(t, name))
		r.sample(0, replayPID, textStart)
		r.expect(map[string]uint64{name + " in " + name + ", verified true": 1})
	}
}

func TestImageFilter(t *testing.T) {
	wanted := program(t, "wanted")
	r := newReplay(t, Config{Images: []string{wanted}}, 1, 4096)
	for _, path := range []string{wanted, program(t, "other")} {
		r.exec(replayPID, path)
		r.sample(0, replayPID, textStart)
	}
	if ledger := r.expect(map[string]uint64{"wanted in wanted, verified true": 1}); ledger.Filtered != 1 {
		t.Errorf("ledger: %+v", ledger)
	}
}

// knownStacks prepares the replay of 24-frame stacks that have been seen
// before. fill writes a round of samples across the rings, and returns how many.
func knownStacks(t testing.TB, rings int) (r *replay, fill func() int) {
	const perRound, threads, stacks = 8192, 16, 64
	r = newReplay(t, Config{}, rings, (4<<20)/rings)
	path := program(t, "busy")
	for i := range int32(threads) {
		r.exec(replayPID+i, path)
	}
	records := make([]perf.Record, perRound)
	for i := range records {
		chain := make([]uint64, 24)
		for frame := range chain {
			chain[frame] = textStart + uint64(0x400*frame+8*(i/rings%stacks)+1)
		}
		pid := replayPID + int32(i%rings%threads)
		records[i] = perftest.Sample(0, pid, pid, replayCgroup, chain...)
	}
	fill = func() int {
		for i, record := range records {
			r.time++
			record[4] = r.time
			r.feeds[1+i%rings].Write(record)
		}
		return perRound
	}
	for range 2 {
		fill()
		r.settleAll()
	}
	return r, fill
}

func TestAKnownStackTakesNoAllocation(t *testing.T) {
	r, fill := knownStacks(t, 2)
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
			r, fill := knownStacks(b, rings)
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
