package resolve

import (
	"maps"

	"oprof/collector/code"
	"oprof/collector/files"
	"oprof/collector/machine"
	"oprof/collector/process"
)

// procCgroupsLife is how long a process's cgroups from /proc are cached. Reading
// them is costly, and processes seldom move but just before an exec, after which
// they are read anew. As a multiple of the files' interval, it lets both checks
// share a worker's start.
const procCgroupsLife = 3 * files.CheckEvery

// cgroups finds the cgroups of samples: from the ID in each, or where that says
// too little, from /proc/PID/cgroup.
type cgroups struct {
	env   *code.Env
	only  string // Config.Cgroup
	ids   bool   // samples carry an ID
	split bool   // see machine.Facts

	paths map[uint64]string
	// unlisted holds the IDs that a listing did not find, and so never will.
	unlisted  map[uint64]bool
	listing   machine.Request
	ofProcess map[*process.Process]*procCgroups
	// ofChildren is shared by the processes that ended unread, by their parent's PID.
	ofChildren map[int32]*procCgroups
}

type procCgroups struct {
	request machine.Request
	groups  []string
}

func newCgroups(env *code.Env, ids bool, only string) *cgroups {
	return &cgroups{
		env: env, only: only, ids: ids, split: env.Machine.Facts().SplitCgroups,
		paths: map[uint64]string{}, unlisted: map[uint64]bool{}, ofProcess: map[*process.Process]*procCgroups{},
		ofChildren: map[int32]*procCgroups{},
	}
}

func (c *cgroups) learn(id uint64, path string) {
	if len(c.paths) >= 2*machine.MaxCgroups {
		clear(c.paths) // the kernel does not announce removals; a listing restores the living
	}
	c.paths[id] = machine.CleanCgroup(path)
}

// of returns s's cgroups other than root ones, the most telling first, or false
// if s must be held.
func (c *cgroups) of(s *pending) (groups []string, ok bool) {
	path, known := c.paths[s.Cgroup]
	if c.ids && !known && !c.unlisted[s.Cgroup] {
		if asOf := c.listing.AsOf(); asOf == 0 || asOf+files.CheckEvery < s.Time {
			c.list(s.Cgroup)
		}
		if c.env.Awaits(&s.Sample, &c.listing) {
			return nil, false
		}
	}
	if path != "" {
		groups = []string{path}
	}
	p := s.Thread.Process
	if p.PID <= 0 || known && (!c.split || path != "" && c.only == "") {
		return groups, true
	}

	fromProc := c.ofProcess[p]
	if fromProc == nil {
		if s.heldSince == 0 && !s.Overdue {
			return nil, false // the end of the round will show whether the process still lives
		}
		fromProc = &procCgroups{}
		if p.Exited() {
			fromProc = c.sharedByChildren(p.ParentPID)
		}
		c.ofProcess[p] = fromProc
	}
	asOf := fromProc.request.AsOf()
	if asOf == 0 || asOf+procCgroupsLife < s.Time {
		c.readProc(fromProc, s.Thread)
	}
	if asOf == 0 && c.env.Awaits(&s.Sample, &fromProc.request) {
		return nil, false
	}
	return append(groups, fromProc.groups...), true
}

// sharedByChildren returns where the ended children of a process were. An old answer is asked
// for anew, but stands if the parent has ended too.
func (c *cgroups) sharedByChildren(parent int32) *procCgroups {
	shared := c.ofChildren[parent]
	switch {
	case shared == nil:
		shared = &procCgroups{}
	case shared.olderThan(files.CheckEvery, c.env.Queue.Now()):
		shared = &procCgroups{groups: shared.groups}
	}
	c.ofChildren[parent] = shared
	return shared
}

func (p *procCgroups) olderThan(age, now uint64) bool {
	return p.request.AsOf() != 0 && p.request.AsOf()+age < now
}

func (c *cgroups) forgetOld(now uint64) {
	maps.DeleteFunc(c.ofChildren, func(_ int32, shared *procCgroups) bool { return shared.olderThan(procCgroupsLife, now) })
}

// list has all cgroups listed, in search of one.
func (c *cgroups) list(wanted uint64) {
	machine.Ask(c.env.Queue, &c.listing, machine.Lane{}, c.env.Machine.CgroupPaths, func(listed map[uint64]string) {
		for id, path := range listed {
			c.learn(id, path)
		}
		if len(c.unlisted) >= machine.MaxCgroups {
			clear(c.unlisted)
		}
		_, found := listed[wanted]
		c.unlisted[wanted] = !found
	})
}

func (c *cgroups) readProc(into *procCgroups, thread *process.Thread) {
	m, tid, parent := c.env.Machine, thread.TID, thread.Process.ParentPID
	if thread.Process.Exited() && into.request.AsOf() == 0 {
		tid = parent
	}
	first, before := into.request.AsOf() == 0, into.groups
	read := func() []string {
		groups, err := m.CgroupsOf(tid)
		if err != nil && first {
			groups, err = m.CgroupsOf(parent) // a short process stays where it was born
		}
		if err != nil {
			return before
		}
		return groups
	}
	machine.Ask(c.env.Queue, &into.request, machine.Lane{}, read, func(groups []string) { into.groups = groups })
}
