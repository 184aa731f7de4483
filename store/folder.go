package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// The folder may belong to a user with fewer rights than the writer. So every
// change goes through an os.Root, which no link leads out of, and only files
// that were created exclusively are written.

// The entries of a session directory.
const (
	sessionsDir  = "sessions"
	imagesDir    = "images"
	heldDir      = "held"
	damagedDir   = "damaged"
	writerLock   = "writer.lock"
	maintainLock = "maintain.lock"

	currentDir = sessionsDir + "/" + Current
	// Names that start with a dot are work in progress, which readers ignore.
	trashPrefix = ".trash-"
)

// failpoint is called between the steps of every change on disk. Tests
// replace it, to fail or die there.
var failpoint = func(step string) error { return nil }

// checkName returns an error unless name can be a session's.
func checkName(name string) error {
	const maxLength = 200
	if name == "" || name[0] == '.' || len(name) > maxLength || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, func(r rune) bool { return r == '/' || unicode.IsControl(r) }) {
		return fmt.Errorf("%q cannot name a session: use 1 to %d bytes of text, with no slash and no dot in front", name, maxLength)
	}
	return nil
}

// access says who besides the owner may read: a group, or nobody if nil.
type access struct{ group *int }

// grant sets the group and mode of an open file or folder.
func (a access) grant(f *os.File, private fs.FileMode) error {
	if a.group == nil {
		return f.Chmod(private)
	}
	if err := f.Chown(-1, *a.group); err != nil {
		return fmt.Errorf("giving group %d access: %w", *a.group, err)
	}
	return f.Chmod(private | private&0o500>>3)
}

// create makes a new file, in place of any that an earlier run left behind.
func (a access) create(root *os.Root, name string) (*os.File, error) {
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

// mkdir makes a folder, and those above it, unless they exist.
func (a access) mkdir(root *os.Root, name string) error {
	if name == "." {
		return nil
	}
	if err := a.mkdir(root, path.Dir(name)); err != nil {
		return err
	}
	if err := root.Mkdir(name, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := a.apply(root, name); err != nil {
		return err
	}
	return syncDir(root, path.Dir(name))
}

// apply grants access to a file or folder, if it is this user's and has no
// other name.
func (a access) apply(root *os.Root, name string) error {
	f, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil || !isOurs(info):
		return err
	case info.IsDir():
		return a.grant(f, 0o700)
	case info.Mode().IsRegular() && statOf(info).Nlink == 1:
		return a.grant(f, 0o600)
	}
	return nil
}

// applyAll brings what is stored in line with a group that was given or taken
// away since it was written.
func (a access) applyAll(root *os.Root) error {
	var shared fs.FileMode
	if a.group != nil {
		shared = 0o040
	}
	var errs []error
	for _, top := range []string{sessionsDir, imagesDir} {
		errs = append(errs, fs.WalkDir(root.FS(), top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil // absent, or another user's
			}
			info, err := entry.Info()
			if err != nil || !isOurs(info) || !info.IsDir() && !info.Mode().IsRegular() ||
				info.Mode()&0o066 == shared && (a.group == nil || statOf(info).Gid == uint32(*a.group)) {
				return nil
			}
			if err := a.apply(root, name); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		}))
	}
	return errors.Join(errs...)
}

// admit lets the group into the session directory itself. A folder that anyone
// can enter is left as it is, since it may have other uses.
func (a access) admit(root *os.Root) error {
	info, err := root.Stat(".")
	if err != nil || a.group == nil || !isOurs(info) || info.Mode()&0o001 != 0 {
		return err
	}
	if err := root.Chown(".", -1, *a.group); err != nil {
		return fmt.Errorf("giving group %d access: %w", *a.group, err)
	}
	return root.Chmod(".", info.Mode()&^0o020|0o050)
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

func isOurs(info fs.FileInfo) bool { return statOf(info).Uid == uint32(os.Geteuid()) }

func openDir(root *os.Root, name string) (*os.File, error) {
	return root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
}

func syncDir(root *os.Root, name string) error {
	dir, err := openDir(root, name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func readDir(root *os.Root, name string) ([]fs.DirEntry, error) {
	dir, err := openDir(root, name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadDir(-1)
}

// openRegular opens a plain file, without blocking on a FIFO in its place.
func openRegular(open func(string, int, fs.FileMode) (*os.File, error), name string, flag int) (*os.File, fs.FileInfo, error) {
	f, err := open(name, flag|unix.O_NONBLOCK|unix.O_NOCTTY, 0o600)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err == nil && (!info.Mode().IsRegular() || flag != os.O_RDONLY && statOf(info).Nlink != 1) {
		err = fmt.Errorf("%s is not a plain file; move it away", f.Name())
	}
	if err != nil {
		f.Close()
		return nil, nil, err
	}
	return f, info, nil
}

// lock takes a lock file, which is released by closing it.
func lock(root *os.Root, name string, how int) (*os.File, error) {
	f, info, err := openRegular(root.OpenFile, name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	// One run under sudo must not lock the folder's owner out.
	if dir, err := root.Stat("."); err == nil && info.Size() == 0 && statOf(dir).Uid != statOf(info).Uid {
		_ = f.Chown(int(statOf(dir).Uid), -1) // only root can, and only root needs to
	}
	for err = unix.EINTR; err == unix.EINTR; {
		err = unix.Flock(int(f.Fd()), how)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// unlock releases a lock even while a child that is starting shares it.
func unlock(f *os.File) error {
	return errors.Join(unix.Flock(int(f.Fd()), unix.LOCK_UN), f.Close())
}

// discard removes a session in one step, by renaming it, and then erases it.
func discard(root *os.Root, session string) error {
	trash := path.Join(sessionsDir, trashPrefix+strconv.FormatInt(time.Now().UnixNano(), 36))
	if err := failpoint("discard"); err != nil {
		return err
	}
	if err := root.Rename(path.Join(sessionsDir, session), trash); err != nil {
		return err
	}
	if err := syncDir(root, sessionsDir); err != nil {
		return err
	}
	if failpoint("discarded") == nil {
		emptyTrash(root)
	}
	return nil
}

// emptyTrash erases discarded sessions. What resists is tried again next time.
func emptyTrash(root *os.Root) {
	entries, _ := readDir(root, sessionsDir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), trashPrefix) {
			_ = root.RemoveAll(path.Join(sessionsDir, entry.Name()))
		}
	}
}
