// Package naming wires a store's image cache and stored names to package
// symbolize, for reports and for sealing.
package naming

import (
	"fmt"
	"os"
	"sync"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/symbolize"
)

// Options are the user's choices. See [symbolize.Symbolizer] for their meaning.
type Options struct {
	ImagePaths []string
	Vmlinux    string
	// Debuginfod is debuginfod.FromEnvironment's result, or nil. It is passed
	// in so that the daemon, which seals, links no HTTP client.
	Debuginfod  func(buildID, artifact string) (*os.File, error)
	SymbolsOnly bool
	// Warn receives one printable line for each image whose names suffer.
	Warn     func(string)
	Progress func(image string, done, total int)
}

// Namer names frames. It is safe for concurrent use if its Options' functions are.
type Namer struct {
	symbolizer symbolize.Symbolizer
	warn       func(string)
	warned     sync.Map // of sample.Image
}

// New returns a Namer that opens the copies of images with cached, which may be nil.
func New(cached func(key string) (*os.File, error), opts Options) *Namer {
	return &Namer{warn: opts.Warn, symbolizer: symbolize.Symbolizer{
		Cached:      cached,
		ImagePaths:  opts.ImagePaths,
		Vmlinux:     opts.Vmlinux,
		Fetch:       opts.Debuginfod,
		SymbolsOnly: opts.SymbolsOnly,
		Progress:    opts.Progress,
	}}
}

// Name returns a name for each offset; one without Lines is unnamed. stored,
// which is nil or parallel to offsets, holds what sealing wrote: the better of
// it and what can be found now wins. Nothing stays open or in memory afterwards.
func (n *Namer) Name(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
	names := make([]sample.Name, len(offsets))
	copy(names, stored)
	if err := n.symbolizer.Name(img, offsets, names); err != nil && n.warn != nil {
		if _, warned := n.warned.LoadOrStore(img, nil); !warned {
			n.warn(printable.Text(img.Path + ": " + err.Error()))
		}
	}
	return names
}

// Open returns the ELF file that holds an image's code, having checked that it
// is the one that ran.
func (n *Namer) Open(img sample.Image) (*os.File, error) {
	f, err := n.symbolizer.Open(img)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", printable.Text(img.Path), err)
	}
	return f, nil
}
