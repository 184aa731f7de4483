package derive

const (
	// maxBlocks bounds one function, at 400 bytes a block.
	maxBlocks = 64 << 10
	// maxRetries is how many calls of one function may turn out not to return.
	maxRetries = 16
	// What starting a trace and following an edge cost, beside one step for each instruction.
	stepsToStart, stepsPerEdge = 4, 2
)

// block is a run of instructions that is entered only at its start.
type block struct {
	state      state
	start, end int
	suspect    suspicion
	queued     bool
}

// suspicion names the call to blame if the code after it contradicts itself.
type suspicion struct {
	// end is that of the last call on the way that may not return, or 0.
	end int
	// pinned says that a prologue seemed to follow it, so no later call takes its place.
	pinned bool
}

func (s *suspicion) pin() { s.pinned = s.end != 0 }

// or returns the likelier of two culprits.
func (s suspicion) or(other suspicion) suspicion {
	if s.pinned || !other.pinned && s.end >= other.end {
		return s
	}
	return other
}

// doubtfulReturn is a call at the end of a block, after which control may not go on.
type doubtfulReturn struct {
	state    state
	at, next int // the end of the call, and of the padding after it
	earlier  suspicion
}

// verdict says how well the code fits the state that a trace began with.
type verdict struct {
	// consistent is set if nothing contradicts it.
	consistent bool
	// confirmed is set if the code returns, or joins known code, with the stack as it must be.
	confirmed bool
	// The calls that were made with the stack aligned as the ABI asks, and not.
	alignedCalls, misalignedCalls bool
	jumpsIndirectly, movesSP      bool
	popsReturn                    bool // the first thing it does to the stack is to pop
	meetsData                     bool // something on the way is no instruction
	retried                       bool // a call had to be taken not to return
}

// trace follows control through one function, or one piece of it.
type trace struct {
	verdict
	blocks []*block // the first count are in use
	count  int
	at     map[int]*block
	queue  []*block
	// Calls to go on from once all else is done: first those whose callee is known to return.
	likely, doubtful []doubtfulReturn
	noReturn         []int // ends of calls
	blamed           int
	in, ahead        instruction
	scratch          state
}

// follow traces the code from pos. When the code contradicts itself, the last
// doubtful call on the way is taken not to return, and the trace starts over.
func (a *analysis) follow(pos int, s state) verdict {
	t := &a.trace
	t.noReturn = t.noReturn[:0]
	for a.steps > 0 && len(a.parts) < maxParts {
		a.steps -= stepsToStart
		t.verdict = verdict{consistent: true, retried: len(t.noReturn) > 0}
		t.count, t.queue, t.likely, t.doubtful = 0, t.queue[:0], t.likely[:0], t.doubtful[:0]
		if len(t.at) > 64 || t.at == nil { // clearing costs as much as the map ever held
			t.at = map[int]*block{}
		}
		clear(t.at)
		a.newBlock(pos, &s, suspicion{})
		a.drain()
		if t.consistent || t.blamed == 0 || len(t.noReturn) == maxRetries {
			return t.verdict
		}
		t.noReturn = append(t.noReturn, t.blamed)
	}
	return verdict{}
}

func (a *analysis) drain() {
	for t := &a.trace; t.consistent; {
		switch {
		case len(t.queue) > 0:
			b := t.queue[0]
			t.queue, b.queued = t.queue[1:], false
			a.runBlock(b)
		case len(t.likely) > 0:
			r := &t.likely[len(t.likely)-1]
			t.likely = t.likely[:len(t.likely)-1]
			a.resume(r, true)
		case len(t.doubtful) > 0:
			r := &t.doubtful[len(t.doubtful)-1]
			t.doubtful = t.doubtful[:len(t.doubtful)-1]
			a.resume(r, false)
		default:
			return
		}
		if a.steps <= 0 || len(t.likely)+len(t.doubtful) > maxBlocks {
			t.contradict(suspicion{})
		}
	}
}

func (t *trace) contradict(suspect suspicion) {
	if t.consistent {
		t.consistent, t.blamed = false, suspect.end
	}
}

func (a *analysis) newBlock(pos int, s *state, suspect suspicion) {
	t := &a.trace
	if t.count == maxBlocks {
		t.contradict(suspicion{})
		return
	}
	if t.count == len(t.blocks) {
		t.blocks = append(t.blocks, new(block))
	}
	b := t.blocks[t.count]
	t.count++
	b.state, b.start, b.end, b.suspect, b.queued = *s, pos, pos, suspect, true
	t.at[pos], t.queue = b, append(t.queue, b)
}

// runBlock executes a block and passes its state on.
func (a *analysis) runBlock(b *block) {
	t, stretch := &a.trace, a.stretchAt(b.start)
	s, in := &t.scratch, &t.in
	*s = b.state
	// limit is what the stack pointer was compared with, in a loop that probes a large frame.
	var limit value
	syscalled := false
	for pos := b.start; ; {
		a.steps--
		a.decodeAt(in, stretch, pos)
		if in.flow.calls() {
			a.checkCall(s, &b.suspect)
		} else if a.savesFrameAgain(s, in) {
			b.suspect.pin()
		}
		if in.count > 0 && in.effects[0].op == opCompareSP {
			limit = s.registers[in.effects[0].register]
		}
		if a.execute(s, in, pos) {
			a.checkStack(s, b.suspect)
		}
		syscalled = syscalled || in.syscall
		pos += in.size
		b.end = pos
		switch in.flow {
		case onward:
		case call, indirectCall:
			if !a.returnsAtOnce(stretch, b, s) {
				return
			}
		case branch:
			a.takeBranch(b, stretch, s, limit, syscalled)
			return
		default:
			a.leave(b, s)
			return
		}
		if pos == stretch.endPos() || a.marks[pos]&(markLabel|markEntry|markTraced) != 0 {
			a.reach(stretch.address(pos), s, b.suspect)
			return
		}
	}
}

func (a *analysis) checkCall(s *state, suspect *suspicion) {
	t, sp := &a.trace, s.registers[a.sp]
	switch {
	case s.outermost:
	case a.pushed == 0 && s.saved[0].base == unknown && s.holder(returnAddress) == armLR:
		t.contradict(*suspect) // the call would lose the return address
	case sp.base == cfa && sp.offset%16 != 0:
		// Running into the next function puts its calls out by the word that a call pushes.
		t.misalignedCalls = true
		suspect.pin()
	default:
		t.alignedCalls = true
	}
}

// savesFrameAgain recognises the prologue of an arm64 function in one that has had its own.
func (a *analysis) savesFrameAgain(s *state, in *instruction) bool {
	second := in.effects[1]
	return second.op == opStore && second.register == a.preserved[0] && s.saved[0].onStack()
}

func (a *analysis) checkStack(s *state, suspect suspicion) {
	t, sp := &a.trace, s.registers[a.sp]
	t.popsReturn = t.popsReturn || !t.movesSP && sp.base == cfa && sp.offset > -a.pushed
	t.movesSP = t.movesSP || !a.frameless(s)
	if sp.base == cfa && sp.offset > 0 {
		t.contradict(suspect)
	}
}

// leave ends a block after which the next instruction does not run.
func (a *analysis) leave(b *block, s *state) {
	t := &a.trace
	switch in := &t.in; {
	case in.flow == jump && s.outermost:
		// What it leads to is an ordinary function, unless it is a loop.
		if pos, ok := a.position(in.target); ok && a.marks[pos]&markFallenInto != 0 {
			a.reach(in.target, s, b.suspect)
		}
	case in.flow == jump:
		a.reach(in.target, s, b.suspect)
	case in.flow == ret && a.pushed != 0:
		a.exit(s, s.load(s.registers[a.sp]), b.suspect)
	case in.flow == ret, in.flow == indirectJump && a.pushed == 0 && s.registers[in.link] == returnAddress:
		a.exit(s, s.registers[in.link], b.suspect)
	case in.flow == indirectJump:
		t.jumpsIndirectly = true
	case in.flow == undecodable:
		t.meetsData = true
	}
}

// exit checks a return to the given address, or a tail call that will return there.
func (a *analysis) exit(s *state, to value, suspect suspicion) {
	switch {
	case s.registers[a.sp].base != cfa:
	case !a.frameless(s):
		a.trace.contradict(suspect)
	case to == returnAddress:
		a.trace.confirmed = true
	}
}

func (a *analysis) takeBranch(b *block, stretch stretch, s *state, limit value, syscalled bool) {
	target, next := a.trace.in.target, stretch.address(b.end)
	if target == stretch.address(b.start) && limit.base == cfa {
		if a.meet(&b.state, s, b.start) {
			a.trace.enqueue(b)
		}
		s.registers[a.sp] = limit
		a.reach(next, s, b.suspect)
		return
	}
	for _, address := range [...]uint64{next, target} {
		if syscalled && a.frameless(s) && a.startsThread(address) {
			a.reach(address, &state{outermost: true}, b.suspect)
		} else {
			a.reach(address, s, b.suspect)
		}
	}
}

// reach passes a state to the code at an address.
func (a *analysis) reach(address uint64, s *state, suspect suspicion) {
	t := &a.trace
	a.steps -= stepsPerEdge
	pos, inside := a.position(address)
	switch b := t.at[pos]; {
	case inside && b != nil:
		if !a.agree(&b.state, s) {
			t.contradict(suspect.or(b.suspect))
		} else if a.meet(&b.state, s, pos) {
			t.enqueue(b)
		}
	case !inside || a.marks[pos]&markEntry != 0:
		to := s.registers[a.preserved[0]]
		if a.pushed != 0 {
			to = s.load(s.registers[a.sp])
		}
		a.exit(s, to, suspect)
	case a.marks[pos]&markTraced == 0:
		a.newBlock(pos, s, suspect)
	case a.rules[a.ruleAt[pos]].Kind != Frame, s.outermost:
	case s.satisfies(&a.rules[a.ruleAt[pos]]):
		t.confirmed = true
	default:
		t.contradict(suspect)
	}
}

func (t *trace) enqueue(b *block) {
	if !b.queued {
		b.queued, t.queue = true, append(t.queue, b)
	}
}
