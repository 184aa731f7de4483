package part

import (
	"slices"

	"oprof/internal/sample"
)

// Tasks are stored in two tables. A "program" is a task without its PID, TID and
// start time, which is all that rolling up keeps. A thread adds those three.

type thread struct {
	program  sample.TaskID
	pid, tid int32
	started  uint64
}

const (
	programIdle = iota
	programStrings
	programText
	programWait // absent if no program has one
	programColumns
)

func programsToColumns(programs []sample.Task) []column {
	cols := make([]column, programColumns)
	text := newStringWriter(&cols[programStrings], &cols[programText])
	for _, p := range programs {
		cols[programIdle].bool(p.Idle)
		for _, s := range []string{p.Comm, p.Exe, p.Cgroup, p.Container} {
			text.put(s)
		}
	}
	if slices.ContainsFunc(programs, func(p sample.Task) bool { return p.Wait != sample.Wait{} }) {
		for _, p := range programs {
			cols[programWait].uint(uint64(p.Wait.State))
			cols[programWait].bool(p.Wait.IO)
			cols[programWait].uint(uint64(p.Wait.Call))
		}
	}
	return cols
}

// LoadPrograms fills the start of Tasks. The other tables need it.
func (r *Reader) LoadPrograms() error {
	return r.decode(programsValue, programColumns, func(cols []cursor) bool {
		text := newStringReader(&cols[programStrings], &cols[programText])
		for cols[programIdle].more() && !text.references.bad && len(r.Tasks) < maxRows {
			task := sample.Task{Comm: text.get(), Exe: text.get(), Cgroup: text.get(), Container: text.get()}
			task.Idle = cols[programIdle].uint() != 0
			if c := &cols[programWait]; c.more() {
				task.Wait = sample.Wait{State: sample.WaitState(c.uint()), IO: c.uint() != 0, Call: uint16(c.uint())}
			}
			r.Tasks = append(r.Tasks, task.WithoutIDs())
		}
		r.Programs = len(r.Tasks)
		return true
	})
}

const (
	threadProgram = iota
	threadPID
	threadTID
	threadStarted
	threadColumns
)

func threadsToColumns(threads []thread) []column {
	cols := make([]column, threadColumns)
	var pid, started uint64
	for _, t := range threads {
		cols[threadProgram].uint(uint64(t.program))
		cols[threadPID].delta(&pid, uint64(t.pid))
		cols[threadTID].int(int64(t.tid) - int64(t.pid))
		cols[threadStarted].delta(&started, t.started)
	}
	return cols
}

// LoadThreads appends the threads to Tasks.
func (r *Reader) LoadThreads() error {
	if err := r.loadThreadTable(); err != nil {
		return err
	}
	r.Tasks = append(make([]sample.Task, 0, r.Programs+len(r.threads)), r.Tasks[:r.Programs]...)
	for _, t := range r.threads {
		task := r.Tasks[t.program]
		task.PID, task.TID, task.Started = t.pid, t.tid, t.started
		r.Tasks = append(r.Tasks, task)
	}
	return nil
}

func (r *Reader) loadThreadTable() error {
	if r.threads != nil {
		return nil
	}
	threads := []thread{}
	err := r.decode(threadsValue, threadColumns, func(cols []cursor) bool {
		var pid, started uint64
		for cols[threadProgram].more() && !cols[threadPID].bad {
			program := cols[threadProgram].uint()
			if program >= uint64(r.Programs) || len(threads) == maxRows {
				return false
			}
			t := thread{program: sample.TaskID(program), pid: int32(cols[threadPID].delta(&pid))}
			t.tid, t.started = t.pid+int32(cols[threadTID].int()), cols[threadStarted].delta(&started)
			threads = append(threads, t)
		}
		return true
	})
	if err == nil {
		r.threads = threads
	}
	return err
}
