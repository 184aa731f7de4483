package web

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// view is the Profile of page/types.js, and the types after it are those of the same names there.
type view struct {
	Empty   string   `json:"empty"`
	Notes   []string `json:"notes"`
	Event   string   `json:"event"`
	Unit    string   `json:"unit"`
	Measure string   `json:"measure"`
	Range   summary  `json:"range"`
	Base    *summary `json:"base,omitempty"`
	Found   *found   `json:"found,omitempty"`
	Chosen  *row     `json:"chosen,omitempty"`

	Flame     *flame       `json:"flame,omitempty"`
	Table     *table       `json:"table,omitempty"`
	Callers   *table       `json:"callers,omitempty"`
	Callees   *table       `json:"callees,omitempty"`
	Files     []sourceFile `json:"files,omitempty"`
	Stretches []stretch    `json:"stretches,omitempty"`
}

// summary is a Side.
type summary struct {
	Since   int64   `json:"since"`
	Until   int64   `json:"until"`
	Seconds float64 `json:"seconds"`
	Samples uint64  `json:"samples"`
	Weight  uint64  `json:"weight"`
}

type subject struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	Label    string `json:"label"`
	Image    string `json:"image"`
	Kind     string `json:"kind"`
	Selector string `json:"selector,omitempty"`
}

type figures struct {
	Self      uint64 `json:"self"`
	Total     uint64 `json:"total"`
	BaseSelf  uint64 `json:"baseSelf,omitempty"`
	BaseTotal uint64 `json:"baseTotal,omitempty"`
}

type found struct {
	figures
	Count int `json:"count"`
}

func (f *figures) add(isBase bool, self, total uint64) {
	if isBase {
		f.BaseSelf += self
		f.BaseTotal += total
	} else {
		f.Self += self
		f.Total += total
	}
}

var views = []string{"flame", "top", "groups", "peek", "source", "why"}

// profile answers with one view of a range.
func (s *server) profile(w http.ResponseWriter, r *http.Request) error {
	params := r.URL.Query()
	name := cmp.Or(params.Get("view"), views[0])
	if !slices.Contains(views, name) {
		return badRequest("there is no view %q; the views are %s", name, strings.Join(views, ", "))
	}
	leave, err := s.enter(r.Context())
	if err != nil {
		return err
	}
	v, err := s.view(r, name)
	leave()
	if isEmpty(err) {
		v = &view{Empty: pageNote(err.Error()), Notes: []string{}, Measure: "count"}
	} else if err != nil {
		return err
	}
	sendJSON(w, v)
	return nil
}

func (s *server) view(r *http.Request, name string) (*view, error) {
	params := r.URL.Query()
	selected, err := s.history.ranges(params)
	if err != nil {
		return nil, err
	}
	if name == "why" {
		return explain(selected)
	}
	order, err := parseOrder(params)
	if err != nil {
		return nil, err
	}
	p, err := s.loadRecent(r.Context(), selected, name == "source")
	if err != nil {
		return nil, err
	}
	v := p.newView()
	search := strings.ToLower(params.Get("search"))
	holds := func(name string) bool { return search == "" || strings.Contains(strings.ToLower(name), search) }
	matches := func(f *graph.Function) bool { return holds(f.Name) }
	if search != "" && name != "groups" {
		v.Found = p.find(matches)
	}
	v.Chosen = p.chosen(params, name == "peek" || name == "source")
	switch {
	case name == "flame":
		v.Flame = p.flame(params.Get("zoom"))
	case name == "top":
		v.Table = p.sorted(p.functions(matches), order)
	case name == "groups":
		v.Table = p.sorted(p.groups(holds), order)
	case v.Chosen == nil:
		v.Empty = "This function has no samples here. Choose another in the flame graph or the table."
	case name == "peek":
		v.Callers, v.Callees = p.calls(v.Chosen, order.rows)
	default:
		v.Files, v.Empty = p.source(v.Chosen, s.sourceDirs)
	}
	return v, nil
}

func (p *pair) newView() *view {
	event := p.changed.series()
	v := &view{Notes: pageNotes(p.notes), Event: event.Name, Unit: event.Unit, Measure: measureOf(&event.Event)}
	v.Range = p.changed.summary()
	if p.base != nil {
		v.Base = new(p.base.summary())
	}
	return v
}

func measureOf(event *sample.Event) string {
	switch {
	case event.Measure.HasWaiting():
		return "threads"
	case event.Measure == sample.CPUTime:
		return "cpu"
	}
	return "count"
}

func (s *side) summary() summary {
	event := s.series()
	return summary{s.Start.Unix(), s.End.Unix(), event.Seconds(), event.Samples, event.Weight}
}

const nameIDLength = 7

// nameID is what stands for a name in the address. It is the same in every profile.
func nameID(name string) string {
	digits := strconv.FormatUint(xxhash.Sum64String(name)|1<<63, 36)
	return digits[len(digits)-nameIDLength:]
}

// functionSubject describes a function. Its ID tells the image too, unless functions go by name.
func functionSubject(f *graph.Function, kind string, byName bool) subject {
	s := subject{ID: nameID(f.Name), Name: f.Name, Label: f.Label, Image: printable.Text(f.Image), Kind: cmp.Or(kind, "native")}
	if !byName {
		s.ID += nameID(f.Image)[:3]
	}
	return s
}

func groupSubject(v query.Value) subject {
	return subject{ID: nameID(v.Name), Name: v.Name, Label: v.Label, Kind: "group", Selector: v.Selector}
}

func (p *pair) function(f *graph.Function) subject {
	if p.base == nil {
		return functionSubject(f, p.changed.kinds[f.Image], false)
	}
	return functionSubject(f, cmp.Or(p.changed.kinds[f.Image], p.base.kinds[f.Image]), true)
}

// matches returns the test for a function that the page names. In a comparison the name alone decides.
func (p *pair) matches(name, image string) func(*graph.Function) bool {
	return func(f *graph.Function) bool {
		return f.Name == name && (p.base != nil || printable.Text(f.Image) == image)
	}
}

// chosen returns the function that the address names, or if one is needed the hottest.
// Of several with the name, an address without an image means the hottest.
func (p *pair) chosen(params url.Values, needed bool) *row {
	name, image := params.Get("function"), params.Get("image")
	if name == "" && !needed {
		return nil
	}
	wanted := p.matches(name, image)
	if image == "" {
		wanted = func(f *graph.Function) bool { return name == "" || f.Name == name }
	}
	rows := p.functions(wanted)
	if len(rows) == 0 {
		return nil
	}
	return &p.sorted(rows, order{by: "self", rows: 1}).Rows[0]
}
