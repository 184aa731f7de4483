package collector

import (
	"fmt"
	"slices"

	"oprof/collector/internal/cgroup"
	"oprof/collector/internal/process"
	"oprof/collector/perf"
	"oprof/internal/sample"
)

type taskKey struct {
	thread *process.Thread
	cgroup uint64
}

type task struct {
	id       sample.TaskID
	filtered bool
}

func (p *pipeline) threadOf(pid, tid int32) *process.Thread {
	switch {
	case pid < 0: // already reaped, on its last way through the scheduler
		return p.exiting
	case pid == 0 && p.namespaced:
		return p.nobody
	case pid == 0:
		return p.idle
	}
	if tid < 0 {
		tid = pid
	}
	return p.processes.Program(pid).Thread(tid)
}

// taskOf returns o's task in the batch, or false if o must wait for its cgroup.
func (p *pipeline) taskOf(o *observation) (task, bool) {
	key := taskKey{o.thread, o.cgroup}
	if t, ok := p.tasks[key]; ok && !o.unknown {
		return t, true
	}
	groups, ok := p.cgroupsOf(o)
	if !ok {
		return task{}, false
	}
	var t task
	if p.cgroups.only != "" {
		i := slices.IndexFunc(groups, func(g string) bool { return cgroup.Within(g, p.cgroups.only) })
		t.filtered, groups = i < 0, groups[max(i, 0):]
	}
	if !t.filtered {
		program := o.thread.Program
		described := sample.Task{
			PID: program.PID, TID: o.thread.TID, Started: program.Started,
			Comm: o.thread.Comm, Exe: program.Exe, Idle: o.thread == p.idle,
		}
		if o.unknown || program.Loading {
			described.Exe = sample.UnknownPath
		}
		if o.unknown {
			described.Comm = sample.UnknownPath
		}
		if len(groups) > 0 && o.thread != p.nobody {
			described.Cgroup, described.Container = groups[0], cgroup.Container(groups[0])
		}
		t.id = p.tally.Task(described)
	}
	if !o.unknown && !o.urgent {
		p.tasks[key] = t
	}
	return t, true
}

// cgroups knows the paths of the cgroup IDs in samples.
type cgroups struct {
	mounts    cgroup.Mounts
	only      string // --cgroup
	inSamples bool
	paths     map[uint64]string
	// unlisted holds the IDs that a listing did not find, and so never will.
	unlisted map[uint64]bool
	listing  inquiry
}

// placementLife is how long a placement is believed. Reading one is dear, and
// processes seldom move but just before an exec, which makes a new one.
// A quiet collector reads one every four wake-ups and checks files every two,
// so that both share a worker's start.
const placementLife = 3 * recheckEvery

// placement is a process's cgroups according to /proc, for when its samples
// do not tell.
type placement struct {
	inquiry
	groups []string
}

func (c *cgroups) init(only string) (err error) {
	c.paths, c.unlisted = map[uint64]string{}, map[uint64]bool{}
	c.mounts, err = cgroup.FindMounts()
	if cgroup.Clean(only) == "" {
		return nil // without mounts, /proc still tells
	}
	if err != nil {
		return fmt.Errorf("finding the cgroup file systems: %w", err)
	}
	c.only, err = c.mounts.Resolve(only)
	return err
}

func (c *cgroups) created(r perf.Cgroup) {
	if len(c.paths) >= 2*cgroup.MaxKnown {
		clear(c.paths) // the kernel does not announce removals; a listing restores the living
	}
	c.paths[r.ID] = cgroup.Clean(r.Path)
}

// cgroupsOf returns o's cgroups other than root ones, the most telling first.
func (p *pipeline) cgroupsOf(o *observation) (groups []string, ok bool) {
	c := &p.cgroups
	path, known := c.paths[o.cgroup]
	if c.inSamples && !known && !c.unlisted[o.cgroup] {
		if c.listing.answered == 0 || c.listing.answered+recheckEvery < o.time {
			mounts, wanted := c.mounts, o.cgroup
			p.ask(&c.listing, func() func() {
				listed := mounts.Paths()
				return func() {
					for id, path := range listed {
						c.created(perf.Cgroup{ID: id, Path: path})
					}
					if len(c.unlisted) >= cgroup.MaxKnown {
						clear(c.unlisted)
					}
					_, found := listed[wanted]
					c.unlisted[wanted] = !found
				}
			})
		}
		if p.waits(o, &c.listing) {
			return nil, false
		}
	}
	if path != "" {
		groups = []string{path}
	}
	program := o.thread.Program
	if program.PID <= 0 || known && (!c.mounts.Split || path != "" && c.only == "") {
		return groups, true
	}

	place := &notesOf(program).placement
	if place.answered == 0 || place.answered+placementLife < o.time {
		tid, parent, first := o.thread.TID, program.ParentPID, place.answered == 0
		p.ask(&place.inquiry, func() func() {
			found, err := cgroup.OfThread(tid)
			if err != nil && first {
				found, err = cgroup.OfThread(parent) // a short process stays where it was born
			}
			return func() {
				if err == nil && !slices.Equal(found, place.groups) {
					place.groups = found
					if !first {
						clear(p.tasks)
					}
				}
			}
		})
	}
	if place.answered == 0 && p.waits(o, &place.inquiry) {
		return nil, false
	}
	return append(groups, place.groups...), true
}
