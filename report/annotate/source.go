package annotate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/internal/units"
	"oprof/report/graph"
)

// File is an annotated source file. An inlined function's samples are on its
// own lines, or if its source is absent on the line that calls it.
type File struct {
	Path     string      // as it was compiled
	Info     fs.FileInfo // of the file that was read
	Total    graph.Values
	Lines    []Line
	Unplaced graph.Values // on lines that the file does not have; nil if none
}

// fileSamples is the samples of a source file that has not been read.
type fileSamples struct {
	path   string
	total  graph.Values
	lines  map[int32]graph.Values
	starts map[int32]map[string]graph.Values // the functions that begin on a line
}

// byFile returns the files with samples, heaviest first.
func (a *Annotation) byFile() []*fileSamples {
	byPath := map[string]*fileSamples{}
	file := func(path string) *fileSamples {
		path = filepath.Clean(path)
		if byPath[path] == nil {
			byPath[path] = &fileSamples{
				path:   path,
				lines:  map[int32]graph.Values{},
				starts: map[int32]map[string]graph.Values{},
			}
		}
		return byPath[path]
	}
	present := map[string]bool{}
	hasSource := func(line sample.Line) bool {
		if _, known := present[line.File]; !known && line.File != "" {
			_, _, err := a.sources.Read(filepath.Clean(line.File))
			present[line.File] = !errors.Is(err, fs.ErrNotExist)
		}
		return present[line.File]
	}
	for _, h := range a.hits {
		line := h.Lines[0]
		if len(h.Lines) > 1 {
			line = h.Lines[max(slices.IndexFunc(h.Lines, hasSource), 0)]
		}
		if line.File != "" {
			f := file(line.File)
			f.total = f.total.Plus(h.values)
			f.lines[line.Line] = f.lines[line.Line].Plus(h.values)
		}
		if outer := h.Lines[len(h.Lines)-1]; outer.File != "" {
			starts := file(outer.File).starts
			if starts[outer.StartLine] == nil {
				starts[outer.StartLine] = map[string]graph.Values{}
			}
			starts[outer.StartLine][h.function] = starts[outer.StartLine][h.function].Plus(h.values)
		}
	}
	maps.DeleteFunc(byPath, func(_ string, f *fileSamples) bool { return f.total == nil })
	return slices.SortedFunc(maps.Values(byPath), func(x, y *fileSamples) int {
		return cmp.Or(a.Graph.Heavier(x.total, y.total), cmp.Compare(x.path, y.path))
	})
}

func (a *Annotation) wantsFile(f *fileSamples) bool {
	o := &a.options
	matches := func(patterns []string) bool {
		return units.MatchAny(patterns, f.path) || units.MatchAny(patterns, filepath.Base(f.path))
	}
	included := len(o.IncludeFiles) == 0 || matches(o.IncludeFiles)
	return included && !matches(o.ExcludeFiles) && f.total.Reaches(o.Threshold, a.Total)
}

// Files calls visit with each source file that can be read, heaviest first.
func (a *Annotation) Files(visit func(*File) error) error {
	files := a.byFile()
	if len(files) == 0 {
		return errors.New("no selected sample has a source position: " +
			"build with -g or install the debug data (see --image-path), or use --assembly")
	}
	files = slices.DeleteFunc(files, func(f *fileSamples) bool { return !a.wantsFile(f) })
	if len(files) == 0 {
		return errors.New("no source file is left by --threshold, --include-file and --exclude-file")
	}
	defer a.warnOfAge()
	var missing, private []*fileSamples
	var firstPrivate error
	visited := 0
	for _, f := range files {
		text, info, err := a.readSource(f.path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			missing = append(missing, f)
		case errors.Is(err, safefile.ErrPrivate):
			private, firstPrivate = append(private, f), cmp.Or(firstPrivate, err)
		case err != nil:
			a.warnOfSource(err)
		default:
			if err := visit(f.annotate(text, info)); err != nil {
				return err
			}
			visited++
		}
		if visited > 0 && visited == a.options.Top {
			break
		}
	}
	if len(private) > 0 {
		a.warnOfSource(fmt.Errorf("left out %s: %w", a.describe(private), firstPrivate))
	}
	notFound := fmt.Sprintf("cannot find %s; say where the sources are with --search-dirs and --base-dirs",
		a.describe(missing))
	switch {
	case visited == 0 && len(missing) > 0:
		return errors.New(notFound)
	case visited == 0:
		return errors.New("no source file could be read")
	case len(missing) > 0:
		a.options.Warn(notFound)
	}
	return nil
}

// describe names some files, and gives the greatest share that they have of any event.
func (a *Annotation) describe(files []*fileSamples) string {
	var paths []string
	var sum graph.Values
	for _, f := range files {
		paths = append(paths, f.path)
		sum = sum.Plus(f.total)
	}
	share := 0.0
	for i := range sum {
		share = max(share, sum[i].PercentOf(a.Total[i]))
	}
	return fmt.Sprintf("%s (%.1f%% of samples)", some(paths), share)
}

func (a *Annotation) warnOfSource(err error) {
	note := err.Error()
	if errors.Is(err, safefile.ErrPrivate) {
		note += ", and a binary can name any path; allow its folder with --search-dirs"
	}
	a.options.Warn(note)
}

// SplitLines ends lines where C compilers take them to.
func SplitLines(text []byte) []string {
	clean := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(text), "\ufeff"))
	return strings.Split(strings.TrimSuffix(clean, "\n"), "\n")
}

func (f *fileSamples) annotate(text []byte, info fs.FileInfo) *File {
	file := &File{Path: f.path, Info: info, Total: f.total}
	for i, code := range SplitLines(text) {
		number := int32(i + 1)
		line := Line{Text: code, Values: f.lines[number]}
		for _, name := range slices.Sorted(maps.Keys(f.starts[number])) {
			line.Begins = append(line.Begins, Function{name, f.starts[number][name]})
		}
		file.Lines = append(file.Lines, line)
	}
	for number, values := range f.lines {
		if number < 1 || int(number) > len(file.Lines) {
			file.Unplaced = file.Unplaced.Plus(values)
		}
	}
	return file
}
