package symbolize

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/symbolize/internal/demangle"
	"oprof/symbolize/internal/dwarf"
	"oprof/symbolize/internal/symtab"
)

// Compilers and linkers fold functions that have the same code into one. Such
// a function is marked as shared, and each call of it notes which function the
// source names, so that a report can tell them apart: see sample.Name.CalledBy.

// functions returns the function of each symbol, or nil for the zero Symbol.
func (t *nameTable) functions(symbols []symtab.Symbol) []*function {
	type bounds struct{ start, size uint64 }
	known := make(map[bounds]*function, len(symbols))
	functions := make([]*function, len(symbols))
	candidates := map[*function][]string{}
	var mangled []string
	for i, s := range symbols {
		if s.Name == nil {
			continue
		}
		functions[i] = known[bounds{s.Start, s.Size}]
		if functions[i] != nil {
			continue
		}
		f := &function{Symbol: s}
		functions[i], known[bounds{s.Start, s.Size}] = f, f
		for _, alias := range s.UnrelatedAliases() {
			name := t.copy(alias)
			candidates[f] = append(candidates[f], name)
			if demangle.IsMangled(name) {
				mangled = append(mangled, name)
			}
		}
	}

	// Several symbols may spell one function, as a constructor's C1 and C2 do.
	t.demangle(mangled)
	spelling := func(name string) string {
		plain, _, _ := strings.Cut(cmp.Or(t.plain[name], name), " [clone ")
		return plain
	}
	for f, names := range candidates {
		f.shared = slices.ContainsFunc(names[1:], func(name string) bool { return spelling(name) != spelling(names[0]) })
		for _, alias := range f.Aliases {
			if f.shared && alias.Exported && len(f.exports) < sample.MaxExports {
				f.exports = append(f.exports, t.copy(alias.Name))
			}
		}
	}
	return functions
}

// setFunction names a frame after the function that holds it.
func (t *nameTable) setFunction(fr *frame, f *function) {
	fr.function = f
	if fr.Quality() < sample.HasSource && t.set(fr, f.Symbol) && f.shared {
		fr.Lines[0].Function += sample.SharedMark
		fr.Exports = f.exports
	}
}

// involvesShared reports whether the frame is in a shared function or calls one.
func (f *frame) involvesShared() bool {
	return f.function != nil && f.function.shared || f.target != nil && f.target.shared
}

// sharedName returns what a frame is called if it is in a shared function, and
// whether the DWARF found for it is that of the function so called.
func (t *nameTable) sharedName(fr *frame, found *dwarf.Location) (name string, described bool) {
	f := fr.function
	if f == nil {
		return "", false
	}
	owner := found.Frames[len(found.Frames)-1].Function
	if found.Rival != nil {
		// gold leaves every folded function's DWARF pointing at the one copy,
		// and drops the symbols of those that are local.
		if f.shared || f.lacksSymbolFor(owner) || f.lacksSymbolFor(found.Rival) {
			f.shared = true
			return t.copy(f.Name) + sample.SharedMark, false
		}
	}
	if !f.shared {
		return "", false
	}
	if symbols := f.Named(owner); len(symbols) == 1 {
		return t.copy(symbols[0]) + sample.SharedMark, true
	}
	return t.copy(f.Name) + sample.SharedMark, false
}

func (f *function) lacksSymbolFor(name []byte) bool {
	return !symtab.IsReserved(name) && len(f.Named(name)) == 0
}

// setCallee notes which function a call names in the source, unless the symbol
// at its target says so already.
func (t *nameTable) setCallee(fr *frame) {
	if fr.called == "" {
		return
	}
	callee := []byte(fr.called)
	switch symbols := fr.target.Named(callee); {
	case len(symbols) == 1 && fr.target.shared:
		callee = symbols[0]
	case len(symbols) != 0:
		return
	case bytes.ContainsAny(callee, "(<~ ") || bytes.HasPrefix(callee, []byte("operator")):
		return // a C++ name that says too little without its class
	}
	if name := t.copy(callee); name != "" {
		fr.Callee = &sample.Callee{Function: name, Entry: fr.target.Start}
	}
}
