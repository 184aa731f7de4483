package annotate

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"oprof/internal/ehframe"
	"oprof/internal/elffile"
	"oprof/internal/gotable"
	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/graph"
)

const (
	// maxGap is the most unsampled code that one run of objdump passes through
	// to reach the next function; starting it again costs about as much.
	maxGap = 64 << 10
	// unknownTail is how much is shown after the last sample of a function
	// whose end nothing gives.
	unknownTail = 64
	// maxSymbolBytes bounds the symbol table that is read for sizes.
	maxSymbolBytes = 128 << 20
)

// Disassembly says how to disassemble.
type Disassembly struct {
	// Open returns the very bytes that were sampled.
	Open        func(sample.Image) (*os.File, error)
	Source      bool // put the lines of source among the instructions
	ObjdumpArgs []string
}

// Listing is the annotated instructions of one function.
type Listing struct {
	Function
	Image           *sample.Image // one pointer for all the functions of an image
	Format, Section string        // as objdump names them: elf64-x86-64, .text
	Address         uint64
	Lines           []Line
}

// binary is the sampled functions of one image.
type binary struct {
	image     *sample.Image
	total     graph.Values
	functions []*codeRange // by address
}

// codeRange is a function's addresses and samples.
type codeRange struct {
	Function
	start, end uint64
	at         map[uint64]graph.Values
}

// binaries groups the hits, and lists the images that have no code to show.
func (a *Annotation) binaries() (binaries []*binary, codeless []string) {
	p := a.Graph.Profile
	ranges := map[sample.ImageID]map[uint64]*codeRange{}
	for _, h := range a.hits {
		if h.Frame.Kind == sample.JIT || h.Frame.Kind.IsSource() || !h.Named {
			if path := p.ImagePath(h.Site); path != "" && !slices.Contains(codeless, path) {
				codeless = append(codeless, path)
			}
			continue
		}
		if ranges[h.Frame.Image] == nil {
			ranges[h.Frame.Image] = map[uint64]*codeRange{}
		}
		start := min(cmp.Or(h.Entry, h.Address), h.Address)
		r := ranges[h.Frame.Image][start]
		if r == nil {
			r = &codeRange{Function: Function{Name: h.function}, start: start, at: map[uint64]graph.Values{}}
			ranges[h.Frame.Image][start] = r
		}
		r.end = max(r.end, h.Address+1)
		r.Values = r.Values.Plus(h.values)
		r.at[h.Address] = r.at[h.Address].Plus(h.values)
	}
	a.keepHeaviest(ranges)
	for id, byStart := range ranges {
		b := &binary{image: &p.Images[id]}
		for _, start := range slices.Sorted(maps.Keys(byStart)) {
			if r := byStart[start]; r.Values.Reaches(a.options.Threshold, a.Total) {
				b.functions = append(b.functions, r)
				b.total = b.total.Plus(r.Values)
			}
		}
		if len(b.functions) > 0 {
			binaries = append(binaries, b)
		}
	}
	slices.SortFunc(binaries, func(x, y *binary) int {
		return cmp.Or(a.Graph.Heavier(x.total, y.total),
			cmp.Compare(x.image.Path, y.image.Path), cmp.Compare(x.image.Key, y.image.Key))
	})
	return binaries, codeless
}

// keepHeaviest leaves as many functions as Options.Top allows.
func (a *Annotation) keepHeaviest(ranges map[sample.ImageID]map[uint64]*codeRange) {
	var all []*codeRange
	for _, byStart := range ranges {
		all = slices.AppendSeq(all, maps.Values(byStart))
	}
	if a.options.Top == 0 || len(all) <= a.options.Top {
		return
	}
	slices.SortFunc(all, func(x, y *codeRange) int {
		return cmp.Or(a.Graph.Heavier(x.Values, y.Values), cmp.Compare(x.Name, y.Name))
	})
	for _, byStart := range ranges {
		maps.DeleteFunc(byStart, func(_ uint64, r *codeRange) bool { return !slices.Contains(all[:a.options.Top], r) })
	}
}

// Disassemble calls visit with each sampled function: the heaviest image first,
// and within an image by address.
func (a *Annotation) Disassemble(how Disassembly, visit func(*Listing)) error {
	binaries, codeless := a.binaries()
	left := "generated and unnamed code cannot be disassembled, which leaves out samples in " + some(codeless)
	switch {
	case len(binaries) == 0 && len(codeless) > 0 && a.options.Threshold == 0:
		return errors.New(left)
	case len(binaries) == 0:
		return errors.New("no function that can be disassembled reaches --threshold")
	case len(codeless) > 0:
		a.options.Warn(left)
	}
	d := &disassembler{Annotation: a, Disassembly: how, visit: visit, files: map[string]*shownSource{}}
	defer a.warnOfAge()
	var failures []error
	for _, b := range binaries {
		if err := d.disassemble(b); err != nil {
			reason := strings.TrimPrefix(err.Error(), printable.Text(b.image.Path)+": ")
			failures = append(failures, fmt.Errorf("cannot disassemble %s: %s", b.image.Path, reason))
		}
	}
	if len(failures) == len(binaries) {
		return failures[0]
	}
	for _, err := range failures {
		a.options.Warn(err.Error())
	}
	return nil
}

func (d *disassembler) disassemble(b *binary) error {
	file, err := d.Open(*b.image)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	parsed, err := elffile.New(file, info.Size())
	if err != nil {
		return err
	}
	objdump, err := findObjdump(parsed.Machine)
	if err != nil {
		return err
	}
	findEnds(parsed, b.functions)
	for rest := b.functions; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].start <= rest[n-1].end+maxGap {
			n++
		}
		if err := d.run(objdump, file, b.image, rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

// findEnds extends each function from its last sample to its end, as the symbol
// table, the unwind data or Go's own table gives it.
func findEnds(f *elffile.File, functions []*codeRange) {
	ends := map[uint64]uint64{}
	ranges, _ := ehframe.Ranges(f) // without them the listing is only shorter
	for _, r := range ranges {
		ends[r.Start] = r.End
	}
	for _, s := range functionSymbols(f) {
		ends[s.Value] = s.Value + s.Size
	}
	if table, _ := gotable.Open(f); table != nil {
		for _, r := range functions {
			if function, ok := table.Find(r.start); ok && ends[r.start] == 0 {
				ends[function.Entry] = function.End
			}
		}
	}
	for i, r := range functions {
		if end := ends[r.start]; end >= r.end {
			r.end = end
		} else {
			r.end += unknownTail
		}
		if i+1 < len(functions) {
			r.end = min(r.end, functions[i+1].start)
		}
	}
}

func functionSymbols(f *elffile.File) []elf.Symbol {
	var ignored error
	defer elffile.Recover(&ignored)
	table := f.SectionByType(elf.SHT_SYMTAB)
	if table == nil || table.Size > maxSymbolBytes || f.Sections[table.Link].Size > maxSymbolBytes {
		return nil
	}
	symbols, _ := f.Symbols()
	return slices.DeleteFunc(symbols, func(s elf.Symbol) bool {
		return elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0
	})
}
