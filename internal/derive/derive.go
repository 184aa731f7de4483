// Package derive works out unwind rules and function bounds from x86-64 and
// arm64 machine code that has no call-frame information. Where it is unsure it
// gives no rule. docs/internals/derived-rules.md describes the method.
package derive

import (
	"debug/elf"
	"iter"
	"slices"
	"sort"

	"oprof/internal/elffile"
)

// The limits of one analysis. Code past them gets no rule.
const (
	maxCode      = 32 << 20
	maxStretches = 64 << 10
	maxTransfers = 2 << 20   // direct jumps and calls
	maxParts     = 512 << 10 // and functions
	maxRows      = 2 << 20
	maxRules     = 1 << 16
	// The work allowed for each of three passes, in instructions followed. Compiled code needs half a step a byte.
	baseSteps, stepsPerByte = 200_000, 1
)

// Range is the addresses from Start up to End.
type Range struct{ Start, End uint64 }

// Row gives a rule to a range of addresses.
type Row struct {
	Range
	Rule *Rule
}

// Result is what was derived for one file.
type Result struct {
	// Preserved has the DWARF numbers of the entries of [Rule.Saved].
	Preserved []uint8
	// Functions is in order of address. A cold part is a function of its own.
	Functions []Range
	// FramePointers has the stretches that follow conventions of their own, and
	// keep frame pointers, as V8's built-in code does. What has no rule there
	// is best walked by that pointer.
	FramePointers []Range

	stretches []stretch
	ruleAt    []uint16
	rules     []Rule
}

// stretch is a range of code, and its position in analysis.code.
type stretch struct {
	Range
	pos int
}

func (s stretch) endPos() int            { return s.pos + int(s.End-s.Start) }
func (s stretch) address(pos int) uint64 { return s.Start + uint64(pos-s.pos) }

// What is known of a position in the code.
const (
	markInstruction = 1 << iota // the sweep found one that starts here
	markEntry                   // a function starts here for certain
	markTaken                   // code or data holds the address
	markLabel                   // something jumps here
	markFar                     // ... from another function, or another part of one
	markFallenInto              // the instruction before leads here
	markTraced                  // it has its final rule, which may be none
	markStart                   // a function starts here, by the look of the code
)

// analysis works on all the stretches laid end to end, and names code by its position there.
type analysis struct {
	*architecture
	stretches []stretch
	code      []byte
	marks     []uint8
	ruleAt    []uint16
	rules     []Rule
	indexes   map[Rule]uint16
	callees   map[uint64]evidence
	parts     map[int]part // by the position of their first byte
	snapshots map[state]*state
	prologues []int // how often each stretch sets the frame pointer from the stack pointer
	steps     int   // that are left
	trace     trace
	// observe, in tests, sees the final state and rule before each instruction.
	observe func(pos int, s *state, r *Rule)
}

// Analyze derives what it can for a file's code outside the linkage tables and
// the described ranges, which are in order of their starts.
func Analyze(f *elffile.File, described iter.Seq[Range]) (*Result, error) {
	a, err := load(f, described)
	if err != nil {
		return nil, err
	}
	return a.run(f), nil
}

func load(f *elffile.File, described iter.Seq[Range]) (*analysis, error) {
	arch, err := architectureOf(f.File)
	if err != nil {
		return nil, err
	}
	a := &analysis{
		architecture: arch,
		rules:        []Rule{{}},
		indexes:      map[Rule]uint16{{}: 0},
		callees:      map[uint64]evidence{},
		parts:        map[int]part{},
		snapshots:    map[state]*state{},
	}
	size, unit := 0, uint64(arch.unit)
	for _, r := range undescribed(codeOf(f), described, f.Entry) {
		r.Start = (r.Start + unit - 1) / unit * unit
		if r.Start < r.End && r.End-r.Start >= unit && size < maxCode {
			r.End = r.Start + min(r.End-r.Start, uint64(maxCode-size))/unit*unit
			a.stretches = append(a.stretches, stretch{r, size})
			size += int(r.End - r.Start)
		}
	}
	a.code, a.marks, a.ruleAt = make([]byte, size), make([]uint8, size), make([]uint16, size)
	a.steps = baseSteps + stepsPerByte*size
	for _, s := range a.stretches {
		if offset, ok := f.Offset(s.Start); ok {
			_, _ = f.Reader.ReadAt(a.code[s.pos:s.endPos()], int64(offset)) // zeros are left, which get no rule
		}
	}
	return a, nil
}

func (a *analysis) run(f *elffile.File) *Result {
	a.markSymbols(f)
	a.markPointers(f)
	start, isProgram := a.position(f.Entry)
	isProgram = isProgram && hasEntryPoint(f)
	if isProgram {
		a.marks[start] |= markEntry
	}
	a.sweep(f.Type == elf.ET_EXEC)
	if isProgram && a.follow(start, state{outermost: true}).consistent {
		a.commit(&function{entry: start})
	}
	for pos := range a.marks {
		if a.marks[pos]&(markEntry|markTraced) == markEntry && a.follow(pos, a.entryState()).consistent {
			a.commit(&function{entry: pos})
		}
	}
	a.adoptOrphans(false)
	a.adoptOrphans(true)
	return &Result{a.preserved, a.functions(), a.framePointerStretches(), a.stretches, a.ruleAt, a.rules}
}

// position returns where an address is in the code, if it is there.
func (a *analysis) position(address uint64) (int, bool) {
	i := sort.Search(len(a.stretches), func(i int) bool { return a.stretches[i].End > address })
	if i == len(a.stretches) || address < a.stretches[i].Start || address%uint64(a.unit) != 0 {
		return 0, false
	}
	return a.stretches[i].pos + int(address-a.stretches[i].Start), true
}

func (a *analysis) stretchAt(pos int) stretch {
	return a.stretches[sort.Search(len(a.stretches), func(i int) bool { return a.stretches[i].endPos() > pos })]
}

func (a *analysis) decodeAt(in *instruction, s stretch, pos int) {
	a.decode(in, a.code[pos:s.endPos()], s.address(pos))
}

func (a *analysis) indexOf(r Rule) uint16 {
	index, ok := a.indexes[r]
	if !ok && len(a.rules) < maxRules {
		index = uint16(len(a.rules))
		a.rules, a.indexes[r] = append(a.rules, r), index
	}
	return index
}

// Rows yields the ranges that have a rule, in order of address. Equal rules have equal pointers.
func (r *Result) Rows() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		rows := 0
		for _, s := range r.stretches {
			for pos := s.pos; pos < s.endPos() && rows < maxRows; rows++ {
				index, rest := r.ruleAt[pos], r.ruleAt[pos:s.endPos()]
				size := slices.IndexFunc(rest, func(other uint16) bool { return other != index })
				if size < 0 {
					size = len(rest)
				}
				if index != 0 && !yield(Row{Range{s.address(pos), s.address(pos + size)}, &r.rules[index]}) {
					return
				}
				pos += size
			}
		}
	}
}
