package bpf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// reportsSize is the size of the ring through which the sweeps report.
const reportsSize = 1 << 20

// Target says whose waiting is recorded.
type Target struct {
	// PID is a process, with all that it starts from now on; 0 is the whole machine.
	// With AtExec, the process counts from its exec.
	PID    int
	AtExec bool
}

// Sweeper is the loaded program of program/sweep.c. One goroutine may sweep while
// another reads the reports.
type Sweeper struct {
	programs *ebpf.Collection
	iterator *link.Iter
	hooks    []link.Link
	reports
}

// SweepSettings bound the work of a sweep.
type SweepSettings struct {
	// WalkShare is the part of [WholeShare] of the threads that have run whose stacks are walked.
	WalkShare uint32
	// TickPercent stretches the pauses of the timer.
	TickPercent uint32
	// Allowance is the time for the stacks of threads that are new or have stayed put.
	Allowance time.Duration
}

// SweepFigures is what a sweep did.
type SweepFigures struct {
	// Walking is the time spent under WalkShare, and Needed that under Allowance.
	Walking, Needed        time.Duration
	Reports, Walks, Copies uint32
	// Unsettled counts the threads whose stacks another sweep may soon get or improve.
	Unsettled uint32
	// Novel counts the threads that are new, or wait in a way that they have not before.
	Novel uint32
	_     uint32
}

// WholeShare is the WalkShare at which every stack is walked.
const WholeShare = 1 << 16

// sweepVariable is the variable "sweep".
type sweepVariable struct {
	SweepSettings
	SweepFigures
	_ [40]byte
}

// startSweeper loads the sweeper beside the caller's work, as the kernel takes as
// long to verify it as it does the unwinder.
func (u *Unwinder) startSweeper() {
	shared, types := u.shared, u.types
	u.sweeper = sync.OnceValues(func() (*Sweeper, error) { return loadSweeper(u.cfg, shared, types) })
	go u.sweeper() //nolint:errcheck // the next call returns it
}

// Sweeper returns the sweeper that [Config.Waiting] asked for, or says briefly why
// this machine cannot run it. The caller closes it.
func (u *Unwinder) Sweeper() (*Sweeper, error) {
	u.sweeperTaken = true
	return u.sweeper()
}

func loadSweeper(cfg Config, shared map[string]*ebpf.Map, types *btf.Cache) (*Sweeper, error) {
	spec, err := specifySweeper(cfg)
	if err != nil {
		return nil, err
	}
	programs, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: shared, Cache: types})
	if err != nil {
		return nil, explain(err)
	}
	s := &Sweeper{programs: programs}
	if err := s.attach(); err != nil {
		s.Close()
		return nil, fmt.Errorf("cannot attach to the scheduler: %w", err)
	}
	return s, nil
}

func specifySweeper(cfg Config) (*ebpf.CollectionSpec, error) {
	cfg.Events = 1
	spec, err := specify(sweepObject, cfg, 1)
	if err != nil {
		return nil, err
	}
	for _, unused := range []string{"outputs", "chains"} {
		delete(spec.Maps, unused)
	}
	spec.Maps["reports"].MaxEntries = reportsSize
	if cfg.Waiting.PID == 0 {
		delete(spec.Programs, "on_fork")
	}
	if !cfg.Waiting.AtExec {
		delete(spec.Programs, "on_exec")
	}
	return spec, errors.Join(
		spec.Variables["own_pid"].Set(uint32(os.Getpid())),
		spec.Variables["target_pid"].Set(uint32(cfg.Waiting.PID)),
		spec.Variables["at_exec"].Set(cfg.Waiting.AtExec),
	)
}

func (s *Sweeper) attach() (err error) {
	if s.ring, err = ringbuf.NewReader(s.programs.Maps["reports"]); err != nil {
		return err
	}
	s.ring.SetDeadline(time.Unix(1, 0))
	for name, program := range s.programs.Programs {
		var hook link.Link
		if name == "on_sweep" {
			s.iterator, err = link.AttachIter(link.IterOptions{Program: program})
			hook = s.iterator
		} else {
			hook, err = link.AttachTracing(link.TracingOptions{Program: program})
		}
		if err != nil {
			return err
		}
		s.hooks = append(s.hooks, hook)
	}
	return nil
}

// Sweep visits every thread. It can block for as long as reading a process's memory does.
func (s *Sweeper) Sweep(settings SweepSettings) (SweepFigures, error) {
	variable := s.programs.Variables["sweep"]
	state := sweepVariable{SweepSettings: settings}
	if err := variable.Set(state); err != nil {
		return SweepFigures{}, err
	}
	visit, err := s.iterator.Open()
	if err != nil {
		return SweepFigures{}, err
	}
	var nothing [1]byte
	for err == nil || errors.Is(err, unix.EAGAIN) { // as after each million threads
		_, err = visit.Read(nothing[:])
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	err = cmp.Or(err, visit.Close(), variable.Get(&state))
	return state.SweepFigures, err
}

// ExitsLost returns how many threads have ended without a last report.
func (s *Sweeper) ExitsLost() (n uint64) {
	_ = s.programs.Variables["exits_lost"].Get(&n) // it is mapped memory of that size
	return n
}

// Close detaches the program and frees its memory.
func (s *Sweeper) Close() {
	for _, hook := range s.hooks {
		_ = hook.Close()
	}
	if s.ring != nil {
		_ = s.ring.Close()
	}
	s.programs.Close()
}
