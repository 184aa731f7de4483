package sessiondir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxLinks   = 40 // the kernel's own limit
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// node is a descriptor for a file, directory or link, with what fstat said.
type node struct {
	*os.File
	info fs.FileInfo
}

func newNode(f *os.File, err error) (*node, error) {
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		f.Close()
		return nil, err
	}
	return &node{f, info}, nil
}

// child opens an entry of a directory with O_PATH.
func (n *node) child(name string, flags int) (*node, error) {
	path := filepath.Join(n.Name(), name)
	fd, err := unix.Openat(int(n.Fd()), name, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return newNode(os.NewFile(uintptr(fd), path), nil)
}

func (n *node) isOn(magic uint32) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(n.Fd()), &stat) == nil && uint32(stat.Type) == magic
}

// ProcPath returns a path that leads to an open file, wherever it has moved.
func ProcPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

// users is a set of user IDs.
type users []uint32

// trustedUsers returns this user and root. In a user namespace, root's files
// appear under another ID, which "/" shows.
func trustedUsers() users {
	trusted := users{0, uint32(os.Geteuid())}
	if info, err := os.Stat("/"); err == nil {
		trusted = append(trusted, Stat(info).Uid)
	}
	return trusted
}

func (u users) own(n *node) error {
	uid := Stat(n.info).Uid
	if slices.Contains(u, uid) {
		return nil
	}
	name := strconv.Itoa(int(uid))
	if owner, err := user.LookupId(name); err == nil {
		name = owner.Username
	}
	return fmt.Errorf("%s belongs to user %s", filepath.Clean(n.Name()), name)
}

// soleControl returns an error if anybody else can change n.
func (u users) soleControl(n *node) error {
	if err := u.own(n); err != nil {
		return err
	}
	mode := n.info.Mode()
	if mode&fs.ModeSymlink == 0 && (mode&0o002 != 0 || mode&0o020 != 0 && !hasPrivateGroup(n)) {
		return fmt.Errorf("other users can write to %s (mode %04o)", filepath.Clean(n.Name()), mode.Perm())
	}
	return nil
}

// hasPrivateGroup reports whether n's group bits stand for its owner alone, as
// where each user has a group of the same name and a umask of 002.
func hasPrivateGroup(n *node) bool {
	if _, err := unix.Getxattr(ProcPath(n.File), accessACL, nil); err == nil {
		return false // the bits are the mask of an access control list
	}
	owner, err := user.LookupId(strconv.Itoa(int(Stat(n.info).Uid)))
	if err != nil {
		return false
	}
	group, err := user.LookupGroupId(strconv.Itoa(int(Stat(n.info).Gid)))
	return err == nil && group.Name == owner.Username
}

// soleControlOfEntry returns an error if anybody else can replace an entry of a
// directory. In a sticky one, such as /tmp, only the two owners can.
func (u users) soleControlOfEntry(dir, entry *node) error {
	if dir.info.Mode()&fs.ModeSticky != 0 {
		return cmp.Or(u.own(dir), u.own(entry))
	}
	return u.soleControl(dir)
}

// walk resolves a path one component at a time, as the kernel would, holding
// each directory while it checks it.
type walk struct {
	trusted users
	create  bool

	links    int
	exposure error // the first directory on the way that another user can change
}

// resolve returns the directory at a path.
func (w *walk) resolve(path string) (*node, error) {
	if filepath.IsAbs(path) {
		return w.follow(nil, path, true)
	}
	cwd, err := newNode(os.OpenFile(".", unix.O_PATH, 0))
	if err != nil {
		return nil, err
	}
	defer cwd.Close()
	w.checkAbove(cwd)
	return w.follow(cwd, path, true)
}

// checkAbove notes the exposure of the directories above one, as far up as they
// can be searched.
func (w *walk) checkAbove(dir *node) {
	parent, err := dir.child("..", 0)
	if err != nil {
		return
	}
	defer parent.Close()
	if !os.SameFile(parent.info, dir.info) {
		w.exposure = cmp.Or(w.exposure, w.trusted.soleControlOfEntry(parent, dir))
		w.checkAbove(parent)
	}
}

// follow resolves a path from a directory, which it leaves open. final says
// that the path ends at the session directory itself.
func (w *walk) follow(from *node, path string, final bool) (dir *node, err error) {
	if filepath.IsAbs(path) {
		dir, err = newNode(os.OpenFile("/", unix.O_PATH, 0))
	} else {
		dir, err = from.child(".", 0)
	}
	names := slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
	for i := 0; err == nil && i < len(names); i++ {
		parent := dir
		dir, err = w.step(parent, names[i], final && i == len(names)-1)
		parent.Close()
	}
	return dir, err
}

// step returns the directory that an entry of dir is, or links to.
func (w *walk) step(dir *node, name string, final bool) (*node, error) {
	entry, err := dir.child(name, unix.O_NOFOLLOW)
	if errors.Is(err, fs.ErrNotExist) && w.create {
		entry, err = mkdirAt(dir, name, final)
	}
	if err != nil {
		return nil, err
	}
	exposure := w.trusted.soleControlOfEntry(dir, entry)
	w.exposure = cmp.Or(w.exposure, exposure)
	// A user's FUSE server can claim any owner for its files.
	if entry.info.IsDir() && (w.exposure == nil || !entry.isOn(unix.FUSE_SUPER_MAGIC)) {
		return entry, nil
	}
	defer entry.Close()
	switch {
	case entry.info.IsDir():
		return nil, fmt.Errorf("%s is on FUSE, and %w; %w", entry.Name(), w.exposure, ErrRefused)
	case entry.info.Mode()&fs.ModeSymlink == 0:
		return nil, &fs.PathError{Op: "open", Path: entry.Name(), Err: unix.ENOTDIR}
	case entry.isOn(unix.PROC_SUPER_MAGIC):
		return dir.child(name, unix.O_DIRECTORY) // such as /proc/1/root, which only the kernel can follow
	case exposure != nil:
		return nil, fmt.Errorf("the symbolic link %s is not followed, because %w; %w", entry.Name(), exposure, ErrRefused)
	}
	return w.followLink(dir, entry, final)
}

func (w *walk) followLink(dir, link *node, final bool) (*node, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(link.Fd()), "", target)
	w.links++
	if w.links > maxLinks {
		err = unix.ELOOP
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: link.Name(), Err: err}
	}
	// A link to nothing may stand for a disk that is not mounted.
	create := w.create
	w.create = false
	defer func() { w.create = create }()
	return w.follow(dir, string(target[:n]), final)
}

func mkdirAt(dir *node, name string, final bool) (*node, error) {
	mode := uint32(0o755) // or a group could not reach the session directory
	if final {
		mode = 0o700
	}
	err := unix.Mkdirat(int(dir.Fd()), name, mode)
	if err != nil && err != unix.EEXIST {
		return nil, &fs.PathError{Op: "mkdir", Path: filepath.Join(dir.Name(), name), Err: err}
	}
	made := err == nil
	if made {
		// A parent that may not be read cannot be synced, which is no reason to refuse it.
		if parent, err := os.Open(ProcPath(dir.File)); err == nil {
			_ = parent.Sync()
			parent.Close()
		}
	}
	entry, err := dir.child(name, unix.O_NOFOLLOW)
	if err == nil && made && final && entry.info.IsDir() {
		// What the parent's owner wants inherited would take effect with --group.
		for _, acl := range []string{accessACL, defaultACL} {
			_ = unix.Removexattr(ProcPath(entry.File), acl) // mostly there is none
		}
	}
	return entry, err
}
