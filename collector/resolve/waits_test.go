package resolve_test

import (
	"strconv"
	"testing"
	"time"

	"oprof/collector/machine/machinetest"
	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/collector/resolve"
	"oprof/collector/resolve/resolvetest"
	"oprof/internal/sample"
)

const (
	runnable = record.WaitSign(sample.Runnable)
	asleep   = record.WaitSign(sample.Interruptible)
)

// followed is the one thread of a process, as sweeps report it.
type followed struct {
	*resolvetest.Rig
	record.Wait
}

func follow(t *testing.T, exe string) *followed {
	r := resolvetest.New(t, func(_ *machinetest.Machine, cfg *resolve.Config) {
		cfg.Events = []sample.Event{{Name: sample.WaitEvent, Measure: sample.WaitTime}}
	})
	r.Run(10, exe)
	r.Round()
	return &followed{r, record.Wait{Sample: record.Sample{PID: 10, TID: 10, Owner: record.Owner{Known: true}}, ID: 1, Started: r.Time}}
}

// report has a sweep find the thread under a sign, with a stack or none.
func (f *followed) report(sign record.WaitSign, stack ...uint64) {
	r := f.Wait
	r.Sign, r.User, r.HasStack = sign, stack, len(stack) > 0
	f.Tell(&r)
	f.Settle()
}

// block has the thread's first sleep begin.
func (f *followed) block() {
	f.Sleeps, f.Switches = 1, 1
	f.report(asleep, text)
}

// stay lets seconds go by, each with a sweep that finds no change.
func (f *followed) stay(seconds int) {
	for range seconds {
		f.Sleep(time.Second)
		f.Tell(record.Sweep{Begun: f.Time})
		f.Round()
	}
}

// crowd returns n more threads of f's process, all blocked alike.
func (f *followed) crowd(n int) []*followed {
	threads := make([]*followed, n)
	for i := range threads {
		other := *f
		other.TID, other.ID, other.Started = int32(100+i), uint64(100+i), f.Time
		other.block()
		threads[i] = &other
	}
	return threads
}

// end has the thread wake and exit.
func (f *followed) end() {
	f.Ended, f.Switches = true, f.Switches+1
	f.report(record.WaitSign(sample.Running))
}

// expect flushes, and checks the seconds of waiting by their labels.
func (f *followed) expect(t *testing.T, want map[string]time.Duration) {
	t.Helper()
	b, got := f.Flush(), map[string]time.Duration{}
	for _, s := range b.Slices {
		for _, c := range s.Counts {
			task := b.Tasks[c.Task]
			key := task.Comm + task.Cgroup
			if task.UID != 0 {
				key += " of " + task.User
			}
			if task.TID == sample.Dropped {
				key += ", pooled"
			}
			if c.Stack == 0 {
				key += ", no stack"
			}
			got[key] += time.Duration(c.Weight)
		}
	}
	for key := range want {
		got[key] += 0
	}
	for key, waited := range got {
		if waited.Round(time.Second) != want[key] {
			t.Errorf("%s: waited %v, want %v", key, waited, want[key])
		}
	}
}

func TestWaitingAfterExecIsTheNewProgramsOwn(t *testing.T) {
	t.Run("on a run queue", func(t *testing.T) {
		f := follow(t, "/bin/launcher")
		f.Switches++
		f.report(runnable, text)
		f.Run(10, "/bin/app")
		f.Sleep(2 * time.Second)
		f.Queued += uint64(2 * time.Second)
		f.end()
		f.expect(t, map[string]time.Duration{"app, no stack": 2 * time.Second})
	})
	t.Run("blocked", func(t *testing.T) {
		f := follow(t, "/bin/launcher")
		f.block()
		f.Sleep(time.Second)
		f.Run(10, "/bin/app")
		f.Sleep(2 * time.Second)
		f.Sleeps++
		f.end()
		f.expect(t, map[string]time.Duration{"launcher": time.Second, "app, no stack": 2 * time.Second})
	})
}

// changes are the ways in which another thread can relabel a blocked one, by the label that results.
var changes = map[string]func(*followed){
	"worker": func(f *followed) { f.Tell(perf.Comm{PID: f.PID, TID: f.TID, Name: "worker"}) },
	"app/tenant": func(f *followed) {
		f.Tell(perf.Cgroup{ID: 7, Path: "/tenant"})
		f.Cgroup = 7
	},
	"app of 1000": func(f *followed) { f.Owner.UID = 1000 },
}

func TestWaitingFollowsAThreadThatChangesWhileBlocked(t *testing.T) {
	for label, change := range changes {
		t.Run(label, func(t *testing.T) {
			f := follow(t, "/bin/app")
			f.block()
			f.stay(1)
			change(f)
			f.report(asleep)
			f.Sleep(2 * time.Second)
			f.end()
			f.expect(t, map[string]time.Duration{"app": time.Second, label: 2 * time.Second})
		})
	}
}

// poolSize is enough threads for a pool, and poolTime enough seconds for one to form.
const poolSize, poolTime = 32, 9

func TestPoolsKeepLabelsApart(t *testing.T) {
	for label, change := range changes {
		for when, before := range map[string]int{"new": 0, "pooled": poolTime} {
			t.Run(when+"/"+label, func(t *testing.T) {
				f := follow(t, "/bin/app")
				threads := f.crowd(2 * poolSize)
				f.stay(before)
				for _, thread := range threads[:poolSize] {
					change(thread)
					if before == 0 {
						thread.report(asleep, text)
					} else {
						thread.report(asleep)
					}
				}
				f.stay(poolTime)
				f.Flush()
				f.stay(1)
				f.expect(t, map[string]time.Duration{
					"app, pooled": poolSize * time.Second, label + ", pooled": poolSize * time.Second,
				})
			})
		}
	}
}

func TestThreadLeavesItsPoolWithItsOwnNameAndStack(t *testing.T) {
	f := follow(t, "/bin/app")
	threads := f.crowd(poolSize)
	for i, thread := range threads {
		f.Tell(perf.Comm{PID: f.PID, TID: thread.TID, Name: "worker-" + strconv.Itoa(i)})
		thread.report(asleep)
	}
	f.stay(poolTime)
	f.Resolver.FlushWaits(false)
	f.Flush()
	f.stay(1)
	f.Resolver.FlushWaits(false)
	f.Sleep(2 * time.Second)
	threads[7].end()
	f.expect(t, map[string]time.Duration{"worker-*, pooled": poolSize * time.Second, "worker-7": 2 * time.Second})
}
