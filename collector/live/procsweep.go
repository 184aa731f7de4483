package live

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"oprof/collector/bpf"
	"oprof/collector/machine"
	"oprof/collector/record"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

const (
	// procCopy is the size of a copy of a stack, and maxProcReports bounds the bytes of unread reports.
	procCopy       = 32 << 10
	maxProcReports = 4 << 20
	reportBytes    = 512
	// repeatEvery is how often a thread is reported although it stays blocked.
	repeatEvery = uint64(time.Minute)
)

// procSweeper sweeps without BPF, through /proc. That shows no kernel frames and only two
// registers, does not tell a running thread from a queued one, and misses brief threads.
type procSweeper struct {
	target bpf.Target
	stacks bool

	// These belong to the goroutine that sweeps.
	threads     map[int32]*procThread // by TID
	first, last uint64                // when those sweeps began

	mu      sync.Mutex
	reports []timedReport
	bytes   int
}

type procThread struct {
	last           record.Wait // without its stack
	reported, seen uint64
	walked         bool // in its present wait
}

type timedReport struct {
	time   uint64
	report any
	bytes  int
}

func newProcSweeper(target bpf.Target, stacks bool) (*procSweeper, error) {
	_, err := machine.SchedulerTotals(int32(os.Getpid()), int32(os.Getpid()))
	return &procSweeper{target: target, stacks: stacks, threads: map[int32]*procThread{}}, err
}

// processes returns the PIDs to sweep: all, or the target and what it has started.
func (s *procSweeper) processes() ([]int32, error) {
	if s.target.PID == 0 {
		return machine.PIDs()
	}
	found := map[int32]bool{}
	var add func(pid int32)
	add = func(pid int32) {
		if found[pid] {
			return
		}
		found[pid] = true
		for _, child := range machine.Children(pid, s.first) {
			add(child)
		}
	}
	if s.last == 0 {
		add(int32(s.target.PID))
	}
	for _, t := range s.threads { // a parent may have ended
		add(t.last.PID)
	}
	return slices.Collect(maps.Keys(found)), nil
}

func (s *procSweeper) Sweep(settings bpf.SweepSettings) (figures bpf.SweepFigures, err error) {
	begun := machine.Now()
	s.first = cmp.Or(s.first, begun)
	pids, err := s.processes()
	if err != nil {
		return figures, err
	}
	for _, pid := range pids {
		if int(pid) == os.Getpid() {
			continue
		}
		tids, _ := machine.Threads(pid) // none if it has ended
		for _, tid := range tids {
			s.visit(pid, tid, settings, &figures)
		}
	}
	for tid, t := range s.threads {
		if t.seen < begun {
			s.end(t)
			delete(s.threads, tid)
		}
	}
	s.last = begun
	s.add(machine.Now(), record.Sweep{Begun: begun}, reportBytes)
	return figures, nil
}

// end reports a thread as ended when it was last seen.
func (s *procSweeper) end(t *procThread) {
	if t.reported != 0 {
		t.last.Ended = true
		s.add(t.seen, &t.last, reportBytes)
	}
}

func (s *procSweeper) visit(pid, tid int32, settings bpf.SweepSettings, figures *bpf.SweepFigures) {
	totals, err := machine.SchedulerTotals(pid, tid)
	if err != nil {
		return
	}
	now, t := machine.Now(), s.threads[tid]
	if t != nil && (t.last.PID != pid || totals.Switches < t.last.Switches) { // its TID has been reused
		s.end(t)
		t = nil
	}
	if t == nil {
		t = &procThread{last: record.Wait{ID: sample.Hash(uint64(tid), now)}}
		t.last.PID, t.last.TID = pid, tid
		if s.last != 0 {
			t.last.Started = min((s.last+now)/2, now-min(now, totals.Ran+totals.Queued))
		}
		s.threads[tid] = t
		figures.Novel++
	}
	still := totals.Switches == t.last.Switches && t.last.Sign.State().Blocked()
	t.walked = t.walked && still
	if still && t.walked && now < t.reported+repeatEvery || s.unread() > maxProcReports {
		t.seen = now
		return
	}
	wait, err := machine.ThreadWait(pid, tid)
	if err != nil {
		return
	}
	t.seen = now
	if wait.KernelThread {
		return
	}
	t.last.Ran, t.last.Queued, t.last.Switches = totals.Ran, totals.Queued, totals.Switches
	t.last.Sleeps, t.last.Sign = wait.Sleeps, record.SignOf(wait.Wait, wait.PC)
	report, bytes := t.last, reportBytes

	optional, spent := !still && t.reported != 0, &figures.Needed
	drawn := figures.Needed < settings.Allowance
	if optional {
		drawn, spent = rand.Uint32N(bpf.WholeShare) < settings.WalkShare, &figures.Walking
	}
	if wait.State.Blocked() && !t.walked && drawn && s.unread() < maxProcReports/2 {
		bytes += s.addStack(&report, wait)
		t.walked = true
		figures.Walks++
		*spent += time.Duration(machine.Now() - now)
	}
	t.reported = now
	figures.Reports++
	s.add(now, &report, bytes)
}

// addStack gives a report a copy of the thread's stack, unless the thread runs meanwhile. It returns the size.
func (s *procSweeper) addStack(r *record.Wait, wait machine.Wait) int {
	if wait.PC == 0 {
		return 0
	}
	r.HasStack, r.User, r.Cut = true, []uint64{wait.PC}, sample.CutCopy
	arch := unwind.Native
	if !s.stacks || arch.RegsMask == 0 {
		return 0
	}
	stack := machine.CopyStack(r.TID, wait.SP, procCopy)
	if after, err := machine.SchedulerTotals(r.PID, r.TID); err != nil || after.Switches != r.Switches {
		r.HasStack, r.User = false, nil
		return 0
	}
	if len(stack) > 0 {
		r.User, r.Cut, r.Copy = nil, sample.Whole, &record.StackCopy{Regs: arch.InSystemCall(wait.PC, wait.SP), Stack: stack}
	}
	return cap(stack)
}

func (s *procSweeper) add(t uint64, report any, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reports = append(s.reports, timedReport{t, report, bytes})
	s.bytes += bytes
}

func (s *procSweeper) unread() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes
}

func (s *procSweeper) Next(until uint64) (t uint64, report any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.reports) == 0 || s.reports[0].time > until {
		return 0, nil
	}
	next := s.reports[0]
	s.reports[0], s.reports = timedReport{}, s.reports[1:]
	s.bytes -= next.bytes
	return next.time, next.report
}

func (s *procSweeper) Filling() bool { return s.unread() > maxProcReports/8 }

func (*procSweeper) ExitsLost() uint64 { return 0 }

func (*procSweeper) Close() {}
