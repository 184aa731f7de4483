// Package process knows which program and mappings each thread had at the
// time of the record last applied. A [Table] is a pure function of records and
// snapshots; only [Read] and [List] look at the machine.
//
// Times are CLOCK_MONOTONIC nanoseconds.
package process

import (
	"path"
	"strings"
	"time"

	"oprof/collector/perf"
	"oprof/internal/sample"
)

// linger is how long a thread is remembered after its EXIT record, which
// precedes its last samples.
const linger = uint64(250 * time.Millisecond)

// Program is one process between one exec and the next.
type Program struct {
	PID, ParentPID int32
	Started        uint64 // when the process was created; 0 if unknown
	Exe            string // empty for a kernel thread, and while Loading
	Space          *Space
	JITDump        *Mapping // where the process mapped its jitdump file, if it did

	// Loading is set from exec until the program's file is mapped.
	Loading bool
	// Doubtful says that records about the process may have been missed. A
	// snapshot or an exec ends the doubt.
	Doubtful bool
	// Since is the time from which the process is known to run Exe.
	Since uint64
	// Gone says that the table has forgotten the program.
	Gone bool
	// Notes is for the table's user.
	Notes any

	threads map[int32]*Thread
	live    int    // threads without an EXIT
	read    uint64 // when its last snapshot was begun
}

// Thread is a thread under one name. A new name makes a new Thread, so one
// can be kept to describe a past sample.
type Thread struct {
	Program *Program
	TID     int32
	Comm    string
	exited  bool
}

// Exited reports whether all the program's threads have ended.
func (p *Program) Exited() bool { return p.Gone || p.live == 0 && !p.Doubtful }

// Thread returns the program's thread tid. One that was never announced takes
// the name of the main thread.
func (p *Program) Thread(tid int32) *Thread {
	if t := p.threads[tid]; t != nil {
		return t
	}
	t := &Thread{Program: p, TID: tid, Comm: sample.UnknownPath, exited: true}
	if leader := p.threads[p.PID]; leader != nil {
		t.Comm = leader.Comm
	}
	p.threads[tid] = t
	return t
}

// name makes tid a live thread called comm.
func (p *Program) name(tid int32, comm string) {
	if old := p.threads[tid]; old == nil || old.exited {
		p.live++
	}
	p.threads[tid] = &Thread{Program: p, TID: tid, Comm: comm}
}

// Table holds the machine's processes.
type Table struct {
	// OnGone, if set, is told of each program that the table forgets.
	OnGone func(*Program)

	programs map[int32]*Program
	exits    []exit // oldest first
	stamp    uint64
	lossEnd  uint64 // records up to this time may be missing
}

type exit struct {
	time   uint64
	thread *Thread
}

// NewTable returns a table that knows no process.
func NewTable() *Table { return &Table{programs: map[int32]*Program{}} }

// Len returns the number of processes held.
func (t *Table) Len() int { return len(t.programs) }

func (t *Table) nextStamp() uint64 {
	t.stamp++
	return t.stamp
}

// begin puts a new program with no threads or mappings in the place of pid's.
func (t *Table) begin(pid int32) *Program {
	if old := t.programs[pid]; old != nil {
		t.forget(old)
	}
	p := &Program{PID: pid, Space: &Space{Stamp: t.nextStamp()}, threads: map[int32]*Thread{}}
	t.programs[pid] = p
	return p
}

func (t *Table) forget(p *Program) {
	delete(t.programs, p.PID)
	p.Gone = true
	if t.OnGone != nil {
		t.OnGone(p)
	}
}

// Program returns what pid runs. For an unknown PID that is a doubtful program.
func (t *Table) Program(pid int32) *Program {
	p := t.programs[pid]
	if p == nil {
		p = t.begin(pid)
		p.Exe, p.Doubtful = sample.UnknownPath, true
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
			t.mmap(t.Program(r.PID), newMapping(now, r))
		}
	case perf.Exit:
		if p := t.programs[r.PID]; p != nil {
			thread := p.Thread(r.TID)
			if !thread.exited {
				thread.exited = true
				p.live--
			}
			t.exits = append(t.exits, exit{now, thread})
		}
	}
}

func (t *Table) fork(now uint64, r perf.Fork) {
	if r.PID != r.TID {
		p := t.Program(r.PID)
		p.name(r.TID, p.Thread(r.ParentTID).Comm)
		return
	}
	if p := t.programs[r.PID]; p != nil && p.read > now {
		return // the snapshot is newer, and its parent may have moved on
	}
	parent := t.programs[r.ParentPID]
	p := t.begin(r.PID)
	p.ParentPID, p.Started = r.ParentPID, now
	if parent == nil {
		p.Exe, p.Doubtful = sample.UnknownPath, true
		p.name(r.TID, sample.UnknownPath)
		return
	}
	p.Exe, p.Space, p.Doubtful = parent.Exe, parent.Space.Freeze(), parent.Doubtful || now <= t.lossEnd
	p.name(r.TID, parent.Thread(r.ParentTID).Comm)
}

func (t *Table) comm(now uint64, r perf.Comm) {
	p := t.Program(r.PID)
	if r.Exec {
		old := p
		p = t.begin(r.PID)
		p.ParentPID, p.Started = old.ParentPID, old.Started
		p.Loading, p.Doubtful = true, now <= t.lossEnd
	}
	p.name(r.TID, r.Name)
}

func (t *Table) mmap(p *Program, m Mapping) {
	if m.Backing == FileBacked {
		file := m.File.Value().Path
		if p.Loading { // the kernel maps the program before its interpreter
			p.Exe, p.Loading = file, false
		}
		if strings.HasSuffix(file, ".dump") && strings.HasPrefix(path.Base(file), "jit-") {
			dump := m
			p.JITDump = &dump
		}
	}
	p.Space = p.Space.with(m, t.nextStamp())
}

// Retire forgets threads that ended well before now, and processes that have
// none left.
func (t *Table) Retire(now uint64) {
	for len(t.exits) > 0 && t.exits[0].time+linger < now {
		thread := t.exits[0].thread
		t.exits[0].thread = nil
		t.exits = t.exits[1:]
		p := thread.Program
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

// Doubt declares that records from now until the given time may be missing.
func (t *Table) Doubt(until uint64) {
	t.lossEnd = max(t.lossEnd, until)
	for _, p := range t.programs {
		if !p.Exited() {
			p.Doubtful = true
		}
	}
}

// Sweep forgets the threads and processes that no longer exist and whose EXIT
// was missed. An EXIT that is still on its way is given until the next sweep.
func (t *Table) Sweep(now uint64, exists func(pid, tid int32) bool) {
	for _, p := range t.programs {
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

// Restore brings in a snapshot, unless it is from before a loss. All records
// up to its end must have been applied, or else no samples precede its end.
//
// What the snapshot shares with the records keeps its age. The rest counts
// from the end of the last loss, so earlier samples are not named from it.
func (t *Table) Restore(s *Snapshot) {
	// /proc gives the start in ticks, taken a little before the FORK record.
	const startSlack = uint64(20 * time.Millisecond)
	if s.Begun <= t.lossEnd {
		return
	}
	p := t.programs[s.PID]
	if p == nil || p.Exe != s.Exe || p.Started != 0 && s.Started > p.Started+startSlack {
		if p == nil || p.Exe != sample.UnknownPath {
			p = t.begin(s.PID)
		}
		p.Started, p.Exe, p.Since = s.Started, s.Exe, t.lossEnd
	}
	known := p.Space
	p.ParentPID, p.read, p.Doubtful, p.Loading = s.ParentPID, s.Begun, false, false
	p.Space = &Space{Stamp: t.nextStamp(), Serial: known.Serial}
	for _, r := range s.Mappings {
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
