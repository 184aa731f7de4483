package annotate

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"oprof/internal/elffile"
	"oprof/internal/printable"
	"oprof/internal/safefile"
	"oprof/internal/sample"
)

// AgeNotes tells which of some source files, given with their modification times,
// changed after a sampled binary was built from them.
func (s *Sources) AgeNotes(modified map[string]time.Time) []string {
	var newer, perhaps []string
	builds := map[*sample.Image]time.Time{}
	for _, path := range slices.Sorted(maps.Keys(modified)) {
		var afterBuild, afterStart bool
		for _, img := range s.builtInto[filepath.Clean(path)] {
			built, known := builds[img]
			if !known {
				built = buildTime(img)
				builds[img] = built
			}
			if built.IsZero() {
				afterStart = afterStart || modified[path].After(s.start)
			} else {
				afterBuild = afterBuild || modified[path].After(built)
			}
		}
		if afterBuild {
			newer = append(newer, path)
		} else if afterStart {
			perhaps = append(perhaps, path)
		}
	}
	var notes []string
	add := func(paths []string, ofOne, ofMany string) {
		if len(paths) == 1 {
			notes = append(notes, printable.Text(paths[0])+ofOne+", so its lines may not match the counts")
		} else if len(paths) > 1 {
			notes = append(notes, printable.Text(some(paths))+ofMany+", so their lines may not match the counts")
		}
	}
	add(newer, " is newer than the binary that was sampled", " are newer than the binaries that were sampled")
	add(perhaps, " has changed since sampling began", " have changed since sampling began")
	return notes
}

// buildTime returns when a sampled binary was written, or zero if it is no longer in place.
func buildTime(img *sample.Image) time.Time {
	if safefile.Probe(img.Path) != nil {
		return time.Time{}
	}
	file, err := safefile.Open(img.Path)
	if err != nil {
		return time.Time{}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return time.Time{}
	}
	parsed, err := elffile.New(file, info.Size())
	if err != nil {
		return time.Time{}
	}
	if same, err := parsed.Matches(img.Key); err != nil || !same {
		return time.Time{}
	}
	return info.ModTime()
}

// readSource is [Sources.Read], which remembers the file for warnOfAge.
func (a *Annotation) readSource(path string) ([]byte, fs.FileInfo, error) {
	text, info, err := a.sources.Read(path)
	if err == nil {
		a.modified[path] = info.ModTime()
	}
	return text, info, err
}

// warnOfAge warns of the files read since its last call that changed after the build.
func (a *Annotation) warnOfAge() {
	for _, note := range a.sources.AgeNotes(a.modified) {
		a.options.Warn(note)
	}
	clear(a.modified)
}
