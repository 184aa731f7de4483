// Package perfmap is the kind of code that a JIT compiler writes into anonymous
// memory, and announces in /tmp/perf-PID.map or in a jitdump file.
//
// The announcements of each process are copied to a log in the image cache, from
// which frames are named later. A compiler may reuse an address, so a frame holds
// the address and the turn that its code took there; see package jitmap.
package perfmap

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"oprof/collector/code"
	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/internal/jitmap"
	"oprof/internal/sample"
)

const (
	// maxFollowed bounds the processes whose files are followed at once. Each
	// takes a descriptor.
	maxFollowed = 512
	// idleAfter is when a process that is no longer sampled makes way for another.
	idleAfter = uint64(5 * time.Second)
	// retryAfter is when a process whose file was given up is followed anew.
	retryAfter = uint64(time.Minute)
	// bufferPoll is how often a jitdump is read while samples wait for its writer's buffer.
	// Each answer begins a round, so asking in every round would never let the collector sleep.
	bufferPoll = uint64(250 * time.Millisecond)
)

// Kind implements [code.Kind].
type Kind struct {
	code.Base
	env *code.Env
	// latest holds the newest log of each process, whatever its state.
	latest map[*process.Process]*log
	// open holds the logs that are being followed, or have lines to write.
	open             map[*log]bool
	following, spans int
	polling          bool
}

// New returns the kind.
func New(env *code.Env) code.Kind {
	return &Kind{env: env, latest: map[*process.Process]*log{}, open: map[*log]bool{}}
}

// log is one run of a process's announcements. A log with a line missing would
// give later turns the wrong names, so after any failure a new one is begun,
// from the start of the file.
type log struct {
	process *process.Process
	key     string
	state   state
	jvm     bool    // its map is written on request or at exit
	reader  *reader // belongs to a worker while read is in flight
	history history
	// checkedSpace is the version of the mappings that were last searched for a jitdump.
	checkedSpace uint64

	read, write machine.Request
	// The history should have every announcement up to wanted, and has them up to complete.
	wanted, complete uint64
	bufferedFrom     uint64 // as the last poll found it
	exited           uint64 // when the process was first found to have exited
	unwritten        []byte // lines that the image cache lacks
	written          bool
	sampled, retry   uint64
}

type state uint8

const (
	following state = iota
	draining        // the process has gone, and one last poll is due
	stopped         // there is nothing more to read
	failed          // announcements are missing, so no address can be named
)

// Resolve implements [code.Kind].
func (k *Kind) Resolve(s *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	if !f.Anonymous {
		return code.Declined
	}
	image := sample.Image{Kind: sample.JIT, Path: sample.JITPath}
	turn := jitmap.Unsure
	if l := k.logOf(s); l != nil {
		now := k.env.Queue.Now()
		if l.exited == 0 && l.process.Exited() {
			l.exited = now
		}
		due := l.due(s.Time)
		l.sampled, l.wanted = now, max(l.wanted, s.Time)
		if due <= now {
			l.wanted = max(l.wanted, due)
		}
		k.step(l)
		behind := l.state == following && l.complete < due
		if behind && now < due && !s.Overdue {
			s.NotBefore = due
			return code.Wait
		}
		if behind && k.env.Awaits(s, &l.read) {
			return code.Wait
		}
		buffered := l.state == following && l.bufferedFrom != 0 && l.bufferedFrom < s.Time
		// What is in the buffer may have taken the address over.
		if buffered && !s.Overdue && (l.exited == 0 || l.complete < l.exited) {
			if l.complete+bufferPoll <= now || l.exited != 0 {
				l.wanted = now
				k.step(l)
			}
			s.NotBefore = now + max(now-min(s.Time, now), bufferPoll)/2
			return code.Wait
		}
		if !behind && !buffered {
			turn = l.history.Turn(f.Address, s.Time)
		}
		image.Key = l.key
		// The sooner a change in a perf map is seen, the fewer samples are unsure.
		k.polling = k.polling || l.history.Spans() > 0 && l.reader.dumpPath == ""
	}
	if turn == jitmap.Unsure {
		// Its address would mean nothing to anyone, and would fill the store.
		out.Add(sample.Image{Kind: sample.JIT, Path: sample.JITPath}, jitmap.Offset(0, turn))
	} else {
		out.Add(image, jitmap.Offset(f.Address, turn))
	}
	return code.Volatile
}

// due returns the time up to which the file must be read to name a sample of
// time t. A JVM may yet write a snapshot that reaches back to it.
func (l *log) due(t uint64) uint64 {
	switch {
	case !l.jvm:
		return t
	case l.exited != 0:
		return min(t+snapshotReach, max(t, l.exited))
	}
	return t + snapshotReach
}

// logOf returns the log for a sample, or nil if there is no room for one.
func (k *Kind) logOf(s *code.Sample) *log {
	p, now := s.Thread.Process, k.env.Queue.Now()
	l := k.latest[p]
	if l != nil && l.state == following && l.checkedSpace != p.Space.Version {
		l.checkedSpace = p.Space.Version
		// A jitdump has exact times, so it is preferred.
		if l.reader.dumpPath == "" && l.history.Spans() == 0 && findDump(p) != "" {
			k.end(l, stopped, now)
		}
	}
	if l != nil && (l.state == following || now < l.retry) {
		return l
	}
	if k.following == maxFollowed && !k.makeRoom() {
		k.env.Warnings.Add("more than %d processes are running JIT code, so that of the latest has no names", maxFollowed)
		return nil
	}

	m := k.env.Machine
	l = &log{
		process:      p,
		key:          fmt.Sprintf("jit-%s-%d-%d", m.Facts().BootID, p.PID, now),
		reader:       &reader{machine: m, pid: p.PID, tid: s.Thread.TID, started: p.Started, dumpPath: findDump(p)},
		checkedSpace: p.Space.Version,
	}
	l.jvm = l.reader.dumpPath == "" && isJVM(p)
	l.reader.snapshots = l.jvm
	k.latest[p], k.open[l] = l, true
	k.following++
	return l
}

// findDump returns the path of a process's jitdump file, which a runtime maps
// only so that profilers learn of it.
func findDump(p *process.Process) string {
	for i := range p.Space.Mappings {
		m := &p.Space.Mappings[i]
		if m.PID == p.PID && strings.HasSuffix(m.Path(), ".dump") && strings.HasPrefix(path.Base(m.Path()), "jit-") {
			return m.Path()
		}
	}
	return ""
}

// isJVM reports whether p runs HotSpot, which writes a map only on request or at exit.
func isJVM(p *process.Process) bool {
	return slices.ContainsFunc(p.Space.Mappings, func(m process.Mapping) bool { return path.Base(m.Path()) == "libjvm.so" })
}

// makeRoom stops following the process that has gone unsampled for longest, if it is idle.
func (k *Kind) makeRoom() bool {
	idlest := k.pick(func(a, b *log) bool { return a.sampled < b.sampled })
	now := k.env.Queue.Now()
	if idlest.sampled+idleAfter > now {
		return false
	}
	k.end(idlest, failed, now)
	return true
}

// pick returns the followed log that comes before all others.
func (k *Kind) pick(before func(a, b *log) bool) (first *log) {
	for l := range k.open {
		if l.state <= draining && (first == nil || before(l, first)) {
			first = l
		}
	}
	return first
}

// step starts the requests that are due for l, and forgets it once all is done.
func (k *Kind) step(l *log) {
	if l.state == draining && l.complete >= l.wanted {
		k.end(l, stopped, 0)
		return
	}
	queue, lane := k.env.Queue, machine.Lane{PID: l.process.PID}
	cache, key, reader := k.env.Cache, l.key, l.reader
	if l.state <= draining && l.complete < l.wanted && !l.read.InFlight() {
		written := l.written
		poll := func() polled {
			if written && !cache.Has(key) {
				return polled{err: errEvicted}
			}
			return reader.poll()
		}
		machine.Ask(queue, &l.read, lane, poll, func(result polled) { k.applyPoll(l, result) })
	}
	if len(l.unwritten) > 0 && !l.write.InFlight() {
		lines, written := l.unwritten, l.written
		l.unwritten = nil
		write := func() error {
			if written && !cache.Has(key) {
				return errEvicted
			}
			return cache.Append(key, lines)
		}
		machine.Ask(queue, &l.write, machine.Lane{}, write, func(err error) { k.applyWrite(l, err) })
	}
	if l.state > draining && k.open[l] && !l.read.InFlight() && !l.write.InFlight() {
		delete(k.open, l)
		queue.Do(lane, reader.close)
	}
}

var errEvicted = errors.New("the log left the image cache")

func (k *Kind) applyPoll(l *log, result polled) {
	defer k.step(l)
	if l.state > draining {
		return
	}
	k.spans -= l.history.Spans()
	lines, full := l.history.Add(result.functions)
	k.spans += l.history.Spans()
	l.unwritten = append(l.unwritten, lines...)
	if err := errors.Join(result.err, full); err != nil {
		k.fail(l, err)
	} else if !result.more {
		l.complete, l.bufferedFrom = l.read.AsOf(), result.bufferedFrom
	}
	// The budget that all share falls on the process that takes most of it.
	for k.spans > jitmap.MaxSpans {
		k.fail(k.pick(func(a, b *log) bool { return a.history.Spans() > b.history.Spans() }), errFull)
	}
}

func (k *Kind) applyWrite(l *log, err error) {
	if err != nil {
		l.unwritten = nil
		k.fail(l, err)
	}
	l.written = true
	k.step(l)
}

func (k *Kind) fail(l *log, err error) {
	now := k.env.Queue.Now()
	switch {
	case errors.Is(err, errUnreachable):
		k.end(l, stopped, now+retryAfter)
	case errors.Is(err, errEvicted), machine.Transient(err):
		k.end(l, failed, now+1) // in the next round
	default:
		k.env.Warnings.Add("JIT functions of process %d have no names: %v", l.process.PID, err)
		k.end(l, failed, now+retryAfter)
	}
}

// end stops following l. A new log may be begun from the time retry on.
func (k *Kind) end(l *log, s state, retry uint64) {
	if l.state <= draining {
		k.following--
		k.spans -= l.history.Spans()
	}
	l.state, l.retry = s, retry
	l.history = history{} // its process may live on for long
	k.step(l)
}

// Detach implements [code.Kind]. It reads what the process wrote last.
func (k *Kind) Detach(p *process.Process) {
	l := k.latest[p]
	delete(k.latest, p)
	if l != nil && l.state == following {
		l.state, l.wanted = draining, k.env.Queue.Now()
		k.step(l)
	}
}

// EndRound implements [code.Kind].
func (k *Kind) EndRound() bool {
	polling := k.polling
	k.polling = false
	return polling
}

// Flushed implements [code.Kind].
func (k *Kind) Flushed(t uint64) bool {
	flushed := true
	for l := range k.open {
		l.wanted = max(l.wanted, t)
		k.step(l)
		reading := l.complete < t && k.env.Queue.Pending(&l.read)
		flushed = flushed && !reading && !k.env.Queue.Pending(&l.write)
	}
	return flushed
}

// Close implements [code.Kind].
func (k *Kind) Close() {
	for l := range k.open {
		if !l.read.InFlight() {
			l.reader.close()
		}
	}
}
