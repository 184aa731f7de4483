package symbolize

import (
	"fmt"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/symbolize/internal/demangle"
	"oprof/symbolize/internal/symtab"
)

const (
	// maxNameBytes bounds the names of one image's sampled functions.
	maxNameBytes = 256 << 20
	// demangleBatch is how many names go to the demangler between checks of that bound.
	demangleBatch = 2048

	stubSuffix = "@plt"
)

// nameTable holds one copy of each of an image's names, and demangles it once.
type nameTable struct {
	copies    map[string]string
	plain     map[string]string // by mangled name; "" if it stays mangled
	bytes     int
	demangler demangle.Demangler
}

// copy returns a name that outlasts its mapped file, or "" past the limit.
func (t *nameTable) copy(name []byte) string {
	if known, ok := t.copies[string(name)]; ok || t.bytes > maxNameBytes {
		return known
	}
	if t.copies == nil {
		t.copies = map[string]string{}
	}
	text := string(name)
	t.copies[text] = text
	t.bytes += len(text)
	return text
}

// set names a frame after a symbol, if there is one.
func (t *nameTable) set(fr *frame, s symtab.Symbol) bool {
	name := t.copy(s.Name)
	if name == "" {
		return false
	}
	fr.Entry, fr.Lines = s.Start, []sample.Line{{Function: name}}
	return true
}

// demangle adds to t.plain those of the mangled names that it lacks.
func (t *nameTable) demangle(names []string) {
	if t.plain == nil {
		t.plain = make(map[string]string, len(names))
	}
	var missing []string
	for _, name := range names {
		if _, known := t.plain[name]; !known {
			t.plain[name] = ""
			missing = append(missing, name)
		}
	}
	for batch := range slices.Chunk(missing, demangleBatch) {
		if t.bytes > maxNameBytes {
			return
		}
		for i, plain := range t.demangler.Names(batch) {
			t.plain[batch[i]] = plain
			t.bytes += len(plain)
		}
	}
}

// demangleFrames demangles the names that were just found, and any that an
// earlier attempt stored mangled.
func (t *nameTable) demangleFrames(frames []frame) {
	type field struct{ function, systemName *string }
	var fields []field
	var symbols []string
	add := func(function, systemName *string) {
		symbol, _ := cutSuffix(*function)
		fields, symbols = append(fields, field{function, systemName}), append(symbols, symbol)
	}
	mangled := func(l sample.Line) bool { return l.SystemName == "" && demangle.IsMangled(l.Function) }
	for i := range frames {
		// A stored name's Lines and Callee are the caller's, and are not changed.
		fr := &frames[i]
		if slices.ContainsFunc(fr.Lines, mangled) {
			fr.Lines = slices.Clone(fr.Lines)
		}
		for k := range fr.Lines {
			if line := &fr.Lines[k]; mangled(*line) {
				add(&line.Function, &line.SystemName)
			}
		}
		if fr.Callee != nil && fr.Callee.SystemName == "" && demangle.IsMangled(fr.Callee.Function) {
			fr.Callee = new(*fr.Callee)
			add(&fr.Callee.Function, &fr.Callee.SystemName)
		}
	}
	t.demangle(symbols)
	for _, f := range fields {
		symbol, suffix := cutSuffix(*f.function)
		if plain := t.plain[symbol]; plain != "" {
			*f.systemName = *f.function
			*f.function = plain + suffix
		}
	}
}

// cutSuffix separates a symbol from what this package appends to it.
func cutSuffix(name string) (symbol, suffix string) {
	for _, suffix := range [...]string{stubSuffix, sample.SharedMark} {
		if symbol, ok := strings.CutSuffix(name, suffix); ok {
			return symbol, suffix
		}
	}
	return name, ""
}

func (t *nameTable) err() error {
	if t.bytes > maxNameBytes {
		return fmt.Errorf("some names are missing: they exceed %d MiB", maxNameBytes>>20)
	}
	return t.demangler.Err()
}
