// Package pprof converts profiles to pprof's profile.proto, complete without the binaries.
package pprof

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/google/pprof/profile"
	"github.com/klauspost/compress/gzip"

	"oprof/internal/jitmap"
	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/query"
)

// valueType returns the name and unit under which pprof shows an event. The
// clocks are "cpu", as in Go's own profiles.
func valueType(e *sample.Event) (name, unit string) {
	if e.Measure == sample.CPUTime {
		return "cpu", sample.Nanoseconds
	}
	return e.Name, cmp.Or(e.Unit, "count")
}

// Convert converts a profile. The first value of each sample is samples/count,
// which is weighted because Go's compiler reads no other. One follows for each
// of p's Series. Samples of one task share their label maps, so a label may be
// changed only in all samples alike.
func Convert(p *query.Profile) *profile.Profile {
	out, locations := newHeader(p)
	labels, values := newLabeler(p.Tasks), sampleValuer(p)
	var path []query.SiteID
	for c := range p.Counts {
		path = p.Path(path[:0], c.Stack)
		s := &profile.Sample{Location: make([]*profile.Location, len(path)), Value: slices.Clone(values(c))}
		for i, site := range path {
			s.Location[i] = locations[site]
		}
		labels.apply(s, c)
		out.Sample = append(out.Sample, s)
	}
	return out
}

// valuer returns the values of each count in turn. They are valid until the next call.
type valuer func(*sample.Count) []int64

func sampleValuer(p *query.Profile) valuer {
	weigh := make([]func(weight uint64) uint64, len(p.Series))
	for i := range p.Series {
		weigh[i] = p.Series[i].WeightedSamples()
	}
	values := make([]int64, 1+len(p.Series))
	return func(c *sample.Count) []int64 {
		series := p.SeriesOf(c.Event)
		clear(values)
		values[0], values[1+series] = int64(weigh[series](c.Weight)), int64(c.Weight)
		return values
	}
}

// newHeader returns all of a profile but its samples, and the location of each site.
func newHeader(p *query.Profile) (*profile.Profile, []*profile.Location) {
	out := &profile.Profile{
		SampleType:    []*profile.ValueType{{Type: "samples", Unit: "count"}},
		TimeNanos:     p.Start.UnixNano(),
		DurationNanos: p.Observed.Nanoseconds(),
		Comments:      append(p.Readings(), p.Notes...),
	}
	for i := range p.Series {
		series := &p.Series[i]
		name, unit := valueType(&series.Event)
		taken := func(t *profile.ValueType) bool { return t.Type == name }
		if slices.ContainsFunc(out.SampleType, taken) {
			name = series.Name
		}
		if slices.ContainsFunc(out.SampleType, taken) {
			name = fmt.Sprintf("%s:%#02x", name, series.UnitMask)
		}
		out.SampleType = append(out.SampleType, &profile.ValueType{Type: name, Unit: unit})
		if i == 0 {
			out.DefaultSampleType = name
			out.PeriodType = &profile.ValueType{Type: name, Unit: unit}
			out.Period = int64(series.Period())
		}
	}
	return out, addLocations(out, p)
}

// addLocations adds the mappings, functions and locations to out, and
// returns the last by SiteID.
func addLocations(out *profile.Profile, p *query.Profile) []*profile.Location {
	mappings := addMappings(out, p)
	functions := map[sample.Line]*profile.Function{}
	locations := make([]*profile.Location, len(p.Sites))
	for id := range p.Sites {
		site := &p.Sites[id]
		if id == 0 && !hasEmptyStack(p) {
			continue
		}
		loc := &profile.Location{ID: uint64(len(out.Location) + 1), Line: make([]profile.Line, len(site.Lines))}
		if site.Frame.Kind != sample.Marker {
			loc.Mapping = mappings[site.Frame.Image]
			loc.Address = frameAddress(site.Frame)
			if site.Frame.Kind == sample.Native {
				loc.Address += loc.Mapping.Start
			}
			if site.Lines[0].File != "" {
				loc.Mapping.HasFilenames = true
				loc.Mapping.HasLineNumbers = true
				loc.Mapping.HasInlineFrames = true
			}
		}
		for i, line := range site.Lines {
			number := line.Line
			line.Line = 0
			fn := functions[line]
			if fn == nil {
				fn = &profile.Function{
					ID:         uint64(len(out.Function) + 1),
					Name:       line.Function,
					SystemName: line.SystemName,
					Filename:   line.File,
					StartLine:  int64(line.StartLine),
				}
				// pprof strips brackets from a name that equals its system name.
				if fn.SystemName == "" && !strings.ContainsAny(fn.Name, "<>[]:") {
					fn.SystemName = fn.Name
				}
				functions[line] = fn
				out.Function = append(out.Function, fn)
			}
			loc.Line[i] = profile.Line{Function: fn, Line: int64(number)}
		}
		locations[id] = loc
		out.Location = append(out.Location, loc)
	}
	return locations
}

func hasEmptyStack(p *query.Profile) bool {
	for c := range p.Counts {
		if c.Stack == sample.NoStack {
			return true
		}
	}
	return false
}

func frameAddress(f sample.Frame) uint64 {
	if f.Kind == sample.JIT {
		return jitmap.Address(f.Offset)
	}
	return f.Offset
}

// addMappings adds a mapping for each image in use, the busiest program's
// first, and returns them by ImageID. Processes map one file at different
// addresses, so files are laid out one after another from an invented base.
// Each claims to have its functions: pprof would otherwise name frames from
// whatever file it finds under the same path.
func addMappings(out *profile.Profile, p *query.Profile) []*profile.Mapping {
	mappings := make([]*profile.Mapping, len(p.Images))
	for i := range p.Sites {
		frame := p.Sites[i].Frame
		if frame.Kind == sample.Marker {
			continue
		}
		address, m := frameAddress(frame), mappings[frame.Image]
		if m == nil {
			img := p.Images[frame.Image]
			m = &profile.Mapping{File: printable.Text(img.Path), BuildID: img.BuildID, Start: address, HasFunctions: true}
			mappings[frame.Image] = m
		}
		m.Start = min(m.Start, address)
		m.Limit = max(m.Limit, address+1)
	}
	weights := map[string]uint64{} // of the first event with samples, by program
	first := slices.IndexFunc(p.Series, func(s query.Series) bool { return s.Samples > 0 })
	for c := range p.Counts {
		if p.SeriesOf(c.Event) == first {
			weights[p.Tasks[c.Task].Exe] += c.Weight
		}
	}
	const alignment = 1 << 32
	base := uint64(alignment)
	var order []int
	for id, m := range mappings {
		if m == nil {
			continue
		}
		order = append(order, id)
		if p.Images[id].Kind == sample.Native {
			if p.Images[id].Path == sample.UnknownPath {
				m.Start = 0 // its offsets are addresses already
				continue
			}
			m.Start = base
			m.Limit += base
			base = (m.Limit + alignment) &^ (alignment - 1)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(weights[p.Images[b].Path], weights[p.Images[a].Path])
	})
	for _, id := range order {
		mappings[id].ID = uint64(len(out.Mapping) + 1)
		out.Mapping = append(out.Mapping, mappings[id])
	}
	return mappings
}

// labeler makes the labels of each task, and of each task on each CPU, once.
type labeler struct {
	tasks   []sample.Task
	text    []map[string][]string
	numbers map[taskOnCPU]numericLabels
	base    bool // the samples are those that a difference takes away
}

type taskOnCPU struct {
	task sample.TaskID
	cpu  int32
}

type numericLabels struct {
	values map[string][]int64
	units  map[string][]string
}

func newLabeler(tasks []sample.Task) *labeler {
	return &labeler{
		tasks:   tasks,
		text:    make([]map[string][]string, len(tasks)),
		numbers: map[taskOnCPU]numericLabels{},
	}
}

func (l *labeler) textOf(id sample.TaskID) map[string][]string {
	if l.text[id] != nil {
		return l.text[id]
	}
	task, text := &l.tasks[id], map[string][]string{}
	all := map[string]string{"comm": task.Comm, "exe": task.Exe, "cgroup": task.Cgroup, "container": task.Container}
	if task.Waits() {
		all["wait"] = task.Wait.Kind.String()
	}
	if l.base {
		all["pprof::base"] = "true"
	}
	for key, value := range all {
		if value != "" {
			text[key] = []string{printable.Text(value)}
		}
	}
	l.text[id] = text
	return text
}

type number struct {
	name  string
	value int32
}

// numberUnit is there because the format cannot tell a zero without a unit from no label.
const numberUnit = "unit"

func (l *labeler) numbersOf(c *sample.Count) []number {
	task := &l.tasks[c.Task]
	all := []number{{"cpu", c.CPU}, {"pid", task.PID}, {"tid", task.TID}}
	return slices.DeleteFunc(all, func(n number) bool { return n.value == sample.Dropped })
}

func (l *labeler) apply(s *profile.Sample, c *sample.Count) {
	key := taskOnCPU{c.Task, c.CPU}
	numbers, ok := l.numbers[key]
	if !ok {
		numbers = numericLabels{map[string][]int64{}, map[string][]string{}}
		for _, n := range l.numbersOf(c) {
			numbers.values[n.name] = []int64{int64(n.value)}
			numbers.units[n.name] = []string{numberUnit}
		}
		l.numbers[key] = numbers
	}
	s.Label = l.textOf(c.Task)
	s.NumLabel = numbers.values
	s.NumUnit = numbers.units
}

const zipLevel = 3

// Write writes p gzipped, several times faster than p.Write does.
func Write(w io.Writer, p *profile.Profile) error {
	zipped, err := gzip.NewWriterLevel(w, zipLevel)
	if err != nil {
		return err
	}
	if err := p.WriteUncompressed(zipped); err != nil {
		return err
	}
	return zipped.Close()
}
