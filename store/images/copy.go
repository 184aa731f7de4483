package images

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/internal/elffile"
	"oprof/internal/safefile"
)

const (
	bufferSize = 128 << 10
	// writeBackSize is how much of a copy is in the page cache at a time.
	writeBackSize = 8 << 20
)

var errChanged = errors.New("the file changed while it was being copied")

// fileStat is what tells one state of one file from another.
type fileStat struct {
	device, inode     uint64
	size              int64
	modified, changed unix.StatxTimestamp
}

// statFile calls statx, which unlike fstat can be told not to ask a file's server.
func statFile(f *os.File, flags int) (fileStat, error) {
	var s unix.Statx_t
	err := unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH|flags, unix.STATX_BASIC_STATS, &s)
	return fileStat{unix.Mkdev(s.Dev_major, s.Dev_minor), s.Ino, int64(s.Size), s.Mtime, s.Ctime}, err
}

// ReadAt reads the file, in a way that shows if it stalls.
func (h *heldFile) ReadAt(p []byte, offset int64) (n int, err error) {
	h.call(func() { n, err = h.file.ReadAt(p, offset) })
	return n, err
}

// copy puts a held file in the cache, unless as good a copy is there.
func (c *Cache) copy(h *heldFile) error {
	if cached, file := c.openCached(h.key); cached != nil {
		offered, err := elffile.New(h, h.stat.size)
		isBetter := err == nil && richness(offered) > richness(cached)
		file.Close()
		if !isBetter {
			return err
		}
	}
	if charge(h.stat.size) > c.binaryLimit() {
		return errTooLarge
	}
	d, err := c.newDraft(h.key, c.binaryLimit())
	if err != nil {
		return err
	}
	defer d.close()
	if err := d.grow(h.stat.size); err != nil {
		return err
	}
	if err := h.copyUnchanged(d.file); err != nil {
		return err
	}
	copied, err := parseWithKey(d.file, h.key)
	if err != nil {
		return err
	}
	d.shrink(copied.Size)
	modified := time.Unix(h.stat.modified.Sec, int64(h.stat.modified.Nsec))
	if err := errors.Join(c.dir.Chtimes(d.name, time.Now(), modified), d.file.Sync()); err != nil {
		return err
	}

	c.writing.Lock()
	defer c.writing.Unlock()
	if cached, file := c.openCached(h.key); cached != nil {
		defer file.Close()
		if richness(copied) <= richness(cached) {
			return nil // another copier was quicker
		}
		if !sameCode(copied, cached) {
			return errors.New("another file with this build ID but other code is cached")
		}
	}
	return d.publish()
}

// openCached returns the copy under a key, or nil if there is none or it is damaged.
func (c *Cache) openCached(key string) (*elffile.File, *os.File) {
	f, err := safefile.OpenIn(c.dir.Root, imagePath(key), os.O_RDONLY)
	if err != nil {
		return nil, nil
	}
	parsed, err := parse(f)
	if err != nil {
		f.Close()
		return nil, nil
	}
	return parsed, f
}

// copyUnchanged copies the file, which must still be as it was handed over.
func (h *heldFile) copyUnchanged(to *os.File) error {
	// A file's change time also moves when it is renamed or deleted, which is
	// no harm; but then only a second pass shows that nothing else happened.
	const attempts = 3
	before := h.stat
	for range attempts {
		copyErr := h.copyBytes(to)
		var after fileStat
		var err error
		h.call(func() { after, err = statFile(h.file, unix.AT_STATX_SYNC_AS_STAT) })
		switch {
		case err != nil:
			return err
		case after.size != h.stat.size || after.modified != h.stat.modified:
			return errChanged
		case copyErr != nil || after.changed == before.changed:
			return copyErr
		}
		before = after
	}
	return errChanged
}

// copyBytes copies the file, and leaves the page cache as it found it: most of a
// large binary is debug data that nobody else reads.
func (h *heldFile) copyBytes(to *os.File) error {
	var err error
	h.call(func() { err = unix.IoctlFileClone(int(to.Fd()), int(h.file.Fd())) })
	if err == nil {
		return nil // the two share their blocks, as on XFS and Btrfs
	}
	h.call(func() { h.resident = residentPages(h.file, h.stat.size) })
	// Readahead and large folios cross the bounds of chunks, so once more for all.
	defer h.dropNewPages(0, h.stat.size)
	if f, err := elffile.New(h, h.stat.size); err == nil && worthPacking(f, h.key) {
		return h.pack(to, f)
	}
	return h.copyRange(to, 0, 0, h.stat.size)
}

// copyRange copies length bytes from an offset of the file to one of its copy.
func (h *heldFile) copyRange(to *os.File, at, from, length int64) error {
	buffer := make([]byte, min(bufferSize, length+1))
	for done := int64(0); done < length; done += writeBackSize {
		size := min(writeBackSize, length-done)
		n, err := io.CopyBuffer(io.NewOffsetWriter(to, at+done), io.NewSectionReader(h, from+done, size), buffer)
		if err == nil && n < size {
			err = errChanged
		}
		if err == nil && size == writeBackSize {
			err = unix.Fdatasync(int(to.Fd())) // dirty pages cannot be dropped
			dropPages(to, at+done, size)
			h.dropNewPages(from+done, size)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// residentPages returns mincore(2)'s vector for a file, or nil if there is none.
func residentPages(f *os.File, size int64) []byte {
	if size > math.MaxInt {
		return nil
	}
	mapping, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_NONE, unix.MAP_PRIVATE)
	if err != nil {
		return nil
	}
	defer unix.Munmap(mapping) //nolint:errcheck // the range is ours
	resident := make([]byte, (len(mapping)-1)/os.Getpagesize()+1)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE,
		uintptr(unsafe.Pointer(&mapping[0])), uintptr(len(mapping)), uintptr(unsafe.Pointer(&resident[0])))
	if errno != 0 {
		return nil
	}
	return resident
}

// dropNewPages drops from the page cache those pages of a range that were not
// resident before. The kernel keeps any that a process has mapped since.
func (h *heldFile) dropNewPages(offset, size int64) {
	resident, pageSize := h.resident, int64(os.Getpagesize())
	end := min((offset+size+pageSize-1)/pageSize, int64(len(resident)))
	for page := offset / pageSize; page < end; page++ {
		first := page
		for page < end && resident[page]&1 == 0 {
			page++
		}
		if page > first {
			h.call(func() { dropPages(h.file, first*pageSize, (page-first)*pageSize) })
		}
	}
}

// dropPages drops clean pages from the page cache. A size of 0 means all.
func dropPages(f *os.File, offset, size int64) {
	_ = unix.Fadvise(int(f.Fd()), offset, size, unix.FADV_DONTNEED) // only advice
}

func parse(f *os.File) (*elffile.File, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return elffile.New(f, info.Size())
}

// parseWithKey parses a file that must have a key.
func parseWithKey(f *os.File, key string) (*elffile.File, error) {
	image, err := parse(f)
	if err != nil {
		return nil, err
	}
	got, err := image.Key()
	if err == nil && got != key {
		err = fmt.Errorf("the file is now %s", got)
	}
	return image, err
}

// richness ranks files of one build by what they offer for names.
func richness(f *elffile.File) int {
	rank := 0
	for _, name := range []string{".debug_info", ".zdebug_info", ".symtab", ".gnu_debugdata", ".gnu_debuglink"} {
		rank *= 2
		if s := f.Section(name); s != nil && s.Type != elf.SHT_NOBITS && (dwarfName(s) == "" || !isPureGo(f)) {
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
		isData := func(p *elf.Prog) bool { return p.Type != elf.PT_LOAD || p.Flags&elf.PF_X == 0 }
		return slices.DeleteFunc(slices.Clone(f.Progs), isData)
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
