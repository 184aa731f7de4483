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
	"io/fs"
	"os"
	"path"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"

	"oprof/internal/elffile"
	"oprof/internal/printable"
	"oprof/internal/sample"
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
	warned   sync.Map // of sample.Image
}

// New returns a Symbolizer. openCopy, which may be nil, opens a file in the
// image cache; its error is fs.ErrNotExist when there is none.
func New(openCopy func(key string) (*os.File, error), options Options) *Symbolizer {
	return &Symbolizer{options: options, openCopy: openCopy}
}

// Name returns a name for each offset; one without Lines is unnamed. stored is
// nil, or parallel to offsets and holds what sealing wrote. A stored name is
// replaced only by a better one, and costs no work if there can be none.
func (s *Symbolizer) Name(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
	names := make([]sample.Name, len(offsets))
	copy(names, stored)
	if err := s.improve(img, offsets, names); err != nil && s.options.Warn != nil {
		if _, warned := s.warned.LoadOrStore(img, nil); !warned {
			s.options.Warn(printable.Text(img.Path + ": " + err.Error()))
		}
	}
	return names
}

func (s *Symbolizer) improve(img sample.Image, offsets []uint64, names []sample.Name) error {
	var frames []*frame
	all := make([]frame, len(offsets))
	for i, offset := range offsets {
		all[i] = frame{offset, names[i]}
		if s.options.wants(&all[i]) {
			frames = append(frames, &all[i])
		}
	}
	if len(frames) == 0 {
		return nil
	}
	slices.SortFunc(frames, func(a, b *frame) int { return cmp.Compare(a.offset, b.offset) })
	files := &files{Options: s.options, openCopy: s.openCopy, image: img}
	defer files.close()
	err := files.name(frames)
	if file, changed := files.changed(); changed {
		return fmt.Errorf("%s changed while it was being read; try again", file)
	}
	if img.Kind == sample.Kernel {
		alignKernel(all)
	}
	for i := range all {
		names[i] = all[i].Name
	}
	return err
}

func (f *files) name(frames []*frame) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer elffile.Recover(&err)
	switch f.image.Kind {
	case sample.Native:
		err = f.nameNative(frames)
	case sample.Kernel:
		err = f.nameKernel(frames)
	case sample.JIT:
		err = f.nameJIT(frames)
	}
	return cmp.Or(err, f.names.err())
}

// Open returns the ELF file that holds an image's code, having checked that it
// is the one that ran. For the kernel that is its vmlinux.
func (s *Symbolizer) Open(img sample.Image) (*os.File, error) {
	files := &files{Options: s.options, openCopy: s.openCopy, image: img}
	defer files.close()
	var found *opened
	var err error
	switch {
	case img.Kind == sample.Native:
		found, err = files.findImage()
	case img.Path == sample.KernelPath && img.BuildID != "":
		if found, err = files.findVmlinux(); found == nil && err == nil {
			err = errors.New("the kernel's code is not kept; name its ELF file with --vmlinux")
		}
	default:
		err = errors.New("its code was not kept")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", printable.Text(img.Path), err)
	}
	file := found.file
	found.file = nil
	return file, nil
}

// cached opens the image's copy.
func (f *files) cached() (*os.File, error) {
	if f.openCopy == nil {
		return nil, fs.ErrNotExist
	}
	var err error
	f.copy, err = f.openCopy(f.image.Key)
	return f.copy, err
}

// frame is an offset and the best name for it so far.
type frame struct {
	offset uint64
	sample.Name
}

// quality ranks the names that one frame can have.
type quality int

const (
	unnamed  quality = iota
	ranged           // only its function's bounds are known
	symbolic         // its function's name is known
	sourced          // so are its file, its line and what was inlined there
)

func (f *frame) quality() quality {
	switch {
	case len(f.Lines) == 0:
		return unnamed
	case f.Lines[0].File != "":
		return sourced
	case isRangeName(f.Lines[0].Function):
		return ranged
	}
	return symbolic
}

// rangeName is the name of a function of which only the bounds are known.
func rangeName(image string, entry uint64) string {
	return path.Base(image) + "+0x" + strconv.FormatUint(entry, 16)
}

func isRangeName(function string) bool {
	end := len(function)
	for end > 0 && strings.IndexByte("0123456789abcdef", function[end-1]) >= 0 {
		end--
	}
	return strings.HasSuffix(function[:end], "+0x")
}

// wants says whether the frame's name could be better for the caller's purpose.
func (s *Options) wants(f *frame) bool {
	q := f.quality()
	return q < symbolic || q == symbolic && !s.SymbolsOnly
}

// below returns the frames whose names are worse than q.
func below(q quality, frames []*frame) []*frame {
	return slices.DeleteFunc(slices.Clone(frames), func(f *frame) bool { return f.quality() >= q })
}

func addressesOf(frames []*frame) []uint64 {
	addresses := make([]uint64, len(frames))
	for i, f := range frames {
		addresses[i] = f.Address
	}
	return addresses
}
