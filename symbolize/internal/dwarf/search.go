package dwarf

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"slices"
)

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
	split *splitUnits
	visit Visitor

	// These are parallel.
	indices   []int // among all addresses
	addresses []uint64
	positions []position
	holders   []holder

	scopes   []scope
	stack    []int32 // for each open entry, the scope in force outside it
	lines    lines
	location Location
}

// holder is what the unit's entries say of one address.
type holder struct {
	innermost int32  // a scope
	function  int32  // the last function to claim it, as a scope
	rival     int32  // the one before
	callSite  uint64 // the offset of an entry, or 0
}

func (s *search) run(u *unit, all []uint64, indices []int) error {
	s.indices, s.addresses, s.positions = indices, s.addresses[:0], s.positions[:0]
	for _, i := range indices {
		s.addresses = append(s.addresses, all[i])
		s.positions = append(s.positions, position{})
	}
	if err := s.lines.open(u); err != nil {
		return err
	}
	if err := s.lines.locate(s.addresses, s.positions); err != nil {
		return err
	}
	if u.id == 0 {
		return s.visitAll(u)
	}
	err := s.split.with(u, s.visitAll)
	if errors.Is(err, ErrNoSplitUnit) {
		return cmp.Or(s.visitAll(u), err)
	}
	return err
}

// visitAll joins the lines of the addresses to their functions, which are in u.
func (s *search) visitAll(u *unit) error {
	s.holders = s.holders[:0]
	for range s.addresses {
		s.holders = append(s.holders, holder{innermost: noScope, function: noScope, rival: noScope})
	}
	if err := s.findScopes(u); err != nil {
		return err
	}
	for i := range s.scopes {
		var err error
		sc := &s.scopes[i]
		sc.function, sc.startLine, err = u.describe(sc.offset)
		if err != nil {
			return err
		}
	}
	for i, h := range s.holders {
		s.location = Location{Frames: s.location.Frames[:0]}
		s.chain(i)
		if h.rival != noScope && s.scopes[h.rival].entry == s.location.Entry {
			s.location.Rival = s.scopes[h.rival].function
		}
		if h.callSite != 0 {
			s.location.Callee, _, _ = u.describe(h.callSite) // a bad reference leaves it unknown
		}
		if n := len(s.location.Frames); n > 0 && u.work.spend(n) {
			s.visit(s.indices[i], &s.location)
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
		inFunction := a.hasCode && current != noScope
		switch {
		case a.hasCode && a.tag == dwarf.TagSubprogram, inFunction && a.tag == dwarf.TagInlinedSubroutine:
			a.read(&c, u.encoding, &e)
			var err error
			current, err = s.enter(u, offset, &e, current)
			if err != nil {
				return err
			}
		case inFunction && (a.tag == dwarf.TagCallSite || a.tag == tagGNUCallSite):
			a.read(&c, u.encoding, &e)
			if i, found := slices.BinarySearch(s.addresses, u.address(e[lowPC])-1); found {
				s.holders[i].callSite = offset
			}
		default:
			a.skip(&c, u.encoding)
		}
		if !a.children {
			current = s.leave(current, outer)
			continue
		}
		s.stack = append(s.stack, outer)
		if len(s.stack) > maxNesting {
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
			h := &s.holders[i]
			h.innermost, sc.used = index, true
			if parent == noScope && h.function != index {
				h.function, h.rival = index, h.function
			}
		}
	})
	if parent == noScope && !sc.used {
		return noScope, err
	}
	s.scopes = append(s.scopes, sc)
	if len(s.scopes) > maxScopes {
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

// chain gives s.location the frames of address i, and its function's start.
func (s *search) chain(i int) {
	found := &s.location
	var at Frame
	if p := s.positions[i]; p.known {
		at = Frame{File: s.lines.path(p.file), Line: p.line}
	}
	index := s.holders[i].innermost
	if index == noScope && at.File != "" {
		found.Frames = append(found.Frames, at) // assembly code has lines but no functions
	}
	for index != noScope {
		sc := &s.scopes[index]
		at.Function, at.StartLine = sc.function, sc.startLine
		found.Frames = append(found.Frames[:min(len(found.Frames), maxFrames-1)], at)
		found.Entry, index = sc.entry, sc.parent
		if index != noScope {
			at = Frame{File: s.lines.path(sc.callFile), Line: sc.callLine}
		}
	}
}
