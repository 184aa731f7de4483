// Package annotate puts a profile's samples on the lines of source files and on
// the instructions of functions.
package annotate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// Options chooses what is annotated.
type Options struct {
	// Threshold leaves out the files, or in a disassembly the functions, with
	// less than this percentage of the samples.
	Threshold                  float64
	Include, Exclude           []string // names or patterns of functions
	IncludeFiles, ExcludeFiles []string // patterns of source files
	Top                        int      // unless 0, leaves out all but so many of the heaviest likewise
	Mangled, Short             bool     // as in [graph.Options]
	Search                     Search
	// Warn is told what cannot be shown, unless that is everything, which is an error.
	Warn func(string)
}

// Annotation is the samples that the options leave, by address.
type Annotation struct {
	Graph *graph.Graph
	Total graph.Values

	options  Options
	sources  *Sources
	modified map[string]time.Time // of the sources that were read, by path
	hits     []hit
}

// hit is a sampled address.
type hit struct {
	*query.Site
	function string // that it was compiled into
	values   graph.Values
}

// Line is a line of source or of disassembly.
type Line struct {
	Text   string       // raw bytes, without the line's end
	Values graph.Values // nil without samples
	Begins []Function   // the functions that begin on a line of source, by name
}

// Printable returns the line's text with its tabs, and no other control characters.
func (l Line) Printable() string {
	parts := strings.Split(l.Text, "\t")
	for i, part := range parts {
		parts[i] = printable.Text(part)
	}
	return strings.Join(parts, "\t")
}

// Function is the self samples of a function, with those of the code inlined into it.
type Function struct {
	Name   string
	Values graph.Values
}

// ErrNoFunction says that the patterns of functions left nothing to show.
var ErrNoFunction = errors.New("no sampled function is left by --include-symbols and --exclude-symbols; " +
	"a pattern such as '*name*' matches part of a name")

// New selects the samples of a profile that was named with source lines.
func New(p *query.Profile, o Options) (*Annotation, error) {
	g := graph.New(p, graph.Options{Mangled: o.Mangled, Short: o.Short, Sites: true})
	a := &Annotation{Graph: g, options: o, sources: NewSources(p, o.Search), modified: map[string]time.Time{}}
	for _, node := range g.Nodes {
		for id, values := range node.Sites {
			site := &p.Sites[id]
			if o.wants(site) {
				a.hits = append(a.hits, hit{site, node.Label, values})
				a.Total = a.Total.Plus(values)
			}
		}
	}
	if len(a.hits) == 0 {
		return nil, ErrNoFunction
	}
	slices.SortFunc(a.hits, func(x, y hit) int {
		return cmp.Or(cmp.Compare(x.Frame.Image, y.Frame.Image), cmp.Compare(x.Frame.Offset, y.Frame.Offset))
	})
	return a, nil
}

// wants matches a site by its own function, or by one that it was inlined into.
func (o *Options) wants(site *query.Site) bool {
	among := func(patterns []string) bool {
		return slices.ContainsFunc(site.Lines, func(l sample.Line) bool { return query.Wanted(&l, patterns, nil) })
	}
	return among(o.Include) && (len(o.Exclude) == 0 || !among(o.Exclude))
}

// some lists the first few names and counts the rest.
func some(names []string) string {
	const most = 3
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
