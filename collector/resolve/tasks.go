package resolve

import (
	"slices"

	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/collector/record"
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
	owner  record.Owner
}

type task struct {
	id       sample.TaskID
	filtered bool // by Config.Cgroup
	// awaited says that the sample must be held for facts of its process. Its stack
	// is worked on meanwhile, so that the requests of both run side by side.
	awaited bool
}

// taskOf returns s's task in the batch, or false if s must be held for its cgroup.
func (r *Resolver) taskOf(s *pending) (task, bool) {
	key := taskKey{s.Thread, s.Cgroup, s.Owner}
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
		described, ok := r.describe(s, groups)
		if !ok {
			return task{awaited: true}, true
		}
		t.id = r.batch.Task(described)
	}
	if s.identity == certain && !s.Overdue {
		r.tasks.known[key] = t
	}
	return t, true
}

func (r *Resolver) describe(s *pending, groups []string) (sample.Task, bool) {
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
	if p.PID <= 0 {
		return t, true
	}
	if s.identity == certain {
		lineage := r.processes.Lineage(p)
		t.Ancestors, t.Parent = lineage.Ancestors, lineage.Parent
	}
	// Under --image, no program is read and copied for its build alone.
	return t, r.facts.fill(&t, s, r.images == nil || r.images[p.Exe])
}
