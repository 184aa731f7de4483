package derive

import "slices"

// An orphan is code that no traced code leads to directly: a function that is
// called only through a pointer, a case of a switch, a handler in a threaded
// interpreter, a landing pad. Each is traced from the states that it could
// start with, and takes the one that the code bears out.

// neighbours describes the traced code around an orphan.
type neighbours struct {
	before *function
	// inBody is set if nothing but that function's code lies between its entry and the orphan.
	inBody bool
	// enclosed is set if the code after the orphan is that function's too.
	enclosed bool
}

// adoptOrphans goes through the code once. It guesses about an orphan that
// something jumps to only in the last pass, since the code that jumps there knows better.
func (a *analysis) adoptOrphans(last bool) {
	var in instruction
	paid := 0
	a.steps = baseSteps
	for _, s := range a.stretches {
		var near neighbours
		nextTraced, returnsTo := s.pos, -1
		for pos := s.pos; pos < s.endPos(); {
			// Work is allowed as the code goes by, so that data among it cannot use up what the rest needs.
			a.steps, paid = a.steps+stepsPerByte*(pos-paid), pos
			marks := a.marks[pos]
			if marks&markTraced != 0 {
				pos = near.pass(a, pos)
				continue
			}
			a.decodeAt(&in, s, pos)
			eligible := marks&markFallenInto == 0 && pos != returnsTo || marks&markTaken != 0
			if in.flow == indirectCall || in.flow == call && !a.callees[in.target].neverReturns() {
				returnsTo = pos + in.size
			}
			if eligible && a.steps > 0 && len(a.parts) < maxParts && !in.padding && in.flow != undecodable {
				for nextTraced = max(nextTraced, pos); nextTraced < s.endPos() && a.marks[nextTraced]&markTraced == 0; {
					nextTraced++
				}
				near.enclosed = near.inBody && a.parts[nextTraced].owner == near.before &&
					nextTraced < s.endPos() && a.marks[nextTraced]&markStart == 0
				if a.adopt(pos, near, last || marks&markLabel == 0) {
					continue
				}
			}
			pos = a.nextInstruction(s, pos)
		}
	}
}

// pass notes the traced code at pos, and returns where it ends.
func (n *neighbours) pass(a *analysis, pos int) int {
	p, ok := a.parts[pos]
	if !ok {
		return pos + 1
	}
	holdsEntry := p.owner.entry >= pos && p.owner.entry < p.end
	n.before, n.inBody = p.owner, holdsEntry || n.inBody && n.before == p.owner
	return p.end
}

func (a *analysis) nextInstruction(s stretch, pos int) int {
	for pos++; pos < s.endPos() && a.marks[pos]&(markInstruction|markTraced|markTaken) == 0; {
		pos++
	}
	return pos
}

// adopt reports whether it found the state that an orphan starts with. Unless
// it may guess, the orphan has to return or to join known code.
func (a *analysis) adopt(pos int, near neighbours, mayGuess bool) bool {
	var jumps, calls []site
	if near.before != nil {
		jumps, calls = near.before.jumps, near.before.calls
	}
	taken := a.marks[pos]&markTaken != 0
	framed := slices.DeleteFunc(slices.Clone(jumps), func(s site) bool { return a.frameless(s.state) })

	entry := a.follow(pos, a.entryState())
	if entry.meetsData && !entry.confirmed {
		return false
	}
	if entry.consistent && (entry.confirmed || mayGuess && entry.looksLikeFunction(near, len(framed) > 0)) {
		// A switch in a function that has no frame yet leads to such code too.
		if near.inBody && len(framed) < len(jumps) && (near.enclosed || !taken) {
			a.commit(near.before)
		} else {
			a.commit(&function{entry: pos})
		}
		return true
	}
	for _, s := range slices.Concat(jumps, calls) {
		if v := a.follow(pos, *s.state); v.consistent && v.confirmed {
			a.commit(near.before)
			return true
		}
	}
	// A case that only aborts or dispatches again has nothing but its place to speak for it.
	if !mayGuess || !near.enclosed || len(jumps) != 1 {
		return false
	}
	if v := a.follow(pos, *jumps[0].state); !v.consistent || v.retried || v.misalignedCalls {
		return false
	}
	a.commit(near.before)
	return true
}

// looksLikeFunction judges an orphan that was traced as a function and reached no return.
func (v verdict) looksLikeFunction(near neighbours, afterSwitch bool) bool {
	switch {
	case v.retried, v.popsReturn, v.misalignedCalls, near.enclosed && afterSwitch:
		return false
	case v.movesSP:
		return v.alignedCalls || v.jumpsIndirectly
	}
	return v.jumpsIndirectly && !afterSwitch
}
