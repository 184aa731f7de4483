// Package text prints oprof's own reports, as text for people and as JSON for
// programs. Every name in them is printable.
package text

import (
	"encoding/json"
	"io"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// Options holds what means the same in every report.
type Options struct {
	JSON     bool
	NoHeader bool // leave out the header, the column titles and the count of the rest

	Top       int     // show only so many of the busiest rows; 0 for no limit
	Threshold float64 // leave out rows under this percentage
	ByTotal   bool    // order by total and not by self
	// Screen is the size of the terminal, to which the report is then cut down. It
	// is zero for a whole report.
	Screen Screen

	Include, Exclude []string // names or patterns of functions
	Inlines          bool     // make rows of inlined functions
	Names            NameStyle
	WholePaths       bool
	Sources          bool // show where each function is in its source
}

// Screen is a terminal's size. Columns is 0 if lines are not to be cut.
type Screen struct{ Rows, Columns int }

// NameStyle is how C++ and Rust names are shown.
type NameStyle int

// The styles.
const (
	ShortNames NameStyle = iota
	FullNames
	MangledNames
)

// NameDetail returns what the options need to know of each frame.
func (o *Options) NameDetail() query.NameDetail {
	if o.Inlines || o.Sources {
		return query.SourceLines
	}
	return query.Symbols
}

func (o *Options) forGraph(keys query.Keys) graph.Options {
	return graph.Options{Inlines: o.Inlines, Mangled: o.Names == MangledNames, Short: o.Names == ShortNames, Keys: keys}
}

func (o *Options) wants(f *graph.Function) bool {
	return len(o.Include)+len(o.Exclude) == 0 || query.Wanted(f.Line, o.Include, o.Exclude)
}

// limit returns how many of n rows to show, in one of so many tables.
func (o *Options) limit(n, tables int) int {
	const otherLines, fewest = 7, 10 // the header, the titles, the last line and the prompts
	switch {
	case o.Top > 0:
		return min(n, o.Top)
	case o.Screen.Rows > 0:
		return min(n, max(o.Screen.Rows/tables-otherLines, fewest))
	}
	return n
}

// path spells a file as the options ask.
func (o *Options) path(file string) string {
	if !o.WholePaths {
		file = query.BaseName(file)
	}
	return printable.Text(file)
}

// eventLabel names an event in a header.
func eventLabel(e *sample.Event) string {
	if e.KernelDenied {
		return printable.Text(e.Name) + " (without the kernel)"
	}
	return printable.Text(e.Name)
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
