package opreport

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/report/query"
)

// noImage stands in the image column for a marker.
const noImage = "[none]"

// function is a name in an image. Builds that share a path share their
// functions, except where addresses are shown.
type function struct {
	name, image string
	position    position
	entry       uint64
	wanted      bool // by Include and Exclude
}

type position struct {
	file string
	line int32
}

// symbol is a function as one program used it: a row of the table.
type symbol struct {
	*function
	program   string
	self      Amounts
	addresses map[query.SiteID]Amounts // for Details

	// For CallGraph: its arcs, and the total of those to its callees.
	callers, callees []*arc
	called           Amounts
}

// symbolTable finds the symbols of a profile's frames.
type symbolTable struct {
	report    *report
	functions []*function
	// at holds, for each site, its functions as indexes into functions: the
	// innermost first, or only the enclosing one.
	at       [][]int32
	programs []*program // by TaskID
	symbols  []*symbol
	// selected is the total of all samples, and wanted that of the functions
	// that Include and Exclude leave.
	selected, wanted Amounts
}

type program struct {
	path    string
	symbols map[int32]*symbol // by function
	arcs    map[[2]int32]*arc // by the functions of caller and callee
}

func (r *report) symbolTable() *symbolTable {
	t := &symbolTable{report: r, selected: r.classes.amounts(), wanted: r.classes.amounts()}
	t.indexFunctions()
	programs, merged := map[string]*program{}, r.options.merges("lib")
	for i := range r.profile.Tasks {
		path := query.Program(&r.profile.Tasks[i])
		if merged {
			path = ""
		}
		if programs[path] == nil {
			programs[path] = &program{path: path, symbols: map[int32]*symbol{}, arcs: map[[2]int32]*arc{}}
		}
		t.programs = append(t.programs, programs[path])
	}
	for c := range r.profile.Counts {
		t.addSelf(c)
	}
	return t
}

func (t *symbolTable) indexFunctions() {
	type identity struct{ name, image, build string }
	p, o := t.report.profile, t.report.options
	mangled := strings.EqualFold(o.Demangle, "none")
	known := map[identity]int32{}
	t.at = make([][]int32, len(p.Sites))
	for id := range p.Sites {
		site := &p.Sites[id]
		lines := site.Lines
		if !o.Inlines {
			lines = lines[len(lines)-1:]
		}
		for _, line := range lines {
			who := identity{name: line.Function, image: cmp.Or(p.ImagePath(site), noImage)}
			if mangled {
				who.name = cmp.Or(line.SystemName, line.Function)
			}
			if o.Details && site.Named {
				who.build = p.Images[site.Frame.Image].Key
			}
			index, ok := known[who]
			if !ok {
				index = int32(len(t.functions))
				known[who] = index
				t.functions = append(t.functions, &function{name: who.name, image: who.image, entry: site.Entry, wanted: query.Wanted(&line, o.Include, o.Exclude)})
			}
			f := t.functions[index]
			if f.position.file == "" {
				f.position = position{line.File, line.StartLine}
			}
			f.entry = min(f.entry, site.Entry)
			t.at[id] = append(t.at[id], index)
		}
	}
}

func (t *symbolTable) symbol(in *program, function int32) *symbol {
	s := in.symbols[function]
	if s == nil {
		s = &symbol{function: t.functions[function], program: in.path, self: t.report.classes.amounts()}
		in.symbols[function] = s
		t.symbols = append(t.symbols, s)
	}
	return s
}

func (t *symbolTable) addSelf(c *sample.Count) {
	column, site := t.report.classes.of(c), t.report.profile.Leaf(c.Stack)
	s := t.symbol(t.programs[c.Task], t.at[site][0])
	s.self.Add(column, c)
	t.selected.Add(column, c)
	if s.wanted {
		t.wanted.Add(column, c)
	}
	if t.report.options.Details {
		if s.addresses == nil {
			s.addresses = map[query.SiteID]Amounts{}
		}
		if s.addresses[site] == nil {
			s.addresses[site] = t.report.classes.amounts()
		}
		s.addresses[site].Add(column, c)
	}
}

// total returns what the percentages of rows are of.
func (t *symbolTable) total() Amounts {
	// A caller can be wanted that has no samples of its own.
	if o := t.report.options; o.GlobalPercent || o.CallGraph {
		return t.selected
	}
	return t.wanted
}

// ErrNoFunction says that Include and Exclude left nothing to show.
var ErrNoFunction = errors.New("no sampled function is left by --include-symbols and --exclude-symbols; a pattern such as '*name*' matches part of a name")

// rows returns the symbols to show, in order.
func (t *symbolTable) rows() ([]*symbol, error) {
	o := t.report.options
	rows := slices.DeleteFunc(slices.Clone(t.symbols), func(s *symbol) bool { return !s.wanted })
	if len(rows) == 0 {
		return nil, ErrNoFunction
	}
	rows = slices.DeleteFunc(rows, func(s *symbol) bool { return !s.self.Reaches(o.Threshold, t.total()) })
	slices.SortFunc(rows, func(a, b *symbol) int {
		if order := HeavierFirst(a.self, b.self); order != 0 {
			return order
		}
		if order := HeavierFirst(a.called, b.called); order != 0 {
			return order
		}
		return byName(a, b)
	})
	rows = top(rows, o.Top)
	o.reorder(rows)
	return rows, nil
}

func byName(a, b *symbol) int {
	if order := cmp.Compare(a.name, b.name); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.image, b.image), cmp.Compare(a.program, b.program), cmp.Compare(a.entry, b.entry))
}

// reorder applies Sort and Reverse to rows that are in the default order.
func (o *Options) reorder(rows []*symbol) {
	for _, key := range slices.Backward(o.Sort) {
		order := func(a, b *symbol) int { return HeavierFirst(a.self, b.self) }
		switch strings.ToLower(strings.TrimSpace(key)) {
		case "image":
			order = func(a, b *symbol) int { return cmp.Compare(o.path(a.image), o.path(b.image)) }
		case "app-name":
			order = func(a, b *symbol) int { return cmp.Compare(o.path(a.program), o.path(b.program)) }
		case "symbol":
			order = func(a, b *symbol) int { return cmp.Compare(a.name, b.name) }
		case "vma":
			order = func(a, b *symbol) int { return cmp.Compare(a.entry, b.entry) }
		case "debug":
			order = func(a, b *symbol) int {
				return cmp.Or(cmp.Compare(a.position.file, b.position.file), cmp.Compare(a.position.line, b.position.line))
			}
		}
		slices.SortStableFunc(rows, order)
	}
	if o.Reverse {
		slices.Reverse(rows)
	}
}

// writeSymbols lists functions and, for Details, their addresses.
func (r *report) writeSymbols() error {
	t := r.symbolTable()
	rows, err := t.rows()
	if err != nil {
		return err
	}
	r.writeHeader()
	table := r.newTable(rows)
	table.writeTitles()
	running := r.classes.amounts()
	for _, s := range rows {
		running.AddAll(s.self)
		table.writeSymbol("", s, figures{amounts: s.self, running: running, total: t.total()}, "")
		if r.options.Details {
			r.writeAddresses(table, s, t.selected)
		}
	}
	return nil
}

func (r *report) writeAddresses(table *table, s *symbol, selected Amounts) {
	sites, total, running := r.profile.Sites, s.self, r.classes.amounts()
	if r.options.GlobalPercent {
		total = selected
	}
	for _, id := range slices.SortedFunc(maps.Keys(s.addresses), func(a, b query.SiteID) int {
		return cmp.Or(cmp.Compare(sites[a].Address, sites[b].Address), cmp.Compare(a, b))
	}) {
		running.AddAll(s.addresses[id])
		line := sites[id].Lines[0]
		table.writeAddress(sites[id].Address, position{line.File, line.Line}, figures{amounts: s.addresses[id], running: running, total: total})
	}
}
