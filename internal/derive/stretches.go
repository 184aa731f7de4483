package derive

import (
	"cmp"
	"debug/elf"
	"iter"
	"slices"

	"oprof/internal/elffile"
)

// LinkageTables names the sections that are left out: they are entered with things pushed that their code does not show.
var LinkageTables = []string{".plt", ".iplt", ".plt.got", ".plt.sec"}

// MaxAlignment is the longest gap before a described function that is taken for padding, and not read.
const MaxAlignment = 15

// codeOf returns where a file's code is, in order of address. Sections say that
// best, since a segment of code may hold constants too.
func codeOf(f *elffile.File) []Range {
	var code []Range
	add := func(address, size uint64) {
		if end := address + min(size, uint64(f.Size)); end > address {
			code = append(code, Range{address, end})
		}
	}
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 && s.Type == elf.SHT_PROGBITS && !slices.Contains(LinkageTables, s.Name) {
			add(s.Addr, s.Size)
		}
	}
	for _, p := range f.Progs {
		if len(f.Sections) == 0 && p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 {
			add(p.Vaddr, p.Filesz)
		}
	}
	slices.SortFunc(code, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	return code
}

// undescribed returns the parts of code that lie outside the described ranges,
// but for those that only align the next function.
func undescribed(code []Range, described iter.Seq[Range], entry uint64) []Range {
	var gaps []Range
	var done uint64
	addUpTo := func(end uint64) {
		for ; len(code) > 0 && code[0].Start < end; code = code[1:] {
			gap := Range{max(code[0].Start, done), min(code[0].End, end)}
			aligns := gap.End == end && gap.End-gap.Start <= MaxAlignment && (entry < gap.Start || entry >= end)
			if gap.Start < gap.End && !aligns && len(gaps) < maxStretches {
				gaps, done = append(gaps, gap), gap.End
			}
			if code[0].End > end {
				return
			}
		}
	}
	for r := range described {
		addUpTo(r.Start)
		done = max(done, r.End)
	}
	addUpTo(^uint64(0))
	return gaps
}

// hasEntryPoint is true of a program and of the dynamic linker. Old linkers set
// a library's entry point to whatever code comes first.
func hasEntryPoint(f *elffile.File) bool {
	interpreted := slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	text := f.Section(".text")
	return f.Entry != 0 && (f.Type == elf.ET_EXEC || interpreted || text == nil || text.Addr != f.Entry)
}
