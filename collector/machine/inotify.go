package machine

import (
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// inotify tells at once when a library is overwritten under a running process.
// Where it cannot (the user's limit is reached, or another NFS client writes),
// the periodic check of each file finds the change a few seconds later.
type inotify struct {
	mu sync.Mutex // keeps a worker from using fd after close
	fd int        // 0 or less: none
}

func (n *inotify) open() { n.fd, _ = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK) }

func (n *inotify) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.fd > 0 {
		_ = unix.Close(n.fd)
	}
	n.fd = -1
}

// watch watches the file that a descriptor refers to.
func (n *inotify) watch(file int) Watch {
	// The permission check can hang on the file's mount, so it must not hold the lock.
	n.mu.Lock()
	fd, err := -1, error(unix.EBADF)
	if n.fd > 0 {
		fd, err = unix.FcntlInt(uintptr(n.fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	n.mu.Unlock()
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	// A write through a shared mapping shows only when the file is closed.
	const events = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ONESHOT
	wd, _ := unix.InotifyAddWatch(fd, "/proc/self/fd/"+strconv.Itoa(file), events)
	return Watch(max(wd, 0))
}

// Unwatch implements [Machine].
func (h *Host) Unwatch(w Watch) {
	_, _ = unix.InotifyRmWatch(h.inotify.fd, uint32(w)) // it has ended by itself if its file is gone
}

// Modified implements [Machine].
func (h *Host) Modified() (modified, ended []Watch) {
	var events [64]unix.InotifyEvent // those of a file carry no name
	for h.inotify.fd > 0 {
		// A raw system call, for the same reason as in readClock.
		n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(h.inotify.fd), uintptr(unsafe.Pointer(&events)), unsafe.Sizeof(events))
		if errno != 0 {
			break
		}
		for _, e := range events[:n/unix.SizeofInotifyEvent] {
			if e.Mask&(unix.IN_MODIFY|unix.IN_CLOSE_WRITE) != 0 {
				modified = append(modified, Watch(e.Wd))
			} else if e.Mask&unix.IN_IGNORED != 0 {
				ended = append(ended, Watch(e.Wd))
			}
		}
	}
	return modified, ended
}
