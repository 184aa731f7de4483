package web

import (
	"slices"
	"sync"

	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// side is the profile of a range or of its baseline. Each view needs another
// graph of it, which is made when it is first wanted.
type side struct {
	*query.Profile
	column int // of the event that is shown

	kinds   map[string]string   // by image
	grouped func() *graph.Graph // for the flame graph
	totals  func() *graph.Graph
	calls   func() *graph.Graph
	names   func() map[string]string // of groups and functions, by [nameID]
}

func newSide(p *query.Profile, event string, o graph.Options) *side {
	s := &side{Profile: p, kinds: kindsOf(p)}
	s.column = max(0, slices.IndexFunc(p.Series, func(series query.Series) bool { return series.Name == event }))
	o.Short = true
	grouped, totals, calls := o, o, o
	totals.Keys, totals.Totals = nil, true
	calls.Keys, calls.Calls = nil, true
	s.grouped = sync.OnceValue(func() *graph.Graph { return graph.New(p, grouped) })
	s.totals = sync.OnceValue(func() *graph.Graph { return graph.New(p, totals) })
	s.calls = sync.OnceValue(func() *graph.Graph { return graph.New(p, calls) })
	s.names = sync.OnceValue(s.listNames)
	return s
}

func (s *side) listNames() map[string]string {
	names := map[string]string{}
	for _, group := range s.grouped().Groups {
		names[nameID(group.Name)] = group.Name
	}
	for _, n := range s.totals().Nodes {
		names[nameID(n.Name)] = n.Name
	}
	return names
}

func (s *side) series() *query.Series { return &s.Series[s.column] }

// counts yields the counts of the event that is shown.
func (s *side) counts(yield func(*sample.Count) bool) {
	for c := range s.Counts {
		if s.SeriesOf(c.Event) == s.column && !yield(c) {
			return
		}
	}
}

// kindNames are the classes by which page/style.css colours functions. Any other kind is native.
var kindNames = map[sample.Kind]string{
	sample.Kernel: "kernel", sample.JIT: "jit", sample.Python: "python", sample.Java: "java", sample.JavaScript: "javascript",
}

func kindsOf(p *query.Profile) map[string]string {
	kinds := map[string]string{"": "marker"}
	for _, image := range p.Images {
		if image.Path != "" && kindNames[image.Kind] != "" {
			kinds[image.Path] = kindNames[image.Kind]
		}
	}
	return kinds
}
