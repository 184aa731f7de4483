// Package process knows which program and mappings each thread had at the
// time of the record last applied. A [Table] is a pure function of records and
// snapshots.
//
// Times are CLOCK_MONOTONIC nanoseconds.
package process

import (
	"time"

	"oprof/collector/perf"
	"oprof/internal/sample"
)

// linger is how long a thread is remembered after its EXIT record, which
// precedes its last samples.
const linger = uint64(250 * time.Millisecond)

// startSlack allows for /proc, which gives a start in ticks, taken a little before the FORK record.
const startSlack = uint64(20 * time.Millisecond)

// Process is a process from one exec to the next: each exec makes a new one.
type Process struct {
	PID, ParentPID int32
	Started        uint64 // when the process was created; 0 if unknown
	Exe            string // empty for a kernel thread, and while Loading
	Inode          uint64 // of the file that it executed; 0 if unknown
	Space          *Space

	// Loading is set from exec until the program's file is mapped.
	Loading bool
	// Stale says that side-band records about the process may have been lost.
	// A snapshot or an exec clears it.
	Stale bool
	// Since is the time from which the process is known to run Exe.
	Since uint64
	// Ended is when its last thread exited or it called exec; 0 until then.
	Ended uint64
	// Gone says that the table has forgotten the process.
	Gone bool
	// Replaced says that it did so because the PID came to run another program, or another process.
	Replaced bool

	lineage Lineage // see [Table.Lineage]
	traced  bool    // lineage is set
	// children is the Ancestors of its children, once it has had one.
	children sample.Ancestors

	before  *Space // that of the process that called exec, while Loading
	threads map[int32]*Thread
	live    int    // threads without an EXIT
	read    uint64 // when its last snapshot was begun
}

// Thread is a thread under one name. A new name makes a new Thread, so one
// can be kept to describe a past sample.
type Thread struct {
	Process *Process
	TID     int32
	Comm    string
	exited  bool
}

// Exited reports whether all the process's threads have ended.
func (p *Process) Exited() bool { return p.Gone || p.live == 0 && !p.Stale }

// Thread returns the process's thread tid. One that was never announced takes
// the name of the main thread.
func (p *Process) Thread(tid int32) *Thread {
	if t := p.threads[tid]; t != nil {
		return t
	}
	t := &Thread{Process: p, TID: tid, Comm: sample.UnknownPath, exited: true}
	if leader := p.threads[p.PID]; leader != nil {
		t.Comm = leader.Comm
	}
	p.threads[tid] = t
	return t
}

// name makes tid a live thread called comm.
func (p *Process) name(tid int32, comm string) {
	if old := p.threads[tid]; old == nil || old.exited {
		p.live++
		p.Ended = 0
	}
	p.threads[tid] = &Thread{Process: p, TID: tid, Comm: comm}
}

// Table holds the machine's processes.
type Table struct {
	processes map[int32]*Process
	exits     []exit // oldest first
	gone      []*Process
	version   uint64 // the last one given to a Space
	lossEnd   uint64 // records up to this time may be missing
}

type exit struct {
	time   uint64
	thread *Thread
}

// NewTable returns a table that knows no process.
func NewTable() *Table { return &Table{processes: map[int32]*Process{}} }

// Len returns the number of processes held.
func (t *Table) Len() int { return len(t.processes) }

func (t *Table) nextVersion() uint64 {
	t.version++
	return t.version
}

// begin puts a new process with no threads or mappings in the place of pid's.
func (t *Table) begin(pid int32) *Process {
	if old := t.processes[pid]; old != nil {
		old.Replaced = true
		t.forget(old)
	}
	p := &Process{PID: pid, Space: &Space{Version: t.nextVersion()}, threads: map[int32]*Thread{}}
	t.processes[pid] = p
	return p
}

func (t *Table) forget(p *Process) {
	delete(t.processes, p.PID)
	p.Gone = true
	t.gone = append(t.gone, p)
}

// TakeGone returns the processes that were forgotten since the last call.
func (t *Table) TakeGone() []*Process {
	gone := t.gone
	t.gone = nil
	return gone
}

// Process returns the process with a PID. An unknown one is stale.
func (t *Table) Process(pid int32) *Process {
	p := t.processes[pid]
	if p == nil {
		p = t.begin(pid)
		p.Exe, p.Stale = sample.UnknownPath, true
	}
	return p
}

// Apply applies one side-band record made at time now. Records must come in
// the order of their times. PIDs of 0 and less, which stand for processes in
// other namespaces, are ignored.
func (t *Table) Apply(now uint64, record any) {
	t.Retire(now)
	switch r := record.(type) {
	case perf.Fork:
		if r.PID > 0 {
			t.fork(now, r)
		}
	case perf.Comm:
		if r.PID > 0 {
			t.comm(now, r)
		}
	case perf.Mmap:
		if r.PID > 0 {
			t.mmap(t.Process(r.PID), newMapping(now, r))
		}
	case perf.Exit:
		if p := t.processes[r.PID]; p != nil {
			thread := p.Thread(r.TID)
			if !thread.exited {
				thread.exited = true
				p.live--
				if p.live == 0 {
					p.Ended = now
				}
			}
			t.exits = append(t.exits, exit{now, thread})
		}
	}
}

func (t *Table) fork(now uint64, r perf.Fork) {
	if r.PID != r.TID {
		p := t.Process(r.PID)
		p.name(r.TID, p.Thread(r.ParentTID).Comm)
		return
	}
	if p := t.processes[r.PID]; p != nil && p.read > now {
		return // the snapshot is newer, and its parent may have moved on
	}
	parent := t.processes[r.ParentPID]
	p := t.begin(r.PID)
	p.ParentPID, p.Started = r.ParentPID, now
	if parent == nil {
		p.Exe, p.Stale = sample.UnknownPath, true
		p.name(r.TID, sample.UnknownPath)
		return
	}
	p.Inode, p.lineage, p.traced = parent.Inode, t.ofChild(parent), true
	p.Exe, p.Space, p.Stale = parent.Exe, parent.Space.Freeze(), parent.Stale || now <= t.lossEnd
	p.name(r.TID, parent.Thread(r.ParentTID).Comm)
}

func (t *Table) comm(now uint64, r perf.Comm) {
	p := t.Process(r.PID)
	if r.Exec {
		old := p
		old.Ended = now
		p = t.begin(r.PID)
		p.ParentPID, p.Started = old.ParentPID, old.Started
		p.lineage, p.traced = old.lineage, old.traced
		p.before = old.Space
		p.Loading, p.Stale = true, now <= t.lossEnd
	}
	p.name(r.TID, r.Name)
}

func (t *Table) mmap(p *Process, m Mapping) {
	if m.Backing == FileBacked {
		p.learnProgram(&m)
	}
	p.Space = p.Space.with(m, t.nextVersion())
}

// Retire forgets threads that ended well before now, and processes that have
// none left.
func (t *Table) Retire(now uint64) {
	for len(t.exits) > 0 && t.exits[0].time+linger < now {
		thread := t.exits[0].thread
		t.exits[0].thread = nil
		t.exits = t.exits[1:]
		p := thread.Process
		if p.Gone || p.threads[thread.TID] != thread {
			continue
		}
		if thread.TID != p.PID {
			delete(p.threads, thread.TID)
		}
		if p.live == 0 && (thread.TID == p.PID || len(p.threads) <= 1) {
			t.forget(p)
		}
	}
}

// MarkStale declares that records from now until the given time may be missing.
func (t *Table) MarkStale(until uint64) {
	t.lossEnd = max(t.lossEnd, until)
	for _, p := range t.processes {
		if !p.Exited() {
			p.Stale = true
		}
	}
}

// Sweep forgets the threads and processes that no longer exist and whose EXIT
// was missed. An EXIT that is still on its way is given until the next sweep.
func (t *Table) Sweep(now uint64, exists func(pid, tid int32) bool) {
	for _, p := range t.processes {
		for tid, thread := range p.threads {
			if (!thread.exited || tid != p.PID || p.live == 0) && !exists(p.PID, tid) {
				t.Apply(now, perf.Exit{PID: p.PID, TID: tid})
			}
		}
		if len(p.threads) == 0 && !p.Gone && !exists(p.PID, p.PID) {
			t.forget(p)
		}
	}
}

// Snapshot is a process as /proc showed it.
type Snapshot struct {
	PID, ParentPID int32
	Begun          uint64 // when reading began
	Started        uint64
	Exe            string
	Threads        map[int32]string // names by TID
	Mappings       []perf.Mmap
}

// Restore brings in a snapshot, unless it is from before a loss. All records
// up to its end must have been applied, or else no samples precede its end.
//
// What the snapshot shares with the records keeps its age. The rest counts
// from the end of the last loss, so earlier samples are not named from it.
func (t *Table) Restore(s *Snapshot) {
	if s.Begun <= t.lossEnd {
		return
	}
	p, exe := t.processes[s.PID], s.program()
	if p == nil || p.Exe != exe || p.Started != 0 && s.Started > p.Started+startSlack {
		if p == nil || p.Exe != sample.UnknownPath {
			p = t.begin(s.PID)
		}
		p.Started, p.Exe, p.Since = s.Started, exe, t.lossEnd
	}
	known := p.Space
	p.ParentPID, p.read, p.Stale, p.Loading = s.ParentPID, s.Begun, false, false
	p.Space = &Space{Version: t.nextVersion(), Serial: known.Serial}
	for _, r := range s.Mappings {
		r.PID = s.PID
		if WithoutDeleted(r.Path) == s.Exe {
			p.Inode = r.Inode
		}
		m := newMapping(t.lossEnd, r)
		if old := known.Find(m.Start); old != nil && m.sameCode(old) {
			m.Time, m.File = old.Time, old.File
		}
		t.mmap(p, m)
	}
	for _, m := range known.Mappings {
		if m.Time >= s.Begun {
			t.mmap(p, m)
		}
	}
	for tid, comm := range s.Threads {
		if old := p.threads[tid]; old == nil || old.exited || old.Comm != comm {
			p.name(tid, comm)
		}
	}
}
