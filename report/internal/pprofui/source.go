package pprofui

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"html/template"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/printable"
	"oprof/internal/safefile"
)

// Limits on what one source page reads. pprof lists 50 files at most.
const (
	maxSourceFiles = 50
	MaxSourceSize  = 16 << 20
)

// renderSource draws the source page, and returns notes on the files that it
// could not show or that have changed. pprof opens whatever file a function names, so
// it is given a profile whose names all lead into a private folder of vetted copies.
func (p *Pages) renderSource(page *response, r *http.Request) (notes []string, err error) {
	focus, err := regexp.Compile(r.URL.Query().Get("f"))
	if err != nil {
		return nil, err
	}
	copied := p.profile.Copy()
	files := hottestFiles(copied, focus)
	if len(files) == 0 {
		return nil, errors.New("there are no source lines for these functions: " +
			"build with -g, or install the program's debug package")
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
	modified := map[string]time.Time{}
	for _, file := range files {
		text, info, err := p.sources.Read(file)
		if err == nil {
			modified[file] = info.ModTime()
			err = writeCopy(staged(file), text)
		}
		if err != nil {
			notes = append(notes, fmt.Sprintf("%s is not shown: %s", file, printable.Text(reason(err))))
		}
	}
	notes = append(p.sources.AgeNotes(modified), notes...) // only the first note is in view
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
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "it is not on this machine; name a folder that holds it with --source-dir"
	case errors.Is(err, safefile.ErrPrivate):
		return safefile.ErrPrivate.Error() + "; allow its folder with --source-dir"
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
	files := slices.SortedFunc(maps.Keys(own), func(a, b string) int {
		return cmp.Or(cmp.Compare(own[b], own[a]), cmp.Compare(a, b))
	})
	return files[:min(len(files), maxSourceFiles)]
}

func writeCopy(to string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	return os.WriteFile(to, bytes.ToValidUTF8(text, []byte("\uFFFD")), 0o600)
}
