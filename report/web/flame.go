package web

import (
	"slices"
	"strings"

	"oprof/report/graph"
)

const (
	// leastPercent is the narrowest box that is sent: two or three pixels.
	leastPercent = 0.2
	// mostBoxes is what a browser draws in a few hundredths of a second. The widest are kept.
	mostBoxes = 1500
)

type flame struct {
	Subjects []subject `json:"subjects"`
	Path     []int     `json:"path"`
	Root     *box      `json:"root"`
}

type box struct {
	figures
	Subject  int    `json:"subject"`
	Children []*box `json:"children,omitempty"`
	Omitted  int    `json:"omitted,omitempty"`
}

// flame returns the call tree under the box that zoom leads to, or if there is none the whole tree.
func (p *pair) flame(zoom string) *flame {
	ids := strings.FieldsFunc(zoom, func(r rune) bool { return r == '.' })
	o := graph.TreeOptions{Column: p.changed.column, Threshold: leastPercent, Limit: mostBoxes + len(ids)}
	if p.base != nil {
		o.Base, o.BaseColumn = p.base.grouped(), p.base.column
	}
	o.Under = p.namesOf(ids)
	if len(o.Under) < len(ids) {
		return p.flame("")
	}
	b := flameBuilder{pair: p, indexes: map[any]int{}}
	call := p.changed.grouped().Tree(o)
	path := []int{b.subjectOf(call)}
	for _, id := range ids {
		at := slices.IndexFunc(call.Children, func(child *graph.Call) bool {
			own := b.subjects[b.subjectOf(child)].ID
			return strings.HasPrefix(own, id) || strings.HasPrefix(id, own)
		})
		if at < 0 {
			return p.flame("")
		}
		call = call.Children[at]
		path = append(path, b.subjectOf(call))
	}
	root := b.box(call)
	return &flame{Subjects: b.subjects, Path: path, Root: root}
}

// namesOf returns the names of a group and functions from their IDs, as far as they are known.
func (p *pair) namesOf(ids []string) []string {
	var names []string
	for _, id := range ids {
		id = id[:min(len(id), nameIDLength)]
		name, ok := p.changed.names()[id]
		if !ok && p.base != nil {
			name, ok = p.base.names()[id]
		}
		if !ok {
			break
		}
		names = append(names, name)
	}
	return names
}

type flameBuilder struct {
	pair     *pair
	subjects []subject
	indexes  map[any]int // by function or group
}

func (b *flameBuilder) subjectOf(call *graph.Call) int {
	var key any = call.Function
	if call.Function == nil {
		key = call.Group
	}
	if index, ok := b.indexes[key]; ok {
		return index
	}
	s := subject{Name: "all", Label: "all", Kind: "group"}
	if call.Function != nil {
		s = b.pair.function(call.Function)
	} else if call.Group != nil {
		s = groupSubject(call.Group.Values[0])
	}
	b.indexes[key] = len(b.subjects)
	b.subjects = append(b.subjects, s)
	return b.indexes[key]
}

func (b *flameBuilder) box(call *graph.Call) *box {
	out := &box{
		figures: figures{call.Self.Weight, call.Total.Weight, call.BaseSelf.Weight, call.BaseTotal.Weight},
		Subject: b.subjectOf(call),
		Omitted: call.Omitted,
	}
	for _, child := range call.Children {
		out.Children = append(out.Children, b.box(child))
	}
	return out
}
