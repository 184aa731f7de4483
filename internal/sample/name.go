package sample

import (
	"encoding/binary"
	"strings"
)

// Name is what a frame means in the source.
type Name struct {
	// Address is the frame's address as the linker laid the file out.
	Address uint64
	// Entry is the address of the enclosing function, on the same scale.
	Entry uint64
	// Lines holds the innermost inlined function first and the enclosing
	// function last. It is empty when the frame has no name.
	Lines []Line
	// Callee is what the instruction at the frame calls, where that function
	// may be shared. See [SharedMark].
	Callee *Callee
	// Exports holds the dynamic symbols of the enclosing function, if it is shared.
	Exports []string
}

// Line is a position in one function.
type Line struct {
	Function   string // demangled
	SystemName string // as the linker knows it; empty when equal to Function
	File       string // empty without debug data
	Line       int32
	StartLine  int32 // where the function begins
}

// Quality is how much a name says. One frame can get names of several
// qualities, as symbols and debug data are installed and removed.
type Quality int

// The qualities, worst first.
const (
	Unnamed   Quality = iota
	HasBounds         // only the function's start is known, and it is named like libc.so.6+0x1230
	HasSymbol         // the function's name is known
	HasSource         // so are the file, the line and what was inlined there
)

// Quality returns how much the name says.
func (n *Name) Quality() Quality {
	switch {
	case len(n.Lines) == 0:
		return Unnamed
	case n.Lines[0].File != "":
		return HasSource
	case endsInOffset(n.Lines[0].Function):
		return HasBounds
	}
	return HasSymbol
}

func endsInOffset(name string) bool {
	end := len(name)
	for end > 0 && ('0' <= name[end-1] && name[end-1] <= '9' || 'a' <= name[end-1] && name[end-1] <= 'f') {
		end--
	}
	return strings.HasSuffix(name[:end], "+0x")
}

// Better reports whether n says more than another name of the same frame.
func (n *Name) Better(other *Name) bool {
	if ours, theirs := n.Quality(), other.Quality(); ours != theirs {
		return ours > theirs
	}
	return n.Address != 0 && other.Address == 0
}

// AppendFunctions appends to key what a report by function can tell of a frame
// in a given image: the functions, inlined or not, and whatever else it takes to
// name a shared function under its caller. The name must have Lines.
func (n *Name) AppendFunctions(key []byte) []byte {
	text := func(name, systemName string) {
		key = append(binary.AppendUvarint(key, uint64(len(name))), name...)
		key = append(binary.AppendUvarint(key, uint64(len(systemName))), systemName...)
	}
	key = binary.AppendUvarint(key, uint64(len(n.Lines)))
	for i := range n.Lines {
		text(n.Lines[i].Function, n.Lines[i].SystemName)
	}
	if n.Shared() {
		key = binary.AppendUvarint(key, n.Entry)
	}
	if n.Callee != nil {
		text(n.Callee.Function, n.Callee.SystemName)
		key = binary.AppendUvarint(key, n.Callee.Entry)
	}
	return key
}
