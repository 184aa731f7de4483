// Package hotspot is the kind of code that the HotSpot JVM interprets and compiles.
//
// The BPF program walks the code cache's frames during the sample, and gives each
// an identity; see bpf/program/hotspot.h. This package tells it how a process's JVM
// is laid out, and reads from that process what each identity stands for.
package hotspot

import (
	"errors"
	"path"
	"runtime"
	"time"

	"oprof/collector/bpf"
	"oprof/collector/code"
	"oprof/collector/files"
	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

// Kind implements [code.Kind] and [files.Reader].
type Kind struct {
	code.Base
	env *code.Env
	// libraries holds every file that has been looked at, with nil for those that are no JVM.
	libraries map[*files.Content]*library
	processes map[*process.Process]*jvm
	// otherCode is for the anonymous code that is no JVM's.
	otherCode func(*process.Thread, *process.Mapping) unwind.CodeKind
	wanting   map[*jvm]bool // those with keys to be read
	busyUntil uint64
}

// jvm is what is known of a process with anonymous code, which may run a JVM.
type jvm struct {
	pid int32
	// library is the mapping that may be its JVM, as of this version of its address space.
	library *process.Mapping
	space   uint64

	request machine.Request
	since   uint64 // when it was first found to be starting
	attachment
	table bpf.TableRef
	names
}

// attachment is the outcome of reading a JVM's tables.
type attachment struct {
	settled       bool
	memory        machine.Memory // open while there is a layout
	layout        *layout
	framePointers bool
	err           error
}

// New returns the kind.
func New(env *code.Env) code.Kind {
	k := &Kind{
		env: env, otherCode: env.Anonymous,
		libraries: map[*files.Content]*library{}, processes: map[*process.Process]*jvm{}, wanting: map[*jvm]bool{},
	}
	if env.TableBudget > 0 {
		env.Files.Register(k)
		env.Anonymous, env.CodeCache = k.anonymousCode, k.codeCache
	}
	return k
}

// Wants implements [files.Reader].
func (k *Kind) Wants(c *files.Content) bool {
	_, examined := k.libraries[c]
	return !examined
}

// Read implements [files.Reader].
func (k *Kind) Read(c *files.Content, f *files.Opened) func() {
	found := recognize(f.File)
	return func() {
		k.libraries[c] = found
		if found != nil {
			for _, vm := range k.processes {
				vm.space = 0
			}
		}
	}
}

// Forget implements [files.Reader].
func (k *Kind) Forget(c *files.Content) { delete(k.libraries, c) }

// findLibrary goes by what is known of the files. A thread that runs only Java never
// has libjvm sampled, so the usual name is reason enough to look at one.
func (k *Kind) findLibrary(p *process.Process) *process.Mapping {
	for _, m := range p.Space.Mappings {
		if m.Backing == process.FileBacked &&
			(path.Base(m.Path()) == "libjvm.so" || k.libraries[k.env.Files.Peek(&m, k.env.Queue.Now()).Content] != nil) {
			return &m
		}
	}
	return nil
}

// attach returns nil for a process without a JVM, and otherwise sees to it that its tables are read.
func (k *Kind) attach(thread *process.Thread) *jvm {
	p, now := thread.Process, k.env.Queue.Now()
	vm := k.processes[p]
	if vm == nil {
		vm = &jvm{pid: p.PID}
		k.processes[p] = vm
	}
	if vm.library == nil && vm.space != p.Space.Version {
		vm.library, vm.space = k.findLibrary(p), p.Space.Version
	}
	if vm.library == nil {
		return nil
	}
	if vm.settled || vm.request.InFlight() {
		return vm
	}
	view := k.env.Files.At(thread, vm.library, now)
	lib := k.libraries[view.Content]
	switch {
	case lib != nil:
		k.askForLayout(vm, thread, lib)
	case !view.Pending && (view.Content == nil || !k.env.Files.Reading(view.Content)):
		vm.settled = true // perhaps another JVM, of whose frames nothing is known
	}
	return vm
}

func (k *Kind) askForLayout(vm *jvm, thread *process.Thread, lib *library) {
	host, p, tid, base := k.env.Machine, thread.Process, thread.TID, vm.library.Start-vm.library.Offset
	pid := p.PID
	read := func() (a attachment) {
		a.memory, a.err = host.Memory(pid, tid)
		if a.err != nil {
			return attachment{}
		}
		m := newMemory(a.memory)
		a.layout, a.framePointers, a.err = readLayout(m, readStructs(m, lib, base), architectures[runtime.GOARCH])
		if a.layout == nil {
			_ = a.memory.Close() // it was only read
			a.memory = nil
		}
		return a
	}
	machine.Ask(k.env.Queue, &vm.request, machine.Lane{PID: pid}, read, func(a attachment) {
		now := k.env.Queue.Now()
		if vm.since == 0 {
			vm.since = now
		}
		// Tables that were read as the JVM made them, or as it exited, make no sense once.
		retry := a.err != nil && !errors.Is(a.err, errUnreadable) && (vm.err == nil || errors.Is(vm.err, errStarting))
		vm.attachment = a
		vm.settled = !errors.Is(a.err, errStarting) && !retry || now-vm.since > uint64(time.Minute)
		if k.processes[p] != vm {
			k.release(vm)
		} else if vm.settled && a.err != nil && !errors.Is(a.err, errUnreadable) {
			k.env.Warnings.Add("the Java methods of %s are not shown: %v", vm.library.Path(), a.err)
		}
	})
}

// anonymousCode says how to unwind through an anonymous mapping without the JVM's tables.
func (k *Kind) anonymousCode(thread *process.Thread, m *process.Mapping) unwind.CodeKind {
	vm := k.attach(thread)
	switch {
	case vm == nil || vm.layout != nil && m.Start-vm.layout.Start >= vm.layout.Size:
		return k.otherCode(thread, m)
	case !vm.settled:
		return unwind.Pending
	case vm.framePointers:
		return unwind.Framed
	case vm.err == nil && vm.layout == nil, errors.Is(vm.err, errUnreadable):
		return unwind.Untabled // it may keep frame pointers
	}
	return unwind.HotSpot
}

func (k *Kind) codeCache(p *process.Process) (bpf.Mapping, bool) {
	vm := k.processes[p]
	if vm == nil || vm.layout == nil || k.env.BPF == nil {
		return bpf.Mapping{}, false
	}
	l := vm.layout
	if vm.table == 0 {
		vm.table, _ = k.env.BPF.AddJVM(l.JVM, l.spans) // without room, it is tried again next time
	}
	if vm.table == 0 {
		return bpf.Mapping{}, false
	}
	return bpf.Mapping{Start: l.Start, End: l.Start + l.Size, Table: vm.table, Kind: unwind.HotSpot, Witness: l.witness}, true
}

// Prepare implements [code.Preparer].
func (k *Kind) Prepare(p *process.Process) bool {
	if k.env.BPF == nil || k.env.TableBudget == 0 || k.findLibrary(p) == nil {
		return true
	}
	vm := k.attach(p.Thread(p.PID))
	return vm == nil || vm.settled || errors.Is(vm.err, errStarting)
}

// Resolve implements [code.Kind].
func (k *Kind) Resolve(s *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	if f.Language != sample.Java {
		return code.Declined
	}
	vm := k.processes[s.Thread.Process]
	if vm == nil || vm.layout == nil {
		addSite(out, site{}, 0)
		return code.Volatile
	}
	key := vm.layout.keyOf(f.ID, uint32(f.Instruction))
	if key.form() == formStub && key.id == stubCall {
		return code.Resolved
	}
	found, ok := vm.lookup(key)
	if !ok && !s.Overdue {
		vm.want(key)
		k.wanting[vm] = true
		return code.Wait
	}
	addSite(out, found, f.Instruction&0xffff)
	return code.Resolved
}

// EndRound implements [code.Kind]. A name must be read while its code is there, so
// rounds come more often while much of the code is new.
func (k *Kind) EndRound() (polling bool) {
	const many, busyFor = 4, uint64(time.Second)
	now := k.env.Queue.Now()
	for vm := range k.wanting {
		if len(vm.wanted) >= many {
			k.busyUntil = now + busyFor
		}
		k.askForSites(vm)
	}
	clear(k.wanting)
	return now < k.busyUntil
}

// Detach implements [code.Kind].
func (k *Kind) Detach(p *process.Process) {
	if vm := k.processes[p]; vm != nil {
		delete(k.processes, p)
		delete(k.wanting, vm)
		k.release(vm)
	}
}

func (k *Kind) release(vm *jvm) {
	if vm.table != 0 {
		k.env.BPF.RemoveTable(vm.table)
	}
	if vm.memory != nil {
		_ = vm.memory.Close() // it was only read
	}
	vm.table, vm.memory, vm.layout = 0, nil, nil
}

// Close implements [code.Kind].
func (k *Kind) Close() {
	for _, vm := range k.processes {
		vm.table = 0 // it goes with the program
		k.release(vm)
	}
}
