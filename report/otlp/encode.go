// Package otlp speaks the OpenTelemetry protocol for profiles: it encodes
// samples, reads the standard exporter settings, and sends requests over HTTP
// or gRPC. docs/internals/push.md gives the encoding and the backends' rules.
package otlp

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	profilespb "go.opentelemetry.io/proto/otlp/profiles/v1development"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/internal/version"
	"oprof/report/query"
)

// Request is one export of profiles.
type Request = collectorpb.ExportProfilesServiceRequest

// Encoder turns the chunks of one batch into requests.
type Encoder struct {
	Batch *sample.Batch
	// Lines names a stack's innermost frame, innermost inlined function first.
	// The result is never empty.
	Lines func(sample.StackID) []sample.Line
	// Attributes are added to each resource, and replace ours of the same key.
	Attributes map[string]string
}

// Encode returns a request that stands alone, with a resource for each process.
// There is none for a process whose weight rounds to no sample.
func (e Encoder) Encode(c Chunk) *Request {
	dict := newDictionary(e.Batch, e.Lines)
	request := &Request{Dictionary: dict.tables}
	for process, list := range groupBy(c.Observations, e.process) {
		profiles := e.profiles(dict, Chunk{c.Event, c.Period, list})
		if len(profiles) == 0 {
			continue
		}
		request.ResourceProfiles = append(request.ResourceProfiles, &profilespb.ResourceProfiles{
			Resource: e.resource(process, c.Event),
			ScopeProfiles: []*profilespb.ScopeProfiles{{
				Scope:    &commonpb.InstrumentationScope{Name: "oprof", Version: version.Number},
				Profiles: profiles,
			}},
		})
	}
	return request
}

// process returns an observation's task without what tells threads apart.
func (e Encoder) process(o Observation) sample.Task {
	t := e.Batch.Tasks[o.Task]
	t.TID, t.Wait = 0, sample.Wait{}
	if t.Exe != "" {
		t.Comm = ""
	}
	return t
}

// semconvArch spells the architectures that the semantic conventions name otherwise than Go.
var semconvArch = map[string]string{"arm": "arm32", "386": "x86"}

// resource describes a process. All that it says of the host comes from the
// store: push may run in a container, or on another machine.
func (e Encoder) resource(process sample.Task, event *sample.Event) *resourcepb.Resource {
	host := e.Batch.Host
	// Elastic tells hosts apart by ID alone, so a host without one gets a hash of its name.
	nameHash := sha256.Sum256([]byte(cmp.Or(e.Attributes["host.name"], host.Name)))
	values := map[string]any{
		"host.id":                 cmp.Or(host.MachineID, fmt.Sprintf("%.16x", nameHash)),
		"host.name":               host.Name,
		"host.arch":               cmp.Or(semconvArch[host.Arch], host.Arch),
		"host.cpu.model.name":     host.CPUModel,
		"os.type":                 "linux",
		"os.version":              host.Kernel,
		"service.name":            "kernel",
		"process.executable.path": process.Exe,
		"container.id":            process.Container,
	}
	switch {
	case process.Exe != "":
		values["service.name"] = path.Base(process.Exe)
		values["process.executable.name"] = path.Base(process.Exe)
	case process.Comm == sample.OutsiderComm, process.Comm == sample.InterruptsComm:
		values["service.name"] = process.Comm
	}
	if process.PID > 0 {
		values["process.pid"] = int64(process.PID)
	}
	if process.Cgroup != "" {
		values["process.linux.cgroup"] = "0::" + process.Cgroup // as a line of /proc/PID/cgroup
	}
	if event.KernelDenied {
		values["oprof.kernel"] = "excluded" // backends show a resource's strings as labels, and drop comments
	}
	for key, value := range e.Attributes {
		values[printable.Text(key)] = value
	}
	resource := &resourcepb.Resource{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if values[key] != "" {
			resource.Attributes = append(resource.Attributes, &commonpb.KeyValue{Key: key, Value: anyValue(values[key])})
		}
	}
	return resource
}

// profiles encodes a chunk of one process.
func (e Encoder) profiles(dict *dictionary, c Chunk) []*profilespb.Profile {
	// Pyroscope joins the types with colons, and refuses a hyphen in a sample type.
	name := strings.ReplaceAll(c.Event.Name, ":", "_")
	if c.Event.Measure == sample.CPUTime {
		name = "cpu"
	}
	unit := cmp.Or(c.Event.Unit, "count")
	var attributes []int32
	if c.Event.KernelDenied {
		attributes = append(attributes, dict.attribute("pprof.profile.comment", comment(query.KernelDeniedNote(c.Event))))
	}
	start, end := c.Span()

	var profiles []*profilespb.Profile
	add := func(sampleType, sampleUnit string, value func(Observation) uint64) {
		samples := e.samples(dict, c.Observations, value)
		if len(samples) == 0 {
			return
		}
		id := make([]byte, 16)
		_, _ = rand.Read(id) // never fails
		profiles = append(profiles, &profilespb.Profile{
			ProfileId:        id,
			SampleType:       dict.valueType(sampleType, sampleUnit),
			PeriodType:       dict.valueType(name, unit),
			Period:           int64(c.Period),
			TimeUnixNano:     nanoseconds(start),
			DurationNano:     nanoseconds(end - start),
			AttributeIndices: attributes,
			Samples:          samples,
		})
	}
	if c.Event.Measure == sample.WaitTime {
		add("off_cpu", unit, func(o Observation) uint64 { return o.Weight }) // as OpenTelemetry's profiler names it
		return profiles
	}
	add("samples", "count", func(o Observation) uint64 { return o.Weighted })
	// Backends multiply samples by the period only for CPU time, so a period that varies needs the weights too.
	if c.Event.Measure != sample.CPUTime && c.Event.Period == 0 {
		add(strings.ReplaceAll(name, "-", "_"), unit, func(o Observation) uint64 { return o.Weight })
	}
	return profiles
}

// samples gives each observation one value and one timestamp: Pyroscope refuses
// more values than one, and Elastic ignores a value without a timestamp.
func (e Encoder) samples(dict *dictionary, list []Observation, value func(Observation) uint64) []*profilespb.Sample {
	var samples []*profilespb.Sample
	for _, o := range list {
		if value(o) == 0 {
			continue
		}
		task := e.Batch.Tasks[o.Task]
		attributes := []int32{dict.attribute("thread.name", task.Comm)}
		if task.TID > 0 {
			attributes = append(attributes, dict.attribute("thread.id", int64(task.TID)))
		}
		if task.Waits() {
			attributes = append(attributes, dict.attribute("wait", task.Wait.Kind.String()))
		}
		if o.CPU != sample.Dropped {
			attributes = append(attributes, dict.attribute("cpu.logical_number", int64(o.CPU)))
		}
		samples = append(samples, &profilespb.Sample{
			StackIndex:         dict.stack(o.Stack),
			AttributeIndices:   attributes,
			Values:             []int64{int64(value(o))},
			TimestampsUnixNano: []uint64{nanoseconds(o.Start)},
		})
	}
	return samples
}

func nanoseconds(seconds int64) uint64 { return uint64(seconds) * uint64(time.Second) }
