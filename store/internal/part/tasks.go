package part

import (
	"slices"

	"oprof/internal/sample"
)

// Tasks are stored in two tables. A "program" is a task without its IDs, which is
// all that rolling up keeps. A thread adds the rest.

type thread struct {
	program   sample.TaskID
	pid, tid  int32
	started   uint64
	ancestors sample.Ancestors
	arguments string
}

func newThread(program sample.TaskID, t *sample.Task) thread {
	return thread{program, t.PID, t.TID, t.Started, t.Ancestors, t.Arguments}
}

const (
	programIdle = iota
	programStrings
	programText
	programWait  // absent if no program has one
	programFacts // these three are absent from what the first release wrote
	programFactText
	programUID
	programLabels // absent if no program has any
	programColumns
)

// facts returns the strings of a task that programFacts holds.
func facts(t *sample.Task) [5]*string {
	return [...]*string{&t.Build, &t.Parent, &t.User, &t.ContainerName, &t.Pod}
}

func programsToColumns(programs []sample.Task) []column {
	cols := make([]column, programColumns)
	text := newStringWriter(&cols[programStrings], &cols[programText])
	factText := newStringWriter(&cols[programFacts], &cols[programFactText])
	for _, p := range programs {
		cols[programIdle].bool(p.Idle)
		cols[programUID].uint(uint64(p.UID))
		for _, s := range facts(&p) {
			factText.put(*s)
		}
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
	if slices.ContainsFunc(programs, func(p sample.Task) bool { return p.Labels != "" }) {
		for _, p := range programs {
			cols[programLabels].string(p.Labels)
		}
	}
	return cols
}

// LoadPrograms fills the start of Tasks. The other tables need it.
func (r *Reader) LoadPrograms() error {
	return r.decode(programsValue, programColumns, func(cols []cursor) bool {
		text := newStringReader(&cols[programStrings], &cols[programText])
		factText := newStringReader(&cols[programFacts], &cols[programFactText])
		for cols[programIdle].more() && !text.references.bad && len(r.Tasks) < maxRows {
			task := sample.Task{Comm: text.get(), Exe: text.get(), Cgroup: text.get(), Container: text.get()}
			task.Idle = cols[programIdle].uint() != 0
			if c := &cols[programWait]; c.more() {
				task.Wait = sample.Wait{State: sample.WaitState(c.uint()), IO: c.uint() != 0, Call: uint16(c.uint())}
			}
			if cols[programUID].more() {
				task.UID = uint32(cols[programUID].uint())
				for _, s := range facts(&task) {
					*s = factText.get()
				}
			}
			if cols[programLabels].more() {
				task.Labels = cols[programLabels].string()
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
	threadAncestors // these four are absent from what the first release wrote
	threadAncestorText
	threadArguments
	threadArgumentText
	threadColumns
)

func threadsToColumns(threads []thread) []column {
	cols := make([]column, threadColumns)
	var pid, started uint64
	ancestors := newStringWriter(&cols[threadAncestors], &cols[threadAncestorText])
	arguments := newStringWriter(&cols[threadArguments], &cols[threadArgumentText])
	for _, t := range threads {
		ancestors.put(string(t.ancestors))
		arguments.put(t.arguments)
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
		task.Ancestors, task.Arguments = t.ancestors, t.arguments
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
		ancestors := newStringReader(&cols[threadAncestors], &cols[threadAncestorText])
		arguments := newStringReader(&cols[threadArguments], &cols[threadArgumentText])
		for cols[threadProgram].more() && !cols[threadPID].bad {
			program := cols[threadProgram].uint()
			if program >= uint64(r.Programs) || len(threads) == maxRows {
				return false
			}
			t := thread{program: sample.TaskID(program), pid: int32(cols[threadPID].delta(&pid))}
			t.tid, t.started = t.pid+int32(cols[threadTID].int()), cols[threadStarted].delta(&started)
			if cols[threadAncestors].more() {
				t.ancestors, t.arguments = sample.Ancestors(ancestors.get()), arguments.get()
			}
			threads = append(threads, t)
		}
		return true
	})
	if err == nil {
		r.threads = threads
	}
	return err
}

// HasIDs reports whether any thread is more than its program. It needs LoadThreads.
func (r *Reader) HasIDs() bool {
	without := newThread(0, new(sample.Task{}.WithoutIDs()))
	return slices.ContainsFunc(r.threads, func(t thread) bool {
		t.program = 0
		return t != without
	})
}
