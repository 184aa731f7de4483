package pprof

import (
	"cmp"
	"slices"

	"github.com/google/pprof/profile"

	"oprof/internal/sample"
	"oprof/report/importer"
	"oprof/report/query"
)

// Restore returns a profile that was read from one pprof file as that file had it:
// with its header, its sample types, and its samples in their order. It returns nil
// for any other profile.
func Restore(p *query.Profile) *profile.Profile {
	otherFile := func(s query.Series) bool { return s.Pprof != p.Series[0].Pprof }
	if !p.Imported() || p.Series[0].Pprof == "" || slices.ContainsFunc(p.Series, otherFile) {
		return nil
	}
	out, err := profile.ParseUncompressed([]byte(p.Series[0].Pprof))
	if err != nil {
		return nil
	}
	columns := restoreTypes(out, p.Series)

	type origin struct {
		task  sample.TaskID
		stack sample.StackID
	}
	var order []origin
	values := map[origin][]int64{}
	for c := range p.Counts {
		from := origin{c.Task, c.Stack}
		if values[from] == nil {
			order, values[from] = append(order, from), make([]int64, len(columns))
		}
		for i, column := range columns {
			switch {
			case column.series != p.SeriesOf(c.Event):
			case column.samples:
				values[from][i] += int64(c.Samples)
			default:
				values[from][i] += int64(c.Weight)
			}
		}
	}
	slices.SortStableFunc(order, func(a, b origin) int { return cmp.Compare(p.Tasks[a.task].Started, p.Tasks[b.task].Started) })

	r := restorer{
		from: p, out: out, locations: make([]*profile.Location, len(p.Sites)),
		mappings: make([]*profile.Mapping, len(p.Images)), functions: map[sample.Line]*profile.Function{},
	}
	for _, from := range order {
		labels := importer.LabelsOf(&p.Tasks[from.task])
		s := &profile.Sample{Value: values[from], Label: labels.Text, NumLabel: labels.Numbers, NumUnit: labels.Units}
		if from.stack != sample.NoStack {
			for _, site := range p.Path(nil, from.stack) {
				s.Location = append(s.Location, r.location(site))
			}
		}
		out.Sample = append(out.Sample, s)
	}
	return out
}

// column says where a sample type's values come from.
type column struct {
	series  int
	samples bool // and not weights
}

// restoreTypes keeps the sample types that were selected, and returns their columns.
func restoreTypes(out *profile.Profile, series []query.Series) (columns []column) {
	all := out.SampleType
	out.SampleType = nil
	for _, t := range all {
		for i := range series {
			if weights, samples := importer.Role(&series[i].Event, t); weights || samples {
				out.SampleType, columns = append(out.SampleType, t), append(columns, column{i, samples})
				break
			}
		}
	}
	if !slices.ContainsFunc(out.SampleType, func(t *profile.ValueType) bool { return t.Type == out.DefaultSampleType }) {
		out.DefaultSampleType = ""
	}
	return columns
}

// restorer adds each location, mapping and function to a profile when it is first used.
type restorer struct {
	from      *query.Profile
	out       *profile.Profile
	locations []*profile.Location // by SiteID
	mappings  []*profile.Mapping  // by ImageID
	functions map[sample.Line]*profile.Function
}

func (r *restorer) location(id query.SiteID) *profile.Location {
	if r.locations[id] != nil {
		return r.locations[id]
	}
	site := &r.from.Sites[id]
	l := &profile.Location{ID: uint64(len(r.out.Location) + 1), Address: site.Address}
	if site.Frame.Kind != sample.Marker {
		l.Mapping = r.mapping(site.Frame.Image)
	}
	if site.Frame.Kind == sample.Native {
		l.Address = site.Frame.Offset
		if l.Mapping != nil {
			l.Address += l.Mapping.Start - l.Mapping.Offset
		}
	}
	if site.Named || site.Frame.Kind == sample.Marker {
		for _, line := range site.Lines {
			l.Line = append(l.Line, profile.Line{Function: r.function(line), Line: int64(line.Line)})
		}
	}
	if m := l.Mapping; m != nil {
		m.Limit = max(m.Limit, l.Address+1)
	}
	r.locations[id], r.out.Location = l, append(r.out.Location, l)
	return l
}

// mapping returns nil for an unknown image. Only the program's mapping has its original range.
func (r *restorer) mapping(id sample.ImageID) *profile.Mapping {
	image := r.from.Images[id]
	if r.mappings[id] != nil || image.Path == sample.UnknownPath {
		return r.mappings[id]
	}
	same := func(m *profile.Mapping) bool { return m.File == image.Path && m.BuildID == image.BuildID }
	at := slices.IndexFunc(r.out.Mapping[:min(1, len(r.out.Mapping))], same)
	if at < 0 {
		at = len(r.out.Mapping)
		r.out.Mapping = append(r.out.Mapping, &profile.Mapping{File: image.Path, BuildID: image.BuildID})
	}
	m := r.out.Mapping[at]
	m.ID, m.HasFunctions = uint64(at+1), true // or pprof would name frames from whatever it finds at the path
	r.mappings[id] = m
	return m
}

func (r *restorer) function(line sample.Line) *profile.Function {
	line.Line = 0
	if r.functions[line] == nil {
		r.functions[line] = &profile.Function{
			ID: uint64(len(r.out.Function) + 1), Name: line.Function, SystemName: line.SystemName,
			Filename: line.File, StartLine: int64(line.StartLine),
		}
		r.out.Function = append(r.out.Function, r.functions[line])
	}
	return r.functions[line]
}
