// Package resolvetest runs a resolver, and any kind of code, against a machine in
// memory: with no privileges, no rings and no sleeps.
package resolvetest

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
	Text    = 0x400000
	Library = 0x800000
	Anon    = 0xc00000
)

// Rig runs a resolver against a machine in memory. As with rings, what happens
// on the machine reaches the resolver only at the next round.
type Rig struct {
	*machinetest.Machine
	t        *testing.T
	Resolver *resolve.Resolver
	Cache    machinetest.Cache
	Warnings *warnings.List

	records []timed
	jobs    []*machine.Job
	// Hanging holds the devices whose jobs are not run.
	Hanging map[uint64]bool
	last    uint64
	Ledger  sample.Ledger // of all batches so far
}

type timed struct {
	time   uint64
	record any
}

// Counts holds samples by their program, any cgroup, and frames, as in
// "app/job: lib.so<v1> app? [cut: depth limit]".
type Counts = map[string]uint64

// New returns a rig with the kernel, native and perfmap kinds, unless configure,
// which may be nil, changes that.
func New(t *testing.T, configure func(*machinetest.Machine, *resolve.Config)) *Rig {
	r := &Rig{
		Machine: machinetest.New(), t: t, Cache: machinetest.Cache{},
		Warnings: warnings.New(slog.New(slog.DiscardHandler)), Hanging: map[uint64]bool{},
	}
	cfg := resolve.Config{
		Machine: r.Machine, Cache: r.Cache, Warnings: r.Warnings,
		Kinds:     []func(*code.Env) code.Kind{kernel.New, native.New, perfmap.New},
		Unwinding: code.Unwinding{Depth: 512}, Events: []sample.Event{{Name: "cpu-clock"}}, CgroupIDs: true,
	}
	if configure != nil {
		configure(r.Machine, &cfg)
	}
	r.Resolver, r.last = resolve.New(cfg), r.Time
	return r
}

// Tell makes a record, a microsecond after whatever happened last.
func (r *Rig) Tell(rec any) {
	r.Sleep(time.Microsecond)
	r.records = append(r.records, timed{r.Time, rec})
}

// Install writes an ELF file whose code is a version's name.
func (r *Rig) Install(path, version string) *machinetest.File {
	r.Sleep(50 * time.Millisecond)
	defer r.Sleep(50 * time.Millisecond)
	return r.Write(path, machinetest.ELF("<"+version+">"))
}

// Exec starts a program that has been installed, with anonymous code as well.
func (r *Rig) Exec(pid int32, exe string) {
	mappings := []perf.Mmap{r.Mmap(pid, Text, exe), r.Mmap(pid, Anon, "//anon")}
	r.Start(pid, exe, mappings...)
	r.Tell(perf.Comm{PID: pid, TID: pid, Name: path.Base(exe), Exec: true})
	r.Tell(mappings[0])
	r.Tell(mappings[1])
}

// Run installs a program and starts it.
func (r *Rig) Run(pid int32, exe string) {
	r.Install(exe, "v1")
	r.Exec(pid, exe)
}

// Exit ends a process.
func (r *Rig) Exit(pid int32) {
	delete(r.Processes, pid)
	r.Tell(perf.Exit{PID: pid, TID: pid})
}

// Sample takes a sample in user code, innermost address first.
func (r *Rig) Sample(pid int32, user ...uint64) {
	r.Tell(&record.Sample{PID: pid, TID: pid, Weight: 1, User: user})
}

// LoseRecords has a gap take the place of the side-band records that f makes.
func (r *Rig) LoseRecords(f func()) {
	before := len(r.records)
	f()
	r.records = r.records[:before]
	r.Tell(record.Gap{Until: r.Time + 1000})
}

// Round runs the jobs that were asked for, and hands over the records made since the last.
func (r *Rig) Round() record.Activity {
	var answered, stuck []*machine.Job
	r.Sleep(time.Millisecond)
	for _, job := range append(r.jobs, r.Resolver.Jobs()...) {
		if r.Hanging[job.Lane.Device] {
			stuck = append(stuck, job)
		} else {
			job.Run()
			answered = append(answered, job)
		}
	}
	r.jobs = stuck
	r.Resolver.Apply(r.Time, &record.Clock{Since: r.last, Until: r.Time})
	for _, rec := range r.records {
		r.Resolver.Apply(rec.time, rec.record)
	}
	r.records, r.last = nil, r.Time
	for _, job := range answered {
		r.Resolver.Apply(r.Time, job)
	}
	return r.Resolver.EndRound()
}

// Pass lets time go by, with a round every 25 ms.
func (r *Rig) Pass(d time.Duration) {
	for end := r.Time + uint64(d); r.Time < end; r.Sleep(25 * time.Millisecond) {
		r.Round()
	}
}

// Settle runs enough rounds for all that does not hang.
func (r *Rig) Settle() {
	for range 8 {
		r.Round()
	}
}

// Flush returns a batch as the collector does, having checked that it balances.
func (r *Rig) Flush() *sample.Batch {
	r.Round()
	for asked := r.Time; !r.Resolver.Flushed(asked); {
		r.Pass(25 * time.Millisecond)
	}
	r.Settle()
	return r.TakeBatch()
}

// TakeBatch returns the batch as it is, having checked that it balances.
func (r *Rig) TakeBatch() *sample.Batch {
	b := r.Resolver.TakeBatch()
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
	r.Ledger.Add(&ledger)
	return b
}

// Expect flushes, and compares the batch with want.
func (r *Rig) Expect(want Counts) {
	r.t.Helper()
	b, got := r.Flush(), Counts{}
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
func (r *Rig) describe(b *sample.Batch, c sample.Count) string {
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
		words = append(words, path.Base(image.Path)+r.name(image, f.Offset, b.Names[f]))
	}
	return strings.Join(words, " ")
}

func (r *Rig) name(image sample.Image, offset uint64, stored sample.Name) string {
	kept := r.Cache[image.Key]
	switch {
	case len(stored.Lines) > 0:
		return fmt.Sprintf("<%s>", stored.Lines[0].Function)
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

// Fork starts a copy of a process.
func (r *Rig) Fork(parent, child int32) {
	r.Start(child, r.Processes[parent].Exe, r.Processes[parent].Mappings...)
	r.Tell(perf.Fork{PID: child, TID: child, ParentPID: parent, ParentTID: parent})
}
