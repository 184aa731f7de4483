package derive

import "slices"

// This file decides what runs after a call or a system call.

// startsThread reports whether code that a frameless function reaches just
// after a system call is clone's child. That calls through a pointer without
// making a frame, which no function that means to return can do.
func (a *analysis) startsThread(address uint64) bool {
	const maxInstructions = 8
	pos, ok := a.position(address)
	if !ok {
		return false
	}
	in, stretch, s := &a.trace.ahead, a.stretchAt(pos), a.entryState()
	for range maxInstructions {
		if pos == stretch.endPos() {
			break
		}
		a.decodeAt(in, stretch, pos)
		if in.flow != onward {
			sp := s.registers[a.sp]
			return in.flow == indirectCall && (sp.base != cfa || sp.offset >= -a.pushed)
		}
		a.execute(&s, in, pos)
		pos += in.size
	}
	return false
}

// returnsAtOnce reports whether control plainly goes on after the call that
// b has reached. If it only may, the call is left for later.
func (a *analysis) returnsAtOnce(stretch stretch, b *block, s *state) bool {
	t, pos := &a.trace, b.end
	callee := evidence{returns: 1}
	if t.in.target != 0 {
		callee = a.callees[t.in.target]
	}
	next, ok := a.skipPadding(stretch, pos)
	if !ok || a.marks[next]&(markEntry|markTaken) != 0 || callee.neverReturns() || slices.Contains(t.noReturn, pos) {
		return false
	}
	const wellAttested = 3
	plain := next == pos && a.marks[next]&(markLabel|markTraced) == 0
	switch {
	case plain && callee.surelyReturns() && callee.returns >= wellAttested:
		return true
	case callee.surelyReturns():
		t.likely = append(t.likely, doubtfulReturn{*s, pos, next, b.suspect})
	default:
		t.doubtful = append(t.doubtful, doubtfulReturn{*s, pos, next, b.suspect})
	}
	return false
}

// resume goes on after a call, unless what comes next belongs to another frame.
func (a *analysis) resume(r *doubtfulReturn, likely bool) {
	switch b := a.trace.at[r.next]; {
	case b != nil:
		if !a.agree(&b.state, &r.state) {
			return
		}
	case a.marks[r.next]&markTraced != 0:
		if !r.state.satisfies(&a.rules[a.ruleAt[r.next]]) {
			return
		}
	case !likely && a.marks[r.next]&markFar != 0:
		return
	case r.state.outermost && r.next != r.at:
		return
	}
	suspect := r.earlier
	if !suspect.pinned {
		suspect.end = r.at
	}
	a.reach(a.stretchAt(r.at).address(r.at), &r.state, suspect)
}
