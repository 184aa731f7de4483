package files

import (
	"slices"

	"oprof/collector/machine"
	"oprof/collector/process"
)

// Reader learns something from ELF files: an unwind table, say, or where an
// interpreter keeps its state. It is asked once for each content, however many
// paths and processes share it.
type Reader interface {
	// Wants reports whether c should be read. It is asked whenever c is sampled
	// on the slow path, so a reader that has dropped what it learnt can learn it again.
	Wants(c *Content) bool
	// Read runs on a worker, so it must not touch the reader's state. The function
	// that it returns runs on the resolver's goroutine, unless the file could not
	// be read or has changed meanwhile.
	Read(c *Content, f *Opened) (keep func())
	// Forget says that no tracked file has c any more.
	Forget(c *Content)
}

// Register adds a reader. It must be called before the first sample.
func (s *Set) Register(r Reader) { s.readers = append(s.readers, r) }

// Reading reports whether the readers are still at work on c, and worth waiting for.
func (s *Set) Reading(c *Content) bool { return s.queue.Pending(&c.reading) }

// Busy reports whether m's file is being checked or its content c, if any, read, and is worth waiting for.
func (s *Set) Busy(m *process.Mapping, c *Content) bool {
	f := s.known(m)
	return f != nil && s.queue.Pending(&f.check) || c != nil && s.Reading(c)
}

// Reread opens m's file again for the readers that have come to want it. [Set.At] must have seen m.
func (s *Set) Reread(thread *process.Thread, m *process.Mapping) {
	if f := s.known(m); f != nil && !f.check.InFlight() {
		owner := thread.Process
		s.startCheck(f, machine.Mapped{Mapping: *m, PID: owner.PID, TID: thread.TID, ParentPID: owner.ParentPID}, true)
	}
}

func (s *Set) wanted(c *Content) bool {
	return c != nil && !c.reading.InFlight() && slices.ContainsFunc(s.readers, func(r Reader) bool { return r.Wants(c) })
}

// adopt returns the content of a file that has just been identified, or nil. It
// has the readers read the file, and then passes it on to the image cache.
func (s *Set) adopt(f *Opened) *Content {
	if f == nil {
		return nil
	}
	c := s.contents[f.key]
	if c == nil {
		c = &Content{Key: f.key, BuildID: f.buildID}
		s.contents[f.key] = c
	}
	cache, lane := s.cache, laneOf(&f.Mapped.Mapping)
	lane.Stage = machine.Studying
	if s.wanted(c) {
		readers := s.readersOf(c)
		read := func() []func() {
			defer f.source.Keep(cache, f.key)
			return readAll(readers, c, f)
		}
		machine.Ask(s.queue, &c.reading, lane, read, keepAll)
	} else {
		s.queue.Do(lane, func() { f.source.Keep(cache, f.key) })
	}
	return c
}

// maxCopySize bounds the copies that are read into memory. musl and BusyBox are far smaller.
const maxCopySize = 4 << 20

// readCopy gives the readers the image cache's copy of a file that is out of reach, as
// a container's is once that has ended. A copy of another size has other sections.
func (s *Set) readCopy(f *file) {
	c, size := f.current.content, f.stamp.Size
	if size > maxCopySize || !s.wanted(c) {
		return
	}
	readers, cache, where := s.readersOf(c), s.cache, f.through
	read := func() []func() {
		data := machine.MemoryFile(cache.Read(c.Key, size))
		stamp, _ := data.Stamp() // never fails
		copied, _ := identify(&source{File: data, stamp: stamp}, where, c.Key)
		if copied == nil {
			return nil
		}
		return readAll(readers, c, copied)
	}
	machine.Ask(s.queue, &c.reading, machine.Lane{Stage: machine.Studying}, read, keepAll)
}

func (s *Set) readersOf(c *Content) []Reader {
	return slices.DeleteFunc(slices.Clone(s.readers), func(r Reader) bool { return !r.Wants(c) })
}

func readAll(readers []Reader, c *Content, f *Opened) (keeps []func()) {
	for _, r := range readers {
		keeps = append(keeps, r.Read(c, f))
	}
	if f.source.failure() != nil {
		return nil
	}
	return keeps
}

func keepAll(keeps []func()) {
	for _, keep := range keeps {
		keep()
	}
}
