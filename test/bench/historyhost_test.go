package bench

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store"
)

const (
	historyCPUs   = 64
	historyHz     = 99
	historyBirths = 10 // new processes a second
	historyFlush  = 10 * time.Second
)

// historyHost is a simulated machine with every CPU busy. Each runs one process
// at a time, and twice a second the processes all change CPUs. A process draws
// its samples from those recorded of one real program.
type historyHost struct {
	*sample.Builder
	rand     *rand.Rand
	recorded []historySample // each as often as it was sampled
	programs [][]sample.StackID
	running  []sample.Task
	runs     []sample.TaskID // the program of each of running
	lastPID  int32
}

type historySample struct {
	program sample.TaskID
	stack   sample.StackID
}

// newHistoryHost records four programs side by side, until they have shown so
// many distinct stacks.
func newHistoryHost(b *testing.B, distinct int) *historyHost {
	h := &historyHost{
		Builder: sample.NewBuilder(sample.Host{Name: "simulated", CPUs: historyCPUs}),
		rand:    rand.New(rand.NewPCG(1, 1)),
	}
	h.Names = map[sample.Frame]sample.Name{}
	h.Event(sample.Event{Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: historyHz, Unwinder: "bpf"})
	compiler := testenv.NeedTool(b, "g++")
	var jobs []string
	for _, job := range []string{
		fmt.Sprintf("%q -O2 -c -o /dev/null %q", compiler, testenv.Source("test", "workloads", "cost", "compiled.cc")),
		fmt.Sprintf("%q %q", testenv.NeedTool(b, "python3"), testenv.Source("test", "workloads", "history", "job.py")),
		fmt.Sprintf("%q -c <%q", testenv.NeedTool(b, "xz"), compiler),
		historySQLite(b),
	} {
		jobs = append(jobs, "("+historyFor(costScale(20*time.Second, 3*time.Second), job)+") &")
	}
	for seen := map[sample.StackID]bool{}; len(seen) < distinct; {
		before := len(seen)
		batches, _, _ := historyScan(b, historyRecord(b, 4999, "sh", "-c", strings.Join(jobs, " ")+" wait"), store.Query{Step: time.Second, Keep: store.Stacks})
		for _, batch := range batches {
			h.adopt(batch, seen, distinct)
		}
		if len(seen) == before {
			b.Fatalf("the workloads have only %d distinct stacks", before)
		}
	}
	h.programs = make([][]sample.StackID, len(h.Tasks))
	for _, s := range h.recorded {
		h.programs[s.program] = append(h.programs[s.program], s.stack)
	}
	h.running, h.runs = make([]sample.Task, historyCPUs), make([]sample.TaskID, historyCPUs)
	for i := range h.running {
		h.spawn(i, 0)
	}
	b.Logf("%d stacks, a tree of %d nodes, from %d samples of %d programs", distinct, len(h.Stacks), len(h.recorded), len(h.Tasks))
	return h
}

// adopt takes a batch's samples, in order of time, up to a number of distinct stacks.
func (h *historyHost) adopt(batch *sample.Batch, seen map[sample.StackID]bool, distinct int) {
	var frames []sample.Frame
	for _, s := range batch.Slices {
		for _, c := range s.Counts {
			if len(seen) == distinct {
				return
			}
			frames = batch.Frames(frames[:0], c.Stack)
			for i, f := range frames {
				if f.Kind != sample.Marker {
					frames[i].Image = h.Image(batch.Images[f.Image])
					h.Names[frames[i]] = batch.Names[f]
				}
			}
			taken := historySample{h.Task(batch.Tasks[c.Task]), h.Stack(frames)}
			seen[taken.stack] = true
			for range c.Samples {
				h.recorded = append(h.recorded, taken)
			}
		}
	}
}

func (h *historyHost) spawn(slot int, at int64) {
	h.lastPID = (h.lastPID + 1 + h.rand.Int32N(3)) % (1 << 22)
	h.runs[slot] = h.recorded[h.rand.IntN(len(h.recorded))].program
	task := h.Tasks[h.runs[slot]]
	task.PID, task.TID, task.Started = h.lastPID, h.lastPID, uint64(at%1e7*1e9+h.rand.Int64N(1e9))
	h.running[slot] = task
}

const historyPeriod = uint64(time.Second) / historyHz

func (h *historyHost) slice(start, width int64, counts []sample.Count) sample.Slice {
	ledger := sample.Ledger{Enabled: uint64(width)*historyCPUs*1e9 + h.rand.Uint64N(1e6)}
	ledger.Value, ledger.Running = ledger.Enabled, ledger.Enabled
	for _, c := range counts {
		ledger.Taken += c.Samples
	}
	return sample.Slice{Start: start, Width: width, Counts: counts, Ledgers: []sample.Ledger{ledger}}
}

func (h *historyHost) batch() *sample.Batch {
	return &sample.Batch{Host: h.Host, Events: h.Events, Images: h.Images, Stacks: h.Stacks, Tasks: h.Tasks}
}

// flush returns what a collector would hand over for the time from at.
func (h *historyHost) flush(at time.Time) *sample.Batch {
	batch, tasks := h.batch(), sample.NewBuilder(h.Host)
	var stacks []sample.StackID
	for second := at.Unix(); second < at.Add(historyFlush).Unix(); second++ {
		for range historyBirths {
			h.spawn(h.rand.IntN(historyCPUs), second)
		}
		counts := make([]sample.Count, 0, historyCPUs*historyHz)
		for _, ticks := range []int{historyHz / 2, historyHz - historyHz/2} {
			for cpu, slot := range h.rand.Perm(historyCPUs) {
				c, program := sample.Count{Task: tasks.Task(h.running[slot]), CPU: int32(cpu)}, h.programs[h.runs[slot]]
				for stacks = stacks[:0]; len(stacks) < ticks; {
					stacks = append(stacks, program[h.rand.IntN(len(program))])
				}
				slices.Sort(stacks)
				for i, stack := range stacks {
					if i == 0 || stack != stacks[i-1] {
						c.Stack = stack
						counts = append(counts, c)
					}
					counts[len(counts)-1].Samples++
					counts[len(counts)-1].Weight += historyPeriod
				}
			}
		}
		batch.Slices = append(batch.Slices, h.slice(second, 1, counts))
	}
	batch.Tasks = tasks.Tasks
	return batch
}

// rolledUp writes slices of one width, each stack's count drawn from the
// Poisson distribution that its recorded frequency gives.
func (h *historyHost) rolledUp(to *historyStore, from, until time.Time, width, perBatch time.Duration) {
	frequency := map[historySample]float64{}
	var order []historySample
	for _, s := range h.recorded {
		if frequency[s]++; frequency[s] == 1 {
			order = append(order, s)
		}
	}
	slices.SortFunc(order, func(a, b historySample) int {
		return cmp.Or(cmp.Compare(a.program, b.program), cmp.Compare(a.stack, b.stack))
	})
	// A set of draws is used over and over. The store cannot gain from that, as
	// it compresses no more than a slice or two of this size together.
	draws := make([][]sample.Count, min(96, until.Sub(from)/width))
	for _, s := range order {
		mean := frequency[s] / float64(len(h.recorded)) * historyCPUs * historyHz * width.Seconds()
		for i := range draws {
			if n := h.poisson(mean); n > 0 {
				draws[i] = append(draws[i], sample.Count{Samples: n, Weight: n * historyPeriod, Task: s.program, Stack: s.stack, CPU: sample.Dropped})
			}
		}
	}
	for from.Before(until) {
		batch := h.batch()
		for i := 0; i < int(perBatch/width) && from.Before(until); i, from = i+1, from.Add(width) {
			batch.Slices = append(batch.Slices, h.slice(from.Unix(), int64(width.Seconds()), draws[i%len(draws)]))
		}
		to.append(batch)
	}
}

func (h *historyHost) poisson(mean float64) (n uint64) {
	if mean > 50 {
		return uint64(max(mean+math.Sqrt(mean)*h.rand.NormFloat64()+0.5, 0))
	}
	for t := h.rand.ExpFloat64(); t < mean; t += h.rand.ExpFloat64() {
		n++
	}
	return n
}

func (h *historyHost) name(img sample.Image, offsets []uint64, _ []sample.Name) []sample.Name {
	names, id := make([]sample.Name, len(offsets)), h.Image(img)
	for i, offset := range offsets {
		names[i] = h.Names[sample.Frame{Kind: img.Kind, Image: id, Offset: offset}]
	}
	return names
}

// historyStore writes and maintains a session directory as the daemon does.
type historyStore struct {
	b      *testing.B
	dir    string
	writer *store.Writer
	name   store.NameFunc
	policy store.Policy

	samples                float64
	appending, maintaining time.Duration // of CPU time
}

func (h *historyHost) newStore(b *testing.B) *historyStore {
	s := &historyStore{b: b, dir: filepath.Join(b.TempDir(), "store"), name: h.name, policy: store.Policy{MaxSize: 1 << 30, MaxAge: 30 * 24 * time.Hour}}
	var err error
	s.writer, err = store.OpenWriter(s.dir, store.Options{MaxSize: s.policy.MaxSize, MaxAge: s.policy.MaxAge})
	historyCheck(b, err)
	return s
}

func (s *historyStore) timed(total *time.Duration, f func() error) {
	var before, after unix.Timespec
	historyCheck(s.b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &before))
	historyCheck(s.b, f())
	historyCheck(s.b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &after))
	*total += time.Duration(after.Nano() - before.Nano())
}

func (s *historyStore) append(batch *sample.Batch) {
	s.timed(&s.appending, func() error { return s.writer.Append(batch) })
	for _, slice := range batch.Slices {
		s.samples += float64(slice.Ledgers[0].Taken)
		s.policy.Now = time.Unix(slice.Start+slice.Width, 0)
	}
	if s.writer.Closed() {
		s.maintain()
	}
}

func (s *historyStore) maintain() {
	s.timed(&s.maintaining, func() error { return store.Maintain(s.dir, s.policy, s.name, nil) })
}

func (s *historyStore) close() {
	historyCheck(s.b, s.writer.Close())
	s.maintain()
}
