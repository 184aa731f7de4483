package query

import (
	"regexp"
	"strings"

	"oprof/internal/sample"
)

// Layer says whose code a site is. The higher it is, the more it tells of what a
// program was doing: every program's waits end in the same few functions.
type Layer uint8

// The layers, from the lowest.
const (
	SystemLayer   Layer = iota // the kernel, markers, and the standard libraries of C, C++, Rust and Go
	NativeLayer                // other machine code, a runtime's own included
	StandardLayer              // the standard library of Python, Java or Node
	ProgramLayer               // other code that a runtime runs
)

var (
	cLibrary = regexp.MustCompile(`^(libc[.-]|libpthread|ld-musl)`)
	// Of Go's packages, these are the ones in which threads wait.
	nativeLibrary = regexp.MustCompile(`^(<?(std|core|alloc)::|(runtime|syscall|os|os/exec|sync|io|bufio|net|internal/[\w/]+)\.)`)
	javaLibrary   = regexp.MustCompile(`^(java|jdk|sun)\.`)
	pythonLibrary = regexp.MustCompile(`/lib(64)?/python3\.\d+t?/|^<frozen `)
)

// Layer returns the layer of one of the profile's sites.
func (p *Profile) Layer(site *Site) Layer {
	kind, path, function := site.Frame.Kind, p.ImagePath(site), site.function()
	switch {
	case kind == sample.Kernel, kind == sample.Marker,
		kind == sample.Native && (cLibrary.MatchString(BaseName(path)) || nativeLibrary.MatchString(function)):
		return SystemLayer
	case kind == sample.Native, path == sample.JVMPath && isStub(function):
		return NativeLayer
	case kind == sample.Java && javaLibrary.MatchString(function),
		kind == sample.Python && pythonLibrary.MatchString(path) && !strings.Contains(path, "-packages/"),
		kind == sample.JavaScript && strings.HasPrefix(path, "node:"):
		return StandardLayer
	}
	return ProgramLayer
}

func isStub(function string) bool {
	return strings.HasPrefix(function, "[") && !strings.HasPrefix(function, "[unread ")
}
