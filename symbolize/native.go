package symbolize

import (
	"cmp"
	"slices"
	"strings"

	"oprof/internal/elffile"
	"oprof/internal/gotable"
	"oprof/internal/sample"
	"oprof/symbolize/internal/symtab"
)

// nameNative names frames in an ELF file, from the best source that each has:
// Go's table, DWARF, symbols, the PLT or, last, the bounds of functions.
func (l *lookup) nameNative(frames []*frame) error {
	if l.image.Key == "" && strings.HasPrefix(l.image.Path, "[") {
		return nil // there never was a file
	}
	image, err := l.findImage()
	if image == nil {
		if len(below(sample.HasBounds, frames)) == 0 {
			err = nil // the stored names make up for it
		}
		return cmp.Or(err, l.nameWithoutImage(frames))
	}
	for _, fr := range frames {
		fr.Address, _ = image.Address(fr.offset)
	}
	frames = byAddress(frames)
	err = nameGo(image.File, frames)
	frames = filter(frames, func(fr *frame) bool { return l.wants(fr) })
	if len(frames) == 0 {
		return err
	}
	return cmp.Or(err, l.nameCompiled(image, frames))
}

// byAddress returns the frames that have an address, ascending.
func byAddress(frames []*frame) []*frame {
	frames = filter(frames, func(fr *frame) bool { return fr.Address != 0 })
	slices.SortFunc(frames, func(a, b *frame) int { return cmp.Compare(a.Address, b.Address) })
	return frames
}

func nameGo(image *elffile.File, frames []*frame) error {
	table, err := gotable.Open(image)
	if table == nil {
		return err
	}
	for _, fr := range frames {
		function, ok := table.Find(fr.Address)
		if !ok {
			continue
		}
		var lines []sample.Line
		for _, at := range function.Frames(fr.Address) {
			lines = append(lines, sample.Line{Function: at.Function, File: at.File, Line: at.Line, StartLine: at.StartLine})
		}
		if lines != nil && !slices.ContainsFunc(lines, func(l sample.Line) bool { return l.Function == "" }) {
			fr.Entry, fr.Lines = function.Entry, lines
		}
	}
	return nil
}

// nameCompiled names frames from symbols and DWARF, and the rest by their bounds.
func (l *lookup) nameCompiled(image *opened, frames []*frame) error {
	var findErr, sourceErr error
	described := []*elffile.File{image.File}
	debug := image
	findDebug := !hasDWARF(image.File)
	if findDebug && (!l.SymbolsOnly || !hasSymbols(image.File)) {
		findDebug = false
		debug, findErr = l.findDebugFile(image)
		if debug != nil {
			described = append(described, debug.File)
		}
	}
	stripped := !slices.ContainsFunc(described, hasSymbols)
	readAllDWARF := debug != nil && hasDWARF(debug.File) && (!l.SymbolsOnly || stripped)

	// A stored name already holds what the same tables say of it.
	unsure := frames
	if !readAllDWARF && stripped {
		unsure = below(sample.HasBounds, frames)
	} else if !readAllDWARF {
		unsure = below(sample.HasSymbol, frames)
	}
	code := &code{image: image, names: &l.names}
	symbolErr := code.nameSymbols(unsure, described)

	// Only DWARF tells folded functions apart, so those always need it.
	needSource := filter(frames, func(fr *frame) bool { return !fr.isStub() && (readAllDWARF || fr.involvesShared()) })
	if findDebug && len(needSource) > 0 {
		debug, findErr = l.findDebugFile(image)
	}
	if debug != nil && hasDWARF(debug.File) {
		sourceErr = l.addSource(debug, needSource)
	}

	if l.image.Path == sample.VDSOPath {
		code.nameJumpTargets(below(sample.HasSymbol, frames))
	}
	code.nameRanges(below(sample.HasBounds, frames), l.image.Path)
	return cmp.Or(findErr, symbolErr, sourceErr, code.failure)
}

// nameWithoutImage improves stored names from a debug file alone. Such a file
// does not say where code lies in its image, but stored names do.
func (l *lookup) nameWithoutImage(frames []*frame) error {
	frames = byAddress(frames)
	if len(frames) == 0 {
		return nil
	}
	debug, findErr := l.findDebugFile(nil)
	if debug == nil {
		return findErr
	}
	symbols, symbolErr := symtab.Find(addressesOf(frames), debug.File)
	functions := l.names.functions(symbols)
	// A build ID may be another program's too. The stored start of each
	// function is all that is left to check the debug file against.
	var confirmed []*frame
	for i, fr := range frames {
		if f := functions[i]; f != nil && f.Size != 0 && (f.Start == fr.Entry || fr.Quality() == sample.Unnamed) {
			l.names.setFunction(fr, f)
			confirmed = append(confirmed, fr)
		}
	}
	if !hasDWARF(debug.File) || l.SymbolsOnly {
		return cmp.Or(findErr, symbolErr)
	}
	return cmp.Or(findErr, symbolErr, l.addSource(debug, confirmed))
}

func (f *frame) isStub() bool {
	return len(f.Lines) == 1 && strings.HasSuffix(f.Lines[0].Function, stubSuffix)
}

// nameSymbols names frames from symbol tables and the PLT, and notes what they call.
func (c *code) nameSymbols(frames []*frame, described []*elffile.File) error {
	if len(frames) == 0 {
		return nil
	}
	var miniErr error
	if !slices.ContainsFunc(described, hasSymbols) {
		var mini *elffile.File
		mini, miniErr = miniDebugInfo(c.image.File)
		if mini != nil {
			described = append(described, mini)
		}
	}
	addresses := addressesOf(frames)
	calls := symtab.Calls(addresses, c.image.File)

	// One pass over the tables serves the frames and the targets of their calls.
	wanted := slices.Clone(addresses)
	for _, call := range calls {
		if call.Target != 0 {
			wanted = append(wanted, call.Target)
		}
	}
	slices.Sort(wanted)
	wanted = slices.Compact(wanted)
	symbols, err := symtab.Find(wanted, described...)
	functions := c.names.functions(symbols)
	functionAt := func(address uint64) *function {
		if i, found := slices.BinarySearch(wanted, address); found {
			return functions[i]
		}
		return nil
	}

	stubs := symtab.Stubs(addresses, c.image.File, described...)
	for i, fr := range frames {
		if c.names.set(fr, stubs[i]) {
			fr.Lines[0].Function += stubSuffix
			continue
		}
		if f := functionAt(fr.Address); f != nil && (f.Size != 0 || c.reaches(f.Symbol, fr.Address)) {
			c.names.setFunction(fr, f)
		}
		if name := c.names.copy(calls[i].Import); name != "" {
			fr.Callee = &sample.Callee{Function: name}
		} else if f := functionAt(calls[i].Target); f != nil && f.Start == calls[i].Target {
			fr.target = f
		}
	}
	return cmp.Or(miniErr, err)
}

// nameJumpTargets names the vDSO's hidden functions. On x86 the compiler
// reduces an exported one, such as __vdso_clock_gettime, to a jump to its body.
func (c *code) nameJumpTargets(frames []*frame) {
	if len(frames) == 0 {
		return
	}
	bodies := symtab.JumpTargets(c.image.File)
	for _, fr := range frames {
		if r, ok := c.rangeOf(fr.Address); ok {
			c.names.set(fr, bodies[r.Start])
		}
	}
}
