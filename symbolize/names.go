package symbolize

import (
	"errors"
	"fmt"

	"oprof/internal/sample"
	"oprof/symbolize/internal/demangle"
	"oprof/symbolize/internal/symtab"
)

// maxNameBytes bounds the names of one image's sampled functions.
const maxNameBytes = 256 << 20

// functions demangles each name once, and copies it out of its mapped file.
type functions struct {
	lines     map[string]sample.Line
	bytes     int
	demangler demangle.Demangler
}

// line returns a function's names. It fails for an empty name, and past the limit.
func (fs *functions) line(name []byte) (line sample.Line, ok bool) {
	if line, ok = fs.lines[string(name)]; ok || len(name) == 0 || fs.bytes > maxNameBytes {
		return line, ok
	}
	raw := string(name)
	line.Function = raw
	if symtab.Mangled(name) {
		if plain := fs.demangler.Name(name); plain != "" {
			line = sample.Line{Function: plain, SystemName: raw}
		}
	}
	if fs.lines == nil {
		fs.lines = map[string]sample.Line{}
	}
	fs.lines[raw] = line
	fs.bytes += len(line.Function) + len(line.SystemName)
	return line, true
}

// set names a frame after a symbol, if there is one.
func (fs *functions) set(fr *frame, s symtab.Symbol) bool {
	line, ok := fs.line(s.Name)
	if ok {
		fr.Entry, fr.Lines = s.Start, []sample.Line{line}
	}
	return ok
}

func (fs *functions) err() error {
	if fs.bytes > maxNameBytes {
		return fmt.Errorf("some names are missing: they exceed %d MiB", maxNameBytes>>20)
	}
	if fs.demangler.GaveUp() {
		return errors.New("some names stay mangled: they take too long to demangle")
	}
	return nil
}
