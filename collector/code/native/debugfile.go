package native

import (
	"debug/elf"
	"os"
	"path"
	"slices"

	"oprof/collector/files"
	"oprof/collector/machine"
	"oprof/collector/unwind"
	"oprof/internal/elffile"
)

const debugRoot = "/usr/lib/debug"

// compile builds a file's table, with the .debug_frame of its separate debug
// file if it has one. It runs on a worker.
func compile(m machine.Machine, image *files.Opened) (*unwind.Table, error) {
	// The process's root comes first. A short process may be gone, and a
	// container's debug files may be installed on the host.
	where, self := image.Mapped, int32(os.Getpid())
	paths := debugPaths(image)
	for _, thread := range [][2]int32{{where.PID, where.TID}, {self, self}} {
		for _, path := range paths {
			found, err := m.File(thread[0], thread[1], path)
			if err != nil {
				continue
			}
			defer found.Close()
			if debug := openDebugFile(image.File, found); debug != nil {
				return unwind.CompileWithDebug(image.File, debug)
			}
		}
	}
	return unwind.Compile(image.File)
}

// debugPaths returns the places where GDB looks for an image's debug file, or
// none if the image has no need of it.
func debugPaths(image *files.Opened) (paths []string) {
	if hasDebugFrame(image.File) {
		return nil
	}
	if id := image.BuildID(); len(id) > 2 {
		paths = append(paths, path.Join(debugRoot, ".build-id", id[:2], id[2:]+".debug"))
	}
	if link, _ := image.DebugLink(); link != "" && image.Mapped.PID != 0 {
		dir := path.Dir(image.Mapped.Path())
		paths = append(paths, path.Join(dir, link), path.Join(dir, ".debug", link), path.Join(debugRoot, dir, link))
	}
	return paths
}

func hasDebugFrame(f *elffile.File) bool {
	s := f.Section(".debug_frame")
	return s != nil && s.Type != elf.SHT_NOBITS
}

// openDebugFile returns nil unless the file has a .debug_frame for image. Two
// programs may have one build ID, so a link's checksum decides where there is one.
func openDebugFile(image *elffile.File, found machine.File) *elffile.File {
	stamp, err := found.Stamp()
	if err != nil {
		return nil
	}
	debug, err := elffile.New(found, stamp.Size)
	if err != nil || !hasDebugFrame(debug) || debug.BuildID() != image.BuildID() || !sameLayout(image, debug) {
		return nil
	}
	if link, _ := image.DebugLink(); link != "" && !image.LinksTo(debug) {
		return nil
	}
	return debug
}

// sameLayout reports whether two files have their code in the same sections.
func sameLayout(image, debug *elffile.File) bool {
	code := func(f *elffile.File) []*elf.Section {
		return slices.DeleteFunc(slices.Clone(f.Sections), func(s *elf.Section) bool { return s.Flags&elf.SHF_EXECINSTR == 0 })
	}
	return image.Machine == debug.Machine &&
		slices.EqualFunc(code(image), code(debug), func(a, b *elf.Section) bool { return a.Addr == b.Addr && a.Size == b.Size })
}
