// Package machine is everything that the collector asks of the world, other
// than perf events: /proc, mapped files, cgroups and the kernel's symbols.
//
// Any of it can block for good, as on a FUSE mount whose server has stopped.
// The goroutine that drains the rings therefore never asks directly. It puts a
// request in a [Queue], [Workers] run it, and the answer comes back among the
// records, late or never.
package machine

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"oprof/collector/process"
	"oprof/internal/sample"
)

// Machine is the machine whose samples are resolved: [Host], or a test's fake.
// Times are CLOCK_MONOTONIC nanoseconds.
type Machine interface {
	// These methods never block.

	Now() uint64
	// FromWall converts Unix nanoseconds. Times before boot give 0.
	FromWall(unixNano int64) uint64
	Facts() Facts
	// Exists reports whether a thread exists.
	Exists(pid, tid int32) bool
	// Modified returns the watches whose files were written to since the last
	// call, and all that have ended: those, and those of files that were removed.
	Modified() (modified, ended []Watch)
	Unwatch(Watch)

	// These may block, and are called only by the work of a request.

	// Process takes a snapshot of a process.
	Process(pid int32) (*process.Snapshot, error)
	Credentials(pid, tid int32) (Credentials, error)
	// UID returns a process's real user.
	UID(pid int32) (uint32, error)
	// UserName returns a user's name in the host's /etc/passwd, or "".
	UserName(uid uint32) string
	// Arguments returns a process's command line as [sample.Task] holds it, or "".
	Arguments(pid int32) string
	// Container returns what the host's files call the container in a cgroup.
	Container(cgroup string) Container
	// MappedFile finds the very file that a process mapped. A file with the
	// known stamp has been checked before and is accepted at once.
	MappedFile(m Mapped, known Stamp) (File, error)
	// File finds a regular file as a process sees it.
	File(pid, tid int32, path string) (File, error)
	// Memory opens a process's address space, to be read at its addresses.
	Memory(pid, tid int32) (Memory, error)
	// Directory opens a directory as a process sees it.
	Directory(pid, tid int32, path string) (Directory, error)
	// MountPoint says, for people, where a process sees a device mounted.
	// It is empty if the process has gone, and the mount was in its own namespace.
	MountPoint(pid int32, device uint64) string
	// CgroupPaths lists the cgroups that samples can name, by ID.
	CgroupPaths() map[uint64]string
	// CgroupsOf returns a thread's cgroups in all hierarchies, root ones aside,
	// the most telling first.
	CgroupsOf(tid int32) ([]string, error)
	// Kernel identifies the kernel and the modules that are loaded now.
	Kernel() sample.Image
	// Kallsyms opens the kernel's list of symbols.
	Kallsyms() (io.ReadCloser, error)
}

// Facts do not change during a collection.
type Facts struct {
	sample.Host
	// PIDNamespace says that some processes have no PID for the collector.
	PIDNamespace bool
	// KernelHidden says that kallsyms shows no addresses.
	KernelHidden bool
	// SplitCgroups says that some controllers are on version 1 hierarchies and
	// perf_event is not, or that none is enabled, so that a sample's cgroup may say little.
	SplitCgroups bool
}

// Credentials say who a process is.
type Credentials struct {
	UID    uint32 // the file system UID
	OwnPID int32  // in the process's own PID namespace
}

// Container holds the names of a container, as [sample.Task] does. They are empty if unknown.
type Container struct{ Name, Pod string }

// Mapped is a mapping, and the processes through which its file may be reached.
type Mapped struct {
	process.Mapping
	PID, TID, ParentPID int32
}

// File is a regular file that has been found, and is opened by its first ReadAt.
// One goroutine at a time may use it.
type File interface {
	io.ReaderAt
	// Stamp returns the file's present state.
	Stamp() (Stamp, error)
	// Watch has [Machine.Modified] report the next write to the file. It returns
	// 0 if that is not possible.
	Watch() Watch
	// Keep hands the file to the image cache, in place of Close.
	Keep(cache ImageCache, key string)
	Close()
}

// Memory stays tied to one address space, even if its process calls exec or its
// PID is reused. Its bytes are untrusted, and may change during a read.
type Memory interface {
	io.ReaderAt
	io.Closer
}

// Watch is an inotify watch descriptor.
type Watch int32

// Directory stays in reach after the process that it was opened through has gone.
type Directory interface {
	// File finds a regular file. It follows no symbolic link.
	File(name string) (File, error)
	Close()
}

// Stamp is the state of a file. No write leaves it the same.
type Stamp struct {
	Device, Inode uint64
	Size          int64
	Modified      int64 // st_mtime, in Unix nanoseconds
	Changed       int64 // st_ctime
	UID           uint32
	Unlinked      bool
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

// ErrGone says that no way leads to a mapped file any more.
var ErrGone = errors.New("the file was gone, replaced or unreadable before it could be read")

// Transient reports whether an error is likely to pass in a moment: a lease on
// the file, or a shortage of descriptors or memory.
func Transient(err error) bool {
	var errno unix.Errno
	if !errors.As(err, &errno) {
		return false
	}
	return errno.Temporary() || errno == unix.ENOMEM || errno == unix.ENOBUFS
}

// ImageCache keeps the bytes from which frames are named later. Its methods
// may block, and are called from several goroutines.
type ImageCache interface {
	// Has reports whether key is kept, and marks it as recently used.
	Has(key string) bool
	// Read returns a key's content if it is kept and has the given size, or else nil.
	Read(key string, size int64) []byte
	// KeepFile takes over f and copies it in the background.
	KeepFile(key string, f *os.File)
	// Keep writes or replaces a key's content.
	Keep(key string, r io.Reader) error
	// Append adds to a key's content.
	Append(key string, data []byte) error
}
