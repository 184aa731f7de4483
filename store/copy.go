package store

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"oprof/internal/elffile"
)

const (
	// maxCopies bounds the files that are held open to be copied.
	maxCopies = 256
	// Several copies run at once, so that one hung mount does not stop the rest.
	parallelCopies = 3
	// copyPatience is how long Wait waits, for the same reason.
	copyPatience = 30 * time.Second
)

// copier is the state of an ImageCache's background copies, guarded by its mu.
type copier struct {
	slots     chan struct{}
	running   map[*copyJob]bool
	waiting   []*copyJob
	askedSeal time.Time
	closed    bool
}

func newCopier() copier {
	return copier{slots: make(chan struct{}, parallelCopies), running: map[*copyJob]bool{}}
}

type copyJob struct {
	key  string
	file *os.File
	info fs.FileInfo // as it was handed over
	done chan struct{}
	hold
}

// KeepFile takes an open ELF file, and returns at once. It is copied in the
// background, and kept if the copy has the key and the file did not change
// meanwhile. Of two files with one key and the same code, the one with more
// symbols and debug data is kept.
func (c *ImageCache) KeepFile(key string, f *os.File) {
	info, err := f.Stat()
	if err == nil {
		err = checkKey(key)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && len(c.running)+len(c.waiting) >= maxCopies {
		err = errors.New("too many copies are pending")
	}
	if err != nil || c.closed {
		c.abandon(&copyJob{key: key, file: f}, err)
		return
	}
	job := &copyJob{key: key, file: f, info: info, hold: hold{offered: time.Now()}}
	if i := slices.IndexFunc(c.waiting, func(held *copyJob) bool { return held.key == key }); i >= 0 {
		c.waiting[i].offered, c.waiting[i].expired = job.offered, time.Time{}
		c.abandon(job, nil)
		return
	}
	c.start(job)
}

func (c *ImageCache) abandon(job *copyJob, err error) {
	if err != nil {
		c.log.Warn("an image is not cached; it has names only while its file stays in place", "file", job.file.Name(), "key", job.key, "error", err)
	}
	c.unlink(job)
	job.file.Close()
}

// start runs a job, after those for the same key.
func (c *ImageCache) start(job *copyJob) {
	var earlier []chan struct{}
	for other := range c.running {
		if other.key == job.key {
			earlier = append(earlier, other.done)
		}
	}
	done := make(chan struct{})
	job.done, job.tried, c.running[job] = done, time.Now(), true
	go func() {
		defer close(done)
		for _, other := range earlier {
			<-other
		}
		c.slots <- struct{}{}
		err := c.copy(job)
		<-c.slots
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.running, job)
		if errors.Is(err, errCacheBusy) || errors.Is(err, errTooLarge) || diskFull(err) {
			c.holdOpen(job, err)
		} else {
			c.abandon(job, err)
		}
	}()
}

// Wait returns once the copies begun so far have ended, or after half a minute.
func (c *ImageCache) Wait() {
	c.mu.Lock()
	var pending []chan struct{}
	for job := range c.running {
		pending = append(pending, job.done)
	}
	c.mu.Unlock()
	patience := time.After(copyPatience)
	for _, done := range pending {
		select {
		case <-done:
		case <-patience:
			return
		}
	}
}

func (c *ImageCache) close() {
	c.mu.Lock()
	c.closed = true
	for _, job := range c.waiting {
		c.start(job)
	}
	c.waiting = nil
	c.mu.Unlock()
	c.Wait()
}

func (c *ImageCache) copy(job *copyJob) error {
	size := job.info.Size()
	var cached *elffile.File
	if c.Has(job.key) {
		if f, info, err := openRegular(c.root.OpenFile, imagePath(job.key), os.O_RDONLY); err == nil {
			defer f.Close()
			cached, _ = elffile.New(f, info.Size()) // a damaged copy is replaced
		}
	}
	if cached != nil {
		offered, err := elffile.New(job.file, size)
		if err != nil || richness(offered) <= richness(cached) {
			return err
		}
	}
	if charge(size) > c.limit() {
		return errTooLarge
	}
	d, err := c.newDraft(job.key)
	if err != nil {
		return err
	}
	if err = d.grow(size, false); err == nil {
		err = copyUnchanged(d.File, job.file, job.info)
	}
	if err == nil {
		err = verifyCopy(d.File, size, job.key, cached)
	}
	if err == nil {
		err = c.root.Chtimes(d.path(), time.Now(), job.info.ModTime())
	}
	return d.finish(err)
}

// copyUnchanged copies a file that must still be as info describes it.
func copyUnchanged(to, from *os.File, info fs.FileInfo) error {
	// A file's change time also moves when it is renamed or deleted, which is
	// no harm; but then only a second pass shows that nothing else happened.
	const attempts = 3
	before := info
	for range attempts {
		_, err1 := from.Seek(0, io.SeekStart)
		_, err2 := to.Seek(0, io.SeekStart)
		_, err3 := io.CopyN(to, from, info.Size())
		after, err4 := from.Stat()
		if err4 == nil && (after.Size() != info.Size() || !after.ModTime().Equal(info.ModTime())) {
			break
		}
		if err := errors.Join(err1, err2, err3, err4); err != nil || statOf(after).Ctim == statOf(before).Ctim {
			return err
		}
		before = after
	}
	return errors.New("the file changed while it was being copied")
}

// verifyCopy checks a copy's key, and that it has the code of the cached copy
// that it replaces, if any.
func verifyCopy(f *os.File, size int64, key string, cached *elffile.File) error {
	if err := checkIdentity(f, size, key); err != nil || cached == nil {
		return err
	}
	if copied, err := elffile.New(f, size); err != nil || !sameCode(copied, cached) {
		return errors.New("another file with this build ID but other code is cached")
	}
	return nil
}

// openTwin opens the copy that has the build ID and the code of a stripped one,
// and symbols too. It returns nil unless there is exactly one: two spell some
// name differently, and nothing says which of them was stripped.
func openTwin(images *os.Root, key string, stripped *os.File) *os.File {
	if key != elffile.KeyBuildID(key) {
		return nil
	}
	parse := func(f *os.File) *elffile.File {
		info, err := f.Stat()
		if err != nil {
			return nil
		}
		parsed, _ := elffile.New(f, info.Size()) // a damaged copy is no twin
		return parsed
	}
	twins, _ := fs.Glob(images.FS(), key+"-*") // a key is never a bad pattern
	if len(twins) != 1 {
		return nil
	}
	twin, _, err := openRegular(images.OpenFile, twins[0], os.O_RDONLY)
	if err != nil {
		return nil
	}
	if a, b := parse(twin), parse(stripped); a == nil || b == nil || !sameCode(a, b) {
		twin.Close()
		return nil
	}
	return twin
}

// richness ranks files of one build by what they offer for names.
func richness(f *elffile.File) int {
	rank := 0
	for _, name := range []string{".debug_info", ".zdebug_info", ".symtab", ".gnu_debugdata", ".gnu_debuglink"} {
		rank *= 2
		if s := f.Section(name); s != nil && s.Type != elf.SHT_NOBITS {
			rank++
		}
	}
	return rank
}

// sameCode reports whether two files have the same executable bytes at the same
// offsets and addresses. Stripping rewrites the file's header, which the first
// segment may include, so that is left out.
func sameCode(a, b *elffile.File) bool {
	const headerSize = 64
	code := func(f *elffile.File) []*elf.Prog {
		return slices.DeleteFunc(slices.Clone(f.Progs), func(p *elf.Prog) bool { return p.Type != elf.PT_LOAD || p.Flags&elf.PF_X == 0 })
	}
	x, y := make([]byte, 32<<10), make([]byte, 32<<10)
	return slices.EqualFunc(code(a), code(b), func(p, q *elf.Prog) bool {
		if p.Off != q.Off || p.Vaddr != q.Vaddr || p.Filesz != q.Filesz || max(p.Off, p.Filesz) > uint64(a.Size) {
			return false
		}
		for at, end := max(p.Off, headerSize), p.Off+p.Filesz; at < end; at += uint64(len(x)) {
			n := min(uint64(len(x)), end-at)
			_, err1 := a.Reader.ReadAt(x[:n], int64(at))
			_, err2 := b.Reader.ReadAt(y[:n], int64(at))
			if err1 != nil || err2 != nil || !bytes.Equal(x[:n], y[:n]) {
				return false
			}
		}
		return true
	})
}
