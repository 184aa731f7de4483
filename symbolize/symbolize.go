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

	"oprof/internal/elffile"
	"oprof/internal/sample"
)

// Symbolizer says where to look for images and debug data. The zero Symbolizer
// looks at the images' own paths and under /usr/lib/debug. It keeps nothing
// between calls, and is safe for concurrent use if its functions are.
type Symbolizer struct {
	// Cached opens the copy of an image by its key. Its error is
	// fs.ErrNotExist when there is none.
	Cached func(key string) (*os.File, error)
	// ImagePaths are more folders to search for images and debug files, or
	// such files themselves.
	ImagePaths []string
	// Vmlinux is the kernel's ELF file, for lines and inlined functions.
	Vmlinux string
	// Fetch, the last resort, opens the "debuginfo" or the "executable" with a
	// build ID, as a debuginfod client does. Its error is fs.ErrNotExist when
	// there is none.
	Fetch func(buildID, artifact string) (*os.File, error)
	// SymbolsOnly skips DWARF wherever a symbol table gives the function.
	SymbolsOnly bool
	// Progress is told how many of an image's addresses have been looked up
	// in DWARF. The last call for an image has done equal to total.
	Progress func(image string, done, total int)
}

// Name fills in names, which is parallel to offsets. A name that is already
// there is replaced only by a better one, and no work is done for one that
// cannot be bettered. The error says why names are missing or poorer than they
// could be; those that were found are right all the same.
func (s *Symbolizer) Name(img sample.Image, offsets []uint64, names []sample.Name) error {
	var frames []*frame
	all := make([]frame, len(offsets))
	for i, offset := range offsets {
		all[i] = frame{offset, names[i]}
		if s.wants(&all[i]) {
			frames = append(frames, &all[i])
		}
	}
	if len(frames) == 0 {
		return nil
	}
	slices.SortFunc(frames, func(a, b *frame) int { return cmp.Compare(a.offset, b.offset) })
	files := &files{Symbolizer: s, image: img}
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
	files := &files{Symbolizer: s, image: img}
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
		return nil, err
	}
	file := found.file
	found.file = nil
	return file, nil
}

// cached opens the image's copy.
func (f *files) cached() (*os.File, error) {
	if f.Cached == nil {
		return nil, fs.ErrNotExist
	}
	var err error
	f.copy, err = f.Cached(f.image.Key)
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
func (s *Symbolizer) wants(f *frame) bool {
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
