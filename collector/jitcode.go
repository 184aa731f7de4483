package collector

import (
	"errors"
	"fmt"
	"path"

	"oprof/collector/internal/jit"
	"oprof/collector/internal/process"
	"oprof/internal/jitmap"
	"oprof/internal/sample"
)

// maxFollowed bounds the processes whose JIT files are followed at once. Each
// takes a descriptor.
const maxFollowed = 512

// jits follows the processes that have been sampled in anonymous code.
type jits struct {
	following map[*jitSource]bool
	spans     int // in all histories
}

// jitSource is one process's announcements, and their log in the image cache.
type jitSource struct {
	program *process.Program
	tid     int32
	key     string
	poll    inquiry
	dump    *process.Mapping
	// reader belongs to a worker while a poll is in flight.
	reader  *jit.Reader
	history jit.History
	// unwritten are lines for the log, which the next poll appends first.
	unwritten []byte
	written   bool
	// The history has every announcement up to complete, the log up to logged.
	complete, logged uint64
	ending           bool // the process has gone: one more poll is due
	ended            bool
	broken           bool // announcements are missing, so no address can be named
}

var errLogLost = errors.New("the log left the image cache")

// source returns the source of o's process, and has it brought up to o's time.
func (j *jits) source(p *pipeline, o *observation) *jitSource {
	program := o.thread.Program
	n := notesOf(program)
	if s := n.jit; s != nil && s.dump == nil && program.JITDump != nil && s.poll.asked == 0 && s.history.Spans() == 0 {
		j.end(s) // a jitdump has exact times, so it is preferred
		n.jit = nil
	}
	if n.jit == nil {
		n.jit = &jitSource{
			program: program, tid: o.thread.TID, dump: program.JITDump, ending: program.Gone,
			key: fmt.Sprintf("jit-%s-%d-%d", p.tally.host.BootID, program.PID, p.now),
		}
		if n.jit.ended = len(j.following) == maxFollowed; !n.jit.ended {
			j.following[n.jit] = true
		}
	}
	if n.jit.complete < o.time {
		j.poll(p, n.jit)
	}
	return n.jit
}

// frame returns the frame for an address in JIT code, or false if o must wait.
func (j *jits) frame(p *pipeline, o *observation, address uint64) (sample.Frame, bool) {
	s := j.source(p, o)
	if s.complete < o.time && p.waits(o, &s.poll) {
		return sample.Frame{}, false
	}
	offset := s.history.Offset(address, o.time)
	if s.broken || s.complete < o.time && s.history.Spans() > 0 && !s.ended {
		offset = jitmap.Offset(address, jitmap.Unsure)
	}
	// The sooner a change in a perf map is seen, the fewer samples are unsure.
	p.watchful = p.watchful || s.written && s.dump == nil
	image := sample.Image{Kind: sample.JIT, Key: s.key, Path: sample.JITPath}
	return sample.Frame{Kind: sample.JIT, Offset: offset, Image: p.tally.Image(image)}, true
}

func (j *jits) poll(p *pipeline, s *jitSource) {
	if s.poll.asked != 0 || s.ended {
		return
	}
	cache, started, lines, written, last := p.cache, s.program.Started, s.unwritten, s.written, s.ending
	reads := !s.broken
	var dir, name string
	if s.dump != nil {
		dir, name = path.Split(s.dump.File.Value().Path)
	}
	s.unwritten = nil
	p.ask(&s.poll, func() func() {
		// With a line missing, later turns would get the wrong names.
		if written && !cache.Has(s.key) || len(lines) > 0 && cache.Append(s.key, lines) != nil {
			return func() { j.polled(p, s, errLogLost) }
		}
		var (
			news []jit.Announcement
			more bool
			err  error
		)
		if s.reader == nil {
			if s.reader, err = jit.Open(s.program.PID, s.tid, started, dir, name); err != nil {
				return func() { j.end(s) } // it has gone, or has no /tmp
			}
		}
		if reads {
			news, more, err = s.reader.Poll()
		}
		return func() {
			s.written, s.logged = written || len(lines) > 0, s.complete
			if j.spans > jitmap.MaxSpans && len(news) > 0 {
				news, err = nil, jit.ErrFull
			}
			j.spans -= s.history.Spans()
			var full error
			s.unwritten, full = s.history.Add(news)
			j.spans += s.history.Spans()
			err = errors.Join(err, full)
			if reads && !more && err == nil {
				s.complete = s.poll.answered
			}
			if len(s.unwritten) == 0 {
				s.logged = s.complete
			}
			j.polled(p, s, err)
			switch {
			case len(s.unwritten) > 0 && (len(lines) == 0 || last || s.broken), more && !s.broken, s.ending && !last:
				j.poll(p, s)
			case last || s.broken:
				j.end(s)
			}
		}
	})
}

// polled deals with a poll's error.
func (j *jits) polled(p *pipeline, s *jitSource, err error) {
	switch {
	case err == errLogLost:
		s.broken = true
		j.end(s)
		if s.written { // begin a new log with the next sample
			notesOf(s.program).jit = nil
		}
	case err != nil:
		s.broken = true
		p.warnings.add("JIT functions of process %d have no names: %v", s.program.PID, err)
	}
}

func (j *jits) end(s *jitSource) {
	if s.reader != nil {
		s.reader.Close()
		s.reader = nil
	}
	if j.following[s] {
		delete(j.following, s)
		j.spans -= s.history.Spans()
	}
	if s.ended = true; s.broken {
		s.history = jit.History{} // its process may live on for long
	}
}

// finish reads what a process that has gone wrote last.
func (j *jits) finish(p *pipeline, s *jitSource) {
	if s != nil {
		s.ending = true
		j.poll(p, s)
	}
}

// behind reports whether some log still lacks what was announced up to t, and
// has it written.
func (j *jits) behind(p *pipeline, t uint64) (behind bool) {
	for s := range j.following {
		if s.logged < t {
			j.poll(p, s)
			behind = behind || p.now-s.poll.asked < holdLimit
		}
	}
	p.workers.dispatch(p.now, true)
	return behind
}

func (j *jits) close() {
	for s := range j.following {
		if s.poll.asked == 0 {
			j.end(s)
		}
	}
}
