// Package sample is the vocabulary that the collector, the store and the
// reports share: frames, stacks, tasks, events and batches of counts.
//
// The numeric values of its enumerations are stored on disk. New ones are
// appended; none is ever renumbered.
package sample

import (
	"strconv"
	"strings"
)

// Kind says what sort of code a frame or an image holds.
type Kind uint8

const (
	// Native is user code from an ELF file or the vDSO. A frame's offset is
	// a position in that file, not a virtual address.
	Native Kind = iota
	// Kernel is the kernel, a module or a BPF program. A frame's offset is
	// the address in the sampled boot.
	Kernel
	// JIT is code in anonymous memory. A frame's offset is the address and
	// the turn that code took at that address; see package jitmap.
	JIT
	// Marker is no code at all: it ends a stack that is not whole. Its
	// offset is a [Cut] and its image is meaningless.
	Marker
	// Python is a line of a Python function. Its image is the source file and has
	// no key. The offset is made of the function and the line, so that it is the
	// same in every process, and the name is stored with the samples from the start.
	Python
	// Java is a line of a method that a JVM runs, and is stored as Python is. Its
	// image is the source file, in the folders of its package.
	Java
	// JavaScript is a line of a JavaScript function, and is stored as Python is.
	JavaScript
	// Imported is a frame as a pprof or folded file named it, and is stored as Python
	// is. Its image is whatever that file calls its mapping.
	Imported
)

// IsSource reports whether frames of this kind are lines of source, with no
// machine code behind them.
func (k Kind) IsSource() bool { return k == Python || k == Java || k == JavaScript || k == Imported }

// Frame is one position in code. In a caller's frame the offset lies inside the
// call instruction (the return address less one), so that a frame is named
// the same way wherever it stands in a stack.
type Frame struct {
	Offset uint64
	Image  ImageID
	Kind   Kind
}

// Cut is the reason why a stack does not reach its thread's outermost frame.
type Cut uint8

// The reasons for a cut. The BPF unwinder uses the same numbers.
const (
	Whole            Cut = iota // the stack is not cut
	CutDepth                    // more frames than --callgraph allows
	CutCopy                     // the stack is larger than the copy of it
	CutBudget                   // no room was left for a stack copy
	CutNoMapping                // an address lies in no known mapping
	CutNoTable                  // the image's unwind table is missing or malformed
	CutNoRule                   // the table has no usable rule for an address
	CutBadStack                 // the stack is unreadable or leads nowhere
	CutFramePointers            // a frame-pointer chain ended, perhaps early
	CutStale                    // the mappings changed under the unwinder
	CutSwitching                // the thread was between two stacks, or an exception was rewriting its stack
)

var cutNames = [...]string{
	Whole:            "whole",
	CutDepth:         "depth limit",
	CutCopy:          "stack copy too small",
	CutBudget:        "stack copy budget",
	CutNoMapping:     "unknown mapping",
	CutNoTable:       "no unwind table",
	CutNoRule:        "no unwind rule",
	CutBadStack:      "unreadable stack",
	CutFramePointers: "end of frame pointers",
	CutStale:         "mappings changed",
	CutSwitching:     "switching stacks",
}

func (c Cut) String() string {
	if int(c) < len(cutNames) {
		return cutNames[c]
	}
	return "reason " + strconv.Itoa(int(c))
}

// Frame returns the marker that stands outermost in a stack cut for reason c.
func (c Cut) Frame() Frame { return Frame{Kind: Marker, Offset: uint64(c)} }

// Label is the marker's name in reports.
func (c Cut) Label() string { return "[cut: " + c.String() + "]" }

// Image is one body of code as a process saw it. The same bytes under two
// paths are two images with one Key.
type Image struct {
	Kind Kind
	// Key identifies the bytes, and names their copy in the image cache. It
	// holds only lower-case letters, digits and '-'. It is empty when the
	// bytes could not be verified; such an image's frames are never named.
	//
	//	ELF file, vDSO        the build ID in hex and perhaps more, else "sha256-"
	//	                      and a hash; see elffile's Key
	//	kernel, module, BPF   "kernel-" and more; the copy is kallsyms text
	//	JIT                   "jit-" and more; the copy is a jitmap log
	Key string
	// Path is the file's path inside its process's mount namespace, or a
	// name in brackets: [KernelPath], [VDSOPath], [JITPath], [UnknownPath],
	// or a module such as "[ext4]". It may hold any bytes.
	Path string
	// BuildID is the GNU build ID in hex, if there is one.
	BuildID string
}

// Build tells the image's builds apart: it is the build ID, or for a file that
// has none, the key.
func (img *Image) Build() string {
	if img.BuildID == "" && img.Kind == Native {
		return img.Key
	}
	return img.BuildID
}

// UnidentifiedKey is the key of code in another profiler's file that neither that
// file nor this machine can identify. Its frames are never named.
const UnidentifiedKey = "unidentified"

// KeyOfAbsent returns the key of a file that another profiler sampled and that has
// not been read here. With it, the file can still be found by its build ID.
func KeyOfAbsent(buildID string) string {
	const shortest, longest = 16, 128 // a shorter ID was typed by someone
	if len(buildID) < shortest || len(buildID) > longest || strings.Trim(buildID, "0123456789abcdef") != "" {
		return UnidentifiedKey
	}
	return buildID
}

// The paths of images that are not files.
const (
	KernelPath  = "[kernel]"
	BPFPath     = "[bpf]"
	VDSOPath    = "[vdso]"
	JITPath     = "[jit]"
	JVMPath     = "[jvm]"     // stubs, and Java methods with no source file
	GuestPath   = "[guest]"   // a virtual machine's own code, as one frame that has no name
	UnknownPath = "[unknown]" // offsets are virtual addresses in no known mapping
)
