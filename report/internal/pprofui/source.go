package pprofui

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"html/template"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/pprof/profile"
	"golang.org/x/sys/unix"

	"oprof/internal/printable"
)

// Limits on what one source page reads. pprof lists 50 files at most.
const (
	maxSourceFiles = 50
	maxSourceSize  = 16 << 20
)

var errPrivate = errors.New("not every user may read it; allow its folder with --source-dir")

// renderSource draws the source page, and returns notes on the files that it
// could not show. pprof opens whatever file a function names, so it is given a
// profile whose names all lead into a private folder of vetted copies.
func (p *Pages) renderSource(page *response, r *http.Request) (notes []string, err error) {
	focus, err := regexp.Compile(r.URL.Query().Get("f"))
	if err != nil {
		return nil, err
	}
	copied := p.profile.Copy()
	files := hottestFiles(copied, focus)
	if len(files) == 0 {
		return nil, errors.New("there are no source lines for these functions: build with -g, or install the program's debug package")
	}
	stage, err := os.MkdirTemp("", "oprof-source-")
	if err == nil {
		defer os.RemoveAll(stage)
		stage, err = filepath.Abs(stage)
	}
	if err != nil {
		return nil, fmt.Errorf("the source view needs a temporary folder; set TMPDIR to one: %w", err)
	}
	staged := func(file string) string { return stage + filepath.Clean("/"+file) }
	for _, file := range files {
		if err := copySource(staged(file), file, p.sourceDirs); err != nil {
			notes = append(notes, fmt.Sprintf("%s is not shown: %s", file, printable.Text(reason(err))))
		}
	}
	for _, fn := range copied.Function {
		fn.Filename = staged(fn.Filename)
	}
	// Functions without debug data would be listed as empty files.
	for _, loc := range copied.Location {
		loc.Line = slices.DeleteFunc(loc.Line, func(l profile.Line) bool { return l.Line == 0 })
		loc.Mapping, loc.Address = nil, 0 // addresses of different images may coincide
	}
	pages, err := handlers(copied)
	if err != nil {
		return nil, err
	}
	pages["/source"].ServeHTTP(page, r)
	page.Buffer = *bytes.NewBuffer(bytes.ReplaceAll(page.Bytes(), []byte(template.HTMLEscapeString(stage)), nil))
	return notes, nil
}

func reason(err error) string {
	if errors.Is(err, fs.ErrNotExist) {
		return "it is not on this machine; name a folder that holds it with --source-dir"
	}
	return err.Error()
}

// hottestFiles returns the source files of the functions that match focus,
// those with most samples of their own first.
func hottestFiles(p *profile.Profile, focus *regexp.Regexp) []string {
	wanted := map[*profile.Function]bool{}
	for _, fn := range p.Function {
		wanted[fn] = focus.MatchString(fn.Name) || focus.MatchString(fn.SystemName) || focus.MatchString(fn.Filename)
	}
	own := map[string]int64{}
	for _, s := range p.Sample {
		weight := max(s.Value[0], -s.Value[0])
		for _, loc := range s.Location {
			for _, line := range loc.Line {
				if line.Line > 0 && wanted[line.Function] {
					own[line.Function.Filename] += weight
				}
			}
			weight = 0
		}
	}
	files := slices.SortedFunc(maps.Keys(own), func(a, b string) int { return cmp.Or(cmp.Compare(own[b], own[a]), cmp.Compare(a, b)) })
	return files[:min(len(files), maxSourceFiles)]
}

func copySource(to, file string, dirs []string) error {
	f, size, err := findSource(file, dirs)
	if err != nil {
		return err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, size))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	return os.WriteFile(to, bytes.ToValidUTF8(text, []byte("\uFFFD")), 0o600)
}

// findSource looks for a file at its own path, and then for ever shorter tails
// of that path in each of dirs.
func findSource(file string, dirs []string) (*os.File, int64, error) {
	var candidates []string
	if filepath.IsAbs(file) {
		candidates = append(candidates, file)
	}
	for tail, more := filepath.Clean("/" + file)[1:], true; more; _, tail, more = strings.Cut(tail, "/") {
		for _, dir := range dirs {
			candidates = append(candidates, filepath.Join(dir, tail))
		}
	}
	refusal := fs.ErrNotExist
	for _, candidate := range candidates {
		f, size, err := openSource(candidate, dirs)
		if err == nil {
			return f, size, nil
		}
		if errors.Is(refusal, fs.ErrNotExist) {
			refusal = err
		}
	}
	return nil, 0, refusal
}

// openSource opens a regular file that every user may read, or that lies under
// one of dirs, which are absolute and free of links. It holds each folder on
// the way while it checks it, so that nobody can swap in a link, and opens
// nothing for reading, such as a device or a pipe, before it knows what it is.
func openSource(file string, dirs []string) (*os.File, int64, error) {
	file, err := filepath.EvalSymlinks(file)
	if err != nil {
		return nil, 0, err
	}
	allowed := slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(file, strings.TrimSuffix(dir, "/")+"/") })
	at := unix.AT_FDCWD
	var stat unix.Stat_t
	for name := range strings.SplitSeq(file, "/") {
		if at, err = unix.Openat(at, cmp.Or(name, "/"), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
			return nil, 0, err
		}
		defer unix.Close(at)
		if err := unix.Fstat(at, &stat); err != nil {
			return nil, 0, err
		}
		needed := uint32(unix.S_IROTH)
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			needed = unix.S_IXOTH
		}
		if !allowed && stat.Mode&needed == 0 {
			return nil, 0, errPrivate
		}
	}
	var fsys unix.Statfs_t
	if err := unix.Fstatfs(at, &fsys); err != nil {
		return nil, 0, err
	}
	switch {
	case stat.Mode&unix.S_IFMT != unix.S_IFREG, stat.Size == 0, fsys.Type == unix.PROC_SUPER_MAGIC, fsys.Type == unix.SYSFS_MAGIC:
		return nil, 0, errors.New("it is not an ordinary file with text in it")
	case stat.Size > maxSourceSize:
		return nil, 0, fmt.Errorf("it is larger than %d MiB", maxSourceSize>>20)
	}
	f, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", at), os.O_RDONLY|unix.O_NONBLOCK, 0)
	return f, stat.Size, err
}
