package resolve_test

import (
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
	return &followed{r, record.Wait{Sample: record.Sample{PID: 10, TID: 10}, ID: 1, Started: r.Time}}
}

// report has a sweep find the thread under a sign, with a stack or none.
func (f *followed) report(sign record.WaitSign, stack ...uint64) {
	r := f.Wait
	r.Sign, r.User, r.HasStack = sign, stack, len(stack) > 0
	f.Tell(&r)
	f.Settle()
}

// expect ends the thread, and checks its seconds of waiting by name, and whether they have a stack.
func (f *followed) expect(t *testing.T, want map[string]time.Duration) {
	t.Helper()
	f.Ended, f.Switches = true, f.Switches+1
	f.report(record.WaitSign(sample.Running))
	b, got := f.Flush(), map[string]time.Duration{}
	for _, s := range b.Slices {
		for _, c := range s.Counts {
			key := b.Tasks[c.Task].Comm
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
		f.expect(t, map[string]time.Duration{"app, no stack": 2 * time.Second})
	})
	t.Run("blocked", func(t *testing.T) {
		f := follow(t, "/bin/launcher")
		f.Sleeps, f.Switches = 1, 1
		f.report(asleep, text)
		f.Sleep(time.Second)
		f.Run(10, "/bin/app")
		f.Sleep(2 * time.Second)
		f.Sleeps++
		f.expect(t, map[string]time.Duration{"launcher": time.Second, "app, no stack": 2 * time.Second})
	})
}

func TestWaitingFollowsAThreadThatChangesWhileBlocked(t *testing.T) {
	f := follow(t, "/bin/app")
	f.Sleeps, f.Switches = 1, 1
	f.report(asleep, text)
	f.Sleep(time.Second)
	f.Tell(record.Sweep{Begun: f.Time})
	f.Tell(perf.Comm{PID: 10, TID: 10, Name: "worker"})
	f.report(asleep)
	f.Sleep(2 * time.Second)
	f.expect(t, map[string]time.Duration{"app": time.Second, "worker": 2 * time.Second})
}
