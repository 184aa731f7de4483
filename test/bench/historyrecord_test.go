package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store"
	"oprof/test/harness"
)

// historyProgram is a real program whose recorded stacks the simulated host draws on.
type historyProgram struct {
	name    string
	command func(b *testing.B) string
	stacks  int // the most distinct ones to take of its running

	exe              string
	running, waiting []historySample // each as often as it was sampled
}

type historySample struct {
	thread int // an index into historyRecording.threads
	stack  sample.StackID
}

// historyThread is a thread's name, and how it waits if it does.
type historyThread struct {
	comm string
	wait sample.Wait
}

// historyRecording holds the stacks and names of all the programs.
type historyRecording struct {
	*sample.Builder
	programs map[string]*historyProgram
	threads  []historyThread
	threadOf map[historyThread]int
}

func historyPrograms() []*historyProgram {
	workload := func(path ...string) string { return testenv.Source(append([]string{"test", "workloads"}, path...)...) }
	return []*historyProgram{
		{name: "go", stacks: 10_000, command: func(b *testing.B) string {
			return fmt.Sprintf("%q -l %q", testenv.NeedTool(b, "gofmt"), testenv.Source())
		}},
		{name: "java", stacks: 15_000, command: func(b *testing.B) string {
			return fmt.Sprintf("%q -d %q %q", testenv.NeedTool(b, "javac"), b.TempDir(), workload("java", "Shop.java"))
		}},
		{name: "python", stacks: 8_000, command: func(b *testing.B) string {
			return fmt.Sprintf("%q %q", testenv.NeedTool(b, "python3"), workload("history", "job.py"))
		}},
		{name: "sqlite", stacks: 5_000, command: historySQLite},
		{name: "compiler", stacks: 15_000, command: func(b *testing.B) string {
			return fmt.Sprintf("%q -O2 -c -o /dev/null %q", testenv.NeedTool(b, "g++"), workload("cost", "compiled.cc"))
		}},
	}
}

// newHistoryRecording records each program into a folder of dir, unless that is there.
func newHistoryRecording(b *testing.B, dir string) *historyRecording {
	r := &historyRecording{
		Builder:  sample.NewBuilder(sample.Host{}),
		programs: map[string]*historyProgram{},
		threadOf: map[historyThread]int{},
	}
	r.Names = map[sample.Frame]sample.Name{}
	for _, p := range historyPrograms() {
		r.programs[p.name] = p
		folder := filepath.Join(dir, p.name)
		limit, seen := costScale(p.stacks, p.stacks/10), map[sample.StackID]bool{}
		const mostRuns = 4
		for run := 0; run < mostRuns && len(seen) < limit; run++ {
			path := fmt.Sprint(folder, run)
			if _, err := os.Stat(path); err != nil {
				harness.NewSession(b).Must("oprof", "record", "--session-dir", path, "--waiting", "-e", "cpu-clock", "-F", "4999",
					"--", "sh", "-c", historyFor(costScale(10*time.Second, 2*time.Second), p.command(b)))
			}
			batches, _, _ := historyScan(b, path, store.Query{Step: time.Second, Keep: store.Stacks})
			r.adopt(p, batches, seen, limit)
		}
		if len(p.running) == 0 {
			b.Fatalf("%s has no samples", p.name)
		}
		b.Logf("%s: %d stacks from %d samples", p.exe, len(seen), len(p.running))
	}
	b.Logf("a tree of %d nodes and %d frames", len(r.Stacks), len(r.Names))
	return r
}

// adopt takes the samples of the busiest program, in order of time, up to a number of distinct stacks.
func (r *historyRecording) adopt(p *historyProgram, batches []*sample.Batch, seen map[sample.StackID]bool, limit int) {
	if p.exe == "" {
		p.exe, r.Host = busiestProgram(batches), batches[0].Host
	}
	for _, batch := range batches {
		for _, s := range batch.Slices {
			for _, c := range s.Counts {
				task := &batch.Tasks[c.Task]
				if task.Exe != p.exe || len(seen) == limit {
					continue
				}
				taken := historySample{r.thread(task), r.stack(batch, c.Stack)}
				if task.Waits() {
					p.waiting = append(p.waiting, taken)
					continue
				}
				seen[taken.stack] = true
				for range c.Samples {
					p.running = append(p.running, taken)
				}
			}
		}
	}
}

func busiestProgram(batches []*sample.Batch) (busiest string) {
	samples := map[string]uint64{}
	for _, batch := range batches {
		for _, s := range batch.Slices {
			for _, c := range s.Counts {
				if task := &batch.Tasks[c.Task]; !task.Waits() {
					samples[task.Exe] += c.Samples
					if samples[task.Exe] > samples[busiest] {
						busiest = task.Exe
					}
				}
			}
		}
	}
	return busiest
}

func (r *historyRecording) thread(t *sample.Task) int {
	thread := historyThread{t.Comm, t.Wait}
	if _, ok := r.threadOf[thread]; !ok {
		r.threadOf[thread] = len(r.threads)
		r.threads = append(r.threads, thread)
	}
	return r.threadOf[thread]
}

func (r *historyRecording) stack(batch *sample.Batch, id sample.StackID) sample.StackID {
	frames := batch.Frames(nil, id)
	for i, f := range frames {
		if f.Kind != sample.Marker {
			frames[i].Image = r.Image(batch.Images[f.Image])
			r.Names[frames[i]] = batch.Name(id)
		}
		id = batch.Node(id).Parent
	}
	return r.Stack(frames)
}
