package files

import (
	"cmp"
	"errors"
	"io"
	"path"
	"time"

	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/internal/elffile"
)

// checked is a worker's answer about a file.
type checked struct {
	err   error // the file could not be found or read; nothing was learnt
	stamp machine.Stamp
	seen  uint64 // by when the stamp had been taken
	watch machine.Watch
	// read says that the file was read. elf is nil if it is no ELF file.
	read  bool
	found machine.File
	elf   *Opened
}

// Opened is an ELF file whose bytes have been identified.
type Opened struct {
	*elffile.File
	// Mapped is where it was found.
	Mapped       machine.Mapped
	key, buildID string
	source       *source
}

// source remembers whether reading failed, so that a file that cannot be read
// is not taken for a malformed one.
type source struct {
	machine.File
	stamp machine.Stamp
	err   error
}

func (s *source) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, io.EOF // the file's own fault
	}
	n, err := s.File.ReadAt(p, offset)
	if err != nil && err != io.EOF {
		s.err = err
	}
	return n, err
}

var errChanged = errors.New("the file changed while it was read")

// failure returns why what was read cannot be believed, or nil.
func (s *source) failure() error {
	if s.err != nil {
		return s.err
	}
	now, err := s.Stamp()
	if err != nil {
		return err
	}
	// Unlinking is no change of content.
	if now == s.stamp || now.Unlinked && now.Modified == s.stamp.Modified && now.Size == s.stamp.Size {
		return nil
	}
	return errChanged
}

func laneOf(m *process.Mapping) machine.Lane {
	if m.Backing == process.VDSO {
		return machine.Lane{}
	}
	return machine.Lane{Device: m.File.Value().Device}
}

// startCheck has a worker find f, and read it if it is new, has changed, or is
// wanted by a reader or by the image cache.
func (s *Set) startCheck(f *file, where machine.Mapped, wanted bool) {
	c := check{machine: s.machine, cache: s.cache, where: where, known: f.stamp, wanted: wanted}
	// A JIT compiler's shared memory is written all the time, and has no names to go wrong.
	isOther := f.current.content == nil && f.stamp != machine.Stamp{}
	c.watch = f.watch == 0 && !isOther
	if content := f.current.content; content != nil && f.offered+offerEvery < s.queue.Now() {
		c.cached, f.offered = content.Key, s.queue.Now()
	}
	if content := f.current.content; content != nil {
		c.key = content.Key
	}
	f.through = where
	machine.AskToRead(s.queue, &f.check, laneOf(&where.Mapping), c.find, c.read, func(result checked) {
		s.applyCheck(f, result)
	})
	if f.check.InFlight() {
		s.checking[f] = true
	}
}

// check is a worker's question about a file.
type check struct {
	machine machine.Machine
	cache   machine.ImageCache
	where   machine.Mapped
	known   machine.Stamp
	key     string // of the file with the known stamp, or ""
	cached  string // a key that the image cache should still have
	wanted  bool   // read it even if it is unchanged
	watch   bool
}

func (c check) find() (result checked) {
	f, err := c.machine.MappedFile(c.where, c.known)
	if err != nil {
		return checked{err: err}
	}
	// The watch comes before the stamp, so that no write falls between them.
	if c.watch {
		result.watch = f.Watch()
	}
	result.stamp, result.err = f.Stamp()
	result.seen = c.machine.Now()
	result.read = result.err == nil && (result.stamp != c.known || c.wanted || c.cached != "" && !c.cache.Has(c.cached))
	if result.read {
		result.found = f
	} else {
		f.Close()
	}
	return result
}

func (c check) read(result checked) checked {
	if !result.read {
		return result
	}
	if result.stamp != c.known {
		c.key = ""
	}
	result.elf, result.err = identify(&source{File: result.found, stamp: result.stamp}, c.where, c.key)
	if result.elf == nil {
		result.found.Close()
	}
	return result
}

// identify returns neither a file nor an error for what is no ELF file. A key
// that is known already is not worked out again, which would read all the code.
func identify(src *source, where machine.Mapped, key string) (*Opened, error) {
	opened := &Opened{Mapped: where, source: src, key: key}
	elf, malformed := elffile.New(src, src.stamp.Size)
	if malformed == nil {
		opened.File, opened.buildID = elf, elf.BuildID()
	}
	if malformed == nil && key == "" {
		opened.key, malformed = elf.Key()
	}
	if err := src.failure(); err != nil || malformed != nil {
		return nil, err
	}
	return opened, nil
}

func (s *Set) applyCheck(f *file, result checked) {
	delete(s.checking, f)
	if result.watch != 0 {
		f.watch = result.watch
	}
	asOf := f.check.AsOf()
	if machine.Transient(result.err) || result.err == errChanged {
		if f.failingSince == 0 {
			f.failingSince = asOf
		} else if asOf-f.failingSince >= machine.Timeout/2 && f.current.content == nil {
			s.warnings.Add("%s could not be read for a while, so some of its samples have no names: %v", f.through.Path(), result.err)
		}
		return
	}
	f.failingSince = 0
	if result.err != nil {
		unconfirmed := f.stamp == (machine.Stamp{}) || f.current.content != nil && f.current.confirmed < f.through.Time
		if unconfirmed && !s.machine.Exists(f.through.PID, f.through.PID) {
			f.missed = true
			s.expectFleeting(fleetingFor)
		}
		s.readCopy(f)
		return // it is sought again at the next check
	}

	content := f.current.content
	if result.read {
		content, f.offered = s.adopt(result.elf), s.queue.Now()
	}
	switch {
	case f == s.vdso:
		f.current = version{content: content, confirmed: forever, until: forever}
	// The same content again may have had other content in between.
	case content != f.current.content || result.stamp.Modified != f.stamp.Modified:
		if f.current.content != nil {
			s.rewrites++
		}
		written := s.machine.FromWall(result.stamp.Written())
		if content != nil && written+freshFor > f.through.Time {
			f.freshUntil = written + freshFor
			s.expectFleeting(proofIn)
		}
		f.changed(content, written, asOf, result.seen)
	default:
		f.unchanged(asOf)
	}
	if result.stamp != f.stamp {
		f.stamp = result.stamp
		s.version++
	}
	if f.modifiedAt > asOf { // inotify spoke while the check ran
		f.modified(asOf)
	}
}

// hungMount is a mount whose files do not answer.
type hungMount struct {
	request machine.Request
	point   string
}

const mountHung = "the file system at %s does not answer, so programs on it have no names"

// reportHungMounts keeps a warning for each device on which checks get no answer.
func (s *Set) reportHungMounts() {
	const silence = uint64(3 * time.Second)
	for f := range s.checking {
		lane, pid := laneOf(&f.through.Mapping), f.through.PID
		if s.hung[lane.Device] != nil || !s.queue.Silent(lane, silence) {
			continue
		}
		mount := &hungMount{}
		s.hung[lane.Device] = mount
		m, folder := s.machine, path.Dir(f.through.Path())
		machine.Ask(s.queue, &mount.request, machine.Lane{},
			func() string { return cmp.Or(m.MountPoint(pid, lane.Device), folder) },
			func(point string) {
				mount.point = point
				s.warnings.Add(mountHung, point)
			})
	}
	for device, mount := range s.hung {
		if !mount.request.InFlight() && !s.queue.Silent(machine.Lane{Device: device}, silence) {
			s.warnings.Remove(mountHung, mount.point)
			delete(s.hung, device)
		}
	}
}
