package collector

import (
	"bytes"
	"math"
	"math/bits"
	"os"
	"strings"
	"time"
	"unique"

	"oprof/collector/internal/clock"
	"oprof/collector/internal/mapped"
	"oprof/collector/internal/process"
	"oprof/internal/elffile"
	"oprof/internal/sample"
)

const (
	// trustFor is the age of a check beyond which samples wait for a new one.
	// A file in constant use is checked well before that.
	trustFor = 3 * recheckEvery
	// reofferEvery is how often a file that the cache has let go is offered again.
	reofferEvery   = uint64(time.Minute)
	unusedFileLife = uint64(10 * time.Minute)
	maxFiles       = 1 << 13
)

// file is a mapped file that samples have touched. Its content can change
// while its inode stays, so what is known of it holds for a span of time.
type file struct {
	path  string
	check inquiry
	// askedFor is the process through which it was last looked for in vain.
	askedFor int32
	stamp    mapped.Stamp
	code     *code // nil if it was never read, or is no ELF file
	// code is what the file held from written until at least confirmed.
	written, confirmed uint64
	used, offered      uint64

	images [2]sample.ImageID // unverified and verified
	batch  [2]uint64         // in which batch they are good
}

// files holds the mapped files by the identity that the kernel gave.
type files struct {
	byID map[unique.Handle[process.File]]*file
	// The vDSO of our own word size is known; any other is not.
	vdso, foreignVDSO *file
	batch             uint64
}

func newFiles() files {
	return files{
		byID: map[unique.Handle[process.File]]*file{}, batch: 1,
		vdso: &file{path: sample.VDSOPath}, foreignVDSO: &file{path: sample.VDSOPath},
	}
}

// verified reports whether f's code is what m held at time t.
func (f *file) verified(m *process.Mapping, t uint64) bool {
	return f.code != nil && m.Time <= f.confirmed && (f.written <= m.Time || f.written+clock.FileTick <= t)
}

// isJIT reports whether f is shared memory that holds no ELF file.
func (f *file) isJIT() bool {
	return f.code == nil && (strings.HasPrefix(f.path, "/memfd:") || strings.HasPrefix(f.path, "/dev/shm/"))
}

func (p *pipeline) imageOf(f *file, verified bool) sample.ImageID {
	i, image := 0, sample.Image{Path: f.path}
	if verified {
		i, image.Key, image.BuildID = 1, f.code.key, f.code.buildID
	}
	if f.batch[i] != p.files.batch {
		f.images[i], f.batch[i] = p.tally.Image(image), p.files.batch
	}
	return f.images[i]
}

// known returns m's file, or nil if no sample has touched it.
func (fs *files) known(m *process.Mapping) *file {
	switch {
	case m.Backing == process.FileBacked:
		return fs.byID[m.File]
	case (m.Start > math.MaxUint32) == (bits.UintSize == 64):
		return fs.vdso
	}
	return fs.foreignVDSO
}

// fileAt returns the file of m, which is not anonymous, and whether o can be
// counted with what is known of it.
func (p *pipeline) fileAt(o *observation, m *process.Mapping) (f *file, ready bool) {
	if f = p.files.known(m); f == nil {
		if len(p.files.byID) >= maxFiles {
			p.forgetUnusedFiles(p.now)
		}
		f = &file{path: m.File.Value().Path}
		p.files.byID[m.File] = f
	}
	f.used = p.now
	program, checked := o.thread.Program, f.check.answered
	needsTable := f.code != nil && p.tables.use(f.code, p.now)
	outdated := checked == 0 || checked < m.Time || checked+trustFor < o.time ||
		// It may be in another process's reach.
		f.confirmed < checked && checked < o.time && f.askedFor != program.PID && !program.Exited() ||
		needsTable && checked < o.time

	switch {
	case f == p.files.foreignVDSO:
		return f, true
	case f.check.asked != 0:
	case f == p.files.vdso && (checked == 0 || needsTable || checked+reofferEvery < o.time):
		p.readVDSO(f)
	case f != p.files.vdso && (outdated || checked+recheckEvery < o.time):
		p.checkFile(f, needsTable, mapped.Place{
			File: m.File.Value(), Start: m.Start, End: m.End,
			PID: program.PID, TID: o.thread.TID, ParentPID: program.ParentPID,
		})
	}
	if outdated && p.waits(o, &f.check) {
		return f, false
	}
	return f, f.code == nil || !o.unwalked || !p.waits(o, &f.code.compile)
}

// checkFile has a worker find f, and read it if it is new, has changed, or is
// needed for its table or by the cache.
func (p *pipeline) checkFile(f *file, needsTable bool, place mapped.Place) {
	known, cache, cached := f.stamp, p.cache, ""
	if f.code != nil && f.offered+reofferEvery < p.now {
		cached, f.offered = f.code.key, p.now
	}
	f.askedFor = place.PID
	p.ask(&f.check, func() func() {
		handle, err := mapped.Find(place, known)
		if err != nil {
			return func() {}
		}
		defer handle.Close()
		if handle.Stamp == known && !needsTable && (cached == "" || cache.Has(cached)) {
			return func() { f.confirmed = f.check.answered }
		}
		read, err := identify(handle)
		p.workers.hurry()
		return func() {
			if err != nil && handle.Stamp == known {
				return
			}
			p.setContent(f, read, handle.Stamp)
		}
	})
}

// content is an ELF file and its identity.
type content struct {
	*elffile.File
	key, buildID string
	// file is still open, and stamp is its state when it was identified.
	file  *os.File
	stamp mapped.Stamp
}

// unchanged reports whether all that was read from c belongs together.
func (c *content) unchanged() bool {
	if c.file == nil {
		return true
	}
	now, err := mapped.StampOf(int(c.file.Fd()))
	// Unlinking is no change of content.
	return err == nil && (now == c.stamp || now.Unlinked && now.Modified == c.stamp.Modified && now.Size == c.stamp.Size)
}

func identify(h mapped.Handle) (*content, error) {
	file, err := h.Open()
	if err != nil {
		return nil, err
	}
	c := &content{file: file, stamp: h.Stamp}
	if c.File, err = elffile.New(file, h.Stamp.Size); err == nil {
		c.buildID = c.BuildID()
		c.key, err = c.Key()
	}
	if err == nil && !c.unchanged() {
		err = mapped.ErrGone
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return c, nil
}

// setContent records what f holds now; c is nil if that is no ELF file.
func (p *pipeline) setContent(f *file, c *content, stamp mapped.Stamp) {
	old, rewritten := f.code, stamp.Modified != f.stamp.Modified
	f.code, f.stamp, f.confirmed, f.offered = nil, stamp, f.check.answered, p.now
	if c != nil {
		f.code = p.adopt(c)
	}
	if f.code != old || rewritten { // the same code again may have had other code in between
		// A stamp from the future, after a clock step or from a file server, is no later than now.
		f.written = min(clock.FromWall(stamp.Written()), f.confirmed)
		f.batch = [2]uint64{}
		p.stacks.forget()
		p.newCode = true
		if old != nil {
			p.withdrawAll()
		}
	}
}

func (p *pipeline) readVDSO(f *file) {
	cache := p.cache
	p.ask(&f.check, func() func() {
		c := &content{}
		data, err := mapped.VDSO()
		if err == nil {
			c.File, err = elffile.New(bytes.NewReader(data), int64(len(data)))
		}
		if err == nil {
			c.buildID = c.BuildID()
			c.key, err = c.Key()
		}
		if err != nil {
			return func() {}
		}
		if !cache.Has(c.key) {
			_ = cache.Keep(c.key, bytes.NewReader(data)) // tried again in a minute
		}
		p.workers.hurry()
		return func() { f.code, f.confirmed, p.newCode = p.adopt(c), math.MaxUint64, true }
	})
}

// forgetUnusedFiles forgets the files, and the code, last used before a time.
func (p *pipeline) forgetUnusedFiles(before uint64) {
	wanted := map[*code]bool{p.files.vdso.code: true}
	for id, f := range p.files.byID {
		if f.used < before && f.check.asked == 0 {
			delete(p.files.byID, id)
		} else {
			wanted[f.code] = true
		}
	}
	for key, c := range p.tables.codes {
		if !wanted[c] && c.compile.asked == 0 {
			p.dropTable(c)
			delete(p.tables.codes, key)
		}
	}
}
