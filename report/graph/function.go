package graph

import (
	"cmp"

	"oprof/internal/sample"
	"oprof/report/query"
)

// Granularity says which frames are the same function.
type Granularity int

const (
	// ByFunction joins the frames with one name in one image path. It adds up
	// the builds that were deployed under that path.
	ByFunction Granularity = iota
	// ByBuild is ByFunction with builds kept apart, for reports that show addresses.
	ByBuild
	// ByName joins the frames with one name, in whichever image.
	ByName
	// ByImage makes one nameless function of each image path.
	ByImage
)

// Key identifies a function among those of one build, and across profiles.
type Key struct {
	Name  string // printable
	Image string // the raw path; empty for a marker such as [cut: REASON]
}

// SeveralImages is the image of a function that [ByName] found in files with
// different base names.
const SeveralImages = "(several)"

// Function is what a row of a report stands for.
type Function struct {
	Key
	// Label is the name to show, which [Options.Short] may have shortened.
	Label string
	// Line is the first of the function's lines that has a file, or else its first.
	Line  *sample.Line
	Entry uint64 // its lowest address, or that of the function it was inlined into

	index    int32
	compiled bool // it is no runtime's, so its name may be C++ or Rust
}

// functionsAt holds the functions of each site, innermost first.
type functionsAt struct {
	all     []*Function // each once, by index
	list    []*Function
	indexes []int32 // of list's functions
	start   []int32 // into list, by SiteID, with one more at the end
}

func (f *functionsAt) site(id query.SiteID) []*Function { return f.list[f.start[id]:f.start[id+1]] }

// appendIndexes appends the functions of some sites, each site's innermost first.
func (f *functionsAt) appendIndexes(dst []int32, sites []query.SiteID) []int32 {
	if len(f.indexes) == len(f.start)-1 { // nothing is inlined
		for _, site := range sites {
			dst = append(dst, f.indexes[site])
		}
		return dst
	}
	for _, site := range sites {
		dst = append(dst, f.indexes[f.start[site]:f.start[site+1]]...)
	}
	return dst
}

// FunctionsAt returns the functions of a site, innermost first.
func (g *Graph) FunctionsAt(site query.SiteID) []*Function { return g.functions.site(site) }

func findFunctions(p *query.Profile, o *Options) functionsAt {
	type identity struct {
		Key
		build string
	}
	known := map[identity]*Function{}
	at := functionsAt{list: make([]*Function, 0, len(p.Sites)), start: make([]int32, 1, len(p.Sites)+1)}
	for id := range p.Sites {
		site := &p.Sites[id]
		lines := site.Lines
		if !o.Inlines {
			lines = lines[len(lines)-1:]
		}
		for i := range lines {
			line := &lines[i]
			key := Key{Name: o.name(line), Image: p.ImagePath(site)}
			who := identity{Key: key}
			switch {
			case o.Granularity == ByName:
				who.Image = ""
			case o.Granularity == ByBuild && site.Named:
				who.build = p.Images[site.Frame.Image].Key
			}
			f := known[who]
			if f == nil {
				f = &Function{Key: key, Label: key.Name, Line: line, Entry: site.Entry, index: int32(len(known))}
				f.compiled = site.Frame.Kind != sample.JIT && !site.Frame.Kind.IsSource()
				known[who] = f
				at.all = append(at.all, f)
			}
			if f.Line.File == "" && line.File != "" {
				f.Line = line
			}
			if f.Image != key.Image && query.BaseName(f.Image) != query.BaseName(key.Image) {
				f.Image = SeveralImages
			}
			f.Entry = min(f.Entry, site.Entry)
			at.list = append(at.list, f)
			at.indexes = append(at.indexes, f.index)
		}
		at.start = append(at.start, int32(len(at.list)))
	}
	if o.Short {
		ShortenLabels(at.all)
	}
	return at
}

func (o *Options) name(line *sample.Line) string {
	switch {
	case o.Granularity == ByImage:
		return ""
	case o.Mangled:
		return cmp.Or(line.SystemName, line.Function)
	}
	return line.Function
}
