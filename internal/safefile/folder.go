package safefile

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxFolderLinks is the kernel's limit on the links in one path.
const maxFolderLinks = 40

// openFolder opens a folder with O_PATH. It follows no link of another user's, who
// could lead an output anywhere. With create it makes missing folders, private.
func openFolder(path string, create bool) (*os.File, error) {
	links := 0
	fd, err := walkFolders(unix.AT_FDCWD, path, create, &links)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func walkFolders(from int, path string, create bool, links *int) (int, error) {
	start := "."
	if filepath.IsAbs(path) {
		start = "/"
	}
	fd, err := unix.Openat(from, start, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	for name := range strings.SplitSeq(path, "/") {
		if err != nil || name == "" {
			continue
		}
		parent := fd
		fd, err = enterFolder(parent, name, links)
		if create && err == unix.ENOENT {
			err = unix.Mkdirat(parent, name, 0o700)
			if err == nil {
				fd, err = enterFolder(parent, name, links)
			}
		}
		unix.Close(parent)
	}
	return fd, err
}

func enterFolder(parent int, name string, links *int) (int, error) {
	const folder = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	if fd, err := unix.Openat(parent, name, folder|unix.O_NOFOLLOW, 0); err != unix.ENOTDIR {
		return fd, err
	}
	link, err := unix.Openat(parent, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(link)
	var stat unix.Stat_t
	var fs unix.Statfs_t
	*links++
	switch {
	case unix.Fstat(link, &stat) != nil, stat.Mode&unix.S_IFMT != unix.S_IFLNK:
		return -1, unix.ENOTDIR
	case *links > maxFolderLinks:
		return -1, unix.ELOOP
	case !isCallers(stat.Uid):
		return -1, fmt.Errorf("%s is another user's link; name the folder that it leads to", name)
	case unix.Fstatfs(link, &fs) == nil && fs.Type == unix.PROC_SUPER_MAGIC:
		return unix.Openat(parent, name, folder, 0) // its text need not be a path
	}
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(link, "", target)
	if err != nil {
		return -1, err
	}
	return walkFolders(parent, string(target[:n]), false, links)
}

// pathOf returns a path to an open file that nobody can redirect.
func pathOf(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }
