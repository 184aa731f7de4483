package symbolize

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"oprof/internal/elffile"
	"oprof/internal/safefile"
)

// debugRoot is where distributions install debug files.
const debugRoot = "/usr/lib/debug"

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

// changed returns a file that has been written to since it was checked.
func (l *lookup) changed() (path string, changed bool) {
	for _, o := range l.held {
		now, err := o.file.Stat()
		if err != nil || now.Size() != o.info.Size() {
			return o.file.Name(), true
		}
		// The image cache touches its copies, and never writes to them.
		if o.file != l.copy && !now.ModTime().Equal(o.info.ModTime()) {
			return o.file.Name(), true
		}
	}
	return "", false
}

// A place is where a file may be.
type place func() (*os.File, error)

func (l *lookup) at(paths ...string) []place {
	var places []place
	for i, path := range paths {
		if !slices.Contains(paths[:i], path) {
			places = append(places, l.probed(path, safefile.Open))
		}
	}
	return places
}

// probed returns the place at a path, which is not opened if its mount hangs.
func (l *lookup) probed(path string, open func(string) (*os.File, error)) place {
	return func() (*os.File, error) {
		if err := safefile.Probe(path); err != nil {
			l.hung = fmt.Errorf("names may be missing: %w", err)
			return nil, err
		}
		return open(path)
	}
}

// cached opens the image's copy.
func (l *lookup) cached() (*os.File, error) {
	if l.openCopy == nil {
		return nil, fs.ErrNotExist
	}
	var err error
	l.copy, err = l.openCopy(l.image.Key)
	return l.copy, err
}

// remote returns the place on the debuginfod servers, if there is one.
func (l *lookup) remote(buildID, artifact string) []place {
	if l.Debuginfod == nil || buildID == "" {
		return nil
	}
	return []place{func() (*os.File, error) { return l.Debuginfod(buildID, artifact) }}
}

// errUseless is a check's verdict on a file that is not worth a warning.
var errUseless = errors.New("the file has nothing to add")

// first returns the first file in places that passes check. Failing that, it
// returns what was wrong with the first file that was there, if any was.
func (l *lookup) first(places []place, check func(*opened) error) (*opened, error) {
	var failure error
	for _, open := range places {
		o, err := try(open, check)
		if err == nil {
			l.held = append(l.held, o)
			return o, nil
		}
		if !isAbsent(err) {
			failure = cmp.Or(failure, err)
		}
	}
	return nil, failure
}

// isAbsent reports whether an error only says that a place has nothing to offer.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) ||
		errors.Is(err, syscall.ENAMETOOLONG) || errors.Is(err, errUseless)
}

// try maps the file in a place, if it passes check.
func try(open place, check func(*opened) error) (*opened, error) {
	file, err := open()
	if err != nil {
		return nil, err
	}
	o := &opened{file: file}
	o.info, err = file.Stat()
	if err == nil {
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
func (l *lookup) imagePaths(path string) []string {
	if !filepath.IsAbs(path) {
		return nil
	}
	paths := []string{path}
	for _, root := range l.ImagePaths {
		if info, err := os.Stat(root); err == nil && !info.IsDir() {
			paths = append(paths, root)
		}
		paths = append(paths, filepath.Join(root, path), filepath.Join(root, filepath.Base(path)))
	}
	return paths
}

// buildIDPaths returns where the debug file with a build ID may be.
func (l *lookup) buildIDPaths(id string) []string {
	if len(id) <= 2 || strings.Trim(id, "0123456789abcdef") != "" {
		return nil
	}
	name := filepath.Join(".build-id", id[:2], id[2:]+".debug")
	var paths []string
	for _, root := range l.ImagePaths {
		paths = append(paths, filepath.Join(root, name), filepath.Join(root, debugRoot, name))
		paths = append(paths, filepath.Join(root, ".build-id", id[:2], id[2:], "debug")) // in perf's build-ID cache
	}
	return append(paths, filepath.Join(debugRoot, name))
}

// findImage returns the file whose code ran.
func (l *lookup) findImage() (*opened, error) {
	if l.image.Key == "" {
		return nil, errors.New("the file was gone, changed or unreadable before it could be identified")
	}
	remote := l.remote(elffile.KeyBuildID(l.image.Key), "executable")
	places := slices.Concat([]place{l.cached}, l.at(l.imagePaths(l.image.Path)...), remote)
	found, err := l.first(places, func(o *opened) error {
		if isDebugFile(o.File) {
			return errUseless
		}
		key := l.image.Key
		if o.file == l.copy {
			key = elffile.KeyWithoutCode(key) // the cache checked the code when it made the copy
		}
		if same, err := o.Matches(key); err != nil || !same {
			return cmp.Or(err, errors.New("is no longer the file that ran"))
		}
		return nil
	})
	if found == nil {
		err = cmp.Or(err, errors.New("the file is gone and the image cache has no copy"))
		cure := "point --image-path at a folder with the file that ran"
		if l.image.Key == l.image.BuildID { // it has never been read here
			cure += ", whose build ID is " + l.image.BuildID
		}
		return nil, fmt.Errorf("%w; %s", err, cure)
	}
	return found, nil
}

func hasDWARF(f *elffile.File) bool {
	s := cmp.Or(f.Section(".debug_info"), f.Section(".zdebug_info"))
	return s != nil && s.Type != elf.SHT_NOBITS
}

func hasSymbols(f *elffile.File) bool { return f.SectionByType(elf.SHT_SYMTAB) != nil }

// isDebugFile reports whether f describes code that it does not hold.
func isDebugFile(f *elffile.File) bool {
	text := f.Section(".text")
	return text != nil && text.Type == elf.SHT_NOBITS
}
