package sessiondir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"oprof/internal/safefile"
)

// Access says who besides the owner may read what is made.
type Access struct {
	Group *int // nil for nobody
}

// grant sets the group and mode of an open file or directory.
func (a Access) grant(f *os.File, private fs.FileMode) error {
	if a.Group == nil {
		return f.Chmod(private)
	}
	if err := f.Chown(-1, *a.Group); err != nil {
		return fmt.Errorf("giving group %d access: %w", *a.Group, err)
	}
	return f.Chmod(private | private&0o500>>3)
}

// Create makes a new file, in place of any that an earlier run left behind.
func (a Access) Create(root *os.Root, name string) (*os.File, error) {
	if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f, err := root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := a.grant(f, 0o600); err != nil {
		f.Close()
		return nil, errors.Join(err, root.Remove(name))
	}
	return f, nil
}

// Mkdir makes a directory, and those above it, unless they exist.
func (a Access) Mkdir(root *os.Root, name string) error {
	if name == "." {
		return nil
	}
	if err := a.Mkdir(root, path.Dir(name)); err != nil {
		return err
	}
	if err := root.Mkdir(name, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := a.Apply(root, name); err != nil {
		return err
	}
	return SyncDir(root, path.Dir(name))
}

// Apply brings a file or directory that oprof made in line with a group that
// has been given or taken away since. It leaves alone what is another user's or
// has a second name, and does not mind if there is nothing.
func (a Access) Apply(root *os.Root, name string) error {
	info, err := root.Lstat(name)
	if err != nil || !IsOwn(info) || a.holdsFor(info) {
		return nil
	}
	var f *os.File
	private := fs.FileMode(0o600)
	switch {
	case info.IsDir():
		private = 0o700
		f, err = openDir(root, name)
	case info.Mode().IsRegular() && Stat(info).Nlink == 1:
		f, err = safefile.OpenIn(root, name, os.O_RDONLY)
	default:
		return nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	return a.grant(f, private)
}

func (a Access) holdsFor(info fs.FileInfo) bool {
	if a.Group == nil {
		return info.Mode()&0o666 == 0o600
	}
	return info.Mode()&0o666 == 0o640 && Stat(info).Gid == uint32(*a.Group)
}

// Admit lets the group into the session directory itself. One that anyone can
// enter is left as it is.
func (a Access) Admit(d *Dir) error {
	info, err := d.Stat(".")
	if err != nil || a.Group == nil || !IsOwn(info) || info.Mode()&0o001 != 0 {
		return err
	}
	if err := d.Chown(".", -1, *a.Group); err != nil {
		return fmt.Errorf("giving group %d access: %w", *a.Group, err)
	}
	return d.Chmod(".", info.Mode()&^0o020|0o050)
}

// Access returns the access that the last writer gave to the directory.
func (d *Dir) Access() Access {
	info, err := d.Stat(Sessions)
	if err != nil || info.Mode().Perm()&0o047 != 0o040 {
		return Access{}
	}
	return Access{Group: new(int(Stat(info).Gid))}
}

// Stat returns the kernel's struct stat.
func Stat(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// IsOwn reports whether a file belongs to this user.
func IsOwn(info fs.FileInfo) bool { return Stat(info).Uid == uint32(os.Geteuid()) }

// IsDiskFull reports whether err means that there is no space.
func IsDiskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func openDir(root *os.Root, name string) (*os.File, error) {
	return root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
}

// SyncDir makes a directory's entries durable.
func SyncDir(root *os.Root, name string) error {
	dir, err := openDir(root, name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// ReadDir lists a directory, in no order. A FIFO in its place does not block.
func ReadDir(root *os.Root, name string) ([]fs.DirEntry, error) {
	dir, err := openDir(root, name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadDir(-1)
}

// OpenForWriting opens one of oprof's own files, and makes it, private, if there
// is none. It refuses a file that has another name.
func (d *Dir) OpenForWriting(name string, flag int) (*os.File, error) {
	f, err := d.OpenFile(name, flag|os.O_CREATE|os.O_EXCL, 0o600)
	if !errors.Is(err, fs.ErrExist) {
		return f, err
	}
	file, err := newNode(safefile.OpenIn(d.Root, name, flag))
	if err != nil {
		return nil, err
	}
	if Stat(file.info).Nlink != 1 {
		file.Close()
		return nil, fmt.Errorf("%s has a hard link; move it away", file.Name())
	}
	return file.File, nil
}

// Lock is a file that is held with flock.
type Lock struct {
	*os.File
	dir  *Dir
	name string
}

// Lock takes a lock file. how is as for flock(2).
func (d *Dir) Lock(name string, how int) (*Lock, error) {
	f, err := d.OpenForWriting(name, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; err == unix.EINTR; {
		err = unix.Flock(int(f.Fd()), how)
	}
	if err != nil {
		f.Close()
		return nil, &fs.PathError{Op: "lock", Path: f.Name(), Err: err}
	}
	return &Lock{f, d, name}, nil
}

// Removed reports whether the file has lost its name, so that it excludes nobody.
func (l *Lock) Removed() bool {
	named, err := l.dir.Lstat(l.name)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	held, err := l.Stat()
	return err == nil && !os.SameFile(named, held)
}

// Unlock releases the lock, even while a child that is starting shares it.
func (l *Lock) Unlock() {
	_ = unix.Flock(int(l.Fd()), unix.LOCK_UN) // fails only for a bad descriptor
	l.Close()
}
