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
// Go's table, DWARF, symbols, the PLT or, last, unwind ranges.
func (f *files) nameNative(frames []*frame) error {
	if f.image.Key == "" && strings.HasPrefix(f.image.Path, "[") {
		return nil // there never was a file
	}
	image, failure := f.findImage()
	var described []*elffile.File
	if image != nil {
		described = append(described, image.File)
		frames = slices.DeleteFunc(frames, func(fr *frame) bool {
			address, ok := image.Address(fr.offset)
			if ok {
				fr.Address = address
			}
			return !ok
		})
	} else {
		// A debug file does not say where code lies in its image, but names
		// that were stored earlier do.
		if len(below(ranged, frames)) == 0 {
			failure = nil
		}
		frames = slices.DeleteFunc(frames, func(fr *frame) bool { return fr.Address == 0 })
	}
	slices.SortFunc(frames, func(a, b *frame) int { return cmp.Compare(a.Address, b.Address) })
	note := func(err error) { failure = cmp.Or(failure, err) }

	if image != nil {
		note(nameGo(image.File, frames))
	}
	if frames = slices.DeleteFunc(frames, func(fr *frame) bool { return !f.wants(fr) }); len(frames) == 0 {
		return failure
	}

	debug := image
	if image == nil || !hasDWARF(image.File) && (!f.SymbolsOnly || !hasSymbols(image.File)) {
		var err error
		if debug, err = f.findDebugFile(image); debug != nil {
			described = append(described, debug.File)
		}
		note(err)
	}
	if image == nil && debug == nil {
		return failure
	}
	code := &code{image: image, names: &f.names}
	// Stored names already hold whatever a stripped image says of itself.
	best, stripped := symbolic, !slices.ContainsFunc(described, hasSymbols)
	if stripped {
		best = ranged
	}
	note(code.nameSymbols(below(best, frames), described))
	if debug != nil && hasDWARF(debug.File) && (!f.SymbolsOnly || stripped) {
		note(f.addSource(debug, slices.DeleteFunc(slices.Clone(frames), isStub)))
	}
	if f.image.Path == sample.VDSOPath && image != nil {
		code.nameJumpTargets(below(symbolic, frames))
	}
	code.nameRanges(below(ranged, frames), f.image.Path)
	return cmp.Or(failure, code.failure)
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

const stubSuffix = "@plt"

func isStub(fr *frame) bool {
	return len(fr.Lines) == 1 && strings.HasSuffix(fr.Lines[0].Function, stubSuffix)
}

func (c *code) nameSymbols(frames []*frame, described []*elffile.File) (failure error) {
	if len(frames) == 0 {
		return nil
	}
	if !slices.ContainsFunc(described, hasSymbols) && c.image != nil {
		var mini *elffile.File
		if mini, failure = miniDebugInfo(c.image.File); mini != nil {
			described = append(described, mini)
		}
	}
	addresses := addressesOf(frames)
	symbols, err := symtab.Find(addresses, described...)
	for i, s := range symbols {
		if s.Name != nil && (s.Size != 0 || c.reaches(s, addresses[i])) {
			c.names.set(frames[i], s)
		}
	}
	if c.image == nil {
		return err
	}
	for i, s := range symtab.Stubs(addresses, c.image.File, described...) {
		if c.names.set(frames[i], s) {
			line := &frames[i].Lines[0]
			line.Function += stubSuffix
			if line.SystemName != "" {
				line.SystemName += stubSuffix
			}
		}
	}
	return cmp.Or(failure, err)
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
