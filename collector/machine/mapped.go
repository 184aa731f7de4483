package machine

import (
	"bufio"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/process"
)

// MappedFile implements [Machine]. The error is [ErrGone], or a [Transient] one.
func (h *Host) MappedFile(m Mapped, known Stamp) (File, error) {
	if m.Backing == process.VDSO {
		return OwnVDSO()
	}
	failure := ErrGone
	for c := range m.candidates {
		f, err := h.tryCandidate(c, m.File.Value(), known)
		if err == nil {
			return f, nil
		}
		if Transient(err) {
			failure = err
		}
	}
	return nil, failure
}

// candidate is a path that may lead to a mapped file.
type candidate struct {
	path string
	root int32 // the thread in whose root the path lies; 0 for the collector's own
	own  bool  // it leads through the process that made the mapping
}

// candidates yields the likeliest first.
func (m Mapped) candidates(yield func(candidate) bool) {
	path := m.Path()
	for tid := range waysInto(m.PID, m.TID) {
		if !yield(candidate{path: fmt.Sprintf("/proc/%d/map_files/%x-%x", tid, m.Start, m.End), own: true}) ||
			!yield(candidate{path: path, root: tid, own: true}) ||
			tid == m.TID && !yield(candidate{path: path}) ||
			!yield(candidate{path: fmt.Sprintf("/proc/%d/exe", tid)}) { // a deleted program, without privilege
			return
		}
	}
	if m.ParentPID > 0 {
		yield(candidate{path: path, root: m.ParentPID}) // a short process in a container
	}
}

func (c candidate) open() (int, error) {
	if c.root != 0 {
		return inRoot(c.root, c.path, 0)
	}
	return unix.Open(c.path, unix.O_PATH|unix.O_CLOEXEC, 0)
}

func (h *Host) tryCandidate(c candidate, want process.File, known Stamp) (*hostFile, error) {
	fd, err := c.open()
	if err != nil {
		return nil, err
	}
	f, stamp, err := h.newFile(fd, want.Path)
	if err != nil {
		return nil, err
	}
	if stamp != known {
		if err := f.checkIs(want, stamp, c.own); err != nil {
			f.Close()
			return nil, err
		}
	}
	return f, nil
}

// IsMapped reports whether an open file has the device and inode of a mapped one.
func IsMapped(file *os.File, want process.File) bool {
	f := &hostFile{file: file, opened: true}
	stamp, err := f.Stamp()
	return err == nil && f.checkIs(want, stamp, true) == nil
}

// checkIs checks that f has the device and inode of a mapped file. On overlayfs
// and btrfs, stat gives other numbers than a mapping does.
func (f *hostFile) checkIs(want process.File, stamp Stamp, own bool) error {
	if stamp.Device == want.Device && stamp.Inode == want.Inode {
		return nil
	}
	var fs unix.Statfs_t
	if err := unix.Fstatfs(f.fd(), &fs); err != nil {
		return err
	}
	switch uint32(fs.Type) {
	case unix.OVERLAYFS_SUPER_MAGIC:
		// Some kernels report the underlying layer's device to perf alone.
		if own && stamp.Inode == want.Inode {
			return nil
		}
	case unix.BTRFS_SUPER_MAGIC:
	default:
		return ErrGone
	}
	device, inode, err := f.whenMapped()
	if err == nil && (device != want.Device || inode != want.Inode) {
		return ErrGone
	}
	return err
}

// whenMapped returns the numbers that the kernel shows for a mapping of f.
func (f *hostFile) whenMapped() (device, inode uint64, err error) {
	if err := f.open(); err != nil {
		return 0, 0, err
	}
	page, err := unix.Mmap(f.fd(), 0, 1, unix.PROT_NONE, unix.MAP_PRIVATE)
	if err != nil {
		return 0, 0, err
	}
	defer unix.Munmap(page) //nolint:errcheck // the range is ours
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return 0, 0, err
	}
	defer maps.Close()
	for lines := bufio.NewScanner(maps); lines.Scan(); {
		if m, _ := parseMapsLine(lines.Text()); m.Start == uint64(uintptr(unsafe.Pointer(&page[0]))) {
			return m.Device, m.Inode, nil
		}
	}
	return 0, 0, ErrGone
}
