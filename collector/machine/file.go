package machine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/internal/safefile"
	"oprof/internal/sample"
)

// hostFile is a regular file of this machine.
type hostFile struct {
	host *Host
	// file has O_PATH until the first read, since opening is what a lease or a
	// file server can delay.
	file   *os.File
	opened bool
}

// newFile takes over an O_PATH descriptor. It refuses anything but a regular
// file, so that no FIFO or device is ever opened.
func (h *Host) newFile(fd int, name string) (*hostFile, Stamp, error) {
	f := &hostFile{host: h, file: os.NewFile(uintptr(fd), name)}
	stamp, err := f.Stamp()
	if err != nil {
		f.Close()
		return nil, Stamp{}, err
	}
	return f, stamp, nil
}

func (f *hostFile) fd() int { return int(f.file.Fd()) }

func (f *hostFile) Stamp() (Stamp, error) {
	var st unix.Stat_t
	if err := unix.Fstat(f.fd(), &st); err != nil {
		return Stamp{}, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return Stamp{}, safefile.ErrNotRegular
	}
	return Stamp{
		Device: st.Dev, Inode: st.Ino, Size: st.Size,
		Modified: st.Mtim.Nano(), Changed: st.Ctim.Nano(),
		UID: st.Uid, Unlinked: st.Nlink == 0,
	}, nil
}

func (f *hostFile) open() error {
	if f.opened {
		return nil
	}
	file, err := safefile.Reopen(f.fd(), f.file.Name())
	if err != nil {
		return err
	}
	f.Close()
	f.file, f.opened = file, true
	return nil
}

func (f *hostFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.open(); err != nil {
		return 0, err
	}
	return f.file.ReadAt(p, offset)
}

func (f *hostFile) Watch() Watch { return f.host.inotify.watch(f.fd()) }

func (f *hostFile) Keep(cache ImageCache, key string) {
	if f.open() != nil {
		f.Close() // it is offered again while it is in use
		return
	}
	cache.KeepFile(key, f.file)
}

func (f *hostFile) Close() { _ = f.file.Close() }

// inRoot returns an O_PATH descriptor for path as thread tid sees it. Symbolic
// links cannot lead out of its root, or on kernels before 5.6 are followed as
// the caller's own; either way the caller must check what it gets.
func inRoot(tid int32, path string, flags int) (int, error) {
	return inFolder(fmt.Sprintf("/proc/%d/root", tid), path, flags)
}

// inFolder is inRoot for any folder that stands for the root.
func inFolder(folder, path string, flags int) (int, error) {
	flags |= unix.O_PATH | unix.O_CLOEXEC
	root, err := unix.Open(folder, unix.O_PATH|unix.O_CLOEXEC, 0)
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

type hostDirectory struct {
	host *Host
	dir  *os.File // O_PATH
}

// inProcess is inRoot through any thread of a process that still has a root.
func inProcess(pid, tid int32, path string, flags int) (int, error) {
	var first error
	for tid := range waysInto(pid, tid) {
		fd, err := inRoot(tid, path, flags)
		if err == nil {
			return fd, nil
		}
		first = cmp.Or(first, err)
	}
	return -1, fmt.Errorf("opening %s: %w", path, first)
}

// File implements [Machine].
func (h *Host) File(pid, tid int32, path string) (File, error) {
	fd, err := inProcess(pid, tid, path, 0)
	if err != nil {
		return nil, err
	}
	f, _, err := h.newFile(fd, path)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Directory implements [Machine].
func (h *Host) Directory(pid, tid int32, path string) (Directory, error) {
	fd, err := inProcess(pid, tid, path, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return hostDirectory{h, os.NewFile(uintptr(fd), path)}, nil
}

func (d hostDirectory) File(name string) (File, error) {
	fd, err := unix.Openat(int(d.dir.Fd()), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f, _, err := d.host.newFile(fd, name)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d hostDirectory) Close() { _ = d.dir.Close() }

// MemoryFile is a [File] whose bytes are in memory and never change.
type MemoryFile []byte

// ReadAt implements [File].
func (f MemoryFile) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(f).ReadAt(p, offset)
}

// Stamp implements [File].
func (f MemoryFile) Stamp() (Stamp, error) { return Stamp{Size: int64(len(f))}, nil }

// Watch implements [File].
func (MemoryFile) Watch() Watch { return 0 }

// Keep implements [File].
func (f MemoryFile) Keep(cache ImageCache, key string) {
	if !cache.Has(key) {
		_ = cache.Keep(key, bytes.NewReader(f)) // it is offered again while it is in use
	}
}

// Close implements [File].
func (MemoryFile) Close() {}

// OwnVDSO returns the collector's vDSO, which all processes of its word size share.
func OwnVDSO() (File, error) {
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	defer maps.Close()
	for _, m := range parseMaps(maps) {
		if m.Path == sample.VDSOPath {
			// Not through /proc/self/mem, which a process with file capabilities cannot open.
			var zero unsafe.Pointer
			return MemoryFile(bytes.Clone(unsafe.Slice((*byte)(unsafe.Add(zero, uintptr(m.Start))), m.Size))), nil
		}
	}
	return nil, errors.New("this process has no vDSO")
}
