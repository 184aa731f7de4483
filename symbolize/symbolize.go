// Package symbolize turns an image and offsets in it into functions, files and
// lines. It names a frame only from the very bytes that ran, or from debug data
// that provably belongs to them, and otherwise leaves it unnamed.
//
// The files that it reads may have been crafted by anyone. A bad one costs its
// image some or all of its names, within bounded time and memory.
package symbolize

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"

	"oprof/internal/elffile"
	"oprof/internal/printable"
	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/symbolize/internal/demangle"
)

// Options say where to look for images and debug data, beyond the images' own
// paths and /usr/lib/debug.
type Options struct {
	// ImagePaths are more folders to search for images and debug files, or
	// such files themselves.
	ImagePaths []string
	// Vmlinux is the kernel's ELF file, for lines and inlined functions.
	Vmlinux string
	// Debuginfod, the last resort, is debuginfod.FromEnvironment's result or
	// nil. It is passed in so that the daemon links no HTTP client.
	Debuginfod func(buildID, artifact string) (*os.File, error)
	// SymbolsOnly skips DWARF wherever a symbol table gives the function.
	SymbolsOnly bool
	// Warn receives one printable line for each image whose names are missing
	// or poorer than they could be. Those that were found are right all the same.
	Warn func(string)
	// Progress is told how many of an image's addresses have been looked up
	// in DWARF. The last call for an image has done equal to total.
	Progress func(image string, done, total int)
}

// Symbolizer names frames. It keeps no file open between calls, and is safe
// for concurrent use if its functions are.
type Symbolizer struct {
	options  Options
	openCopy func(key string) (*os.File, error)
	warnings warnings
}

// New returns a Symbolizer. openCopy, which may be nil, opens a file in the
// image cache; its error is fs.ErrNotExist when there is none.
func New(openCopy func(key string) (*os.File, error), options Options) *Symbolizer {
	return &Symbolizer{
		options:  options,
		openCopy: openCopy,
		warnings: warnings{warn: options.Warn, told: map[sample.Image]bool{}},
	}
}

// Name returns a name for each offset; one without Lines is unnamed. stored is
// nil, or parallel to offsets and holds what sealing wrote. A stored name is
// replaced only by a better one, and costs no work if there can be none.
func (s *Symbolizer) Name(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
	names := make([]sample.Name, len(offsets))
	copy(names, stored)
	if err := s.improve(img, offsets, names); err != nil {
		s.warnings.add(img, err)
	}
	return names
}

func (s *Symbolizer) improve(img sample.Image, offsets []uint64, names []sample.Name) error {
	frames := make([]frame, len(offsets))
	for i, offset := range offsets {
		frames[i] = frame{offset: offset, Name: names[i]}
	}
	l := s.newLookup(img)
	defer l.close()
	err := l.name(frames)
	if file, changed := l.changed(); changed {
		return fmt.Errorf("%s changed while it was being read; try again", file)
	}
	if img.Kind == sample.Native || img.Kind == sample.Kernel {
		l.names.demangleFrames(frames)
	}
	if img.Kind == sample.Kernel {
		alignKernel(frames)
	}
	for i := range frames {
		names[i] = frames[i].Name
	}
	return cmp.Or(l.hung, err, l.names.err())
}

// Open returns the ELF file that holds an image's code, having checked that it
// is the one that ran. For the kernel that is its vmlinux.
func (s *Symbolizer) Open(img sample.Image) (*os.File, error) {
	l := s.newLookup(img)
	defer l.close()
	found, err := l.findCode()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", printable.Text(img.Path), err)
	}
	file := found.file
	found.file = nil
	return file, nil
}

// RunIfChild must be the first call in the main function of a program that names
// untrusted files. Work that cannot be cancelled then goes to child processes:
// demangling, and the first read on a mount that may hang. In such a child it
// does not return. Without it, that work is done in the caller, with no bound.
func RunIfChild() {
	demangle.RunIfChild()
	safefile.RunProbeIfChild()
}

// lookup is the state of one call for one image.
type lookup struct {
	Options
	openCopy func(key string) (*os.File, error)
	image    sample.Image

	held  []*opened
	copy  *os.File // in the image cache
	names nameTable
	hung  error // why some place was not tried
}

func (s *Symbolizer) newLookup(img sample.Image) *lookup {
	return &lookup{Options: s.options, openCopy: s.openCopy, image: img}
}

func (l *lookup) close() {
	l.names.demangler.Close()
	for _, o := range l.held {
		o.release()
	}
}

// name improves the names that can be improved, and leaves new ones mangled.
func (l *lookup) name(all []frame) (err error) {
	var frames []*frame
	for i := range all {
		if l.wants(&all[i]) {
			frames = append(frames, &all[i])
		}
	}
	if len(frames) == 0 {
		return nil
	}
	if l.image.Key == sample.UnidentifiedKey {
		return l.errUnidentified()
	}
	slices.SortFunc(frames, func(a, b *frame) int { return cmp.Compare(a.offset, b.offset) })

	// Files are mapped, and their owners may truncate them.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer elffile.Recover(&err)
	switch l.image.Kind {
	case sample.Native:
		return l.nameNative(frames)
	case sample.Kernel:
		return l.nameKernel(frames)
	case sample.JIT:
		return l.nameJIT(frames)
	}
	return nil
}

// errUnidentified says what would have named code in another profiler's file.
func (l *lookup) errUnidentified() error {
	if l.image.Kind == sample.Kernel {
		return errors.New("the recorded kernel's symbols are not here, or only root may read them; " +
			"bring them with 'perf archive', or name that kernel's ELF file with --vmlinux")
	}
	return errors.New("the profile has no build ID for it, and nothing shows that a file here is the one that ran; " +
		"record with 'perf record --buildid-mmap', or run 'oprof-report archive' where it was recorded")
}

// wants says whether the frame's name could be better for the caller's purpose.
func (l *lookup) wants(f *frame) bool {
	switch f.Quality() {
	case sample.HasSymbol:
		return !l.SymbolsOnly
	case sample.HasSource:
		return !l.SymbolsOnly && l.image.Kind == sample.Native && f.lacksSplitUnit()
	}
	return true
}

func (l *lookup) findCode() (*opened, error) {
	if l.image.Kind == sample.Native {
		return l.findImage()
	}
	if l.image.Path != sample.KernelPath || l.image.BuildID == "" {
		return nil, errors.New("its code was not kept")
	}
	found, err := l.findVmlinux()
	if found == nil {
		return nil, cmp.Or(err, errors.New("the kernel's code is not kept; name its ELF file with --vmlinux"))
	}
	return found, nil
}
