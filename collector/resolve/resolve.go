// Package resolve turns records into batches: it follows processes, gives each
// sample its thread and its stack of frames, and counts them by the second.
//
// A [Resolver] does no I/O and reads no clock. It is fed one record at a time,
// and what it needs from the machine leaves as jobs and comes back as records.
// A sample that needs such an answer is held until it comes, or for at most
// [machine.Timeout].
package resolve

import (
	"cmp"
	"slices"
	"time"

	"oprof/collector/code"
	"oprof/collector/files"
	"oprof/collector/machine"
	"oprof/collector/perf"
	"oprof/collector/process"
	"oprof/collector/record"
	"oprof/collector/unwind"
	"oprof/collector/warnings"
	"oprof/internal/sample"
)

const (
	// newCodeFor is how long after a mapping its first samples are expected.
	newCodeFor = uint64(500 * time.Millisecond)
	// fleetingFor is how long a process must live for ordinary rounds to find its files.
	fleetingFor = uint64(150 * time.Millisecond)
	// containerStartsIn is how long after its cgroup was made a container is expected to run its program.
	containerStartsIn = uint64(3 * time.Second)
	// sweepEvery is how often the process table is rid of threads whose
	// PERF_RECORD_EXIT was lost.
	sweepEvery = uint64(30 * time.Second)
)

// Config says what a resolver works with.
type Config struct {
	Machine  machine.Machine
	Cache    machine.ImageCache
	Warnings *warnings.List
	code.Unwinding
	// Kinds makes the kinds of code, in the order in which they are offered a
	// frame. One must be a [code.Unwinder] and one a [code.Inspector].
	Kinds []func(*code.Env) code.Kind

	Events []sample.Event
	// CgroupIDs says that samples carry PERF_SAMPLE_CGROUP.
	CgroupIDs bool
	// Cgroup, unless empty, keeps only the samples in or below that cgroup.
	Cgroup string
	// Images, unless empty, keeps only the samples of those programs or in those images.
	Images []string
	// Arguments has command lines recorded.
	Arguments bool
}

// Resolver turns records into batches. One goroutine at a time may use it.
type Resolver struct {
	env          *code.Env
	queue        *machine.Queue
	kinds        []code.Kind
	unwinder     code.Unwinder
	inspector    code.Inspector
	interpreters []code.Interpreter
	images       map[string]bool // nil for all

	processes *process.Table
	pseudo    pseudoThreads
	snapshots snapshots
	gone      []*process.Process // still to be detached
	// mapping holds the processes that have lately mapped a file.
	mapping   map[*process.Process]lateMapping
	nextSweep uint64
	// containerStartsBy is when the latest container should have run its program.
	containerStartsBy uint64

	batch  *batch
	tasks  tasks
	facts  *facts
	stacks stacks
	held   held
	waits  waits
	// current is the sample being read, kept here so that it needs no allocation.
	current pending
}

type lateMapping struct {
	time uint64
	// fleeting is the last mapping whose file may not outlast the process: its
	// program, or one with no name.
	fleeting process.Mapping
}

// New returns a resolver that knows no process.
func New(cfg Config) *Resolver {
	queue := &machine.Queue{}
	env := &code.Env{
		Machine: cfg.Machine, Queue: queue, Cache: cfg.Cache, Warnings: cfg.Warnings, Unwinding: cfg.Unwinding,
		Files:     files.New(cfg.Machine, queue, cfg.Cache, cfg.Warnings),
		Anonymous: func(*process.Thread, *process.Mapping) unwind.CodeKind { return unwind.Anonymous },
	}
	r := &Resolver{
		env: env, queue: queue,
		processes: process.NewTable(),
		pseudo:    newPseudoThreads(cfg.Machine.Facts().PIDNamespace),
		snapshots: snapshots{requests: map[*process.Process]*machine.Request{}},
		mapping:   map[*process.Process]lateMapping{},
		batch:     newBatch(cfg.Machine.Facts().Host, cfg.Events),
		tasks:     tasks{known: map[taskKey]task{}, cgroups: newCgroups(env, cfg.CgroupIDs, cfg.Cgroup)},
		facts:     newFacts(env, cfg.Arguments),
	}
	r.waits = newWaits(cfg.Events)
	r.stacks.cache.clear()
	for _, newKind := range cfg.Kinds {
		kind := newKind(env)
		r.kinds = append(r.kinds, kind)
		if unwinder, ok := kind.(code.Unwinder); ok {
			r.unwinder = unwinder
		}
		if inspector, ok := kind.(code.Inspector); ok {
			r.inspector = inspector
		}
		if interpreter, ok := kind.(code.Interpreter); ok {
			r.interpreters = append(r.interpreters, interpreter)
		}
	}
	if r.unwinder == nil || r.inspector == nil {
		panic("resolve: Config.Kinds needs a code.Unwinder and a code.Inspector, such as native.New and kernel.New")
	}
	if len(cfg.Images) > 0 {
		r.images = map[string]bool{}
		for _, path := range cfg.Images {
			r.images[path] = true
		}
	}
	return r
}

// Prepare has the kinds learn what they must of a running process before sampling begins.
// It returns false while more rounds are needed, the first of which must come before it.
func (r *Resolver) Prepare(pid int32) (ready bool) {
	p := r.processes.Process(pid)
	if p.Stale || p.Exited() || r.images != nil && !r.images[p.Exe] {
		return true
	}
	for _, kind := range r.kinds {
		if preparer, ok := kind.(code.Preparer); ok && !preparer.Prepare(p) {
			return false
		}
	}
	return true
}

// Now returns the time of the last [record.Clock].
func (r *Resolver) Now() uint64 { return r.queue.Now() }

// Apply applies one record. It is a [record.Handler], and takes two more kinds of
// record: the *[process.Snapshot] of a process that was running before the first
// round, and a *[machine.Job] that has been run. Jobs must follow the round's
// other records, so that no snapshot runs ahead of them.
func (r *Resolver) Apply(t uint64, rec any) {
	switch rec := rec.(type) {
	case *record.Sample:
		r.applySample(t, rec)
		return
	case *record.Wait:
		r.applyWait(t, rec)
		return
	case record.Sweep:
		r.applySweep(rec)
		return
	case *record.Ledger:
		r.batch.at(t).Ledgers[rec.Event].Add(rec)
		return
	case *record.Clock:
		r.queue.Advance(t)
		r.batch.advance(t, rec)
		r.waits.begun = cmp.Or(r.waits.begun, rec.Since)
		r.env.Files.Advance()
	case *process.Snapshot:
		r.processes.Restore(rec)
	case *machine.Job:
		r.queue.Answer(rec)
	default:
		r.applySideband(t, rec)
	}
	r.expireStacks()
}

func (r *Resolver) applySideband(t uint64, rec any) {
	r.processes.Apply(t, rec)
	switch rec := rec.(type) {
	case perf.Cgroup:
		r.tasks.cgroups.learn(rec.ID, rec.Path)
		if machine.ContainerID(rec.Path) != "" {
			r.containerStartsBy = t + containerStartsIn
		}
	case perf.Mmap:
		if rec.PID > 0 && rec.Inode != 0 {
			r.noteMapping(t, rec)
		}
	case record.Gap:
		r.processes.MarkStale(rec.Until)
		r.snapshots.gapEnd = rec.Until
		r.nextSweep = min(r.nextSweep, rec.Until+uint64(time.Second))
	}
	for _, kind := range r.kinds {
		kind.Apply(rec)
	}
}

func (r *Resolver) noteMapping(t uint64, rec perf.Mmap) {
	p := r.processes.Process(rec.PID)
	late := r.mapping[p]
	late.time = t
	if m := p.Space.Find(rec.Start); m != nil && (m.Unlinked || m.Path() == p.Exe) {
		late.fleeting = *m
	}
	r.mapping[p] = late
}

// EndRound must follow each round of records. It tries the held samples again
// and does what is due by time alone.
func (r *Resolver) EndRound() record.Activity {
	now := r.Now()
	r.retryHeld()
	r.processes.Retire(now)
	if now >= r.nextSweep {
		if r.nextSweep != 0 {
			r.processes.Sweep(now, r.env.Machine.Exists)
		}
		r.nextSweep = now + sweepEvery
	}
	r.detachGone()
	// The slow path is what has files and cgroups checked again.
	if now-r.stacks.cleared >= files.CheckEvery {
		r.clearCaches()
	}

	activity := r.activity()
	for _, kind := range r.kinds {
		activity.Polling = kind.EndRound() || activity.Polling
	}
	return activity
}

func (r *Resolver) activity() record.Activity {
	now := r.Now()
	activity := record.Activity{Polling: len(r.held.samples) > 0, NewCode: r.stacks.filesChanged}
	activity.Holding = slices.ContainsFunc(r.held.samples, func(s *pending) bool { return !s.rests(now) })
	activity.ContainerStarting, activity.Fleeting = now < r.containerStartsBy, now < r.env.Files.FleetingUntil()
	for p, late := range r.mapping {
		if p.Exited() || late.time+newCodeFor < now {
			delete(r.mapping, p)
			continue
		}
		r.facts.prefetch(p)
		activity.NewCode = max(activity.NewCode, late.time)
		if m := &late.fleeting; m.Time+fleetingFor > now {
			known := r.env.Files
			elusive := activity.ContainerStarting || known.Elusive(m)
			activity.Unread = activity.Unread || !known.Touched(m) || elusive && known.Unchecked(m)
		}
	}
	return activity
}

// detachGone frees what is kept for the processes that have gone, once none of
// their samples is held.
func (r *Resolver) detachGone() {
	r.gone = append(r.gone, r.processes.TakeGone()...)
	if len(r.gone) == 0 {
		return
	}
	waiting := map[*process.Process]bool{}
	for _, s := range r.held.samples {
		waiting[s.Thread.Process] = true
	}
	r.gone = slices.DeleteFunc(r.gone, func(p *process.Process) bool {
		if waiting[p] {
			return false
		}
		delete(r.snapshots.requests, p)
		delete(r.tasks.cgroups.ofProcess, p)
		delete(r.facts.processes, p)
		for _, kind := range r.kinds {
			kind.Detach(p)
		}
		return true
	})
}

func (r *Resolver) clearCaches() {
	r.stacks.cache.clear()
	r.stacks.cleared = r.Now()
	clear(r.tasks.known)
	r.tasks.cgroups.forgetOld(r.Now())
}

// Jobs returns the requests made since the last call. Each must be run, on any
// goroutine, and then passed to [Resolver.Apply].
func (r *Resolver) Jobs() []*machine.Job { return r.queue.Take() }

// Flushed reports whether the samples read up to time t are counted and can be
// named, or have waited as long as they may. If not, more rounds are needed.
func (r *Resolver) Flushed(t uint64) bool {
	flushed := !slices.ContainsFunc(r.held.samples, func(s *pending) bool { return s.heldSince <= t })
	for _, kind := range r.kinds {
		flushed = kind.Flushed(t) && flushed
	}
	return flushed || r.Now() >= t+machine.Timeout
}

// Finished reports whether the jobs made up to time t are no longer worth waiting for.
func (r *Resolver) Finished(t uint64) bool { return r.queue.Finished(t) }

// Busy reports whether any job's answer is still to be expected.
func (r *Resolver) Busy() bool { return r.queue.Busy() }

// Full signals that the batch has grown large and should be cut early. It may be
// called from any goroutine.
func (r *Resolver) Full() <-chan struct{} { return r.batch.full }

// TakeBatch returns the batch so far and begins the next, to which held samples move.
func (r *Resolver) TakeBatch() *sample.Batch {
	r.clearCaches()
	done := r.batch.take(r.held.samples)
	r.carryWaits(done)
	return done
}

// Close frees what the kinds of code hold.
func (r *Resolver) Close() {
	for _, kind := range r.kinds {
		kind.Close()
	}
}
