package symbolize

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/symbolize/internal/dwarf"
)

// addSource gives frames, which ascend by address, the lines and inlined
// functions that debug's DWARF has for them. A function that already has a name
// keeps it, so that reports with and without lines agree.
func (f *files) addSource(debug *opened, frames []*frame) error {
	if len(frames) == 0 {
		return nil
	}
	shared, failure := f.findShared(debug)
	done := 0
	err := dwarf.Lookup(debug.File, shared, addressesOf(frames), func(i int, entry uint64, found []dwarf.Frame) {
		frames[i].setSource(entry, found, &f.names)
		if done++; f.Progress != nil && done%256 == 0 && done < len(frames) {
			f.Progress(f.image.Path, done, len(frames))
		}
	})
	if f.Progress != nil {
		f.Progress(f.image.Path, len(frames), len(frames))
	}
	if err != nil {
		err = fmt.Errorf("some lines are missing: the DWARF in %s: %w", debug.file.Name(), err)
	}
	return cmp.Or(failure, err)
}

func (f *frame) setSource(entry uint64, found []dwarf.Frame, names *functions) {
	lines := make([]sample.Line, len(found))
	for i, at := range found {
		if i == len(found)-1 && f.quality() >= symbolic {
			lines[i], entry = f.Lines[len(f.Lines)-1], f.Entry
		} else if line, ok := names.line(at.Function); ok {
			lines[i] = line
		} else {
			return // its line would be taken for its caller's
		}
		lines[i].File, lines[i].Line, lines[i].StartLine = at.File, at.Line, at.StartLine
	}
	f.Entry, f.Lines = entry, lines
}

// findShared returns the file into which dwz moved what debug has in common
// with other debug files, or nil if there is none.
func (f *files) findShared(debug *opened) (*elffile.File, error) {
	name, id := sharedLink(debug.File)
	if name == "" {
		return nil, nil
	}
	paths := f.buildIDPaths(id)
	own, _ := filepath.EvalSymlinks(debug.file.Name()) // a relative name starts from the real file
	if filepath.IsAbs(name) {
		paths = append(paths, f.imagePaths(name)...)
	} else {
		paths = append(paths, f.imagePaths(filepath.Join(filepath.Dir(f.image.Path), name))...)
	}
	paths = append(paths, filepath.Join(filepath.Dir(own), name), filepath.Join(filepath.Dir(own), filepath.Base(name)))
	if inside, ok := strings.CutPrefix(name, debugRoot+"/"); ok {
		for _, root := range f.ImagePaths {
			paths = append(paths, filepath.Join(root, inside))
		}
	}
	found, err := f.first(slices.Concat(at(paths...), f.remote(id, "debuginfo")), func(o *opened) error {
		// Files that merely refer to the shared one have its checksum too.
		if refers, checksum := supplement(o.File); id == "" || o.BuildID() != id && (checksum != id || refers != "") {
			return errors.New("belongs to another build")
		}
		return nil
	})
	if found == nil {
		return nil, fmt.Errorf("some lines are missing: part of the DWARF in %s is in another file: %w",
			debug.file.Name(), cmp.Or(err, fmt.Errorf("%s is not installed", name)))
	}
	return found.File, nil
}

// sharedLink returns the name and the identity of the file that f shares.
func sharedLink(f *elffile.File) (name, id string) {
	if name, id := linked(f, ".gnu_debugaltlink"); name != "" {
		return name, hex.EncodeToString(id)
	}
	return supplement(f)
}

// supplement reads DWARF 5's form of the link, which the shared file also has:
// a version, a flag, a name, a length and a checksum.
func supplement(f *elffile.File) (name, id string) {
	data, _ := f.SectionData(".debug_sup", 8<<10) // a malformed link is no link
	name, checksum, _ := strings.Cut(string(data[min(3, len(data)):]), "\x00")
	return name, hex.EncodeToString([]byte(checksum[min(1, len(checksum)):]))
}
