package unwind

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"oprof/internal/derive"
	"oprof/internal/ehframe"
	"oprof/internal/elffile"
	"oprof/internal/gotable"
)

// maxSegments bounds the executable segments of a file. Linkers write one or two.
const maxSegments = 16

// Compile builds the table of an x86-64 or arm64 file from its .gopclntab,
// .eh_frame and .debug_frame, and where they are silent from its machine code.
// A function whose description is malformed has no rule; an error means that
// the file has no table at all.
func Compile(f *elffile.File) (*Table, error) { return CompileWithDebug(f, f) }

// CompileWithDebug is Compile with the .debug_frame of a separate debug file,
// which the caller has shown to belong to f.
func CompileWithDebug(f, debug *elffile.File) (t *Table, err error) {
	defer elffile.Recover(&err)
	c := &compiler{file: f, arch: ArchOf(f.Machine), table: newTableBuilder()}
	if c.arch == nil || f.Class != elf.ELFCLASS64 {
		return nil, fmt.Errorf("no unwind tables are built for %v, %v", f.Machine, f.Class)
	}
	sources, err := c.openSources(debug)
	if err != nil {
		return nil, err
	}
	var segments []*elf.Prog
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && p.Off < uint64(f.Size) && p.Vaddr+p.Filesz > p.Vaddr {
			segments = append(segments, p)
		}
	}
	if len(segments) == 0 || len(segments) > maxSegments {
		return nil, fmt.Errorf("the file has %d executable segments, not 1 to %d", len(segments), maxSegments)
	}
	slices.SortFunc(segments, func(a, b *elf.Prog) int { return cmp.Compare(a.Vaddr, b.Vaddr) })
	c.findStubSections()
	if err := c.derive(sources); err != nil {
		return nil, err
	}
	for _, p := range segments {
		c.at, c.end, c.shift = p.Vaddr, p.Vaddr+min(p.Filesz, uint64(f.Size)-p.Off), p.Off-p.Vaddr
		c.findLandmarks()
		c.compileSegment(sources)
	}
	if c.table.err != nil {
		return nil, c.table.err
	}
	if len(c.table.rules) == 1 {
		return nil, errors.New("the file has no unwind data, and none can be derived")
	}
	return c.table.finish(), nil
}

// compiler sweeps once through a file's code, in order of address.
type compiler struct {
	file  *elffile.File
	arch  *Arch
	table *tableBuilder

	at, end uint64 // the addresses of the current segment that have no rule yet
	shift   uint64 // from those to file offsets

	stubs         []*elf.Section
	derived       []derive.Row   // not yet passed
	framePointers []derive.Range // not yet passed
	derivedRules  map[*derive.Rule]rule

	frames         *frameSource // .eh_frame
	goStart, goEnd uint64       // the addresses that Go's table covers

	landmarks                    []landmark // not yet passed, in order of address
	landmarkReads, landmarkBytes int        // spent in the search for them
	block                        []byte
}

// emit gives a rule to the addresses from start up to end, where they have none yet.
// Landmarks among them get their own.
func (c *compiler) emit(start, end uint64, r rule) {
	for len(c.landmarks) > 0 && c.landmarks[0].start < min(end, c.end) {
		l := c.landmarks[0]
		c.emitAsIs(start, l.start, r)
		c.emitAsIs(l.start, min(l.end, end), l.applyTo(r))
		if l.end > end {
			return
		}
		c.landmarks = c.landmarks[1:]
	}
	c.emitAsIs(start, end, r)
}

func (c *compiler) emitAsIs(start, end uint64, r rule) {
	start = min(max(start, c.at), c.end)
	end = min(max(end, start), c.end)
	c.table.add(start+c.shift, end+c.shift, r)
	if start < end {
		c.at = end
	}
}

// source is a list of described functions in order of address.
type source interface {
	// next returns the address of the first function left, or the highest there is.
	next() uint64
	// compile emits that function's rules, after those of the gap before it, and drops it.
	compile(c *compiler)
}

// openSources returns the sources, the one to prefer first.
func (c *compiler) openSources(debug *elffile.File) ([]source, error) {
	var sources []source
	opens := []func() (*ehframe.Section, error){
		func() (*ehframe.Section, error) { return ehframe.Open(c.file) },
		func() (*ehframe.Section, error) { return ehframe.OpenDebug(debug) },
	}
	// A Go table that cannot be read leaves the machine code.
	if table, _ := gotable.Open(c.file); table != nil {
		sources = append(sources, &goSource{table: table})
		c.goStart, c.goEnd = table.Func(0).Entry, table.Func(table.Len()-1).End
		opens = opens[:1] // Go's .debug_frame repeats its table
	}
	for i, open := range opens {
		section, err := open()
		var fdes []ehframe.FDE
		if err == nil {
			fdes, err = section.FDEs()
		}
		if err != nil && i == 0 {
			return nil, err
		}
		if i > 0 {
			fdes = slices.DeleteFunc(fdes, c.frames.overlaps)
		}
		frames := &frameSource{section: section, all: fdes, fdes: fdes}
		frames.translator = translator{arch: c.arch, table: c.table}
		if i == 0 {
			c.frames = frames
		}
		sources = append(sources, frames)
	}
	return sources, nil
}

func (c *compiler) compileSegment(sources []source) {
	for c.table.err == nil {
		first := slices.MinFunc(sources, func(a, b source) int { return cmp.Compare(a.next(), b.next()) })
		if first.next() >= c.end {
			break
		}
		first.compile(c)
	}
	c.fillGap(c.end)
}

// frameSource is the rest of an .eh_frame or a .debug_frame.
type frameSource struct {
	translator
	section   *ehframe.Section
	all, fdes []ehframe.FDE // fdes are those still to compile
}

func (s *frameSource) next() uint64 {
	if len(s.fdes) == 0 {
		return math.MaxUint64
	}
	return s.fdes[0].Start
}

// overlaps reports whether the source describes any of fde's code.
func (s *frameSource) overlaps(fde ehframe.FDE) bool {
	i := sort.Search(len(s.all), func(i int) bool { return s.all[i].End() > fde.Start })
	return i < len(s.all) && s.all[i].Start < fde.End()
}

func (s *frameSource) compile(c *compiler) {
	fde := s.fdes[0]
	s.fdes = s.fdes[1:]
	if fde.End() <= c.at {
		return
	}
	if fde.Start == c.file.Entry && s.endsStacks(fde) {
		// Some descriptions of _start say so only from its second instruction.
		c.fillGap(fde.Start)
		c.emit(fde.Start, fde.End(), rule{Kind: outermost})
	}
	// After an error the rest of the function has no rule, which stacks show.
	s.deepest = 0
	soughtLanding := false
	_ = s.section.Rows(fde, func(row *ehframe.Row) {
		if !soughtLanding && savesExceptionRegisters(row) {
			soughtLanding = true
			s.findLanding(c, fde)
		}
		r := s.ruleFor(row)
		if row.Start == fde.Start {
			if r.Kind == outermost {
				c.fillCloneTail(fde.Start)
			}
			c.fillGap(fde.Start)
		}
		// The rows of lazy binding begin only after its landing pad, so a
		// first instruction waits for the row that follows it.
		if c.arch.arm && r == arm64.entry && row.End == fde.Start+4 && row.End < fde.End() {
			return
		}
		if c.arch.isLazyBinding(row) {
			c.emit(fde.Start, row.Start, r)
		} else if c.at < row.Start {
			c.emit(fde.Start, row.Start, c.arch.entry)
		}
		switch {
		case row.CFA.How == ehframe.LinkageTable && r.Kind == offsets:
			c.emitLazyStubs(row.Start, row.End, r, uint64(row.CFA.Addend))
		case r.Kind == signalReturn && row.End == fde.End() && s.next() > row.End:
			// A thread in the closing system call stands just past the trampoline.
			c.emit(row.Start, row.End+1, r)
		default:
			c.emit(row.Start, row.End, r)
		}
	})
	c.emit(fde.Start, fde.End(), rule{})
}

// endsStacks reports whether any row of fde says that there is no caller.
func (s *frameSource) endsStacks(fde ehframe.FDE) (ends bool) {
	_ = s.section.Rows(fde, func(row *ehframe.Row) {
		ends = ends || row.Return.How == ehframe.Undefined
	})
	return ends
}
