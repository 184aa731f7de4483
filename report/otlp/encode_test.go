package otlp

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	profilespb "go.opentelemetry.io/proto/otlp/profiles/v1development"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/internal/testenv/property"
)

var (
	clock  = sample.Event{Name: "cpu-clock", Unit: sample.Nanoseconds, Frequency: 100}
	cycles = sample.Event{Name: "cycles", Unit: "count", Frequency: 100}
	faults = sample.Event{Name: "page-faults", Unit: "count", Period: 10}
)

// testLines gives odd offsets an inlined function.
func testLines(f sample.Frame) []sample.Line {
	lines := []sample.Line{{Function: fmt.Sprint("f", f.Offset/2), File: "a.c", Line: int32(f.Offset)}}
	if f.Offset%2 == 1 {
		return append([]sample.Line{{Function: "inlined"}}, lines...)
	}
	return lines
}

func drawBatch(t *rapid.T) *sample.Batch {
	b := sample.NewBuilder(sample.Host{Name: "host\xff", Arch: "arm"})
	name := rapid.SampledFrom([]string{"/bin/a", "/bin/b\xff\x1b", "/lib/c", ""})
	for second := range rapid.Int64Range(1, 3).Draw(t, "seconds") {
		slice := sample.Slice{Start: 1000 + second, Width: 1}
		for range rapid.IntRange(1, 12).Draw(t, "counts") {
			var frames []sample.Frame
			for _, offset := range rapid.SliceOfN(rapid.Uint64Range(0, 5), 1, 4).Draw(t, "stack") {
				kind := rapid.SampledFrom([]sample.Kind{sample.Native, sample.Kernel, sample.JIT, sample.Marker}).Draw(t, "kind")
				frames = append(frames, sample.Frame{Kind: kind, Offset: offset, Image: b.Image(sample.Image{Kind: kind, Path: "[" + name.Draw(t, "image") + "]"})})
			}
			pid := rapid.Int32Range(1, 2).Draw(t, "pid")
			slice.Counts = append(slice.Counts, sample.Count{
				Samples: rapid.Uint64Range(1, 9).Draw(t, "samples"), Weight: 100, Stack: b.Stack(frames),
				Task:  b.Task(sample.Task{PID: pid, TID: pid, Exe: name.Draw(t, "exe"), Comm: name.Draw(t, "comm"), Idle: rapid.IntRange(0, 9).Draw(t, "idle") == 0}),
				Event: b.Event(rapid.SampledFrom([]sample.Event{clock, cycles, faults}).Draw(t, "event")),
				CPU:   rapid.Int32Range(-1, 1).Draw(t, "cpu"),
			})
		}
		b.Slices = append(b.Slices, slice)
	}
	return &b.Batch
}

func resourceAttributes(r *profilespb.ResourceProfiles) map[string]string {
	values := map[string]string{}
	for _, kv := range r.GetResource().GetAttributes() {
		if values[kv.GetKey()] = kv.GetValue().GetStringValue(); values[kv.GetKey()] == "" {
			values[kv.GetKey()] = fmt.Sprint(kv.GetValue().GetIntValue())
		}
	}
	return values
}

func TestEncodeKeepsEverySample(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		batch := drawBatch(t)
		want := map[string]int64{}
		for _, s := range batch.Slices {
			for _, c := range s.Counts {
				task := batch.Tasks[c.Task]
				if task.Idle {
					continue
				}
				var stack []string
				for _, f := range batch.Frames(nil, c.Stack) {
					for _, line := range testLines(f) {
						stack = append(stack, fmt.Sprint(line.Function, ":", line.Line))
					}
				}
				event := strings.TrimSuffix(batch.Events[c.Event].Name, "-clock")
				want[fmt.Sprintln(s.Start, event, task.PID, printable.Text(task.Exe), printable.Text(task.Comm), stack)] += int64(c.Samples)
			}
		}

		wire, err := proto.Marshal(Encoder{Batch: batch, Lines: testLines}.Encode(Observations(batch, time.Time{})))
		if err != nil {
			t.Fatal(err)
		}
		var request Request
		if err := proto.Unmarshal(wire, &request); err != nil {
			t.Fatal(err)
		}
		d, got := request.GetDictionary(), map[string]int64{}
		for _, r := range request.GetResourceProfiles() {
			process := resourceAttributes(r)
			for _, p := range r.GetScopeProfiles()[0].GetProfiles() {
				if d.StringTable[p.SampleType.TypeStrindex] != "samples" {
					continue
				}
				for _, s := range p.Samples {
					var stack []string
					for _, loc := range d.StackTable[s.StackIndex].LocationIndices {
						for _, line := range d.LocationTable[loc].Lines {
							stack = append(stack, fmt.Sprint(d.StringTable[d.FunctionTable[line.FunctionIndex].NameStrindex], ":", line.Line))
						}
					}
					comm := d.AttributeTable[s.AttributeIndices[0]].Value.GetStringValue()
					for i, at := range s.TimestampsUnixNano {
						if at < p.TimeUnixNano || at >= p.TimeUnixNano+p.DurationNano {
							t.Fatalf("the timestamp %d is outside its profile", at)
						}
						got[fmt.Sprintln(at/1e9, d.StringTable[p.PeriodType.TypeStrindex], process["process.pid"], process["process.executable.path"], comm, stack)] += s.Values[i]
					}
				}
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
		distinct(t, d.MappingTable)
		distinct(t, d.LocationTable)
		distinct(t, d.FunctionTable)
		distinct(t, d.AttributeTable)
		distinct(t, d.StackTable)
	})
}

// distinct checks the protocol's rules for a table.
func distinct[M proto.Message](t *rapid.T, table []M) {
	if proto.Size(table[0]) != 0 {
		t.Fatalf("entry 0 is %v", table[0])
	}
	for i := range table {
		for j := range i {
			if proto.Equal(table[i], table[j]) {
				t.Fatalf("entries %d and %d are both %v", j, i, table[i])
			}
		}
	}
}

func oneSample(event sample.Event, task sample.Task, frame sample.Frame) *sample.Batch {
	b := sample.NewBuilder(sample.Host{Name: "db1", Arch: "arm", Kernel: "6.1.0"})
	frame.Image = b.Image(sample.Image{Kind: frame.Kind, Path: "/bin/db", BuildID: "abcd"})
	b.Slices = []sample.Slice{{Start: 100, Width: 1, Counts: []sample.Count{{Samples: 4, Weight: 4000, Task: b.Task(task), Stack: b.Push(0, frame), Event: b.Event(event)}}}}
	return &b.Batch
}

func TestResource(t *testing.T) {
	batch := oneSample(clock, sample.Task{PID: 7, TID: 8, Exe: "/bin/db", Cgroup: "/pod", Container: "c0ffee"}, sample.Frame{})
	request := Encoder{Batch: batch, Lines: testLines, Attributes: map[string]string{"host.name": "node-1", "team": "x"}}.Encode(Observations(batch, time.Time{}))
	want := map[string]string{
		"host.name": "node-1", "host.arch": "arm32", "os.type": "linux", "os.version": "6.1.0", "team": "x", "service.name": "db",
		"process.pid": "7", "process.executable.name": "db", "process.executable.path": "/bin/db", "process.linux.cgroup": "/pod", "container.id": "c0ffee",
	}
	if diff := cmp.Diff(want, resourceAttributes(request.ResourceProfiles[0])); diff != "" {
		t.Error(diff)
	}
}

func TestWeightsAreSentOnlyWhereThePeriodVaries(t *testing.T) {
	for event, want := range map[sample.Event]string{clock: "samples=4 ", faults: "samples=4 ", cycles: "samples=4 cycles=4000 "} {
		batch := oneSample(event, sample.Task{}, sample.Frame{})
		request, got := Encoder{Batch: batch, Lines: testLines}.Encode(Observations(batch, time.Time{})), ""
		for _, p := range request.ResourceProfiles[0].ScopeProfiles[0].Profiles {
			got += fmt.Sprintf("%s=%d ", request.Dictionary.StringTable[p.SampleType.TypeStrindex], p.Samples[0].Values[0])
			if p.Period != 1000 {
				t.Errorf("%s: the period is %d", event.Name, p.Period)
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", event.Name, got, want)
		}
	}
}

func TestKernelAddressesStayOnTheMachine(t *testing.T) {
	batch := oneSample(clock, sample.Task{}, sample.Frame{Kind: sample.Kernel, Offset: 0xffffffff81234560})
	request := Encoder{Batch: batch, Lines: testLines}.Encode(Observations(batch, time.Time{}))
	if address := request.Dictionary.LocationTable[1].Address; address != 0 {
		t.Errorf("the address %#x was sent", address)
	}
}
