package safefile

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrPrivate says that a source file exists, and that [OpenSource] may not show it.
var ErrPrivate = errors.New("not every user may read it")

// Anyone is the owner of a binary that has no known owner.
const Anyone = -1

// OpenSource opens a source file whose path came from a binary's debug data.
// Whoever built the binary chose that path, so the reader's own rights are not
// enough. With links and ".." resolved, the file must
//
//   - lie under one of dirs, which the reader named, or
//   - be readable by the binary's owner, going by the owner's and others' mode
//     bits of the file and of every folder above it.
//
// Root often owns binaries that someone else built. It may pass every folder,
// but the file's own mode must let others read it.
func OpenSource(path string, dirs []string, owner int) (*os.File, error) {
	resolved, err := realPath(path)
	if err != nil {
		return nil, err
	}
	fail := func(err error) (*os.File, error) { return nil, &fs.PathError{Op: "open", Path: path, Err: err} }
	named := slices.ContainsFunc(dirs, func(dir string) bool {
		dir, err := realPath(dir)
		return err == nil && strings.HasPrefix(resolved, strings.TrimSuffix(dir, "/")+"/")
	})

	// Each folder is held while it is checked, so that nobody can swap in a link.
	at := unix.AT_FDCWD
	var stat unix.Stat_t
	for name := range strings.SplitSeq(resolved, "/") {
		at, err = unix.Openat(at, cmp.Or(name, "/"), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return fail(err)
		}
		defer unix.Close(at)
		if err := unix.Fstat(at, &stat); err != nil {
			return fail(err)
		}
		if !named && !permits(&stat, owner) {
			return fail(ErrPrivate)
		}
	}

	// The kernel's own files look regular. Most claim to be empty, and some block.
	var fileSystem unix.Statfs_t
	if err := unix.Fstatfs(at, &fileSystem); err != nil {
		return fail(err)
	}
	if stat.Size == 0 || fileSystem.Type == unix.PROC_SUPER_MAGIC || fileSystem.Type == unix.SYSFS_MAGIC {
		return fail(errNoText)
	}
	return Reopen(at, path)
}

var errNoText = errors.New("not a regular file with text in it")

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// permits reports whether a binary's owner may search a folder or read a file.
func permits(stat *unix.Stat_t, owner int) bool {
	isDir := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	others, own := uint32(unix.S_IROTH), uint32(unix.S_IRUSR)
	if isDir {
		others, own = unix.S_IXOTH, unix.S_IXUSR
	}
	switch {
	case stat.Mode&others != 0:
		return true
	case owner == 0:
		return isDir
	}
	return int(stat.Uid) == owner && stat.Mode&own != 0
}
