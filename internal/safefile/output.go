package safefile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// Output is a file that the user named for a result.
//
// A file or a symbolic link under that name is replaced, never written through,
// and only by [Output.Commit]. The new file is private to its owner. A stream is
// written in place: a descriptor of this process such as /dev/stdout, a character
// device, or a named pipe of the user's own.
type Output struct {
	*os.File
	pending *renameio.PendingFile // nil for a stream
	folder  io.Closer             // that holds the pending file
}

// IsStream reports whether [CreateOutput] would write to path in place.
func IsStream(path string) bool {
	if _, ok := descriptorOf(path); ok {
		return true
	}
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice) != 0
}

// CheckOutput finds out, before long work, whether a file can be made at path.
func CheckOutput(path string) error {
	if IsStream(path) {
		return nil
	}
	trial, err := CreateOutput(path)
	if err != nil {
		return err
	}
	return trial.Close()
}

// CreateOutput begins an output. Opening a named pipe waits for its reader.
func CreateOutput(path string) (*Output, error) {
	out, err := createOutput(path)
	return out, cannotWrite(path, err)
}

func createOutput(path string) (*Output, error) {
	if IsStream(path) {
		f, err := openStream(path)
		return &Output{File: f}, err
	}
	info, err := os.Lstat(path)
	switch {
	case err != nil, info.Mode().IsRegular():
	case info.IsDir():
		return nil, errors.New("it is a directory")
	case info.Mode()&fs.ModeSymlink == 0:
		return nil, errors.New("it is not a file, a pipe or a terminal")
	case inDev(path):
		return nil, errors.New("it is a link to a device; name the device itself")
	}
	dir, name := filepath.Split(path)
	folder, err := openFolder(dir, false)
	if err != nil {
		return nil, err
	}
	return newPending(folder, pathOf(folder)+"/"+name, renameio.WithTempDir(pathOf(folder)))
}

func inDev(path string) bool {
	dir, err := realPath(filepath.Dir(path))
	return err == nil && strings.HasPrefix(dir+"/", "/dev/") && !strings.HasPrefix(dir+"/", "/dev/shm/")
}

// CreateOutputIn begins the output at a relative path under dir, and makes the
// folders on the way, private too. Links under dir cannot lead out of it, and
// no link on the way to dir may be another user's.
func CreateOutputIn(dir, name string) (*Output, error) {
	out, err := createOutputIn(filepath.Clean(dir), name)
	return out, cannotWrite(filepath.Join(dir, name), err)
}

func createOutputIn(dir, name string) (*Output, error) {
	folder, err := openFolder(dir, true)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	root, err := os.OpenRoot(pathOf(folder))
	if err != nil {
		return nil, err
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		root.Close()
		return nil, err
	}
	return newPending(root, name, renameio.WithRoot(root))
}

// newPending takes over folder, through which path is reached.
func newPending(folder io.Closer, path string, where renameio.Option) (*Output, error) {
	pending, err := renameio.NewPendingFile(path, where, renameio.WithPermissions(0o600))
	if err != nil {
		folder.Close()
		return nil, err
	}
	return &Output{File: pending.File, pending: pending, folder: folder}, nil
}

func cannotWrite(path string, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // its path is the temporary file's
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}

// descriptorOf recognises the paths that name a descriptor of this process.
func descriptorOf(path string) (fd int, ok bool) {
	path = filepath.Clean(path)
	switch path {
	case "/dev/stdout":
		return unix.Stdout, true
	case "/dev/stderr":
		return unix.Stderr, true
	}
	dir, number := filepath.Split(path)
	fd, err := strconv.Atoi(number)
	return fd, err == nil && (dir == "/dev/fd/" || dir == "/proc/self/fd/")
}

func openStream(path string) (*os.File, error) {
	if fd, ok := descriptorOf(path); ok {
		// Opening the path would truncate a file that the shell appends to.
		fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		return os.NewFile(uintptr(fd), path), nil
	}
	handle, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil {
		return nil, err
	}
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFCHR && (kind != unix.S_IFIFO || !isCallers(stat.Uid)) {
		return nil, errors.New("it is another user's pipe; write to standard output and redirect that")
	}
	return os.OpenFile("/proc/self/fd/"+strconv.Itoa(handle), os.O_WRONLY|unix.O_NOCTTY, 0)
}

// isCallers reports whether a file's owner is this user, root, or whoever ran sudo.
func isCallers(owner uint32) bool {
	return owner == 0 || int(owner) == os.Geteuid() || os.Getenv("SUDO_UID") == strconv.Itoa(int(owner))
}

// ShareLike lets a group read the new file if each of the originals that it is
// made from is shared with that group, and not with all users. Then the group
// was chosen on purpose, whatever the folders above allow. Where this user may
// not give the file that group, it stays private.
func (o *Output) ShareLike(originals ...string) {
	group := -1
	for _, path := range originals {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&(unix.S_IRGRP|unix.S_IROTH) != unix.S_IRGRP {
			return
		}
		if group != -1 && group != int(stat.Gid) {
			return
		}
		group = int(stat.Gid)
	}
	if o.pending != nil && group != -1 && o.Chown(-1, group) == nil {
		_ = o.Chmod(0o640) // a file that stays private is still right
	}
}

// Commit completes the output and gives it its name.
func (o *Output) Commit() error {
	if o.pending == nil {
		return o.File.Close()
	}
	return o.pending.CloseAtomicallyReplace()
}

// Close releases the output, and removes a file that was not committed.
func (o *Output) Close() error {
	if o.pending == nil {
		return o.File.Close()
	}
	defer o.folder.Close()
	return o.pending.Cleanup()
}
