// Package safefile reads and writes files at paths that other users may control.
//
// Every file is first reached with O_PATH, so that a FIFO, socket or device in
// its place is refused without being opened. Opening never waits for the holder
// of a lease: it fails with EWOULDBLOCK, and may be tried again. A file system
// that does not answer can still block any call.
package safefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// Errors to match with [errors.Is].
var (
	ErrNotRegular = errors.New("not a regular file")
	ErrTooLarge   = errors.New("the file is too large")
)

// Open opens a regular file for reading. It follows symbolic links.
func Open(path string) (*os.File, error) {
	handle, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	return reopen(int(handle.Fd()), handle.Name(), unix.O_RDONLY)
}

// OpenIn opens an existing regular file under root, with O_RDONLY, O_WRONLY or
// O_RDWR and any flags that do not create. The file must not be a symbolic link.
func OpenIn(root *os.Root, name string, flag int) (*os.File, error) {
	handle, err := root.OpenFile(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	return reopen(int(handle.Fd()), handle.Name(), flag)
}

// Reopen opens for reading the regular file that a descriptor refers to. It is
// for callers that resolve a path themselves, with O_PATH. The descriptor stays
// open, and name is what the file and its errors are called.
func Reopen(fd int, name string) (*os.File, error) {
	return reopen(fd, name, unix.O_RDONLY)
}

func reopen(handle int, name string, flag int) (*os.File, error) {
	fail := func(err error) (*os.File, error) { return nil, &fs.PathError{Op: "open", Path: name, Err: err} }
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil {
		return fail(err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return fail(ErrNotRegular)
	}
	path := "/proc/self/fd/" + strconv.Itoa(handle)
	fd, err := unix.Open(path, flag|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_LARGEFILE, 0)
	if err == unix.ENOENT && unix.Access("/proc/self/fd", unix.F_OK) != nil {
		return fail(errors.New("/proc is not mounted"))
	}
	if err != nil {
		return fail(err)
	}
	// os.NewFile adds a non-blocking file to the runtime's epoll set. On FUSE that
	// waits for the server's answer to FUSE_POLL, and all other I/O waits with it.
	if err := unix.SetNonblock(fd, false); err != nil {
		_ = unix.Close(fd)
		return fail(err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// ReadFile returns the content of a regular file of at most limit bytes.
func ReadFile(path string, limit int64) ([]byte, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadAll(f, limit)
}

// ReadAll returns the content of an open file of at most limit bytes. The limit
// also holds for a file that grows, or whose size is not what stat says.
func ReadAll(f *os.File, limit int64) ([]byte, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() <= limit {
		data := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
		_, err := data.ReadFrom(io.LimitReader(f, limit+1))
		if err != nil || int64(data.Len()) <= limit {
			return data.Bytes(), err
		}
	}
	err = fmt.Errorf("%w: the limit is %s", ErrTooLarge, humanize.IBytes(uint64(limit)))
	return nil, &fs.PathError{Op: "read", Path: f.Name(), Err: err}
}
