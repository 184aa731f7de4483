package text

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"oprof/report/graph"
	"oprof/report/query"
)

// SummaryKeys are what the totals for [Summary] are grouped by.
var SummaryKeys = query.Keys{query.ByProgram, query.ByImage}

// Groups lists the groups of some totals, busiest first.
func Groups(w io.Writer, t *query.Totals, o Options) error {
	return writeGroups(w, t, &o, nil)
}

// Summary lists programs, each with the images that its samples are in.
func Summary(w io.Writer, t *query.Totals, o Options) error {
	byProgram := &query.Totals{Profile: t.Profile, Keys: t.Keys[:1], Rows: make([][]query.GroupTotal, len(t.Rows))}
	images := make([]map[string][]query.GroupTotal, len(t.Rows))
	programs := map[string]query.Group{}
	for series, rows := range t.Rows {
		images[series] = map[string][]query.GroupTotal{}
		for _, r := range rows {
			name := r.Group[0].Name
			images[series][name] = append(images[series][name], r)
			programs[name] = r.Group[:1]
		}
	}
	for series := range t.Rows {
		for name, parts := range images[series] {
			sum := query.GroupTotal{Group: programs[name]}
			for _, part := range parts {
				sum.Samples += part.Samples
				sum.Weight += part.Weight
			}
			byProgram.Rows[series] = append(byProgram.Rows[series], sum)
		}
	}
	return writeGroups(w, byProgram, &o, images)
}

// groupSection is a table of groups.
type groupSection struct {
	*namer
	meter       meter
	series      int
	shown, rest []*graph.Group
	images      map[string][]query.GroupTotal // by program, busiest first; nil but in a summary
}

func writeGroups(w io.Writer, t *query.Totals, o *Options, images []map[string][]query.GroupTotal) error {
	g := graph.FromTotals(t)
	names := newNamer(o, t.Keys, false, g)
	return writeSections(w, t.Profile, o, func(m meter, series, of int) section {
		groups := slices.DeleteFunc(slices.Clone(g.Groups), func(group *graph.Group) bool {
			return group.Total[series].Samples == 0
		})
		slices.SortStableFunc(groups, func(a, b *graph.Group) int {
			return cmp.Or(cmp.Compare(b.Total[series].Weight, a.Total[series].Weight), cmp.Compare(a.Name, b.Name))
		})
		n := o.limit(reaching(groups, func(group *graph.Group) bool {
			return group.Total[series].PercentOf(g.Total[series]) >= o.Threshold
		}), of)
		s := &groupSection{namer: names, meter: m, series: series, shown: groups[:n], rest: groups[n:]}
		if images != nil {
			s.images = images[series]
		}
		return s
	})
}

// reaching returns how many rows at the front of a sorted list reach a threshold.
func reaching[T any](rows []T, reaches func(T) bool) int {
	n := 0
	for n < len(rows) && reaches(rows[n]) {
		n++
	}
	return n
}

func (s *groupSection) rows() (rows []row) {
	for _, group := range s.shown {
		r := fields(group, nil)
		r["total"] = group.Total[s.series].Weight
		if hasSamples(s.meter.Series) {
			r["samples"] = group.Total[s.series].Samples
		}
		var images []row
		for _, image := range s.images[group.Name] {
			images = append(images, row{"image": image.Group[1].Name, "total": image.Weight})
		}
		if images != nil {
			r["images"] = images
		}
		rows = append(rows, r)
	}
	return rows
}

func (s *groupSection) write(w io.Writer) {
	m := s.meter
	t := &table{Options: s.Options, columns: figures(m.title(), "share")}
	if m.rateUnit() != "" {
		t.columns = append(t.columns, figures(m.rateUnit())...)
	}
	t.columns = append(t.columns, s.columns()...)
	if s.images != nil {
		t.columns = append(t.columns, column{title: "images", left: true})
	}
	for _, group := range s.shown {
		weight := group.Total[s.series].Weight
		cells := []string{m.amount(weight), m.percent(weight)}
		if m.rateUnit() != "" {
			cells = append(cells, m.rate(weight))
		}
		cells = append(cells, s.cells(group, nil, "")...)
		if s.images != nil {
			cells = append(cells, s.describeImages(s.images[group.Name], weight))
		}
		t.add(cells)
	}
	t.write(w)
	var rest uint64
	for _, group := range s.rest {
		rest += group.Total[s.series].Weight
	}
	s.writeRest(w, len(s.rest), "row", ", with "+m.percent(rest))
}

// describeImages names a program's busiest images, each with its share of the program.
func (s *groupSection) describeImages(images []query.GroupTotal, total uint64) string {
	most := len(images)
	if s.Screen.Rows > 0 {
		most = min(most, 3)
	}
	var parts []string
	for _, image := range images[:most] {
		share := math.Round(100 * float64(image.Weight) / float64(max(total, 1)))
		if share == 0 && len(parts) > 0 {
			break
		}
		parts = append(parts, fmt.Sprintf("%s %.0f%%", s.label(image.Group[1]), share))
	}
	return strings.Join(parts, ", ")
}
