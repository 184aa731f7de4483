// Package otlp speaks the OpenTelemetry protocol for profiles: it encodes
// samples, reads the standard exporter settings, and sends requests over HTTP
// or gRPC. docs/fleet.md describes what a backend receives.
package otlp

import (
	"cmp"
	"crypto/rand"
	"maps"
	"path"
	"slices"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	profilespb "go.opentelemetry.io/proto/otlp/profiles/v1development"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// Request is one export of profiles.
type Request = collectorpb.ExportProfilesServiceRequest

// Observation is a count and the slice of time in which it was taken.
type Observation struct {
	sample.Count
	Start, Width int64 // as in [sample.Slice]
}

// Observations lists what is worth sending of a batch: the counts of slices
// that end after since, but for the idle loop's.
func Observations(b *sample.Batch, since time.Time) []Observation {
	var list []Observation
	for _, s := range b.Slices {
		if s.Start+s.Width <= since.Unix() {
			continue
		}
		for _, c := range s.Counts {
			if !b.Tasks[c.Task].Idle {
				list = append(list, Observation{c, s.Start, s.Width})
			}
		}
	}
	return list
}

// Encoder turns the observations of one batch into requests.
type Encoder struct {
	Batch *sample.Batch
	// Lines names a frame, innermost inlined function first.
	Lines func(sample.Frame) []sample.Line
	// Attributes are added to each resource, and replace ours of the same key.
	Attributes map[string]string
	Version    string // of oprof
}

// Encode returns a request that stands alone, with a resource for each process.
func (e Encoder) Encode(observations []Observation) *Request {
	dict := newDictionary(e.Batch, e.Lines)
	request := &Request{Dictionary: dict.tables}
	for process, own := range groupBy(observations, e.process) {
		scope := &profilespb.ScopeProfiles{Scope: &commonpb.InstrumentationScope{Name: "oprof", Version: e.Version}}
		for id, struck := range groupBy(own, func(o Observation) sample.EventID { return o.Event }) {
			scope.Profiles = append(scope.Profiles, e.profiles(dict, e.Batch.Events[id], struck)...)
		}
		request.ResourceProfiles = append(request.ResourceProfiles, &profilespb.ResourceProfiles{
			Resource:      e.resource(process),
			ScopeProfiles: []*profilespb.ScopeProfiles{scope},
		})
	}
	return request
}

// groupBy yields the observations that share a key, in order of first appearance.
func groupBy[K comparable](list []Observation, key func(Observation) K) func(func(K, []Observation) bool) {
	var order []K
	groups := map[K][]Observation{}
	for _, o := range list {
		k := key(o)
		if groups[k] == nil {
			order = append(order, k)
		}
		groups[k] = append(groups[k], o)
	}
	return func(yield func(K, []Observation) bool) {
		for _, k := range order {
			if !yield(k, groups[k]) {
				return
			}
		}
	}
}

// process returns an observation's task without what tells threads apart.
func (e Encoder) process(o Observation) sample.Task {
	t := e.Batch.Tasks[o.Task]
	t.TID = 0
	if t.Exe != "" {
		t.Comm = ""
	}
	return t
}

func (e Encoder) resource(process sample.Task) *resourcepb.Resource {
	host := e.Batch.Host
	values := map[string]any{
		"host.name":               host.Name,
		"host.arch":               cmp.Or(map[string]string{"arm": "arm32", "386": "x86"}[host.Arch], host.Arch),
		"host.cpu.model.name":     host.CPUModel,
		"os.type":                 "linux",
		"os.version":              host.Kernel,
		"service.name":            "kernel",
		"process.executable.path": process.Exe,
		"process.linux.cgroup":    process.Cgroup,
		"container.id":            process.Container,
	}
	switch {
	case process.Exe != "":
		values["service.name"] = path.Base(process.Exe)
		values["process.executable.name"] = path.Base(process.Exe)
	case process.Comm == sample.OutsiderComm:
		values["service.name"] = process.Comm
	}
	if process.PID > 0 {
		values["process.pid"] = int64(process.PID)
	}
	for key, value := range e.Attributes {
		values[printable.Text(key)] = value
	}
	resource := &resourcepb.Resource{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if values[key] != "" {
			resource.Attributes = append(resource.Attributes, &commonpb.KeyValue{Key: key, Value: attribute{key, values[key]}.anyValue()})
		}
	}
	return resource
}

// profiles encodes one event of one process. Backends multiply samples by the
// period, which is right for a clock and for a fixed period. Where the kernel
// varied the period to hold a frequency, a second profile has the weights.
func (e Encoder) profiles(dict *dictionary, event sample.Event, list []Observation) []*profilespb.Profile {
	name := event.Name
	if event.Unit == sample.Nanoseconds {
		name = "cpu"
	}
	unit := cmp.Or(event.Unit, "count")
	start, end := list[0].Start, list[0].Start
	var samples, weight uint64
	for _, o := range list {
		start, end = min(start, o.Start), max(end, o.Start+o.Width)
		samples += o.Samples
		weight += o.Weight
	}
	build := func(sampleType *profilespb.ValueType, value func(Observation) uint64) *profilespb.Profile {
		id := make([]byte, 16)
		_, _ = rand.Read(id) // never fails
		return &profilespb.Profile{
			ProfileId:    id,
			SampleType:   sampleType,
			PeriodType:   dict.valueType(name, unit),
			Period:       int64(weight / max(samples, 1)),
			TimeUnixNano: nanoseconds(start),
			DurationNano: nanoseconds(end - start),
			Samples:      e.samples(dict, list, value),
		}
	}
	profiles := []*profilespb.Profile{build(dict.valueType("samples", "count"), func(o Observation) uint64 { return o.Samples })}
	if event.Unit != sample.Nanoseconds && event.Period == 0 {
		profiles = append(profiles, build(dict.valueType(name, unit), func(o Observation) uint64 { return o.Weight }))
	}
	return profiles
}

// samples gives each stack, thread and CPU one sample, with a value and a
// timestamp for each slice of time in which it was seen.
func (e Encoder) samples(dict *dictionary, list []Observation, value func(Observation) uint64) []*profilespb.Sample {
	type identity struct {
		stack, cpu int32
		task       sample.TaskID
	}
	var samples []*profilespb.Sample
	index := map[identity]int32{}
	for _, o := range list {
		id := identity{dict.stack(o.Stack), o.CPU, o.Task}
		i := intern(index, &samples, id, func() *profilespb.Sample {
			task := e.Batch.Tasks[o.Task]
			attributes := []int32{dict.attribute("thread.name", task.Comm)}
			if task.TID > 0 {
				attributes = append(attributes, dict.attribute("thread.id", int64(task.TID)))
			}
			if o.CPU != sample.Dropped {
				attributes = append(attributes, dict.attribute("cpu.logical_number", int64(o.CPU)))
			}
			return &profilespb.Sample{StackIndex: id.stack, AttributeIndices: attributes}
		})
		s := samples[i]
		s.Values = append(s.Values, int64(value(o)))
		s.TimestampsUnixNano = append(s.TimestampsUnixNano, nanoseconds(o.Start))
	}
	return samples
}

func nanoseconds(seconds int64) uint64 { return uint64(seconds) * uint64(time.Second) }
