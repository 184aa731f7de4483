package resolve_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"strings"
	"testing"
	"time"

	"oprof/collector/code"
	"oprof/collector/code/kernel"
	"oprof/collector/code/native"
	"oprof/collector/code/perfmap"
	"oprof/collector/machine"
	"oprof/collector/machine/machinetest"
	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/collector/resolve"
	"oprof/collector/warnings"
	"oprof/internal/jitmap"
	"oprof/internal/sample"
)

// Where the rig maps a program, a library and anonymous code.
const (
	text    = 0x400000
	library = 0x800000
	anon    = 0xc00000
)

// rig runs a resolver against a machine in memory. As with rings, what happens
// on the machine reaches the resolver only at the next round.
type rig struct {
	*machinetest.Machine
	t        *testing.T
	resolver *resolve.Resolver
	cache    machinetest.Cache
	warnings *warnings.List

	records []timed
	// jobs are run in the next round, unless their device hangs.
	jobs    []*machine.Job
	hanging map[uint64]bool
	last    uint64
	ledger  sample.Ledger // of all batches so far
}

type timed struct {
	time   uint64
	record any
}

// scenario is one row of a table test. want counts the samples by what describe says.
type scenario struct {
	name      string
	configure func(*machinetest.Machine, *resolve.Config)
	run       func(*rig)
	want      counts
}

type counts = map[string]uint64

func runScenarios(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			r := newRig(t, s.configure)
			s.run(r)
			r.expect(s.want)
		})
	}
}

func newRig(t *testing.T, configure func(*machinetest.Machine, *resolve.Config)) *rig {
	r := &rig{
		Machine: machinetest.New(), t: t, cache: machinetest.Cache{},
		warnings: warnings.New(slog.New(slog.DiscardHandler)), hanging: map[uint64]bool{},
	}
	cfg := resolve.Config{
		Machine: r.Machine, Cache: r.cache, Warnings: r.warnings,
		Kinds:     []func(*code.Env) code.Kind{kernel.New, native.New, perfmap.New},
		Unwinding: code.Unwinding{Depth: 512}, Events: []sample.Event{{Name: "cpu-clock"}}, CgroupIDs: true,
	}
	if configure != nil {
		configure(r.Machine, &cfg)
	}
	r.resolver, r.last = resolve.New(cfg), r.Time
	return r
}

// tell makes a record, a microsecond after whatever happened last.
func (r *rig) tell(rec any) {
	r.Sleep(time.Microsecond)
	r.records = append(r.records, timed{r.Time, rec})
}

// install writes an ELF file whose code is a version's name.
func (r *rig) install(path, version string) *machinetest.File {
	r.Sleep(50 * time.Millisecond)
	defer r.Sleep(50 * time.Millisecond)
	return r.Write(path, machinetest.ELF("<"+version+">"))
}

// exec starts a program that has been installed, with anonymous code as well.
func (r *rig) exec(pid int32, exe string) {
	mappings := []perf.Mmap{r.Mmap(pid, text, exe), r.Mmap(pid, anon, "//anon")}
	r.Start(pid, exe, mappings...)
	r.tell(perf.Comm{PID: pid, TID: pid, Name: path.Base(exe), Exec: true})
	r.tell(mappings[0])
	r.tell(mappings[1])
}

// run installs a program and starts it.
func (r *rig) run(pid int32, exe string) {
	r.install(exe, "v1")
	r.exec(pid, exe)
}

func (r *rig) exit(pid int32) {
	delete(r.Processes, pid)
	r.tell(perf.Exit{PID: pid, TID: pid})
}

func (r *rig) sample(pid int32, user ...uint64) {
	r.tell(&record.Sample{PID: pid, TID: pid, Weight: 1, User: user})
}

func (r *rig) round() record.Activity {
	var answered, stuck []*machine.Job
	r.Sleep(time.Millisecond)
	for _, job := range append(r.jobs, r.resolver.Jobs()...) {
		if r.hanging[job.Lane.Device] {
			stuck = append(stuck, job)
		} else {
			job.Run()
			answered = append(answered, job)
		}
	}
	r.jobs = stuck
	r.resolver.Apply(r.Time, &record.Clock{Since: r.last, Until: r.Time})
	for _, rec := range r.records {
		r.resolver.Apply(rec.time, rec.record)
	}
	r.records, r.last = nil, r.Time
	for _, job := range answered {
		r.resolver.Apply(r.Time, job)
	}
	return r.resolver.EndRound()
}

// pass lets time go by, with a round every 25 ms.
func (r *rig) pass(d time.Duration) {
	for end := r.Time + uint64(d); r.Time < end; r.Sleep(25 * time.Millisecond) {
		r.round()
	}
}

// settle runs enough rounds for all that does not hang.
func (r *rig) settle() {
	for range 8 {
		r.round()
	}
}

// flush returns a batch as the collector does, having checked that it balances.
func (r *rig) flush() *sample.Batch {
	r.round()
	for asked := r.Time; !r.resolver.Flushed(asked); {
		r.pass(25 * time.Millisecond)
	}
	r.settle()
	return r.cut()
}

func (r *rig) cut() *sample.Batch {
	b := r.resolver.Cut()
	var ledger sample.Ledger
	stored := uint64(0)
	for _, s := range b.Slices {
		ledger.Add(&s.Ledgers[0])
		for _, c := range s.Counts {
			stored += c.Samples
		}
	}
	if ledger.Taken != stored+ledger.Filtered+ledger.TotalLost() {
		r.t.Errorf("%d samples are stored, and the ledger is %+v", stored, ledger)
	}
	r.ledger.Add(&ledger)
	return b
}

func (r *rig) expect(want counts) {
	r.t.Helper()
	b, got := r.flush(), counts{}
	for _, s := range b.Slices {
		for _, c := range s.Counts {
			got[r.describe(b, c)] += c.Samples
		}
	}
	if !maps.Equal(got, want) {
		r.t.Errorf("got %v, want %v", got, want)
	}
}

// describe gives a count's program, any cgroup, and its frames, innermost first.
// Each frame has the name that the image cache would give it, or a question mark.
func (r *rig) describe(b *sample.Batch, c sample.Count) string {
	task := b.Tasks[c.Task]
	words := []string{path.Base(task.Exe) + task.Cgroup + ":"}
	if task.Exe == "" {
		words[0] = task.Comm + ":"
	}
	for _, f := range b.Frames(nil, c.Stack) {
		if f.Kind == sample.Marker {
			words = append(words, sample.Cut(f.Offset).Label())
			continue
		}
		image := b.Images[f.Image]
		words = append(words, path.Base(image.Path)+r.name(image, f.Offset))
	}
	return strings.Join(words, " ")
}

func (r *rig) name(image sample.Image, offset uint64) string {
	kept := r.cache[image.Key]
	switch {
	case kept == nil:
		return "?"
	case image.Kind == sample.Native:
		return string(kept[max(0, bytes.LastIndexByte(kept, '<')):])
	case image.Kind == sample.JIT:
		log, err := jitmap.Read(bytes.NewReader(kept))
		if err != nil {
			r.t.Fatal(err)
		}
		if symbol, ok := log.Lookup(offset); ok {
			return fmt.Sprintf("<%s>", symbol.Name)
		}
		return "?"
	}
	return ""
}

func (r *rig) fork(parent, child int32) {
	r.Start(child, r.Processes[parent].Exe, r.Processes[parent].Mappings...)
	r.tell(perf.Fork{PID: child, TID: child, ParentPID: parent, ParentTID: parent})
}
