package resolve

import (
	"slices"

	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/internal/sample"
)

// tasks turns threads into the batch's tasks.
type tasks struct {
	known   map[taskKey]task
	cgroups *cgroups
}

type taskKey struct {
	thread *process.Thread
	cgroup uint64
}

type task struct {
	id       sample.TaskID
	filtered bool // by Config.Cgroup
}

// taskOf returns s's task in the batch, or false if s must be held for its cgroup.
func (r *Resolver) taskOf(s *pending) (task, bool) {
	key := taskKey{s.Thread, s.Cgroup}
	if t, ok := r.tasks.known[key]; ok && s.identity == certain {
		return t, true
	}
	groups, ok := r.tasks.cgroups.of(s)
	if !ok {
		return task{}, false
	}
	var t task
	if only := r.tasks.cgroups.only; only != "" {
		i := slices.IndexFunc(groups, func(g string) bool { return machine.WithinCgroup(g, only) })
		t.filtered, groups = i < 0, groups[max(i, 0):]
	}
	if !t.filtered {
		t.id = r.batch.Task(r.describe(s, groups))
	}
	if s.identity == certain && !s.Overdue {
		r.tasks.known[key] = t
	}
	return t, true
}

func (r *Resolver) describe(s *pending, groups []string) sample.Task {
	p := s.Thread.Process
	t := sample.Task{
		PID: p.PID, TID: s.Thread.TID, Started: p.Started,
		Comm: s.Thread.Comm, Exe: p.Exe, Idle: s.Thread == r.pseudo.idle,
	}
	if s.identity == unknown || p.Loading {
		t.Exe = sample.UnknownPath
	}
	if s.identity == unknown {
		t.Comm = sample.UnknownPath
	}
	if len(groups) > 0 && s.Thread != r.pseudo.outside {
		t.Cgroup, t.Container = groups[0], machine.ContainerID(groups[0])
	}
	return t
}
