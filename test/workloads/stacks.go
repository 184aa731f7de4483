package workloads

import (
	"os"
	"strconv"
)

// Milliseconds returns the first argument for a program of known shapes that
// is to give about n samples a shape at 1 kHz. An emulated machine takes
// more of them to start a process, and so runs longer.
func Milliseconds(n int) string {
	if os.Getenv(PrebuiltEnv) != "" {
		n *= 2
	}
	return strconv.Itoa(n)
}

// shapes returns a build of stacks/shapes.c without frame pointers.
func shapes(name string, flags ...string) Program {
	common := []string{"-O2", "-fomit-frame-pointer", "-fno-builtin-labs", "-pthread"}
	return Program{Name: name, Source: "stacks/shapes.c", Flags: append(common, flags...)}
}

// Programs that run under stacks of known shape. Each takes a number of
// milliseconds and the names of shapes; their sources list those.
var (
	Shapes       = shapes("shapes", "-Wl,-z,lazy")
	StaticShapes = shapes("shapes-static", "-static")
	// DebugFrameShapes describes its own functions in .debug_frame alone.
	DebugFrameShapes = shapes("shapes-debug", "-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
	// UndescribedShapes does not describe them at all.
	UndescribedShapes = shapes("shapes-bare", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
	GoShapes          = Program{Name: "goshapes", Source: "stacks/testdata/goshapes"}
	StrippedGoShapes  = Program{Name: "goshapes-stripped", Source: GoShapes.Source, Flags: []string{"-ldflags=-s -w"}}
	CgoShapes         = Program{Name: "cgoshapes", Source: "stacks/testdata/cgoshapes", Cgo: true}
)

// Stacks lists the programs that the tests of stacks need in a guest.
var Stacks = []Program{Shapes, StaticShapes, DebugFrameShapes, UndescribedShapes, GoShapes, StrippedGoShapes, CgoShapes}
