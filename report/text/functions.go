package text

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"oprof/report/annotate"
	"oprof/report/graph"
	"oprof/report/query"
)

// FunctionDetail is what [Functions] adds to each function.
type FunctionDetail int

// The details.
const (
	NoDetail  FunctionDetail = iota
	Calls                    // its callers and callees
	Addresses                // in JSON, its sampled addresses
)

// Functions lists a profile's functions with their self and total values. With
// keys, each group has its own rows.
func Functions(w io.Writer, p *query.Profile, keys query.Keys, detail FunctionDetail, o Options) error {
	options := o.forGraph(keys)
	options.Totals, options.Calls, options.Sites = true, detail == Calls, detail == Addresses
	if detail == Addresses {
		options.Granularity = graph.ByBuild
	}
	g := graph.New(p, options)
	wanted := slices.DeleteFunc(slices.Clone(g.Nodes), func(n *graph.Node) bool { return !o.wants(n.Function) })
	if len(wanted) == 0 {
		return annotate.ErrNoFunction
	}
	names := newNamer(&o, keys, true, g)
	return writeSections(w, p, &o, func(m meter, series, of int) section {
		nodes := slices.DeleteFunc(slices.Clone(wanted), func(n *graph.Node) bool { return n.Total[series].Samples == 0 })
		s := &functionSection{namer: names, meter: m, graph: g, series: series, detail: detail}
		slices.SortFunc(nodes, s.compare)
		n := o.limit(reaching(nodes, func(n *graph.Node) bool {
			first, _ := s.order(n)
			return first.PercentOf(g.Total[series]) >= o.Threshold
		}), of)
		if detail == Calls && o.Top == 0 && o.Screen.Rows > 0 {
			n = s.blocksThatFit(nodes[:n], o.limit(o.Screen.Rows, of))
		}
		s.shown, s.rest = nodes[:n], nodes[n:]
		return s
	})
}

// functionSection is a table of functions.
type functionSection struct {
	*namer
	meter       meter
	graph       *graph.Graph
	series      int
	detail      FunctionDetail
	shown, rest []*graph.Node
}

// order returns the values that a node is ranked by.
func (s *functionSection) order(n *graph.Node) (first, second graph.Value) {
	if s.ByTotal {
		return n.Total[s.series], n.Self[s.series]
	}
	return n.Self[s.series], n.Total[s.series]
}

func (s *functionSection) compare(a, b *graph.Node) int {
	a1, a2 := s.order(a)
	b1, b2 := s.order(b)
	if order := cmp.Or(cmp.Compare(b1.Weight, a1.Weight), cmp.Compare(b2.Weight, a2.Weight)); order != 0 {
		return order
	}
	return byName(a, b)
}

func byName(a, b *graph.Node) int {
	if order := cmp.Compare(a.Name, b.Name); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Image, b.Image), cmp.Compare(a.Group.Name, b.Group.Name))
}

// neighbour is a caller or a callee, and the samples that hold the call.
type neighbour struct {
	*graph.Node
	weight uint64
}

// neighbours returns a node's callers and callees, heaviest first.
func (s *functionSection) neighbours(n *graph.Node) (callers, callees []neighbour) {
	list := func(edges []*graph.Edge, end func(*graph.Edge) *graph.Node) (list []neighbour) {
		for _, e := range edges {
			if v := e.Values[s.series]; v.Samples > 0 {
				list = append(list, neighbour{end(e), v.Weight})
			}
		}
		slices.SortFunc(list, func(a, b neighbour) int {
			return cmp.Or(cmp.Compare(b.weight, a.weight), byName(a.Node, b.Node))
		})
		return list
	}
	return list(n.Callers, func(e *graph.Edge) *graph.Node { return e.Caller }),
		list(n.Callees, func(e *graph.Edge) *graph.Node { return e.Callee })
}

// mostNeighbours is how many callers, and how many callees, a terminal shows of one of several functions.
const mostNeighbours = 4

func (s *functionSection) blocksThatFit(nodes []*graph.Node, lines int) int {
	const fewest = 3
	for i, n := range nodes {
		lines -= 2 + min(len(n.Callers), mostNeighbours+1) + min(len(n.Callees), mostNeighbours+1)
		if lines < 0 && i >= fewest {
			return i
		}
	}
	return len(nodes)
}

func (s *functionSection) rows() (rows []row) {
	for _, n := range s.shown {
		r := fields(n.Group, n.Function)
		r["self"], r["total"] = n.Self[s.series].Weight, n.Total[s.series].Weight
		switch s.detail {
		case Calls:
			callers, callees := s.neighbours(n)
			r["callers"], r["callees"] = neighbourRows(callers), neighbourRows(callees)
		case Addresses:
			r["addresses"] = s.addressRows(n)
		}
		rows = append(rows, r)
	}
	return rows
}

func neighbourRows(list []neighbour) []row {
	rows := make([]row, len(list))
	for i, n := range list {
		rows[i] = fields(nil, n.Function)
		rows[i]["total"] = n.weight
	}
	return rows
}

func (s *functionSection) addressRows(n *graph.Node) []row {
	sites := s.graph.Profile.Sites
	byAddress := func(a, b query.SiteID) int {
		return cmp.Or(cmp.Compare(sites[a].Address, sites[b].Address), cmp.Compare(a, b))
	}
	rows := []row{}
	for _, id := range slices.SortedFunc(maps.Keys(n.Sites), byAddress) {
		r := row{"address": fmt.Sprintf("%#x", sites[id].Address), "self": n.Sites[id][s.series].Weight}
		if line := sites[id].Lines[0]; line.File != "" {
			r["file"], r["line"] = line.File, line.Line
		}
		if n.Sites[id][s.series].Samples > 0 {
			rows = append(rows, r)
		}
	}
	return rows
}

func (s *functionSection) write(w io.Writer) {
	m := s.meter
	t := &table{Options: s.Options, columns: append(figures("self", "share", "total", "share"), s.columns()...)}
	for i, n := range s.shown {
		callers, callees := s.neighbours(n)
		if s.detail == Calls && i > 0 {
			t.add()
		}
		s.addNeighbours(t, callers, "  called by ")
		self, total := n.Self[s.series].Weight, n.Total[s.series].Weight
		values := []string{m.amount(self), m.percent(self), m.amount(total), m.percent(total)}
		t.add(values, s.cells(n.Group, n.Function, ""))
		s.addNeighbours(t, callees, "  calls ")
	}
	t.write(w)
	var rest uint64
	for _, n := range s.rest {
		rest += n.Self[s.series].Weight
	}
	s.writeRest(w, len(s.rest), "function", ", whose own share is "+m.percent(rest))
}

func (s *functionSection) addNeighbours(t *table, list []neighbour, prefix string) {
	most := len(list)
	if s.Screen.Rows > 0 {
		if room := max(mostNeighbours, s.Screen.Rows/3/len(s.shown)); most > room+1 {
			most = room
		}
	}
	for _, n := range list[:most] {
		t.add([]string{"", "", s.meter.amount(n.weight), s.meter.percent(n.weight)}, s.cells(n.Group, n.Function, prefix))
	}
	if most < len(list) {
		t.add(make([]string, len(t.columns)-1), []string{fmt.Sprintf("%s%d more", prefix, len(list)-most)})
	}
}
