package symbolize

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"oprof/internal/elffile"
	"oprof/internal/safefile"
)

// maxOpens bounds how often one .dwo file is read for one image. Each holds
// one unit, but a crafted image could have all its units name the same file.
const maxOpens = 16

// splitFiles finds the .dwo and .dwp files to which -gsplit-dwarf moved all of
// an image's DWARF but its lines. Package dwarf checks them by dwo ID.
type splitFiles struct {
	*lookup
	debug *opened // has the skeleton units

	owner *int // of the image; nil until it is needed
	opens map[inode]int
}

type inode struct{ device, number uint64 }

// packages returns the .dwp files beside the image and beside its debug file.
func (s *splitFiles) packages() []*elffile.File {
	paths := s.imagePaths(s.image.Path)
	if s.debug.file != s.copy {
		paths = append(paths, s.debug.file.Name())
	}
	var names []string
	for _, path := range paths {
		names = append(names, path+".dwp", filepath.Join(debugRoot, path+".dwp"))
	}
	names = append(names, s.ImagePaths...) // each may itself be one

	var found []*elffile.File
	for _, dwp := range s.guarded(names) {
		o, _ := s.first([]place{dwp}, func(o *opened) error { // a unit that is then missing warns
			if o.Section(".debug_cu_index") == nil {
				return errUseless
			}
			return nil
		})
		if o != nil {
			found = append(found, o.File)
		}
	}
	return found
}

// object calls use with each file that may be a unit's .dwo, until it returns
// nil. dir is the folder of the compilation, and name may be relative to it.
func (s *splitFiles) object(dir, name string, use func(*elffile.File) error) error {
	path := name
	if !filepath.IsAbs(name) {
		path = filepath.Join(dir, name)
	}
	var paths []string
	roots := s.ImagePaths
	// An image whose own path is not to be looked up has none that leads from it.
	if filepath.IsAbs(s.image.Path) {
		paths = s.imagePaths(path)
		roots = append([]string{filepath.Dir(s.image.Path)}, roots...)
	}
	// The build folder may have moved, or have been recorded as ".".
	for _, root := range roots {
		for _, relative := range []string{name, path, filepath.Base(name)} {
			paths = append(paths, filepath.Join(root, relative))
		}
	}

	var failure error
	for _, dwo := range s.guarded(paths) {
		o, err := try(dwo, func(o *opened) error {
			if !s.mayRead(o.info) {
				return errors.New("is named by too many units")
			}
			return use(o.File)
		})
		if err == nil {
			o.release() // a large program has thousands
			return nil
		}
		if !isAbsent(err) {
			failure = cmp.Or(failure, err)
		}
	}
	return cmp.Or(failure, fmt.Errorf("%s does not exist", path))
}

func (s *splitFiles) mayRead(info fs.FileInfo) bool {
	if s.opens == nil {
		s.opens = map[inode]int{}
	}
	stat := info.Sys().(*syscall.Stat_t)
	id := inode{stat.Dev, stat.Ino}
	s.opens[id]++
	return s.opens[id] <= maxOpens
}

// guarded returns a place for each distinct path. Whoever built the image
// chose these paths, so they are held to the rule for source files.
func (s *splitFiles) guarded(paths []string) []place {
	var places []place
	for i, path := range paths {
		switch {
		case slices.Contains(paths[:i], path):
		case slices.Contains(s.ImagePaths, path):
			places = append(places, s.at(path)...)
		default:
			places = append(places, s.probed(path, func(path string) (*os.File, error) {
				return safefile.OpenSource(path, s.ImagePaths, s.imageOwner())
			}))
		}
	}
	return places
}

// imageOwner returns the user whose file names the split files.
func (s *splitFiles) imageOwner() int {
	if s.owner != nil {
		return *s.owner
	}
	named := s.debug
	if named.file == s.copy {
		// The copy is the daemon's, whoever owned the original.
		named, _ = s.first(s.at(s.image.Path), func(o *opened) error {
			if same, _ := o.Matches(elffile.KeyWithoutCode(s.image.Key)); !same {
				return errUseless
			}
			return nil
		})
	}
	s.owner = new(safefile.Anyone)
	if named != nil {
		*s.owner = int(named.info.Sys().(*syscall.Stat_t).Uid)
	}
	return *s.owner
}

// lacksSplitUnit reports whether a frame of compiled code has a line but no
// function from DWARF, as when its .dwo was not at hand.
func (f *frame) lacksSplitUnit() bool {
	if len(f.Lines) != 1 || f.Lines[0].StartLine != 0 {
		return false
	}
	return !slices.Contains([]string{".s", ".S", ".asm", ".go"}, filepath.Ext(f.Lines[0].File))
}
