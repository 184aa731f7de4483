package otlp

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	profilespb "go.opentelemetry.io/proto/otlp/profiles/v1development"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/internal/testenv/property"
	"oprof/test/backends"
)

var (
	clock  = sample.Event{Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: 100}
	cycles = sample.Event{Name: "ref-cycles:u", Unit: "count", Frequency: 100}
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
	name := rapid.SampledFrom([]string{"/bin/a", "/bin/b\xff\x1b", "/lib/c", "", strings.Repeat("/é", 1000)})
	for second := range rapid.Int64Range(1, 3).Draw(t, "seconds") {
		slice := sample.Slice{Start: 1000 + 8*second, Width: 1}
		for range rapid.IntRange(1, 12).Draw(t, "counts") {
			var frames []sample.Frame
			for _, offset := range rapid.SliceOfN(rapid.Uint64Range(0, 5), 0, 4).Draw(t, "stack") {
				kind := rapid.SampledFrom([]sample.Kind{sample.Native, sample.Kernel, sample.JIT, sample.Marker}).Draw(t, "kind")
				image := b.Image(sample.Image{Kind: kind, Path: "[" + name.Draw(t, "image") + "]"})
				frames = append(frames, sample.Frame{Kind: kind, Offset: offset, Image: image})
			}
			pid := rapid.Int32Range(1, 2).Draw(t, "pid")
			samples := rapid.Uint64Range(1, 9).Draw(t, "samples")
			task := sample.Task{PID: pid, TID: pid, Exe: name.Draw(t, "exe"), Comm: name.Draw(t, "comm")}
			task.Idle = rapid.IntRange(0, 9).Draw(t, "idle") == 0
			slice.Counts = append(slice.Counts, sample.Count{
				Samples: samples, Weight: 100 * samples, Stack: b.Stack(frames), Task: b.Task(task),
				Event: b.Event(rapid.SampledFrom([]sample.Event{clock, cycles, faults}).Draw(t, "event")),
				CPU:   rapid.Int32Range(-1, 1).Draw(t, "cpu"),
			})
		}
		b.Slices = append(b.Slices, slice)
	}
	return &b.Batch
}

// encode returns the requests for a batch as a backend reads them, and checks them by the backends' rules.
func encode(t rapid.TB, batch *sample.Batch, attributes map[string]string) (requests []*Request) {
	t.Helper()
	for _, chunk := range Chunks(batch, func(Observation) bool { return true }) {
		lines := func(id sample.StackID) []sample.Line { return testLines(batch.Stacks[id].Frame) }
		wire, err := proto.Marshal(Encoder{Batch: batch, Lines: lines, Attributes: attributes}.Encode(chunk))
		request := &Request{}
		if err := errors.Join(err, proto.Unmarshal(wire, request), backends.Check(request)); err != nil {
			t.Fatal(err)
		}
		requests = append(requests, request)
	}
	return requests
}

func short(text string) string { return fmt.Sprintf("%.20s", printable.Text(text)) }

func stored(batch *sample.Batch) map[string]int64 {
	periodTypes := map[sample.Event]string{clock: "cpu", cycles: "ref-cycles_u", faults: "page-faults"}
	sums := map[string]int64{}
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
			if stack == nil {
				stack = []string{"[unknown]:0"}
			}
			event := periodTypes[batch.Events[c.Event]]
			sums[fmt.Sprintln(s.Start, event, task.PID, short(task.Exe), short(task.Comm), stack)] += int64(c.Samples)
		}
	}
	return sums
}

func addReceived(sums map[string]int64, request *Request) {
	d := request.Dictionary
	for _, r := range request.ResourceProfiles {
		process := backends.Attributes(r)
		pid, exe := process["process.pid"], short(process["process.executable.path"])
		for _, p := range backends.Profiles(r) {
			if d.StringTable[p.SampleType.TypeStrindex] != "samples" {
				continue
			}
			event := d.StringTable[p.PeriodType.TypeStrindex]
			for _, s := range p.Samples {
				var stack []string
				for _, loc := range d.StackTable[s.StackIndex].LocationIndices {
					for _, line := range d.LocationTable[loc].Lines {
						function := d.StringTable[d.FunctionTable[line.FunctionIndex].NameStrindex]
						stack = append(stack, fmt.Sprint(function, ":", line.Line))
					}
				}
				comm := short(backends.Attribute(d, s.AttributeIndices, "thread.name").GetStringValue())
				sums[fmt.Sprintln(s.TimestampsUnixNano[0]/1e9, event, pid, exe, comm, stack)] += s.Values[0]
			}
		}
	}
}

func TestEncodeKeepsEverySample(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		batch := drawBatch(t)
		got := map[string]int64{}
		for _, request := range encode(t, batch, nil) {
			addReceived(got, request)
			d := request.Dictionary
			var functions []*profilespb.Function // each is entered twice
			for i := 0; i < len(d.FunctionTable); i += 2 {
				functions = append(functions, d.FunctionTable[i])
			}
			distinct(t, functions)
			distinct(t, d.MappingTable)
			distinct(t, d.LocationTable)
			distinct(t, d.AttributeTable)
			distinct(t, d.StackTable)
		}
		if diff := cmp.Diff(stored(batch), got); diff != "" {
			t.Fatal(diff)
		}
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
	count := sample.Count{Samples: 4, Weight: 4000, Task: b.Task(task), Stack: b.Push(0, frame), Event: b.Event(event)}
	b.Slices = []sample.Slice{{Start: 100, Width: 1, Counts: []sample.Count{count}}}
	return &b.Batch
}

func TestResource(t *testing.T) {
	task := sample.Task{PID: 7, TID: 8, Exe: "/bin/db", Cgroup: "/pod", Container: "c0ffee"}
	batch := oneSample(clock, task, sample.Frame{})
	batch.Host.MachineID = "0123"
	request := encode(t, batch, map[string]string{"host.name": "node-1", "team": "x"})[0]
	want := map[string]string{
		"host.id": "0123", "host.name": "node-1", "host.arch": "arm32", "os.type": "linux", "os.version": "6.1.0",
		"team": "x", "service.name": "db", "process.pid": "7", "process.executable.name": "db",
		"process.executable.path": "/bin/db", "process.linux.cgroup": "0::/pod", "container.id": "c0ffee",
	}
	if diff := cmp.Diff(want, backends.Attributes(request.ResourceProfiles[0])); diff != "" {
		t.Error(diff)
	}
}

func TestHostWithoutMachineIDIsKnownByItsName(t *testing.T) {
	id := func(name, boot string) string {
		batch := oneSample(clock, sample.Task{}, sample.Frame{})
		batch.Host.Name, batch.Host.BootID = name, boot
		return backends.Attributes(encode(t, batch, nil)[0].ResourceProfiles[0])["host.id"]
	}
	if id("a", "1") != id("a", "2") || id("a", "1") == id("b", "1") {
		t.Errorf("two boots of a have %s and %s, and b has %s", id("a", "1"), id("a", "2"), id("b", "1"))
	}
}

// values lists each profile's process, type, period and values.
func values(request *Request) (list []string) {
	for _, r := range request.ResourceProfiles {
		for _, p := range backends.Profiles(r) {
			text := fmt.Sprint(backends.Attributes(r)["process.pid"], " ", backends.Type(request.Dictionary, p), " ", p.Period)
			for _, s := range p.Samples {
				text += fmt.Sprint(" ", s.Values)
			}
			list = append(list, text)
		}
	}
	return list
}

func TestWeightsAreSentOnlyWhereThePeriodVaries(t *testing.T) {
	for event, want := range map[sample.Event][]string{
		clock:  {"1 samples:count:cpu:nanoseconds 1000 [4]"},
		faults: {"1 samples:count:page-faults:count 1000 [4]"},
		cycles: {"1 samples:count:ref-cycles_u:count 1000 [4]", "1 ref_cycles_u:count:ref-cycles_u:count 1000 [4000]"},
	} {
		request := encode(t, oneSample(event, sample.Task{PID: 1}, sample.Frame{}), nil)[0]
		if diff := cmp.Diff(want, values(request)); diff != "" {
			t.Error(diff)
		}
	}
}

// After a halt the period collapses, so the process that wakes the CPU gets a flood of light samples.
func TestSamplesAreWeightedAcrossProcesses(t *testing.T) {
	batch := oneSample(cycles, sample.Task{PID: 1}, sample.Frame{})
	batch.Tasks = append(batch.Tasks, sample.Task{PID: 2}, sample.Task{PID: 3})
	stack := batch.Slices[0].Counts[0].Stack
	batch.Slices[0].Counts = []sample.Count{
		{Samples: 10, Weight: 90_000, Task: 0, Stack: stack},
		{Samples: 85, Weight: 9_995, Task: 1, Stack: stack},
		{Samples: 5, Weight: 5, Task: 2, Stack: stack},
	}
	want := []string{
		"1 samples:count:ref-cycles_u:count 1000 [90]", "1 ref_cycles_u:count:ref-cycles_u:count 1000 [90000]",
		"2 samples:count:ref-cycles_u:count 1000 [10]", "2 ref_cycles_u:count:ref-cycles_u:count 1000 [9995]",
		"3 ref_cycles_u:count:ref-cycles_u:count 1000 [5]",
	}
	if diff := cmp.Diff(want, values(encode(t, batch, nil)[0])); diff != "" {
		t.Error(diff)
	}
}

func TestBusySecondIsDivided(t *testing.T) {
	batch := oneSample(clock, sample.Task{}, sample.Frame{})
	batch.Slices[0].Counts = slices.Repeat(batch.Slices[0].Counts, 17_000)
	got := map[string]int64{}
	for _, request := range encode(t, batch, nil) {
		addReceived(got, request)
	}
	if sums := slices.Collect(maps.Values(got)); !slices.Equal(sums, []int64{4 * 17_000}) {
		t.Errorf("got %v", got)
	}
}

func TestKernelAddressesStayOnTheMachine(t *testing.T) {
	batch := oneSample(clock, sample.Task{}, sample.Frame{Kind: sample.Kernel, Offset: 0xffffffff81234560})
	if address := encode(t, batch, nil)[0].Dictionary.LocationTable[1].Address; address != 0 {
		t.Errorf("the address %#x was sent", address)
	}
}
