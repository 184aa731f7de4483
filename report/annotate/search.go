package annotate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"oprof/internal/printable"
	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/report/query"
	"oprof/symbolize"
)

// Search says where source files may be, besides where they were compiled.
type Search struct {
	// Dirs are searched for the compiled path with any of BaseDirs cut from its
	// front, and then for ever shorter tails of it. Any file in them may be shown.
	Dirs, BaseDirs []string
	// DirsFirst prefers a file in Dirs to the one at the compiled path.
	DirsFirst bool
	MaxSize   int64
}

// Sources reads the source files that a profile names, as far as
// [safefile.OpenSource] allows. It is safe for concurrent use.
type Sources struct {
	search  Search
	namedBy map[string][]frame // by clean path: one frame of each image that names the file
	// builtInto is, by clean path, the images with lines of the file.
	builtInto map[string][]*sample.Image
	start     time.Time // of the profile
}

type frame struct {
	image  *sample.Image
	offset uint64
	line   sample.Line
}

// NewSources prepares to read the sources of p, and keeps little of it.
func NewSources(p *query.Profile, search Search) *Sources {
	type use struct {
		file  string
		image sample.ImageID
	}
	s := &Sources{search: search, namedBy: map[string][]frame{}, builtInto: map[string][]*sample.Image{}, start: p.Start}
	seen := map[use]bool{}
	for i := range p.Sites {
		site := &p.Sites[i]
		for _, line := range site.Lines {
			key := use{line.File, site.Frame.Image}
			if line.File == "" || seen[key] {
				continue
			}
			path, img := filepath.Clean(line.File), &p.Images[site.Frame.Image]
			if !slices.Contains(s.builtInto[path], img) {
				s.builtInto[path] = append(s.builtInto[path], img)
			}
			if line.Function == "<module>" {
				continue
			}
			seen[key] = true
			if site.Frame.Kind != sample.Kernel {
				s.namedBy[path] = append(s.namedBy[path], frame{img, site.Frame.Offset, line})
			}
		}
	}
	return s
}

// Read returns the first file that a compiler's path may mean and that may be
// shown. Its error is fs.ErrNotExist if there is no such file at all.
func (s *Sources) Read(path string) ([]byte, fs.FileInfo, error) {
	path = filepath.Clean(path)
	refusal := fs.ErrNotExist
	for _, candidate := range s.candidates(path) {
		f, err := s.open(candidate, path)
		if err == nil {
			defer f.Close()
			info, err := f.Stat()
			if err != nil {
				return nil, nil, err
			}
			text, err := safefile.ReadAll(f, s.search.MaxSize)
			return text, info, err
		}
		if errors.Is(refusal, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			refusal = err
		}
	}
	return nil, nil, refusal
}

func (s *Sources) candidates(path string) []string {
	var tails, inDirs []string
	for _, base := range s.search.BaseDirs {
		if tail, ok := strings.CutPrefix(path, strings.TrimSuffix(filepath.Clean(base), "/")+"/"); ok {
			tails = append(tails, tail)
		}
	}
	for tail, more := strings.TrimPrefix(path, "/"), true; more; _, tail, more = strings.Cut(tail, "/") {
		tails = append(tails, tail)
	}
	for _, tail := range tails {
		for _, dir := range s.search.Dirs {
			inDirs = append(inDirs, filepath.Join(dir, tail))
		}
	}
	if s.search.DirsFirst {
		return append(inDirs, path)
	}
	return append([]string{path}, inDirs...)
}

// open opens a candidate for a compiler's path with the rights of any user, or
// else with those of the owner of a binary that names the path.
func (s *Sources) open(candidate, path string) (*os.File, error) {
	if err := safefile.Probe(candidate); err != nil {
		return nil, err
	}
	f, err := safefile.OpenSource(candidate, s.search.Dirs, safefile.Anyone)
	for _, frame := range s.namedBy[path] {
		if !errors.Is(err, safefile.ErrPrivate) {
			break
		}
		f, err = safefile.OpenSource(candidate, s.search.Dirs, frame.ownerNaming(path))
	}
	return f, err
}

// scriptOwner is ownerNaming for a Python function. Any process can claim any file
// for its code, so the file must define that function at that line. It then
// counts as root's, which may pass any folder but shows no private file.
func (f frame) scriptOwner(source string) int {
	const maxScript, maxDecorators = 16 << 20, 50
	text, _ := safefile.ReadFile(source, maxScript) // empty if it cannot be read
	lines := strings.Split(string(text), "\n")
	lines = lines[min(max(int(f.line.StartLine)-1, 0), len(lines)):]
	definition := "def " + f.line.Function[strings.LastIndex(f.line.Function, ".")+1:]
	if slices.ContainsFunc(lines[:min(len(lines), maxDecorators)], func(l string) bool { return strings.Contains(l, definition+"(") }) {
		return 0
	}
	return safefile.Anyone
}

// ownerNaming returns the owner of the binary at the frame's path, if that very
// file names the source. The stored names prove nothing: they may come from an
// archive, or from another file that was run under the same path and build ID.
func (f frame) ownerNaming(source string) int {
	if safefile.Probe(f.image.Path) != nil {
		return safefile.Anyone
	}
	if f.image.Kind == sample.Python {
		return f.scriptOwner(source)
	}
	if f.image.Kind.IsSource() {
		return safefile.Anyone
	}
	binary, err := safefile.Open(f.image.Path)
	if err != nil {
		return safefile.Anyone
	}
	defer binary.Close()
	info, err := binary.Stat()
	if err != nil || info.Mode()&0o002 != 0 {
		return safefile.Anyone
	}
	// By descriptor, so that neither a swapped link nor a debug file beside one is read.
	image := *f.image
	image.Path = fmt.Sprintf("/proc/self/fd/%d", binary.Fd())
	name := symbolize.New(nil, symbolize.Options{}).Name(image, []uint64{f.offset}, nil)[0]
	isSource := func(line sample.Line) bool { return filepath.Clean(printable.Text(line.File)) == source }
	if !slices.ContainsFunc(name.Lines, isSource) {
		return safefile.Anyone
	}
	return int(info.Sys().(*syscall.Stat_t).Uid)
}
