package derive

import (
	"cmp"
	"maps"
	"slices"
)

// maxSites bounds the states that are kept of one function, and maxSnapshots those of all.
const maxSites, maxSnapshots = 6, 64 << 10

// function is what the code that has been traced tells of the code near it that has not.
type function struct {
	entry int
	// The different states at its indirect jumps, and after its calls.
	jumps, calls []site
}

type site struct {
	state *state
	rule  uint16
}

// part is a run of traced code without a gap.
type part struct {
	end   int
	owner *function
}

// commit gives the code of the last trace its rules, as part of owner.
func (a *analysis) commit(owner *function) {
	t := &a.trace
	a.marks[owner.entry] |= markStart
	blocks := t.blocks[:t.count]
	slices.SortFunc(blocks, func(x, y *block) int { return cmp.Compare(x.start, y.start) })
	start := blocks[0].start
	for i, b := range blocks {
		a.commitBlock(b, owner)
		if i+1 == len(blocks) || blocks[i+1].start != b.end {
			a.parts[start] = part{b.end, owner}
			start = blocks[min(i+1, len(blocks)-1)].start
		}
	}
}

func (a *analysis) commitBlock(b *block, owner *function) {
	s, in, stretch := &b.state, &a.trace.in, a.stretchAt(b.start)
	// Only a tail call leads from afar to code without a frame, and a function starts there.
	if marks := a.marks[b.start]; marks&markFallenInto == 0 && marks&(markFar|markTaken) != 0 && a.frameless(s) {
		a.marks[b.start] |= markStart
	}
	leavesByTailCall := !a.frameless(s) || b.start == owner.entry
	t := &a.trace
	ruleNow := func() Rule {
		r := a.ruleOf(s)
		r.NeverReturns = r.Kind == Frame && !t.confirmed && !t.jumpsIndirectly && t.at[owner.entry] != nil
		return r
	}
	index := a.indexOf(ruleNow())
	for pos := b.start; pos < b.end; pos += in.size {
		a.decodeAt(in, stretch, pos)
		if a.observe != nil {
			a.observe(pos, s, &a.rules[index])
		}
		before := index
		if a.execute(s, in, pos) {
			if r := ruleNow(); r != a.rules[index] {
				index = a.indexOf(r)
			}
		}
		for p := pos; p < pos+in.size; p++ {
			rule := before
			// A caller's rule is sought at the last byte of its call, when the callee has run.
			if in.flow.calls() && p > pos {
				rule = index
			}
			if a.marks[p]&markTraced != 0 && a.ruleAt[p] != rule {
				rule = 0
			}
			a.ruleAt[p] = rule
			a.marks[p] |= markTraced
		}
		switch {
		case in.flow == jump && leavesByTailCall && a.frameless(s):
			if target, ok := a.position(in.target); ok && a.marks[target]&markFallenInto == 0 {
				a.marks[target] |= markStart
			}
		case in.flow == indirectJump:
			owner.jumps = a.addSite(owner.jumps, s, index)
		case in.flow.calls():
			owner.calls = a.addSite(owner.calls, s, index)
		}
	}
}

// addSite adds a state unless one with the same rule is there.
func (a *analysis) addSite(sites []site, s *state, rule uint16) []site {
	known := slices.ContainsFunc(sites, func(other site) bool { return other.rule == rule })
	if known || a.rules[rule].Kind != Frame || len(sites) == maxSites {
		return sites
	}
	// Without its pointers to locals a state is the same in many functions.
	plain, r := *s, &a.rules[rule]
	for register, v := range plain.registers {
		needed := uint8(register) == a.sp || uint8(register) == a.fp || uint8(register) == r.CFA.Register
		if v.base != callers && !needed {
			plain.registers[register] = value{}
		}
	}
	snapshot := a.snapshots[plain]
	if snapshot == nil {
		if len(a.snapshots) == maxSnapshots {
			return sites
		}
		snapshot = new(plain)
		a.snapshots[plain] = snapshot
	}
	return append(sites, site{snapshot, rule})
}

// functions joins the parts that lie side by side and have one owner.
func (a *analysis) functions() []Range {
	var ranges []Range
	var owner *function
	var last stretch
	done := 0
	for _, start := range slices.Sorted(maps.Keys(a.parts)) {
		p, stretch := a.parts[start], a.stretchAt(start)
		for pos := max(start, done); pos < min(p.end, stretch.endPos()); pos++ {
			if a.marks[pos]&markStart != 0 || p.owner != owner || stretch != last {
				if len(ranges) == maxParts {
					return ranges
				}
				ranges = append(ranges, Range{Start: stretch.address(pos)})
				owner, last = p.owner, stretch
			}
			done = pos + 1
			ranges[len(ranges)-1].End = stretch.address(done)
		}
	}
	return ranges
}

// framePointerStretches returns those that set up many frame pointers, and yet have no rule for a fifth of their bytes.
func (a *analysis) framePointerStretches() (ranges []Range) {
	const leastPrologues = 256
	for i, s := range a.stretches {
		if a.prologues[i] < leastPrologues {
			continue
		}
		unruled := 0
		for _, index := range a.ruleAt[s.pos:s.endPos()] {
			if index == 0 {
				unruled++
			}
		}
		if unruled*5 > s.endPos()-s.pos {
			ranges = append(ranges, s.Range)
		}
	}
	return ranges
}
