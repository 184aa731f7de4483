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
func (l *lookup) addSource(debug *opened, frames []*frame) error {
	if len(frames) == 0 {
		return nil
	}
	shared, failure := l.findShared(debug)
	split := &splitFiles{lookup: l, debug: debug}
	files := dwarf.Files{Main: debug.File, Shared: shared, Packages: split.packages, Object: split.object}
	done := 0
	err := dwarf.Lookup(files, addressesOf(frames), func(i int, found *dwarf.Location) {
		l.names.setSource(frames[i], found)
		done++
		if l.Progress != nil && done%256 == 0 && done < len(frames) {
			l.Progress(l.image.Path, done, len(frames))
		}
	})
	// Only now is it known of every function whether it is shared.
	for _, fr := range frames {
		l.names.setCallee(fr)
	}
	if l.Progress != nil {
		l.Progress(l.image.Path, len(frames), len(frames))
	}
	switch {
	case errors.Is(err, dwarf.ErrNoSplitUnit):
		err = fmt.Errorf("inlined functions are missing: %w; point --image-path at its .dwo files or its .dwp", err)
	case err != nil:
		err = fmt.Errorf("some lines are missing: the DWARF in %s: %w", debug.file.Name(), err)
	}
	return cmp.Or(failure, err)
}

func (t *nameTable) setSource(fr *frame, found *dwarf.Location) {
	var outer sample.Line
	entry := fr.Entry
	shared, described := t.sharedName(fr, found)
	switch {
	case shared != "" && !described:
		fr.Lines = []sample.Line{{Function: shared}} // any lines may be another function's
		return
	case shared != "":
		outer.Function = shared
	case fr.Quality() >= sample.HasSymbol:
		outer = fr.Lines[len(fr.Lines)-1]
	default:
		outer.Function = t.copy(found.Frames[len(found.Frames)-1].Function)
		entry = found.Entry
	}
	lines := make([]sample.Line, len(found.Frames))
	for i, at := range found.Frames {
		if i == len(lines)-1 {
			lines[i] = outer
		} else {
			lines[i].Function = t.copy(at.Function)
		}
		if lines[i].Function == "" {
			return // its line would be taken for its caller's
		}
		lines[i].File, lines[i].Line, lines[i].StartLine = at.File, at.Line, at.StartLine
	}
	fr.Entry, fr.Lines = entry, lines
	if fr.target != nil {
		fr.called = t.copy(found.Callee)
	}
}

// findShared returns the file into which dwz moved what debug has in common
// with other debug files, or nil if there is none.
func (l *lookup) findShared(debug *opened) (*elffile.File, error) {
	name, id := sharedLink(debug.File)
	if name == "" {
		return nil, nil
	}
	paths := l.buildIDPaths(id)
	own, _ := filepath.EvalSymlinks(debug.file.Name()) // a relative name starts from the real file
	if filepath.IsAbs(name) {
		paths = append(paths, l.imagePaths(name)...)
	} else {
		paths = append(paths, l.imagePaths(filepath.Join(filepath.Dir(l.image.Path), name))...)
	}
	beside := filepath.Dir(own)
	paths = append(paths, filepath.Join(beside, name), filepath.Join(beside, filepath.Base(name)))
	if inside, ok := strings.CutPrefix(name, debugRoot+"/"); ok {
		for _, root := range l.ImagePaths {
			paths = append(paths, filepath.Join(root, inside))
		}
	}
	found, err := l.first(slices.Concat(l.at(paths...), l.remote(id, "debuginfo")), func(o *opened) error {
		// Files that merely refer to the shared one have its checksum too.
		refers, checksum := supplement(o.File)
		if id == "" || o.BuildID() != id && (checksum != id || refers != "") {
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
