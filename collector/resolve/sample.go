package resolve

import (
	"time"

	"oprof/collector/code"
	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/collector/record"
	"oprof/internal/sample"
)

// pending is one sample on its way to being counted.
type pending struct {
	*raw
	code.Sample
	second    *second
	site      *site // set, in place of second, for a waiting thread
	heldSince uint64
	identity  identity
	// words and cut are the user stack with its runtime frames, during one try.
	words []uint64
	cut   sample.Cut
}

type raw = record.Sample

// identity says whether a sample's Thread and Space can be believed.
type identity uint8

const (
	certain identity = iota
	stale            // side-band records were lost; a snapshot may settle it
	unknown          // and none could
)

// pseudoThreads run the samples that come without a PID.
type pseudoThreads struct {
	idle, interrupts, outside, exiting *process.Thread
	// zero is whom the PID 0 means, unless the kernel stack shows otherwise.
	zero *process.Thread
}

func newPseudoThreads(pidNamespace bool) pseudoThreads {
	thread := func(pid int32, comm, exe string) *process.Thread {
		return &process.Thread{Process: &process.Process{PID: pid, Exe: exe, Space: &process.Space{}}, TID: pid, Comm: comm}
	}
	t := pseudoThreads{
		idle:       thread(0, "swapper", ""),
		interrupts: thread(0, sample.InterruptsComm, sample.InterruptsComm),
		outside:    thread(0, sample.OutsiderComm, ""),
		exiting:    thread(sample.Dropped, "[exiting]", ""),
	}
	t.zero = t.idle
	if pidNamespace {
		t.zero = t.outside
	}
	return t
}

func (r *Resolver) threadOf(pid, tid int32) *process.Thread {
	switch {
	case pid < 0: // already reaped, on its last way through the scheduler
		return r.pseudo.exiting
	case pid == 0:
		return r.pseudo.zero
	case tid < 0:
		tid = pid
	}
	return r.processes.Process(pid).Thread(tid)
}

func (r *Resolver) applySample(t uint64, rec *record.Sample) {
	thread := r.threadOf(rec.PID, rec.TID)
	s := &r.current
	s.raw, s.second, s.identity = rec, r.batch.at(t), certain
	s.Sample = code.Sample{Time: t, Thread: thread, Space: thread.Process.Space}
	if thread.Process.Stale {
		s.identity = stale
	}
	s.second.Ledgers[s.Event].Taken++
	r.waits.noteSample(t, rec)
	if !r.count(s) {
		r.hold(s)
	}
}

// count enters s in the batch, or returns false if it must be held.
func (r *Resolver) count(s *pending) bool {
	if s.site != nil {
		defer r.inBackground()()
	}
	if s.identity == stale && !r.refresh(s) {
		return false
	}
	if p := s.Thread.Process; p.Loading && !p.Exited() && !s.Overdue {
		return false // the program's path follows its exec within microseconds
	}
	if s.site != nil {
		return r.resolveSite(s)
	}
	ledger := &s.second.Ledgers[s.Event]
	if r.batch.size() > maxBatch {
		ledger.Lost[sample.LostMemory]++
		return true
	}
	if len(s.Kernel) > 0 && !r.inspect(s) {
		return false
	}
	if r.images != nil && !r.inImages(s) {
		ledger.Filtered++
		return true
	}
	task, ok := r.taskOf(s)
	if !ok {
		return false
	}
	if task.filtered {
		ledger.Filtered++
		return true
	}
	stack, ok := r.stackOf(s)
	if !ok || task.awaited {
		return false
	}
	r.batch.add(s, task.id, stack)
	return true
}

// inspect learns from s's kernel stack whose time it is, and whether it has a
// user stack. It returns false if s must be held.
func (r *Resolver) inspect(s *pending) bool {
	context, ok := r.inspector.Inspect(&s.Sample, s.Kernel)
	if !ok {
		return false
	}
	noUserStack := s.PID <= 0
	switch context {
	case code.Idle:
		s.Thread = r.pseudo.idle
	case code.Interrupt:
		s.Thread = r.pseudo.interrupts
	case code.InTransit:
		noUserStack = true
	case code.Unknown:
		noUserStack = noUserStack || len(s.Space.Mappings) == 0 || s.Copy != nil && len(s.Copy.Stack) == 0
	}
	if noUserStack {
		s.User, s.Copy, s.Cut, s.Runtime = nil, nil, sample.Whole, record.Runtime{}
	}
	return true
}

// inImages reports whether s is of one of the wanted programs, or was taken in
// one of the wanted images.
func (r *Resolver) inImages(s *pending) bool {
	switch {
	case r.images[s.Thread.Process.Exe]:
		return true
	case s.Guest:
		return r.images[sample.GuestPath]
	case len(s.Kernel) > 0:
		return r.images[sample.KernelPath] || r.images[r.probe(s, &code.Frame{Address: s.Kernel[0], Kernel: true}).Path]
	}
	// The mapping is enough. Resolving the frame would have its file copied.
	m := s.Space.At(s.userLeaf(), s.Time)
	return m != nil && (r.images[m.Path()] || m.Under != nil && r.images[m.Under.Path()])
}

// userLeaf returns s's innermost user address, or 0.
func (s *pending) userLeaf() uint64 {
	switch {
	case len(s.User) > 0:
		return s.User[0]
	case s.Copy != nil:
		return s.Copy.Regs.PC
	}
	return 0
}

// snapshots are the looks at /proc that follow a gap in the side-band records.
type snapshots struct {
	requests map[*process.Process]*machine.Request
	gapEnd   uint64
}

// refresh settles a stale sample's identity, or returns false if it must be held.
func (r *Resolver) refresh(s *pending) bool {
	const retryAfter = uint64(time.Second)
	p := s.Thread.Process
	if p.Stale && !p.Gone {
		request := r.snapshots.requests[p]
		if request == nil {
			request = &machine.Request{}
			r.snapshots.requests[p] = request
		}
		if asOf := request.AsOf(); asOf <= r.snapshots.gapEnd || asOf+retryAfter < s.Time {
			r.askForSnapshot(request, p)
		}
		if r.env.Awaits(&s.Sample, request) {
			return false
		}
	}
	if p.Stale || s.Time < p.Since {
		s.identity, s.Space = unknown, r.pseudo.outside.Process.Space
	} else {
		s.identity, s.Thread, s.Space = certain, p.Thread(s.Thread.TID), p.Space.Freeze()
	}
	return true
}

func (r *Resolver) askForSnapshot(request *machine.Request, p *process.Process) {
	m, pid := r.env.Machine, p.PID
	read := func() *process.Snapshot {
		snapshot, _ := m.Process(pid) // nil if it has gone
		return snapshot
	}
	machine.Ask(r.queue, request, machine.Lane{PID: pid}, read, func(snapshot *process.Snapshot) {
		if snapshot != nil && !p.Gone {
			r.processes.Restore(snapshot)
		}
	})
}
