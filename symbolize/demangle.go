package symbolize

import (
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
)

// functions demangles each name once, and copies it out of its mapped file.
type functions map[string]sample.Line

func (fs functions) line(name []byte) sample.Line {
	line, ok := fs[string(name)]
	if ok {
		return line
	}
	raw := string(name)
	line.Function = raw
	if len(name) <= maxMangled && symtab.Mangled(name) {
		if plain := demangle.Filter(raw, demangle.MaxLength(demangledBits)); plain != raw && plain != "" {
			line = sample.Line{Function: plain, SystemName: raw}
		}
	}
	fs[raw] = line
	return line
}
