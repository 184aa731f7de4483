package resolve

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"oprof/collector/code"
	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/collector/record"
	"oprof/internal/sample"
)

const (
	// maxNames bounds the users, and the containers, whose names are remembered.
	maxNames = 1 << 12
	// nameLife is how long a name is cached, and missingNameLife the lack of one.
	// The latter doubles with each try: a runtime writes some files after a container starts.
	nameLife        = uint64(10 * time.Minute)
	missingNameLife = uint64(5 * time.Second)
)

// facts finds what side-band records do not tell of a process: its user, its
// build, its arguments and its container's names. Each is asked for once, when
// the process is first sampled, and that sample is held for the answer.
type facts struct {
	env        *code.Env
	arguments  bool
	processes  map[*process.Process]*processFacts
	users      names[uint32, string]
	containers names[string, machine.Container]
}

type processFacts struct {
	build string

	owner        record.Owner
	sampledOwner bool // owner came with a sample, so /proc need not be read
	ownerRequest machine.Request

	arguments        string
	argumentsRequest machine.Request
}

func newFacts(env *code.Env, arguments bool) *facts {
	return &facts{
		env: env, arguments: arguments, processes: map[*process.Process]*processFacts{},
		users: names[uint32, string]{}, containers: names[string, machine.Container]{},
	}
}

func (f *facts) of(p *process.Process) *processFacts {
	known := f.processes[p]
	if known == nil {
		known = &processFacts{}
		f.processes[p] = known
	}
	return known
}

// fill completes s's task, or returns false if s must be held. It asks for all
// that is missing at once, as the process may be about to end.
func (f *facts) fill(t *sample.Task, s *pending, mayReadProgram bool) bool {
	known := f.of(s.Thread.Process)
	ok := f.fillUser(t, s, known)
	if t.Container != "" {
		// A rootless runtime keeps its files in a home folder, which may hang.
		find, cgroup := f.env.Machine.Container, t.Cgroup
		container, found := f.containers.get(f.env, s, cgroup, machine.Lane{PID: t.PID}, find)
		t.ContainerName, t.Pod, ok = container.Name, container.Pod, ok && found
	}
	if s.identity != certain || t.Exe == "" || t.Exe == sample.UnknownPath {
		return ok
	}
	ok = f.findBuild(s, known, mayReadProgram) && ok
	if f.arguments && known.arguments == "" {
		ok = f.findArguments(s, known) && ok
	}
	t.Build, t.Arguments = known.build, known.arguments
	return ok
}

func (f *facts) fillUser(t *sample.Task, s *pending, known *processFacts) bool {
	if s.Owner.Known {
		known.owner, known.sampledOwner = s.Owner, true
	}
	if asOf := known.ownerRequest.AsOf(); !known.sampledOwner && s.identity == certain {
		if asOf == 0 || asOf+procCgroupsLife < s.Time {
			f.readOwner(t, known)
		}
		if asOf == 0 && f.env.Awaits(&s.Sample, &known.ownerRequest) {
			return false
		}
	}
	if !known.owner.Known {
		return true
	}
	name, ok := f.users.get(f.env, s, known.owner.UID, machine.Lane{}, f.env.Machine.UserName)
	t.UID, t.User = known.owner.UID, cmp.Or(name, strconv.FormatUint(uint64(known.owner.UID), 10))
	return ok
}

// readOwner has the user read from /proc. A process that ends before the first
// reading is taken to have had the user of its nearest living ancestor.
func (f *facts) readOwner(t *sample.Task, into *processFacts) {
	var pids []int32
	if into.ownerRequest.AsOf() == 0 {
		for pid := range t.Ancestors.All() {
			pids = append(pids, pid)
		}
	}
	pids = append(pids, t.PID)
	m, before := f.env.Machine, into.owner
	read := func() record.Owner {
		for _, pid := range slices.Backward(pids) {
			if uid, err := m.UID(pid); err == nil {
				return record.Owner{UID: uid, Known: true}
			}
		}
		return before
	}
	machine.Ask(f.env.Queue, &into.ownerRequest, machine.Lane{}, read, func(owner record.Owner) {
		if !into.sampledOwner {
			into.owner = owner
		}
	})
}

// findBuild identifies the program's file, which a stack that is whole needs anyway.
func (f *facts) findBuild(s *pending, into *processFacts, mayRead bool) bool {
	if into.build != "" {
		return true
	}
	p := s.Thread.Process
	for i := range p.Space.Mappings {
		m := &p.Space.Mappings[i]
		if m.Path() != p.Exe && (m.Under == nil || m.Under.Path() != p.Exe) {
			continue
		}
		at := max(s.Time, m.Time) // a sample in exec precedes the mapping
		view := f.env.Files.Peek(m, at)
		if mayRead || view.Doubtful(at) {
			view = f.env.Files.At(s.Thread, m, at)
		}
		if view.Pending && !s.Overdue {
			return false
		}
		if view.Content != nil {
			into.build = (&sample.Image{Key: view.Content.Key, BuildID: view.Content.BuildID}).Build()
		}
		break
	}
	return true
}

func (f *facts) findArguments(s *pending, into *processFacts) bool {
	// A command line is empty until exec has finished, so one that was read before the sample may be too early.
	if asOf := into.argumentsRequest.AsOf(); asOf < s.Time {
		f.readArguments(s.Thread.Process, into)
	}
	return !f.env.Awaits(&s.Sample, &into.argumentsRequest)
}

// prefetch reads the arguments of a process that has just begun, which may end before its samples are read.
func (f *facts) prefetch(p *process.Process) {
	if f.arguments && f.of(p).arguments == "" {
		f.readArguments(p, f.of(p))
	}
}

func (f *facts) readArguments(p *process.Process, into *processFacts) {
	if p.Exited() {
		return
	}
	m, pid := f.env.Machine, p.PID
	read := func() string { return m.Arguments(pid) }
	machine.Ask(f.env.Queue, &into.argumentsRequest, machine.Lane{PID: pid}, read, func(arguments string) {
		if !p.Replaced { // or else they may be those of the next program with this PID
			into.arguments = arguments
		}
	})
}

// names caches what the machine calls things. The zero value of V is no name.
type names[K, V comparable] map[K]*name[V]

type name[V any] struct {
	value   V
	request machine.Request
	life    uint64
}

// get returns key's name, or false if s must be held for the first answer.
func (n names[K, V]) get(env *code.Env, s *pending, key K, lane machine.Lane, find func(K) V) (V, bool) {
	entry := n[key]
	if entry == nil {
		if len(n) >= maxNames {
			clear(n)
		}
		entry = &name[V]{}
		n[key] = entry
	}
	asOf := entry.request.AsOf()
	if asOf == 0 || asOf+entry.life < s.Time {
		machine.Ask(env.Queue, &entry.request, lane, func() V { return find(key) }, func(value V) {
			var none V
			if value == none {
				entry.life = min(max(2*entry.life, missingNameLife), nameLife)
			} else {
				entry.value, entry.life = value, nameLife
			}
		})
	}
	return entry.value, asOf != 0 || !env.Awaits(&s.Sample, &entry.request)
}
