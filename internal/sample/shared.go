package sample

import (
	"cmp"
	"slices"
	"strings"
)

// SharedMark ends the name of a function whose code is also that of other
// functions, because the compiler or the linker folded them into one. The
// address cannot tell which was called, but the caller may: see [Name.CalledBy].
const SharedMark = " [shared]"

// MaxExports bounds a Name's Exports.
const MaxExports = 64

// Callee is the function that a call instruction names in the source.
type Callee struct {
	Function, SystemName string // as in a Line
	// Entry is where the call leads in the caller's own image. It is 0 if the
	// dynamic linker chooses the function by its name.
	Entry uint64
}

// Shared reports whether the enclosing function bears [SharedMark].
func (n *Name) Shared() bool {
	return len(n.Lines) > 0 && strings.HasSuffix(n.Lines[len(n.Lines)-1].Function, SharedMark)
}

// CalledBy returns the unmarked name that a shared one has under a caller.
// It fails if the caller is not known to call this code, as after a call
// through a pointer or a tail call. Resolve the caller's own name first.
func (n *Name) CalledBy(caller *Name, sameImage bool) (Name, bool) {
	callee := caller.Callee
	if callee == nil || !n.Shared() {
		return Name{}, false
	}
	symbol := cmp.Or(callee.SystemName, callee.Function)
	if callee.Entry == 0 && !slices.Contains(n.Exports, symbol) {
		return Name{}, false
	}
	// Folded callers may call different functions that were folded in turn.
	if callee.Entry != 0 && (!sameImage || callee.Entry != n.Entry || caller.Shared()) {
		return Name{}, false
	}

	resolved := Name{Address: n.Address, Entry: n.Entry, Lines: slices.Clone(n.Lines), Callee: n.Callee}
	outer := &resolved.Lines[len(resolved.Lines)-1]
	outer.Function = strings.TrimSuffix(outer.Function, SharedMark)
	outer.SystemName = strings.TrimSuffix(outer.SystemName, SharedMark)
	if outer.Function == callee.Function {
		return resolved, true
	}
	// The lines, inlined calls and direct callees are another function's.
	resolved.Lines = []Line{{Function: callee.Function, SystemName: callee.SystemName}}
	if n.Callee != nil && n.Callee.Entry != 0 {
		resolved.Callee = nil
	}
	return resolved, true
}
