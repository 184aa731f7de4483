package symbolize

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"oprof/internal/elffile"
	"oprof/internal/safefile"
	"oprof/internal/sample"
)

// debugRoot is where distributions install debug files.
const debugRoot = "/usr/lib/debug"

// files finds the files that name one image, and holds them until close.
type files struct {
	Options
	openCopy func(key string) (*os.File, error)
	image    sample.Image
	held     []*opened
	copy     *os.File // in the image cache
	names    functions
}

// opened is a mapped ELF file.
type opened struct {
	*elffile.File
	file *os.File
	info fs.FileInfo // as it was before anything was read
}

func (o *opened) release() {
	o.Unmap()
	if o.file != nil {
		o.file.Close()
	}
}

func (f *files) close() {
	f.names.demangler.Close()
	for _, o := range f.held {
		o.release()
	}
}

// changed returns a file that has been written to since it was checked.
func (f *files) changed() (path string, changed bool) {
	for _, o := range f.held {
		// The image cache touches its copies, and never writes to them.
		if now, err := o.file.Stat(); err != nil || now.Size() != o.info.Size() || o.file != f.copy && !now.ModTime().Equal(o.info.ModTime()) {
			return o.file.Name(), true
		}
	}
	return "", false
}

// A place is where a file may be.
type place func() (*os.File, error)

func at(paths ...string) []place {
	var places []place
	for i, path := range paths {
		if !slices.Contains(paths[:i], path) {
			places = append(places, func() (*os.File, error) { return safefile.Open(path) })
		}
	}
	return places
}

// remote returns the place on the debuginfod servers, if there is one.
func (f *files) remote(buildID, artifact string) []place {
	if f.Debuginfod == nil || buildID == "" {
		return nil
	}
	return []place{func() (*os.File, error) { return f.Debuginfod(buildID, artifact) }}
}

// errUseless is a check's verdict on a file that is not worth a warning.
var errUseless = errors.New("the file has nothing to add")

// first returns the first file in places that passes check. Failing that, it
// returns what was wrong with the first file that was there, if any was.
func (f *files) first(places []place, check func(*opened) error) (*opened, error) {
	var failure error
	for _, open := range places {
		o, err := try(open, check)
		if err == nil {
			f.held = append(f.held, o)
			return o, nil
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.ENAMETOOLONG) && !errors.Is(err, errUseless) {
			failure = cmp.Or(failure, err)
		}
	}
	return nil, failure
}

func try(open place, check func(*opened) error) (*opened, error) {
	file, err := open()
	if err != nil {
		return nil, err
	}
	o := &opened{file: file}
	if o.info, err = file.Stat(); err == nil {
		o.File, err = elffile.Map(file)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	if err := check(o); err != nil {
		o.release()
		return nil, fmt.Errorf("%s %w", file.Name(), err)
	}
	return o, nil
}

// imagePaths returns where a file that was sampled at path may be now.
func (f *files) imagePaths(path string) []string {
	if !filepath.IsAbs(path) {
		return nil
	}
	paths := []string{path}
	for _, root := range f.ImagePaths {
		if info, err := os.Stat(root); err == nil && !info.IsDir() {
			paths = append(paths, root)
		}
		paths = append(paths, filepath.Join(root, path), filepath.Join(root, filepath.Base(path)))
	}
	return paths
}

// buildIDPaths returns where the debug file with a build ID may be.
func (f *files) buildIDPaths(id string) []string {
	if len(id) <= 2 || strings.Trim(id, "0123456789abcdef") != "" {
		return nil
	}
	name := filepath.Join(".build-id", id[:2], id[2:]+".debug")
	var paths []string
	for _, root := range f.ImagePaths {
		paths = append(paths, filepath.Join(root, name), filepath.Join(root, debugRoot, name))
	}
	return append(paths, filepath.Join(debugRoot, name))
}

// findImage returns the file whose code ran.
func (f *files) findImage() (*opened, error) {
	if f.image.Key == "" {
		return nil, errors.New("the file was gone, changed or unreadable before it could be identified")
	}
	places := slices.Concat([]place{f.cached}, at(f.imagePaths(f.image.Path)...), f.remote(elffile.KeyBuildID(f.image.Key), "executable"))
	found, err := f.first(places, func(o *opened) error {
		if key, err := o.Key(); err != nil || !elffile.SameBuild(key, f.image.Key) {
			return cmp.Or(err, errors.New("is no longer the file that ran"))
		}
		if text := o.Section(".text"); text != nil && text.Type == elf.SHT_NOBITS {
			return errUseless // a debug file
		}
		return nil
	})
	if found == nil {
		return nil, fmt.Errorf("%w; point --image-path at a folder with the file that ran", cmp.Or(err, errors.New("the file is gone and the image cache has no copy")))
	}
	return found, nil
}

func hasDWARF(f *elffile.File) bool {
	s := cmp.Or(f.Section(".debug_info"), f.Section(".zdebug_info"))
	return s != nil && s.Type != elf.SHT_NOBITS
}

func hasSymbols(f *elffile.File) bool { return f.SectionByType(elf.SHT_SYMTAB) != nil }

// linked reads a section that names another file, and returns what follows the name.
func linked(f *elffile.File, section string) (name string, rest []byte) {
	data, _ := f.SectionData(section, 8<<10) // a malformed link is no link
	before, rest, _ := bytes.Cut(data, []byte{0})
	return string(before), rest
}

// debugLink returns the name and the checksum of the image's debug file.
func debugLink(image *opened) (name string, checksum uint32) {
	if image == nil {
		return "", 0
	}
	name, rest := linked(image.File, ".gnu_debuglink")
	if len(rest) < 4 || strings.Contains(name, "/") {
		return "", 0
	}
	return name, image.ByteOrder.Uint32(rest[len(rest)-4:])
}

// findDebugFile returns a file that has the image's DWARF or, failing that,
// the symbols it lacks. image is nil if the image itself is gone.
func (f *files) findDebugFile(image *opened) (*opened, error) {
	id := elffile.KeyBuildID(f.image.Key)
	link, checksum := debugLink(image)
	paths := f.buildIDPaths(id)
	// These may be the image before it was stripped, but promise nothing.
	var others []string
	for _, path := range f.imagePaths(f.image.Path) {
		if dir := filepath.Dir(path); link != "" {
			paths = append(paths, filepath.Join(dir, link), filepath.Join(dir, ".debug", link), filepath.Join(debugRoot, dir, link))
		}
		others = append(others, path, path+".debug")
	}
	if link != "" {
		for _, root := range f.ImagePaths {
			paths = append(paths, filepath.Join(root, debugRoot, filepath.Dir(f.image.Path), link))
		}
	}
	// A link may bear the image's own name, and then leads to the image first.
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == f.image.Path })

	find := func(useful func(*elffile.File) bool, remote []place) (*opened, error) {
		check := func(o *opened) error {
			switch {
			case !useful(o.File):
				return errUseless
			case id != "" && o.BuildID() == id, id == "" && link != "" && sum(o) == checksum:
				return nil
			}
			return errors.New("is the debug file of another build, and was ignored")
		}
		found, failure := f.first(at(paths...), check)
		if errors.Is(failure, fs.ErrPermission) {
			failure = nil // mostly a folder that is closed to us, and says nothing of what is in it
		}
		if found == nil {
			found, _ = f.first(at(others...), check)
		}
		if found == nil {
			var err error
			found, err = f.first(remote, check)
			failure = cmp.Or(failure, err)
		}
		if found != nil {
			return found, nil
		}
		return nil, failure
	}
	found, failure := find(hasDWARF, f.remote(id, "debuginfo"))
	if found != nil || image != nil && hasSymbols(image.File) {
		return found, failure
	}
	// Unlike DWARF, symbols are no part of a build ID.
	found, err := find(func(candidate *elffile.File) bool {
		if !hasSymbols(candidate) || id == "" || id == f.image.Key {
			return hasSymbols(candidate)
		}
		key, _ := candidate.Key() // without one, it is not taken
		return key == f.image.Key
	}, f.remote(id, "debuginfo"))
	if found != nil {
		return found, nil
	}
	return nil, cmp.Or(failure, err)
}

// sum returns the checksum that a debug link holds for its file.
func sum(o *opened) uint32 {
	h := crc32.NewIEEE()
	_, _ = io.Copy(h, io.NewSectionReader(o.file, 0, min(o.Size, elffile.MaxHashedSize))) // a short read gives another sum
	return h.Sum32()
}
