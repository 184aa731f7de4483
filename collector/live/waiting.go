package live

import (
	"cmp"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/bpf"
	"oprof/collector/machine"
	"oprof/collector/record"
	"oprof/collector/warnings"
	"oprof/internal/sample"
)

// sweepTimeout is how long anything waits for a sweep.
const sweepTimeout = time.Second

const stalledSweep = "waiting is not being recorded: reading a process's memory has stalled"

// sweeper visits all threads: a [bpf.Sweeper], or without BPF a procSweeper.
type sweeper interface {
	Sweep(bpf.SweepSettings) (bpf.SweepFigures, error)
	Next(until uint64) (t uint64, report any)
	Filling() bool
	ExitsLost() uint64
	Close()
}

// sweeps records waiting. Sweeps can block, so they have a goroutine of their own;
// the collector's goroutine reads what they report.
type sweeps struct {
	sweeper
	event    sample.EventID
	governor *governor
	warnings *warnings.List
	wake     func()

	requests   chan chan struct{}
	stop, done chan struct{}
	started    bool
	// begun is when the present sweep began, or 0; limited counts those that gave up detail.
	begun, limited atomic.Uint64
	settled        atomic.Bool // the pause is long only because nothing was new

	exitsLost uint64
	stalled   bool
}

// waitingTarget returns what the BPF programs are asked to follow, or nil.
func (s *Source) waitingTarget() *bpf.Target {
	if s.cfg.Waiting == nil {
		return nil
	}
	return &bpf.Target{PID: s.cfg.PID, AtExec: s.cfg.AtExec}
}

// openWaiting prepares the sweeps, and returns why they cannot use BPF. If /proc will
// not do either, sampling goes on without them.
func (s *Source) openWaiting() (noBPF error) {
	var chosen sweeper
	chosen, noBPF = s.bpfSweeper()
	if noBPF != nil {
		var err error
		if chosen, err = newProcSweeper(*s.waitingTarget(), s.cfg.Depth > 0); err != nil {
			return noBPF
		}
	}
	s.rings.sweeps = &sweeps{
		sweeper: chosen, event: sample.EventID(len(s.streams)), governor: newGovernor(*s.cfg.Waiting),
		warnings: s.warnings, wake: s.Wake,
		requests: make(chan chan struct{}), stop: make(chan struct{}), done: make(chan struct{}),
	}
	return noBPF
}

func (s *Source) bpfSweeper() (_ *bpf.Sweeper, err error) {
	if s.rings.bpf == nil { // the samples are unwound in another way, but the sweeps need the tables
		s.waitingBPF, err = bpf.Load(bpf.Config{
			Depth: min(s.cfg.Depth, bpf.MaxDepth), TableBudget: s.cfg.TableBudget, Waiting: s.waitingTarget(),
		})
		if err != nil {
			return nil, err
		}
	}
	return cmp.Or(s.rings.bpf, s.waitingBPF).Sweeper()
}

func (s *Source) waitEvent() sample.Event {
	e := sample.Event{
		Name: sample.WaitEvent, Description: "Time that threads spent off the CPU", Measure: sample.WaitTime,
		Unit: sample.Nanoseconds, Period: sample.WaitPeriod, Unwinder: string(UnwindBPF),
	}
	if s.cfg.Depth == 0 {
		e.Unwinder = string(unwindNone)
	} else if s.noWaitingBPF != nil {
		e.Unwinder = string(UnwindCopy)
	}
	return e
}

// Sweep brings what is known of waiting up to now. Any goroutine may call it.
func (s *Source) Sweep() {
	w := s.rings.sweeps
	if w == nil {
		return
	}
	swept, timeout := make(chan struct{}), time.After(sweepTimeout)
	select {
	case w.requests <- swept:
	case <-timeout:
		return
	}
	select {
	case <-swept:
	case <-timeout:
	}
}

func (w *sweeps) start() {
	w.started = true
	go w.run()
}

// newThread ends a pause that began when no thread was new.
func (w *sweeps) newThread() {
	if w != nil && w.settled.Swap(false) {
		select {
		case w.requests <- nil:
		default: // a sweep is under way
		}
	}
}

func (w *sweeps) run() {
	defer close(w.done)
	defer w.Close()
	timer := time.NewTimer(0)
	for last := time.Now(); ; {
		var swept chan struct{}
		select {
		case <-w.stop:
			return
		case swept = <-w.requests:
		case <-timer.C:
		}
		now := time.Now()
		pause := w.sweep(now.Sub(last))
		last = now
		// The jitter keeps the sweeps out of step with any program's rhythm.
		timer.Reset(pause/2 + rand.N(pause))
		if swept != nil {
			close(swept)
		}
	}
}

// sweep runs one sweep, and returns the mean pause before the next.
func (w *sweeps) sweep(elapsed time.Duration) time.Duration {
	w.begun.Store(machine.Now())
	runtime.LockOSThread()
	before := threadTime()
	figures, err := w.Sweep(w.governor.settings())
	cpu := threadTime() - before
	runtime.UnlockOSThread()
	w.begun.Store(0)
	if err != nil {
		w.warnings.Add("a sweep for waiting threads failed: %v", err)
		return fullDetail
	}
	pause := w.governor.next(cpu, elapsed, figures)
	w.settled.Store(pause > w.governor.pause)
	if w.governor.limited() {
		w.limited.Add(1)
	}
	if figures.Copies > 0 || w.Filling() {
		w.wake()
	}
	return pause
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // every kernel has this clock
	return time.Duration(now.Nano())
}

// account hands over what the sweeps have given up since the last round.
func (w *sweeps) account(now uint64, handle record.Handler) {
	lost := w.ExitsLost()
	ledger := record.Ledger{Event: w.event, Throttled: w.limited.Swap(0), LostRecords: lost - w.exitsLost}
	w.exitsLost = lost
	if ledger.Throttled+ledger.LostRecords > 0 {
		handle(now, &ledger)
	}
	begun := w.begun.Load()
	stalled := begun != 0 && begun+machine.Timeout < now
	if stalled && !w.stalled {
		w.warnings.Add(stalledSweep)
	} else if w.stalled && !stalled {
		w.warnings.Remove(stalledSweep)
	}
	w.stalled = stalled
}

// close ends the sweeps. One that has stalled is left to end by itself.
func (w *sweeps) close() {
	if !w.started {
		w.Close()
		return
	}
	close(w.stop)
	select {
	case <-w.done:
	case <-time.After(sweepTimeout):
	}
}
