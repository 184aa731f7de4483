package unwind

import "math"

// rule says how to get from one frame to its caller. The BPF program has the
// same constants, and the same layout without Rest.
type rule struct {
	// CFA is added to the register Base to give the canonical frame address:
	// the caller's stack pointer.
	CFA int32
	// RA is where the return address is, in bytes from the CFA, or with
	// raInRegister the register that holds it.
	RA int32
	// FP is where the caller's frame pointer is, in bytes from the CFA. Zero
	// means that the register still holds it, unless fpAtFP is set.
	FP int32
	// BX is the same for x86-64's rbx, in words. The dynamic linker's lazy
	// binding keeps its frame there. On arm64 it is for the link register of
	// a caller that was interrupted.
	BX    int8
	Base  uint8
	Kind  ruleKind
	Flags ruleFlags
	// Rest is the position in Table.columns of what the fields above leave
	// out, or 0. Few stacks need it, and only the Go walker reads it.
	Rest uint32
}

type ruleKind uint8

const (
	noRule       ruleKind = iota
	offsets               // the fields say it all
	outermost             // a thread's entry: there is no caller
	signalReturn          // the kernel's saved context is on the stack
	framePointer          // no description, but the code keeps frame pointers
	// loadedCFA is offsets, but the CFA is loaded from Base+CFA, and BX
	// words are added to it. Such frames have realigned the stack.
	loadedCFA
	// redZone is offsets, but slots below the stack pointer are in use. In
	// any other rule for x86-64, such a slot is one that has been popped.
	redZone
	// expressions has all its columns in Rest. The BPF program takes a copy.
	expressions
	// planted is a coroutine's entry: the return address that was put on its
	// new stack, without a call.
	planted
	// switching is code that changes or rewrites the stack, so that nothing
	// shows its callers.
	switching
	// landing is offsets, while an exception is about to replace the return
	// address by one from further up. The BPF program takes a copy.
	landing
	// goCgoCall is runtime.asmcgocall: the stack pointer that CFA is added to
	// is that of the goroutine, which may have moved since the call.
	goCgoCall
	// goCallback is runtime.cgocallback: its frame pointer leads to the C
	// caller. If that stack is out of reach, the goroutine's has a frame of
	// the same size that skips the C frames.
	goCallback
	// goMcall is runtime.mcall, the entry of the scheduler's stack.
	goMcall
	// goMorestack is runtime.morestack, whose caller is in the goroutine's
	// saved context. CFA is the offset of m.curg, and RA that of g.sched.lr.
	goMorestack
	// goScheduler is offsets, in a function that gives up the goroutine. If
	// runtime.morestack led here, it is the entry of the scheduler's stack.
	goScheduler
	// noReturn is offsets, in a function that was found to have no way out. It is
	// an entry if its return address is zero, as musl's is on arm64.
	noReturn
)

type ruleFlags uint8

const (
	raInRegister  ruleFlags = 1 << iota
	fpAtFP                  // the caller's frame pointer is where the frame pointer points
	interrupted             // the caller made no call: its address is exact
	switchesStack           // the caller's frame may be anywhere
	childIfZero             // just after clone: a result of zero marks a new thread, which has no caller
	keepsOthers             // the registers that have no field still hold the caller's values
	checked                 // the rule was derived: the return address must follow a call
)

// The values of FP and BX for a register that the field cannot recover.
const (
	lostFP = math.MinInt32
	lostBX = math.MinInt8
)
