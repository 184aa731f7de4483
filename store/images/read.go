package images

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"oprof/internal/elffile"
	"oprof/internal/safefile"
	"oprof/store/sessiondir"
)

// ValidKey reports whether a key is safe to use as a file's name.
func ValidKey(key string) bool {
	const maxLength = 200
	return key != "" && len(key) <= maxLength && strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

// Open opens an image in a session directory, from any process: its copy, or
// else the file that the writer holds. The error matches fs.ErrNotExist if there
// is neither.
func Open(dir, key string) (*os.File, error) {
	f, err := OpenCopy(dir, key)
	if !errors.Is(err, fs.ErrNotExist) || !ValidKey(key) {
		return f, err
	}
	// A link may be stale or planted, so the file counts only if it has the key.
	if held, err := safefile.Open(filepath.Join(dir, linkPath(key))); err == nil {
		if _, err := parseWithKey(held, key); err == nil {
			return held, nil
		}
		held.Close()
	}
	return OpenCopy(dir, key) // the link goes once the copy is there
}

// OpenCopy is [Open] without the held files, and so touches no other file
// system. For a stripped image it opens the unstripped copy, if there is one.
func OpenCopy(dir, key string) (*os.File, error) {
	if !ValidKey(key) {
		return nil, &fs.PathError{Op: "open image", Path: key, Err: fs.ErrNotExist}
	}
	images, err := os.OpenRoot(filepath.Join(dir, sessiondir.Images))
	if err != nil {
		return nil, err
	}
	defer images.Close()
	f, err := safefile.OpenIn(images, key, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if unstripped := openUnstripped(images, key, f); unstripped != nil {
		f.Close()
		return unstripped, nil
	}
	return f, nil
}

// DropFromPageCache frees the memory that reading an image's copy has taken. It
// is for a reader that will not be back soon.
func DropFromPageCache(dir, key string) {
	if !ValidKey(key) {
		return
	}
	if f, err := safefile.Open(filepath.Join(dir, imagePath(key))); err == nil {
		dropPages(f, 0, 0)
		f.Close()
	}
}

// openUnstripped opens the copy that has the build ID and the code of a stripped
// one, and symbols too. It returns nil unless there is exactly one: two spell some
// name differently, and nothing says which of them was stripped.
func openUnstripped(images *os.Root, key string, stripped *os.File) *os.File {
	if !elffile.IsStrippedKey(key) {
		return nil
	}
	dir, err := images.Open(".")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0) // what cannot be listed is not used
	var matches []string
	for _, name := range names {
		if elffile.IsUnstrippedKeyOf(name, key) {
			matches = append(matches, name)
		}
	}
	if len(matches) != 1 {
		return nil
	}
	f, err := safefile.OpenIn(images, matches[0], os.O_RDONLY)
	if err != nil {
		return nil
	}
	a, errA := parse(f)
	b, errB := parse(stripped)
	if errA != nil || errB != nil || !sameCode(a, b) {
		f.Close()
		return nil
	}
	return f
}
