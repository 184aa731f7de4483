package annotate

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"oprof/internal/elffile"
	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/internal/units"
	"oprof/report/internal/opreport"
)

// maxSourceBytes is several times the largest amalgamated C source in use.
const maxSourceBytes = 64 << 20

// sourceFile is the samples of one file. An inlined function's samples are on
// its own lines, and in the total of the function that it was compiled into.
type sourceFile struct {
	path   string
	total  tally
	lines  map[int32]tally
	starts map[int32]map[string]tally // the functions that begin on a line
	images map[sample.ImageID]bool
}

func (a *annotator) sourceFiles() []*sourceFile {
	byPath := map[string]*sourceFile{}
	file := func(path string) *sourceFile {
		path = filepath.Clean(path)
		if byPath[path] == nil {
			byPath[path] = &sourceFile{path: path, lines: map[int32]tally{}, starts: map[int32]map[string]tally{}, images: map[sample.ImageID]bool{}}
		}
		return byPath[path]
	}
	for _, h := range a.hits {
		if line := h.Lines[0]; line.File != "" {
			f := file(line.File)
			f.total, f.lines[line.Line] = plus(f.total, h.tally), plus(f.lines[line.Line], h.tally)
			f.images[h.Frame.Image] = true
		}
		if function := h.function(); function.File != "" {
			f, name := file(function.File), a.name(function)
			if f.starts[function.StartLine] == nil {
				f.starts[function.StartLine] = map[string]tally{}
			}
			f.starts[function.StartLine][name] = plus(f.starts[function.StartLine][name], h.tally)
		}
	}
	files := slices.DeleteFunc(slices.Collect(maps.Values(byPath)), func(f *sourceFile) bool { return f.total == nil })
	slices.SortFunc(files, func(x, y *sourceFile) int {
		return cmp.Or(opreport.HeavierFirst(x.total, y.total), cmp.Compare(x.path, y.path))
	})
	return files
}

func (a *annotator) writeSources(out *bufio.Writer) error {
	o, files := a.options, a.sourceFiles()
	if len(files) == 0 {
		return errors.New("no selected sample has a source position: build with -g or install the debug data (see --image-path), or use --assembly")
	}
	files = slices.DeleteFunc(files, func(f *sourceFile) bool {
		matches := func(patterns []string) bool {
			return units.MatchAny(patterns, f.path) || units.MatchAny(patterns, filepath.Base(f.path))
		}
		return !a.reaches(f.total) || len(o.IncludeFiles) > 0 && !matches(o.IncludeFiles) || matches(o.ExcludeFiles)
	})
	if len(files) == 0 {
		return errors.New("no source file is left by --threshold, --include-file and --exclude-file")
	}
	meaning := []string{"Output annotated source file with samples", "Output all files"}
	if o.Threshold > 0 {
		meaning[1] = fmt.Sprintf("Output files where samples count reach %g%% of the samples", o.Threshold)
	}

	var missing []string
	built, written := map[sample.ImageID]build{}, 0
	for _, f := range files {
		text, info, err := a.readSource(f.path)
		if errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, f.path)
			continue
		} else if err != nil {
			a.warn(err.Error())
			continue
		}
		a.checkAge(f, info.ModTime(), built)
		if o.OutputDir != "" {
			if err := a.saveSource(f, text, info, meaning); err != nil {
				return err
			}
		} else {
			if written == 0 {
				a.writeHeading(out, meaning...)
			}
			a.writeTotal(out, f)
			fmt.Fprint(out, "\n\n")
			a.writeSource(out, f, text)
		}
		written++
	}
	notFound := fmt.Sprintf("cannot find %s; say where the sources are with --search-dirs and --base-dirs", some(missing))
	switch {
	case written == 0 && len(missing) > 0:
		return errors.New(notFound)
	case written == 0:
		return errors.New("no source file could be read")
	case len(missing) > 0:
		a.warn(notFound)
	}
	return nil
}

func (a *annotator) writeTotal(out *bufio.Writer, f *sourceFile) {
	writeComment(out, `Total samples for file : "`+f.path+`"`, "", a.figures(f.total))
}

func (a *annotator) writeSource(out *bufio.Writer, f *sourceFile, text []byte) {
	var number int32
	// Lines end where C compilers take them to.
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(text), "\ufeff"))) {
		number++
		code := strings.TrimSuffix(line, "\n")
		for _, name := range slices.Sorted(maps.Keys(f.starts[number])) {
			code += a.totalComment(name, f.starts[number][name])
		}
		a.writeLine(out, f.lines[number], code)
	}
	var unplaced tally
	for line, t := range f.lines {
		if line < 1 || line > number {
			unplaced = plus(unplaced, t)
		}
	}
	if unplaced != nil {
		a.writeLine(out, unplaced, "/* on no line of this file */")
	}
}

// saveSource writes a file under the output directory. Its figures follow the
// source, so that every line keeps its number.
func (a *annotator) saveSource(f *sourceFile, text []byte, original fs.FileInfo, meaning []string) error {
	// The path comes from the sampled binary, and must not climb out.
	path := filepath.Join(a.options.OutputDir, filepath.Join("/", f.path))
	if info, err := os.Stat(path); err == nil && os.SameFile(info, original) {
		return fmt.Errorf("%s is the source file itself: choose another --output-dir", path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	a.writeSource(out, f, text)
	a.writeTotal(out, f)
	a.writeHeading(out, meaning...)
	return cmp.Or(out.Flush(), file.Close())
}

// readSource returns the first file found that a compiler's path may mean.
func (a *annotator) readSource(path string) ([]byte, fs.FileInfo, error) {
	var tails, candidates []string
	for _, base := range a.options.BaseDirs {
		if tail, ok := strings.CutPrefix(path, strings.TrimSuffix(filepath.Clean(base), "/")+"/"); ok {
			tails = append(tails, tail)
		}
	}
	for _, tail := range append(tails, path, filepath.Base(path)) {
		for _, dir := range a.options.SearchDirs {
			candidates = append(candidates, filepath.Join(dir, tail))
		}
	}
	for _, candidate := range append(candidates, path) {
		if text, info, err := readRegular(candidate); !errors.Is(err, fs.ErrNotExist) {
			return text, info, err
		}
	}
	return nil, nil, fs.ErrNotExist
}

// openRegular opens a path that a sampled binary chose, which may be a FIFO or a device.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	file, err := safefile.Open(path)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func readRegular(path string) ([]byte, fs.FileInfo, error) {
	file, info, err := openRegular(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	if info.Size() > maxSourceBytes {
		return nil, nil, fmt.Errorf("%s is larger than %d MiB, the limit for a source file", path, maxSourceBytes>>20)
	}
	text, err := io.ReadAll(io.LimitReader(file, info.Size()))
	return text, info, err
}

// build is when a sampled binary was written, as far as can be told.
type build struct {
	time time.Time
	gone bool // the file was replaced or removed, so time is when sampling began
}

func (a *annotator) buildOf(img sample.Image) build {
	if file, info, err := openRegular(img.Path); err == nil {
		defer file.Close()
		if elf, err := elffile.New(file, info.Size()); err == nil {
			if key, err := elf.Key(); err == nil && elffile.SameBuild(key, img.Key) {
				return build{time: info.ModTime()}
			}
		}
	}
	return build{time: a.profile.Start, gone: true}
}

// checkAge warns of a source file that changed after a binary was built from it.
func (a *annotator) checkAge(f *sourceFile, modified time.Time, built map[sample.ImageID]build) {
	for _, id := range slices.Sorted(maps.Keys(f.images)) {
		img := a.profile.Images[id]
		b, ok := built[id]
		if !ok {
			b = a.buildOf(img)
			built[id] = b
		}
		if modified.After(b.time) {
			verb := "is"
			if b.gone {
				verb = "seems to be"
			}
			a.warn(fmt.Sprintf("%s %s newer than the binary %s that was sampled, so its lines may not match the counts", f.path, verb, img.Path))
			return
		}
	}
}
