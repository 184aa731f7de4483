// Package dwarf finds the files, lines and inlined functions of a set of
// addresses in DWARF 2 to 5.
//
// It reads only the compilation units that hold those addresses, each in one
// pass, in place, and keeps nothing of a unit once it is done. debug/dwarf
// cannot serve: it wants every section whole in memory, allocates for every
// entry that it passes, and does not follow dwz's references.
package dwarf

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"oprof/internal/elffile"
)

const (
	// maxNesting bounds the depth of a unit's entries.
	maxNesting = 4096
	// maxFrames bounds the frames of one address. Beyond it, the innermost
	// ones and the enclosing function are kept.
	maxFrames = 256
	// maxScopes bounds the functions and inlined calls, in one unit, that hold an address.
	maxScopes = 1 << 20
)

// Frame is a position in one function.
type Frame struct {
	// Function is the linkage name if there is one, else the name in the
	// source. It is empty if DWARF has neither.
	Function        []byte
	File            string
	Line, StartLine int32
}

// Visitor receives the frames of addresses[i], innermost first, and the start
// of the enclosing function. frames and its names last only for the call.
type Visitor func(i int, entry uint64, frames []Frame)

// Lookup calls visit for each of the ascending addresses that from describes.
// shared is the file that dwz made for it, or nil. A malformed unit yields
// nothing, and the error is that of the first; the others are still read.
func Lookup(from, shared *elffile.File, addresses []uint64, visit Visitor) (err error) {
	work := newBudget(len(addresses))
	f, err := openFile(from, work)
	if err != nil {
		return err
	}
	// A section that would not decompress is the cause of any other error.
	defer func() { err = cmp.Or(f.close(), err) }()
	if shared != nil {
		if f.shared, err = openFile(shared, work); err != nil {
			return err
		}
		defer func() { err = cmp.Or(f.shared.close(), err) }()
	}
	return f.lookup(addresses, visit)
}

func (f *file) lookup(addresses []uint64, visit Visitor) error {
	byUnit, failure := f.assign(addresses)
	var s search
	for _, start := range slices.Sorted(maps.Keys(byUnit)) {
		u, err := f.unitAt(start)
		if err == nil {
			err = s.run(u, addresses, byUnit[start], visit)
		}
		if err != nil && failure == nil {
			failure = fmt.Errorf("unit at %#x: %w", start, err)
		}
		if f.work.left < 0 {
			break
		}
	}
	if f.work.left < 0 {
		return errors.New("it takes far more work than its size warrants")
	}
	return failure
}

// budget keeps time linear in the size of the input. Without it a small file
// could have millions of entries share one long list, or cover every address.
type budget struct{ left int64 }

func newBudget(addresses int) *budget { return &budget{1<<20 + 1<<14*int64(addresses)} }

// allow adds the share of a section, but not without end: a sparse file can be of any size.
func (b *budget) allow(sectionSize uint64) { b.left += int64(min(16*sectionSize, 1<<32)) }

func (b *budget) spend(steps int) bool {
	b.left -= int64(steps)
	return b.left >= 0
}

// within returns the range of the ascending addresses that lie in s.
func (b *budget) within(addresses []uint64, s span) (first, end int) {
	first, _ = slices.BinarySearch(addresses, s.start)
	for end = first; end < len(addresses) && addresses[end] < s.end && b.spend(1); {
		end++
	}
	return first, end
}

// assign returns the indices of the addresses in each unit, by its offset.
// Where units claim the same code, as all users of a C++ inline function may,
// the first has it: that is the copy that linkers keep.
func (f *file) assign(addresses []uint64) (map[uint64][]int, error) {
	const none = math.MaxUint64
	owners := slices.Repeat([]uint64{none}, len(addresses))
	claim := func(unit uint64, s span) {
		first, end := f.work.within(addresses, s)
		for i := first; i < end; i++ {
			owners[i] = min(owners[i], unit)
		}
	}
	var listed []uint64
	if !f.eachListed(func(unit uint64, s span) {
		if claim(unit, s); len(listed) == 0 || listed[len(listed)-1] != unit && len(listed) < maxUnits {
			listed = append(listed, unit)
		}
	}) {
		owners, listed = slices.Repeat([]uint64{none}, len(addresses)), nil
	}

	// Clang lists no units, so those that are not listed speak for themselves.
	var failure error
	if slices.Contains(owners, none) {
		slices.Sort(listed)
		failure = f.indexThrough(none)
		for _, start := range f.starts[:len(f.starts)-1] {
			if _, ok := slices.BinarySearch(listed, start); ok || f.work.left < 0 {
				continue
			}
			u, err := f.unitAt(start)
			if err == nil {
				err = u.eachSpan(&u.root, func(s span) { claim(start, s) })
			}
			failure = cmp.Or(failure, err)
		}
	}
	byUnit := map[uint64][]int{}
	for i, owner := range owners {
		if owner != none {
			byUnit[owner] = append(byUnit[owner], i)
		}
	}
	return byUnit, failure
}

// scope is a function, or an inlined call of one.
type scope struct {
	offset   uint64 // of its entry
	entry    uint64 // the start of a function's first span
	callFile uint64
	callLine int32
	parent   int32 // the scope that it is inlined into, or noScope
	used     bool  // it holds one of the addresses

	function  []byte
	startLine int32
}

const noScope = -1

// search looks up addresses in one unit after another, reusing its memory.
type search struct {
	addresses []uint64
	innermost []int32 // the scope of each address
	positions []position
	scopes    []scope
	stack     []int32 // for each open entry, the scope in force outside it
	lines     lines
	frames    []Frame
}

func (s *search) run(u *unit, all []uint64, indices []int, visit Visitor) error {
	s.addresses, s.innermost, s.positions = s.addresses[:0], s.innermost[:0], s.positions[:0]
	for _, i := range indices {
		s.addresses, s.innermost, s.positions = append(s.addresses, all[i]), append(s.innermost, noScope), append(s.positions, position{})
	}
	if err := s.findScopes(u); err != nil {
		return err
	}
	if err := s.lines.open(u); err != nil {
		return err
	}
	if err := s.lines.locate(s.addresses, s.positions); err != nil {
		return err
	}
	for i := range s.scopes {
		var err error
		sc := &s.scopes[i]
		if sc.function, sc.startLine, err = u.describe(sc.offset); err != nil {
			return err
		}
	}
	for i, index := range indices {
		if entry := s.chain(i); len(s.frames) > 0 && u.work.spend(len(s.frames)) {
			visit(index, entry, s.frames)
		}
	}
	return nil
}

// findScopes walks the unit's entries, and keeps the scopes that hold addresses.
func (s *search) findScopes(u *unit) error {
	s.scopes, s.stack = s.scopes[:0], s.stack[:0]
	c, current := u.entries, int32(noScope)
	defer func() { u.work.spend(c.Pos - u.entries.Pos) }()
	var e entry
	for c.More() && (len(s.stack) > 0 || c.Pos == u.entries.Pos) {
		offset := uint64(c.Pos)
		code := c.ULEB()
		if n := len(s.stack); code == 0 && n > 0 {
			current, s.stack = s.leave(current, s.stack[n-1]), s.stack[:n-1]
			continue
		}
		a := u.abbreviations.find(code)
		if a == nil {
			return errEntry
		}
		outer := current
		if a.tag == dwarf.TagSubprogram {
			current = noScope // a nested function is not inlined into its parent
		}
		if a.hasCode && (a.tag == dwarf.TagSubprogram || a.tag == dwarf.TagInlinedSubroutine && current != noScope) {
			a.read(&c, u.encoding, &e)
			var err error
			if current, err = s.enter(u, offset, &e, current); err != nil {
				return err
			}
		} else {
			a.skip(&c, u.encoding)
		}
		if !a.children {
			current = s.leave(current, outer)
		} else if s.stack = append(s.stack, outer); len(s.stack) > maxNesting {
			return fmt.Errorf("entries are nested more than %d deep", maxNesting)
		}
	}
	if c.Failed {
		return errEntry
	}
	return nil
}

// enter returns the scope of an entry with code, or noScope for a function
// that holds none of the addresses.
func (s *search) enter(u *unit, offset uint64, e *entry, parent int32) (int32, error) {
	index := int32(len(s.scopes))
	sc := scope{offset: offset, callFile: e[callFile].n, callLine: lineNumber(e[callLine].n), parent: parent}
	err := u.eachSpan(e, func(code span) {
		sc.entry = cmp.Or(sc.entry, code.start)
		first, end := u.work.within(s.addresses, code)
		for i := first; i < end; i++ {
			s.innermost[i], sc.used = index, true
		}
	})
	if parent == noScope && !sc.used {
		return noScope, err
	}
	if s.scopes = append(s.scopes, sc); len(s.scopes) > maxScopes {
		return noScope, errors.New("too many functions claim the same code")
	}
	return index, err
}

// leave closes an entry and returns outer. It drops the entry's scope if
// neither it nor any within it holds an address.
func (s *search) leave(current, outer int32) int32 {
	if current != outer && current != noScope && int(current) == len(s.scopes)-1 && !s.scopes[current].used {
		s.scopes = s.scopes[:current]
	}
	return outer
}

// chain sets frames to those of address i, and returns its function's start.
func (s *search) chain(i int) (entry uint64) {
	s.frames = s.frames[:0]
	var at Frame
	if p := s.positions[i]; p.known {
		at = Frame{File: s.lines.path(p.file), Line: p.line}
	}
	if s.innermost[i] == noScope && at.File != "" {
		s.frames = append(s.frames, at) // assembly code has lines but no functions
	}
	for index := s.innermost[i]; index != noScope; {
		sc := &s.scopes[index]
		at.Function, at.StartLine = sc.function, sc.startLine
		s.frames = append(s.frames[:min(len(s.frames), maxFrames-1)], at)
		if entry, index = sc.entry, sc.parent; index != noScope {
			at = Frame{File: s.lines.path(sc.callFile), Line: sc.callLine}
		}
	}
	return entry
}
