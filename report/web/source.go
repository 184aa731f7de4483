package web

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"oprof/internal/printable"
	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/report/annotate"
	"oprof/report/graph"
	"oprof/report/query"
)

const (
	maxSourceFiles = 50 // of one function
	maxSourceSize  = 16 << 20
	maxLineLength  = 1000 // a minified script is one line
	contextLines   = 6    // around each that has samples
)

type sourceFile struct {
	Path  string       `json:"path"`
	Notes []string     `json:"notes"`
	Lines []sourceLine `json:"lines"`
}

type sourceLine struct {
	figures
	Number int32  `json:"number"`
	Text   string `json:"text,omitempty"`
}

// position is a line of a source file.
type position struct {
	file string
	line int32
}

// positionOf returns the line of a site at which one of its functions is.
func positionOf(g *graph.Graph, site query.SiteID, function int) position {
	lines := g.Profile.Sites[site].Lines
	line := lines[len(lines)-len(g.FunctionsAt(site))+function]
	return position{line.File, line.Line}
}

// source returns the lines of a function with their samples, or else why there are none.
func (p *pair) source(chosen *row, dirs []string) (files []sourceFile, empty string) {
	byFile := map[string]map[int32]*figures{}
	for s, isBase := range p.sides {
		s.walkLines(p.matches(chosen.Name, chosen.Image), func(at position, self, total uint64) {
			if byFile[at.file] == nil {
				byFile[at.file] = map[int32]*figures{}
			}
			if byFile[at.file][at.line] == nil {
				byFile[at.file][at.line] = new(figures)
			}
			byFile[at.file][at.line].add(isBase, self, total)
		})
	}
	if len(byFile) == 0 {
		return nil, "There are no source lines for this function: build with -g, or install the program's debug package."
	}
	search := annotate.Search{Dirs: dirs, MaxSize: maxSourceSize}
	var readers []*annotate.Sources
	for s := range p.sides {
		readers = append(readers, annotate.NewSources(s.Profile, search))
	}
	for i, path := range slices.Sorted(maps.Keys(byFile)) {
		if i == maxSourceFiles {
			files[0].Notes = append(files[0].Notes, fmt.Sprintf("%d more files are not shown", len(byFile)-i))
			break
		}
		files = append(files, excerpt(readers, path, byFile[path]))
	}
	return files, ""
}

// walkLines calls add for each count and each line of the wanted functions on its
// stack: once, however often recursion repeats the line. Self is as annotate has it.
func (s *side) walkLines(wanted func(*graph.Function) bool, add func(at position, self, total uint64)) {
	g := s.grouped()
	type hit struct {
		position
		innermost bool
	}
	hits := make([][]hit, len(s.Sites))
	for id := range hits {
		site := query.SiteID(id)
		functions := g.FunctionsAt(site)
		for i, f := range functions {
			if at := positionOf(g, site, i); at.file != "" && wanted(f) {
				hits[id] = append(hits[id], hit{at, i == 0 && len(functions) == len(s.Sites[id].Lines)})
			}
		}
	}
	counted := map[position]*sample.Count{}
	var path []query.SiteID
	for c := range s.counts {
		path = s.Path(path[:0], c.Stack)
		for depth, site := range path {
			for _, h := range hits[site] {
				if counted[h.position] == c {
					continue
				}
				counted[h.position] = c
				if depth == 0 && h.innermost {
					add(h.position, c.Weight, c.Weight)
				} else {
					add(h.position, 0, c.Weight)
				}
			}
		}
	}
}

// excerpt returns the sampled lines of a file, with those around them if it can be read.
func excerpt(readers []*annotate.Sources, path string, sampled map[int32]*figures) sourceFile {
	file := sourceFile{Path: path, Notes: []string{}}
	text, notes := readSource(readers, path)
	file.Notes = append(file.Notes, notes...)
	shown := map[int32]bool{}
	for number := range sampled {
		shown[number] = true
		for n := max(1, int(number)-contextLines); number > 0 && n <= min(len(text), int(number)+contextLines); n++ {
			shown[int32(n)] = true
		}
	}
	for _, number := range slices.Sorted(maps.Keys(shown)) {
		line := sourceLine{Number: number, figures: *cmp.Or(sampled[number], new(figures))}
		if number > 0 && int(number) <= len(text) {
			line.Text = text[number-1]
		}
		if len(line.Text) > maxLineLength {
			line.Text = line.Text[:maxLineLength] + "…"
		}
		file.Lines = append(file.Lines, line)
	}
	return file
}

// readSource returns a file's lines and what the reader should know of them. There is a reader for each side.
func readSource(readers []*annotate.Sources, path string) (lines, notes []string) {
	text, info, err := readers[0].Read(path)
	if err != nil && len(readers) > 1 {
		text, info, err = readers[1].Read(path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = errors.New("it is not on this machine; name a folder that holds it with --source-dir")
	case errors.Is(err, safefile.ErrPrivate):
		err = fmt.Errorf("%w; allow its folder with --source-dir", safefile.ErrPrivate)
	}
	if err != nil {
		return nil, []string{path + " is not shown: " + printable.Text(err.Error())}
	}
	for _, reader := range readers {
		notes = append(notes, reader.AgeNotes(map[string]time.Time{path: info.ModTime()})...)
	}
	return annotate.SplitLines([]byte(strings.ToValidUTF8(string(text), "\uFFFD"))), slices.Compact(notes)
}
