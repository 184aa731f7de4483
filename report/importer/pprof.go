package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/sample"
)

const (
	// maxPprofBytes bounds a profile once it is unzipped. Parsed, it takes some ten times that.
	maxPprofBytes   = 256 << 20
	maxSampleTypes  = 64
	maxPprofSeconds = 10 * 365 * 24 * 60 * 60
	// maxPprofSamples is how many samples go into one batch.
	maxPprofSamples = 1 << 16
)

// Labels is the labels of a pprof sample. [sample.Task] holds them as JSON.
type Labels struct {
	Text    map[string][]string `json:"text,omitempty"`
	Numbers map[string][]int64  `json:"numbers,omitempty"`
	Units   map[string][]string `json:"units,omitempty"`
}

// LabelsOf returns the labels that a task has from a pprof file.
func LabelsOf(t *sample.Task) (labels Labels) {
	_ = json.Unmarshal([]byte(t.Labels), &labels) // most tasks have none
	return labels
}

// An event's Description is its sample type, and then countedIn if the file also
// counted the samples.
const (
	samplesType = "samples/count"
	countedIn   = ", with " + samplesType
)

func typeName(t *profile.ValueType) string { return t.Type + "/" + t.Unit }

// Role reports whether a sample type gave an event its weights, or its samples.
func Role(e *sample.Event, t *profile.ValueType) (weights, samples bool) {
	name, counted := strings.CutSuffix(e.Description, countedIn)
	return typeName(t) == name, counted && typeName(t) == samplesType
}

// readPprof reads a profile.proto that is not zipped.
func readPprof(r io.Reader, written time.Time, emit emitFunc) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	p, err := profile.ParseUncompressed(data)
	if err == nil {
		err = p.CheckValid()
	}
	if err == nil {
		err = p.RemoveUninteresting()
	}
	if err != nil {
		return fmt.Errorf("this pprof profile is damaged or cut short (%.200v); copy it again", err)
	}
	if err := checkValues(p); err != nil {
		return err
	}
	c, err := newPprofConverter(p, written)
	if err != nil {
		return err
	}
	for next := 0; next < len(p.Sample); {
		var b *sample.Batch
		b, next = c.batch(next)
		if err := emit(b); err != nil {
			return err
		}
	}
	return nil
}

func checkValues(p *profile.Profile) error {
	if len(p.SampleType) > maxSampleTypes {
		return fmt.Errorf("it has more than %d sample types", maxSampleTypes)
	}
	totals := make([]int64, len(p.SampleType))
	for _, s := range p.Sample {
		for i, value := range s.Value {
			if value < 0 {
				return errors.New("it has negative values, as the difference of two profiles does; " +
					"give those two to 'oprof-report diff'")
			}
			if value > math.MaxInt64-totals[i] {
				return fmt.Errorf("its values of %s add up to more than 63 bits hold", p.SampleType[i].Type)
			}
			totals[i] += value
		}
	}
	if !slices.ContainsFunc(totals, func(total int64) bool { return total > 0 }) {
		return errNoSamples
	}
	return nil
}

// pprofConverter turns a profile into batches. Each has one slice, which spans the whole profile.
type pprofConverter struct {
	profile *profile.Profile
	program sample.Image
	span    sample.Slice
	sampled time.Duration

	// events holds the default sample type first. An event's weights are the values
	// in its column.
	events  []sample.Event
	columns []int
	// counted says that the first column holds the number of samples behind the only event.
	counted bool
}

func newPprofConverter(p *profile.Profile, written time.Time) (*pprofConverter, error) {
	c := &pprofConverter{profile: p, program: imageOf(nil)}
	header := &profile.Profile{
		SampleType: p.SampleType, DefaultSampleType: p.DefaultSampleType, PeriodType: p.PeriodType, Period: p.Period,
		TimeNanos: p.TimeNanos, DurationNanos: p.DurationNanos, Comments: p.Comments, DocURL: p.DocURL,
	}
	if len(p.Mapping) > 0 {
		header.Mapping = p.Mapping[:1]
		c.program = imageOf(p.Mapping[0])
	}
	var encoded strings.Builder
	if err := header.WriteUncompressed(&encoded); err != nil {
		return nil, err
	}
	c.addEvents(encoded.String())

	c.sampled = time.Duration(min(max(p.DurationNanos, 0), maxPprofSeconds*int64(time.Second)))
	start := written.Add(-c.sampled)
	if p.TimeNanos > 0 {
		start = time.Unix(0, p.TimeNanos)
	}
	c.span = sample.Slice{Start: start.Unix(), Width: max(1, int64((c.sampled+time.Second-1)/time.Second))}
	return c, nil
}

func (c *pprofConverter) addEvents(header string) {
	p := c.profile
	types := p.SampleType
	first, err := p.SampleIndexByName("")
	if err != nil {
		first = len(types) - 1
	}
	uncounted := func(s *profile.Sample) bool { return (s.Value[0] == 0) != (s.Value[1] == 0) }
	c.counted = len(types) == 2 && typeName(types[0]) == samplesType && !slices.ContainsFunc(p.Sample, uncounted)
	if c.counted {
		first = 1
	}
	c.columns = []int{first}
	for column := range types {
		if column != first && !c.counted {
			c.columns = append(c.columns, column)
		}
	}
	for _, column := range c.columns {
		t := types[column]
		e := sample.Event{
			Name: cmp.Or(t.Type, "samples"), Unit: cmp.Or(t.Unit, "count"), Description: typeName(t),
			Period: 1, Unwinder: sample.AsImported, Pprof: header,
		}
		if c.counted {
			e.Period = uint64(max(p.Period, 0))
			e.Description += countedIn
		}
		if t.Unit == sample.Nanoseconds && slices.Contains([]string{"cpu", "cpu-clock", "cpu-time"}, t.Type) {
			e.Measure = sample.CPUTime
		}
		if e.Name == "wait" || e.Name == "wall" { // these select what oprof itself knows of waiting
			e.Name += "-time"
		}
		for slices.ContainsFunc(c.events, func(o sample.Event) bool { return o.Name == e.Name }) {
			e.Name += "'"
		}
		c.events = append(c.events, e)
	}
}

// batch converts the samples from one on, and returns the first that it left.
func (c *pprofConverter) batch(first int) (*sample.Batch, int) {
	b := sample.NewBuilder(sample.Host{})
	slice := c.span
	for _, e := range c.events {
		ledger := slice.Ledger(b.Event(e))
		if first == 0 {
			ledger.Sampled = c.sampled
		}
	}
	frames := map[*profile.Location]sample.Frame{}
	next := first
	for ; next < min(len(c.profile.Sample), first+maxPprofSamples) && len(b.Stacks) < maxNodes; next++ {
		s := c.profile.Sample[next]
		count := sample.Count{Task: b.Task(c.task(s, next)), CPU: sample.Dropped}
		for _, location := range slices.Backward(s.Location) {
			frame, known := frames[location]
			if !known {
				frame = frameOf(b, location)
				frames[location] = frame
			}
			count.Stack = b.Push(count.Stack, frame)
		}
		// A sample without any value is kept too, for pprof to list again.
		worthless := slices.Max(s.Value) == 0
		for event, column := range c.columns {
			count.Event, count.Weight = sample.EventID(event), uint64(s.Value[column])
			count.Samples = count.Weight
			if c.counted {
				count.Samples = uint64(s.Value[0])
			}
			if count.Weight > 0 || worthless && event == 0 {
				slice.Counts = append(slice.Counts, count)
				slice.Ledgers[event].Taken += count.Samples
			}
		}
	}
	b.Slices = []sample.Slice{slice}
	return &b.Batch, next
}

// task returns the task of the sample at a place in the file. The labels that
// oprof's own exports have say what they said there.
func (c *pprofConverter) task(s *profile.Sample, place int) sample.Task {
	label := func(key string) string { return strings.Join(s.Label[key], ",") }
	t := noThread
	t.Started = uint64(place) + 1
	t.Comm, t.Exe, t.Cgroup, t.Container = label("comm"), label("exe"), label("cgroup"), label("container")
	if t.Exe == "" && s.NumLabel["pid"] == nil {
		t.Exe, t.Build = c.program.Path, c.program.Build()
	}
	if len(s.Label)+len(s.NumLabel) > 0 {
		encoded, _ := json.Marshal(Labels{s.Label, s.NumLabel, s.NumUnit}) // maps of strings and numbers cannot fail
		t.Labels = string(encoded)
	}
	return t
}

func imageOf(m *profile.Mapping) sample.Image {
	if m == nil || m.File == "" {
		return sample.Image{Path: sample.UnknownPath}
	}
	return sample.Image{Path: m.File, BuildID: m.BuildID}
}

// frameOf returns a location's frame. One that the file leaves unnamed is named
// later like any other, if its mapping has a build ID.
func frameOf(b *sample.Builder, l *profile.Location) sample.Frame {
	image := imageOf(l.Mapping)
	name := sample.Name{Address: l.Address, Entry: l.Address}
	for _, line := range l.Line {
		if f := line.Function; f != nil && cmp.Or(f.Name, f.SystemName) != "" {
			name.Lines = append(name.Lines, sample.Line{
				Function: cmp.Or(f.Name, f.SystemName), SystemName: f.SystemName, File: f.Filename,
				Line: int32(line.Line), StartLine: int32(f.StartLine),
			})
		}
	}
	if len(name.Lines) > 0 {
		return namedFrame(b, image, name)
	}
	offset := l.Address
	if image.Path != sample.UnknownPath {
		offset += l.Mapping.Offset - l.Mapping.Start
	}
	if !strings.HasPrefix(image.Path, "[") {
		image.Key = sample.KeyOfAbsent(image.BuildID)
	}
	return sample.Frame{Kind: sample.Native, Image: b.Image(image), Offset: offset}
}
