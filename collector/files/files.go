// Package files knows what the mapped files held when they were sampled.
//
// A file is looked at when a sample first touches it: a worker finds the very
// inode that was mapped, identifies its bytes, lets each [Reader] learn from it,
// and hands it to the image cache. It is checked again for each new mapping,
// when inotify reports a write, and every few seconds while it is in use.
package files

import (
	"cmp"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strings"
	"time"
	"unique"

	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/collector/warnings"
)

const (
	// CheckEvery is how often a file in use is checked.
	CheckEvery = uint64(2 * time.Second)
	// trustFor is the age of a check beyond which samples wait for a new one.
	trustFor = 3 * CheckEvery
	// retryAfter is the pause after a transient error.
	retryAfter = uint64(100 * time.Millisecond)
	// offerEvery is how often a file that the image cache has let go is offered again.
	offerEvery = uint64(time.Minute)
	sweepEvery = uint64(30 * time.Second)
	// A file that is run within freshFor of being written may be fleeting, which shows within
	// proofIn if it is removed or rewritten. More such files are then expected for fleetingFor.
	proofIn     = uint64(time.Second) / 2
	fleetingFor = uint64(time.Minute)
	freshFor    = uint64(10 * time.Second)
	unusedLife  = uint64(10 * time.Minute)
	// MaxFiles bounds the files that are tracked. The least recently sampled make way.
	MaxFiles = 1 << 13
)

// Content is the bytes of an ELF file, under whatever paths.
type Content struct {
	Key, BuildID string
	reading      machine.Request
}

// View is what a mapping held at one time.
type View struct {
	// Source is the mapping that gives the code's path and file offsets: the one
	// that was asked about, or the one whose bytes were moved into it.
	Source *process.Mapping
	// Content is nil if the bytes are not known, or are no ELF file.
	Content *Content
	// Anonymous says that the code was made at run time. That includes shared
	// memory that holds no ELF file.
	Anonymous bool
	// Pending says that a better answer is on its way.
	Pending bool
	// Lasting says that later samples get the same view, until [Set.Version] changes.
	Lasting bool

	settled uint64 // see [version]
}

// Doubtful reports whether time t is so soon after a write that only [Set.At] can
// tell whether Content is what ran.
func (v *View) Doubtful(t uint64) bool { return t < v.settled }

// Set holds the files that samples have touched. It belongs to the resolver's goroutine.
type Set struct {
	machine  machine.Machine
	queue    *machine.Queue
	cache    machine.ImageCache
	warnings *warnings.List
	readers  []Reader

	files    map[unique.Handle[process.File]]*file
	vdso     *file
	contents map[string]*Content
	moved    map[*process.Mapping]*movedText // by Mapping.Under
	checking map[*file]bool
	hung     map[uint64]*hungMount // by device

	version, rewrites            uint64
	polled, swept, fleetingUntil uint64
	// applied is the time up to which all records have been applied.
	applied uint64
}

type file struct {
	history
	stamp machine.Stamp
	watch machine.Watch
	// shared says that the file is memory, which a JIT compiler may map twice.
	shared bool
	// missed says that it has once been out of reach after its process had gone.
	missed bool
	// freshUntil is freshFor after it was written.
	freshUntil uint64
	// fleeting says that it was removed or rewritten by then, and so is forgotten early.
	fleeting bool

	check machine.Request
	// through is where the last check looked for the file.
	through machine.Mapped
	// failingSince is when a run of transient errors began, or 0.
	failingSince  uint64
	modifiedAt    uint64 // when inotify last reported a write
	used, offered uint64
}

// New returns an empty set.
func New(m machine.Machine, q *machine.Queue, cache machine.ImageCache, w *warnings.List) *Set {
	return &Set{
		machine: m, queue: q, cache: cache, warnings: w,
		files:    map[unique.Handle[process.File]]*file{},
		vdso:     &file{},
		contents: map[string]*Content{},
		moved:    map[*process.Mapping]*movedText{},
		checking: map[*file]bool{},
		hung:     map[uint64]*hungMount{},
	}
}

// Version changes whenever a lasting view may have become wrong.
func (s *Set) Version() uint64 { return s.version }

// Rewrites counts the times that an ELF file was found with other bytes than before.
func (s *Set) Rewrites() uint64 { return s.rewrites }

// FleetingUntil returns until when programs may be expected to be gone as soon as they end,
// as in builds and tests.
func (s *Set) FleetingUntil() uint64 { return s.fleetingUntil }

func (s *Set) expectFleeting(length uint64) {
	s.fleetingUntil = max(s.fleetingUntil, s.queue.Now()+length)
}

// Touched reports whether some sample has touched m's file.
func (s *Set) Touched(m *process.Mapping) bool {
	return m.Backing == process.Anonymous || s.known(m) != nil
}

// Unchecked reports whether m's file is known, but has not been looked at since it was mapped.
func (s *Set) Unchecked(m *process.Mapping) bool {
	f := s.known(m)
	return f != nil && !f.check.InFlight() && f.check.AsOf() < m.Time
}

// Elusive reports whether m's file has been missed before.
func (s *Set) Elusive(m *process.Mapping) bool {
	f := s.known(m)
	return f != nil && f.missed
}

// At returns what m held when a thread was sampled at time t, and has the file
// checked if that is due.
func (s *Set) At(thread *process.Thread, m *process.Mapping, t uint64) View {
	if m.Under != nil {
		if view, ok := s.movedAt(thread, m, t); ok {
			return view
		}
	}
	if m.Backing == process.Anonymous || isForeignVDSO(m) {
		return View{Source: m, Anonymous: m.Backing == process.Anonymous, Lasting: true}
	}
	f := s.known(m)
	if f == nil {
		f = s.add(m)
	}
	now := s.queue.Now()
	f.used = now
	owner := thread.Process
	wanted := s.wanted(f.current.content)
	outdated := f.outdated(owner, m, t) || wanted && f.check.AsOf() < t

	due := outdated || f.check.AsOf()+CheckEvery < t
	if f == s.vdso {
		due = outdated || f.offered+offerEvery < now
	}
	if f.failingSince != 0 {
		due = f.check.AsOf()+retryAfter <= now
	}
	if due && !f.check.InFlight() {
		s.startCheck(f, machine.Mapped{Mapping: *m, PID: owner.PID, TID: thread.TID, ParentPID: owner.ParentPID}, wanted)
	}

	view := f.view(m, t)
	retrying := f.failingSince != 0 && now-f.failingSince < machine.Timeout && view.Content == nil
	view.Pending = outdated && s.queue.Pending(&f.check) || retrying
	if view.Doubtful(t) {
		s.settle(&view, owner, m)
	}
	return view
}

// settle decides whether the write that gave a view its content may have followed the
// sample. It cannot if m is of a program that was still running once the content was
// certainly there, since the kernel lets nobody write to a running program.
func (s *Set) settle(view *View, owner *process.Process, m *process.Mapping) {
	switch {
	case m.File.Value().Inode != owner.Inode, owner.Ended != 0 && owner.Ended < view.settled:
		view.Content, view.Lasting = nil, false
	case owner.Ended == 0 && s.applied < view.settled:
		view.Pending = true
	}
}

// Peek is [Set.At] for a file that samples have touched already. It starts nothing.
func (s *Set) Peek(m *process.Mapping, t uint64) View {
	if m.Under != nil {
		switch moved := s.moved[m.Under]; {
		case moved == nil || moved.compare.AsOf() == 0:
			return View{Source: m}
		case moved.content != nil:
			return View{Source: m.Under, Content: moved.content}
		}
	}
	if m.Backing == process.Anonymous {
		return View{Source: m, Anonymous: true}
	}
	if f := s.known(m); f != nil && !isForeignVDSO(m) {
		return f.view(m, t)
	}
	return View{Source: m}
}

// LoadVDSO has the vDSO read before any sample needs it.
func (s *Set) LoadVDSO() {
	if s.vdso.check.AsOf() == 0 && !s.vdso.check.InFlight() {
		s.startCheck(s.vdso, machine.Mapped{Mapping: process.Mapping{Backing: process.VDSO}}, true)
	}
}

// isForeignVDSO reports whether m is the vDSO of another word size than the
// collector's, whose bytes are not known.
func isForeignVDSO(m *process.Mapping) bool {
	return m.Backing == process.VDSO && (m.Start > math.MaxUint32) != (bits.UintSize == 64)
}

func (s *Set) known(m *process.Mapping) *file {
	if m.Backing == process.VDSO {
		return s.vdso
	}
	return s.files[m.File]
}

func (s *Set) add(m *process.Mapping) *file {
	if len(s.files) >= MaxFiles {
		byUse := slices.SortedFunc(maps.Values(s.files), func(a, b *file) int { return cmp.Compare(a.used, b.used) })
		s.forget(byUse[:MaxFiles/8])
	}
	f := &file{shared: strings.HasPrefix(m.Path(), "/memfd:") || strings.HasPrefix(m.Path(), "/dev/shm/")}
	s.files[m.File] = f
	return f
}

func (f *file) view(m *process.Mapping, t uint64) View {
	held, lasting := f.at(m.Time, t)
	v := View{Source: m, Content: held.content, Lasting: lasting, settled: held.settled}
	// Until it has been read, shared memory may yet turn out to be an ELF file.
	v.Anonymous = f.shared && f.current.content == nil && f.check.AsOf() != 0
	return v
}

// outdated reports whether a sample must wait for another check.
func (f *file) outdated(owner *process.Process, m *process.Mapping, t uint64) bool {
	checked := f.check.AsOf()
	switch {
	case checked == 0:
		return true
	case f.current.confirmed == forever: // the vDSO
		return false
	case checked < m.Time, checked < f.modifiedAt, checked+trustFor < t:
		return true
	case f.current.confirmed == checked || t <= checked:
		return false
	}
	// The last check could not read the file. It may be in this process's reach,
	// or the error may have passed.
	return f.through.PID != owner.PID && !owner.Exited() || f.current.content == nil && checked+CheckEvery < t
}

// Advance does what is due before a round of records is read.
func (s *Set) Advance() {
	now := s.queue.Now()
	if modified, ended := s.machine.Modified(); len(modified)+len(ended) > 0 {
		for _, f := range s.files {
			if now < f.freshUntil && slices.Contains(ended, f.watch) {
				f.fleeting = true
				s.expectFleeting(fleetingFor)
			}
			if slices.Contains(modified, f.watch) {
				f.modified(s.polled)
				f.watch, f.modifiedAt = 0, now
				s.version++
			}
		}
	}
	s.applied, s.polled = s.polled, now
	s.reportHungMounts()

	if now >= s.swept+sweepEvery || now < s.fleetingUntil && now >= s.swept+CheckEvery {
		s.swept = now
		var unused []*file
		for _, f := range s.files {
			if f.used+unusedLife < now || s.gone(f, now) {
				unused = append(unused, f)
			}
		}
		maps.DeleteFunc(s.moved, func(_ *process.Mapping, m *movedText) bool { return m.used+unusedLife < now })
		s.forget(unused)
	}
}

// gone reports whether a fleeting file's process has ended, and no sample of it can still be held.
func (s *Set) gone(f *file, now uint64) bool {
	return f.fleeting && f.used+machine.Timeout < now && !s.machine.Exists(f.through.PID, f.through.PID)
}

// forget drops files, and then the watches and contents that no other file has.
func (s *Set) forget(files []*file) {
	dropped := map[*file]bool{}
	watches := map[machine.Watch]bool{}
	for _, f := range files {
		dropped[f] = !f.check.InFlight()
		watches[f.watch] = true
	}
	maps.DeleteFunc(s.files, func(_ unique.Handle[process.File], f *file) bool { return dropped[f] })

	inUse := map[*Content]bool{s.vdso.current.content: true}
	for _, f := range s.files {
		delete(watches, f.watch)
		inUse[f.current.content], inUse[f.previous.content] = true, true
	}
	for _, m := range s.moved {
		inUse[m.content] = true
	}
	for w := range watches {
		if w != 0 {
			s.machine.Unwatch(w)
		}
	}
	for key, c := range s.contents {
		if !inUse[c] && !c.reading.InFlight() {
			delete(s.contents, key)
			for _, r := range s.readers {
				r.Forget(c)
			}
		}
	}
}
