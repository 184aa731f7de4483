// Package mapped finds the very file that a process mapped. Everything here
// may block, so the draining goroutine must not call it.
package mapped

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/internal/process"
)

// Place is a mapping and the processes through which its file may be reached.
type Place struct {
	File                process.File
	Start, End          uint64
	PID, TID, ParentPID int32
}

// Stamp is the state of a file. No write leaves it the same.
type Stamp struct {
	Device, Inode uint64
	Size          int64
	Modified      int64 // Unix nanoseconds
	Changed       int64
	Unlinked      bool
}

// StampOf returns the stamp of an open file.
func StampOf(fd int) (Stamp, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return Stamp{}, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return Stamp{}, errors.New("not a regular file")
	}
	return Stamp{st.Dev, st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano(), st.Nlink == 0}, nil
}

// Written returns the latest time at which the content may have changed. Only
// the change time cannot be set back, but unlinking moves it as well, and a
// file with no name left is not written to.
func (s Stamp) Written() int64 {
	if s.Unlinked {
		return s.Modified
	}
	return s.Changed
}

// Handle refers to a regular file without having opened it.
type Handle struct {
	fd    int
	Stamp Stamp
}

// NewHandle takes over an O_PATH descriptor. It refuses anything but a regular
// file, so that no FIFO or device is ever opened.
func NewHandle(fd int) (Handle, error) {
	stamp, err := StampOf(fd)
	if err != nil {
		_ = unix.Close(fd)
		return Handle{}, err
	}
	return Handle{fd, stamp}, nil
}

// Open opens the file for reading.
func (h Handle) Open() (*os.File, error) {
	// Without O_NONBLOCK, the owner's lease on the file could hold the caller up.
	return os.OpenFile("/proc/self/fd/"+strconv.Itoa(h.fd), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// Close releases the handle.
func (h Handle) Close() { _ = unix.Close(h.fd) }

// InRoot returns an O_PATH descriptor for path as thread tid sees it. Symbolic
// links cannot lead out of its root, or on kernels before 5.6 are followed as
// the caller's own; either way the caller must check what it gets.
func InRoot(tid int32, path string, flags int) (int, error) {
	flags |= unix.O_PATH | unix.O_CLOEXEC
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", tid), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	fd, err := unix.Openat2(root, path, &unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_IN_ROOT})
	if err == unix.ENOSYS || err == unix.EPERM { // an old kernel, or an old seccomp filter
		return unix.Openat(root, "./"+path, flags, 0)
	}
	return fd, err
}

// ErrGone says that no way leads to the mapped file any more.
var ErrGone = errors.New("the file was gone, replaced or unreadable before it could be read")

// Find returns the mapped file. A file with the known stamp has been checked
// before and is accepted at once.
func Find(p Place, known Stamp) (Handle, error) {
	for fd, own := range p.candidates {
		h, err := NewHandle(fd)
		if err != nil {
			continue
		}
		if h.Stamp == known || h.is(p.File, own) {
			return h, nil
		}
		h.Close()
	}
	return Handle{}, ErrGone
}

// candidates yields O_PATH descriptors of what may be the mapped file, the
// likeliest first, and whether each was reached through the mapping process.
func (p Place) candidates(yield func(fd int, own bool) bool) {
	direct := func(own bool, format string, args ...any) bool {
		fd, err := unix.Open(fmt.Sprintf(format, args...), unix.O_PATH|unix.O_CLOEXEC, 0)
		return err != nil || yield(fd, own)
	}
	under := func(own bool, tid int32) bool {
		fd, err := InRoot(tid, p.File.Path, 0)
		return err != nil || yield(fd, own)
	}
	for tid := range process.WaysInto(p.PID, p.TID) {
		if !direct(true, "/proc/%d/map_files/%x-%x", tid, p.Start, p.End) ||
			!under(true, tid) ||
			tid == p.TID && !direct(false, "%s", p.File.Path) ||
			!direct(false, "/proc/%d/exe", tid) { // a deleted program, without privilege
			return
		}
	}
	under(false, p.ParentPID) // a short process in a container
}

// is reports whether h has the device and inode of a mapped file. On overlayfs
// and btrfs, stat gives other numbers than a mapping does.
func (h Handle) is(file process.File, own bool) bool {
	if h.Stamp.Device == file.Device && h.Stamp.Inode == file.Inode {
		return true
	}
	var fs unix.Statfs_t
	if unix.Fstatfs(h.fd, &fs) != nil {
		return false
	}
	switch uint32(fs.Type) {
	case unix.OVERLAYFS_SUPER_MAGIC:
		// Some kernels report the underlying layer's device to perf alone.
		if own && h.Stamp.Inode == file.Inode {
			return true
		}
	case unix.BTRFS_SUPER_MAGIC:
	default:
		return false
	}
	device, inode := h.whenMapped()
	return device == file.Device && inode == file.Inode
}

// whenMapped returns the numbers that the kernel shows for a mapping of h.
func (h Handle) whenMapped() (device, inode uint64) {
	f, err := h.Open()
	if err != nil {
		return 0, 0
	}
	defer f.Close()
	page, err := unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_NONE, unix.MAP_PRIVATE)
	if err != nil {
		return 0, 0
	}
	defer unix.Munmap(page) //nolint:errcheck // the range is ours
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return 0, 0
	}
	defer maps.Close()
	for lines := bufio.NewScanner(maps); lines.Scan(); {
		if m, _ := process.ParseMapsLine(lines.Text()); m.Start == uint64(uintptr(unsafe.Pointer(&page[0]))) {
			return m.Device, m.Inode
		}
	}
	return 0, 0
}

// VDSO returns the bytes of the caller's vDSO, which all processes of its word
// size share.
func VDSO() ([]byte, error) {
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	defer maps.Close()
	for _, m := range process.ParseMaps(maps) {
		if m.Path != "[vdso]" {
			continue
		}
		// Not through /proc/self/mem, which a process with file capabilities cannot open.
		var start unsafe.Pointer
		return append([]byte(nil), unsafe.Slice((*byte)(unsafe.Add(start, uintptr(m.Start))), m.Size)...), nil
	}
	return nil, errors.New("this process has no vDSO")
}
