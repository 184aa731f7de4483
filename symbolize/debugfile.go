package symbolize

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"

	"oprof/internal/ehframe"
	"oprof/internal/elffile"
	"oprof/symbolize/internal/symtab"
)

// findDebugFile returns a file that has the image's DWARF or, failing that,
// the symbols it lacks. image is nil if the image itself is gone.
func (l *lookup) findDebugFile(image *opened) (*opened, error) {
	found, failure := l.findDebugFileWith(image, hasDWARF)
	if found != nil || image != nil && hasSymbols(image.File) {
		return found, failure
	}
	// Unlike DWARF, symbols are no part of a build ID.
	found, err := l.findDebugFileWith(image, func(f *elffile.File) bool {
		if !hasSymbols(f) {
			return false
		}
		if id := elffile.KeyBuildID(l.image.Key); id == "" || id != f.BuildID() {
			return true // describes decides, and warns
		}
		same, _ := f.Matches(elffile.KeyWithoutCode(l.image.Key)) // an unreadable file is not taken
		return same
	})
	if found != nil {
		return found, nil
	}
	return nil, cmp.Or(failure, err)
}

func (l *lookup) findDebugFileWith(image *opened, useful func(*elffile.File) bool) (*opened, error) {
	check := func(o *opened) error {
		if !useful(o.File) {
			return errUseless
		}
		if !l.describes(o, image) {
			return errors.New("is the debug file of another build, and was ignored")
		}
		return nil
	}
	debugFiles, unstripped := l.debugPaths(image)
	found, failure := l.first(l.at(debugFiles...), check)
	if errors.Is(failure, fs.ErrPermission) {
		failure = nil // mostly a folder that is closed to us, and says nothing of what is in it
	}
	if found == nil {
		found, _ = l.first(l.at(unstripped...), check) // nothing promised that these match
	}
	if found == nil {
		var err error
		found, err = l.first(l.remote(elffile.KeyBuildID(l.image.Key), "debuginfo"), check)
		failure = cmp.Or(failure, err)
	}
	if found == nil {
		return nil, failure
	}
	return found, nil
}

// debugPaths returns where the image's debug file may be, and where the image
// may be as it was before it was stripped.
func (l *lookup) debugPaths(image *opened) (debugFiles, unstripped []string) {
	debugFiles = l.buildIDPaths(elffile.KeyBuildID(l.image.Key))
	var link string
	if image != nil {
		link, _ = image.DebugLink()
	}
	for _, path := range l.imagePaths(l.image.Path) {
		unstripped = append(unstripped, path, path+".debug")
		if link != "" {
			dir := filepath.Dir(path)
			debugFiles = append(debugFiles,
				filepath.Join(dir, link), filepath.Join(dir, ".debug", link), filepath.Join(debugRoot, dir, link))
		}
	}
	if link != "" {
		for _, root := range l.ImagePaths {
			debugFiles = append(debugFiles, filepath.Join(root, debugRoot, filepath.Dir(l.image.Path), link))
		}
	}
	// A link may bear the image's own name, and then leads to the image first.
	return slices.DeleteFunc(debugFiles, func(path string) bool { return path == l.image.Path }), unstripped
}

// describes reports whether debug belongs to the image, which is nil if it is
// gone. Two programs may have one build ID, so that is only the first test.
func (l *lookup) describes(debug, image *opened) bool {
	id := elffile.KeyBuildID(l.image.Key)
	switch {
	case id == "":
		return image != nil && image.LinksTo(debug.File)
	case id != debug.BuildID():
		return false
	case image == nil && isDebugFile(debug.File):
		return true
	case image == nil:
		same, _ := debug.Matches(l.image.Key) // an unreadable file is not taken
		return same
	case !sameCode(image.File, debug.File):
		return false
	}
	return !isDebugFile(debug.File) || sameFunctions(image.File, debug.File) || image.LinksTo(debug.File)
}

// sameCode reports whether the sections of code that both files have are at
// the same addresses and, where both hold their bytes, equal.
func sameCode(image, debug *elffile.File) bool {
	// Names need not be unique, so only the first of each counts.
	theirs := map[string]*elf.Section{}
	for _, s := range slices.Backward(debug.Sections) {
		theirs[s.Name] = s
	}
	left := uint64(image.Size) // sections may overlap
	for _, s := range image.Sections {
		other := theirs[s.Name]
		delete(theirs, s.Name)
		if s.Flags&elf.SHF_EXECINSTR == 0 || other == nil {
			continue
		}
		if s.Addr != other.Addr || s.Size != other.Size {
			return false
		}
		if s.Type == elf.SHT_NOBITS || other.Type == elf.SHT_NOBITS {
			continue
		}
		a, errA := image.Bytes(s.Offset, s.FileSize)
		b, errB := debug.Bytes(other.Offset, other.FileSize)
		if errA != nil || errB != nil || s.FileSize > left || !bytes.Equal(a, b) {
			return false
		}
		left -= s.FileSize
	}
	return true
}

// sameFunctions reports whether debug's symbols fit the image's unwind ranges.
// In assembly code one may lie within the other, but none crosses another's edge.
func sameFunctions(image, debug *elffile.File) bool {
	// What is malformed proves nothing, and is reported where it is needed.
	ranges, _ := ehframe.Ranges(image)
	functions, _ := symtab.Functions(debug)
	for s := range functions {
		end := s.Start + s.Size
		i := sort.Search(len(ranges), func(i int) bool { return ranges[i].End > s.Start })
		// A signal trampoline's range begins one instruction early.
		const slack = 4
		if i < len(ranges) && ranges[i].Start+slack < s.Start && ranges[i].End < end {
			return false
		}
		i = sort.Search(len(ranges), func(i int) bool { return ranges[i].End > end })
		if i < len(ranges) && s.Start < ranges[i].Start && ranges[i].Start+slack < end {
			return false
		}
	}
	return true
}

// linked reads a section that names another file, and returns what follows the name.
func linked(f *elffile.File, section string) (name string, rest []byte) {
	data, _ := f.SectionData(section, 8<<10) // a malformed link is no link
	before, rest, _ := bytes.Cut(data, []byte{0})
	return string(before), rest
}
