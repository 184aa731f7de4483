package symbolize

import (
	"fmt"

	"github.com/ianlancetaylor/demangle"

	"oprof/internal/sample"
	"oprof/symbolize/internal/symtab"
)

const (
	// maxMangled is the longest name that is demangled, in bytes.
	maxMangled = 8 << 10
	// demangledBits limits a demangled name to 16 KiB. Substitutions let a
	// short name stand for an exponentially long one.
	demangledBits = 14
	// maxNameBytes bounds the names of one image's sampled functions.
	maxNameBytes = 256 << 20
)

// functions demangles each name once, and copies it out of its mapped file.
type functions struct {
	lines map[string]sample.Line
	bytes int
}

// line returns a function's names. It fails for an empty name, and past the limit.
func (fs *functions) line(name []byte) (line sample.Line, ok bool) {
	if line, ok = fs.lines[string(name)]; ok || len(name) == 0 || fs.bytes > maxNameBytes {
		return line, ok
	}
	raw := string(name)
	line.Function = raw
	if len(name) <= maxMangled && symtab.Mangled(name) {
		if plain := demangle.Filter(raw, demangle.MaxLength(demangledBits)); plain != raw && plain != "" {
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
	return nil
}
