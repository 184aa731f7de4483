package bpf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/unwind"
	"oprof/internal/elffile"
	"oprof/internal/testenv"
)

const (
	testDepth = 512
	copySize  = 32 << 10
	// testEvent is not 0, so that a ring's number that got lost shows.
	testEvent = 1
	// later is a time after every sighting.
	later = math.MaxUint64
)

// rig samples one workload with the program attached, as the collector would.
type rig struct {
	*testing.T
	*Unwinder
	pid      uint32
	stdin    io.Writer
	waits    chan struct{} // closed when the workload ends
	rings    map[int]*perf.Ring
	outputs  map[uint64]bool // by event ID
	maps     []Mapping
	compiled map[TableRef]*unwind.Table
}

// observation is one sample: the program's own, a copy, or both.
type observation struct {
	walked *Sample
	copied bool
	regs   unwind.Regs
	stack  []byte
	cgroup uint64
	kernel []uint64
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newRig runs a command up to its first "wait".
func newRig(t *testing.T, cfg Config, command ...string) *rig {
	t.Helper()
	return newRigWith(t, cfg, nil, command)
}

// load loads the program for the length of a test. Unless cfg has room for more
// than one CPU, the others are served as if they had come online later.
func load(t *testing.T, cfg Config) *Unwinder {
	t.Helper()
	testenv.NeedRoot(t)
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil || object == "" {
		testenv.Missing(t, "the BPF unwinder needs BTF and a 64-bit kernel")
	}
	cfg.Events, cfg.Depth, cfg.CopySize = testEvent+1, testDepth, copySize
	u, err := Load(cfg)
	if refusal, ok := errors.AsType[*ebpf.VerifierError](err); ok {
		t.Fatalf("%-12v", refusal)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { must(0, u.Close()) })
	return u
}

func newRigWith(t *testing.T, cfg Config, attr *syscall.SysProcAttr, command []string) *rig {
	t.Helper()
	u, cpus := load(t, cfg), must(perf.OnlineCPUs())

	// The shell holds the process until the events are open.
	cmd := exec.Command("/bin/sh", append([]string{"-c", `read -r line; exec "$@"`, "sh"}, command...)...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, attr
	r := &rig{T: t, Unwinder: u, stdin: must(cmd.StdinPipe()), waits: make(chan struct{}, 16), rings: map[int]*perf.Ring{}, outputs: map[uint64]bool{}}
	stdout := must(cmd.StdoutPipe())
	must(0, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	go func() {
		defer close(r.waits)
		for {
			if _, err := stdout.Read(make([]byte, 1)); err != nil {
				return
			}
			r.waits <- struct{}{}
		}
	}()
	r.pid = uint32(cmd.Process.Pid)
	for _, cpu := range cpus {
		r.open(cpu)
	}
	r.resume(func(observation) {})
	return r
}

var (
	copyLayout   = perf.Layout{Fields: perf.CommonFields | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_STACK_USER | unix.PERF_SAMPLE_CGROUP, RegsMask: unwind.Native.RegsMask}
	outputLayout = perf.Layout{Fields: perf.CommonFields | unix.PERF_SAMPLE_RAW}
)

const testPeriod = 1_000_000

func (r *rig) open(cpu int) {
	open := func(attr unix.PerfEventAttr, pid int) int {
		attr.Size, attr.Type, attr.Clockid = uint32(unsafe.Sizeof(attr)), unix.PERF_TYPE_SOFTWARE, unix.CLOCK_MONOTONIC
		attr.Bits |= unix.PerfBitSampleIDAll | unix.PerfBitUseClockID
		fd := must(unix.PerfEventOpen(&attr, pid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC))
		r.Cleanup(func() { must(0, unix.Close(fd)) })
		return fd
	}
	sampling := open(unix.PerfEventAttr{
		Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: testPeriod, Bits: unix.PerfBitInherit | unix.PerfBitExcludeCallchainUser,
		Sample_type: copyLayout.Fields, Sample_regs_user: unwind.Native.RegsMask, Sample_stack_user: copySize,
	}, int(r.pid))
	output := open(unix.PerfEventAttr{Config: unix.PERF_COUNT_SW_BPF_OUTPUT, Sample: 1, Sample_type: outputLayout.Fields}, -1)
	r.rings[cpu] = must(perf.Map(sampling, 8<<20))
	r.Cleanup(func() { must(0, r.rings[cpu].Close()) })
	must(0, unix.IoctlSetInt(output, unix.PERF_EVENT_IOC_SET_OUTPUT, sampling))
	r.outputs[must(eventID(output))] = true
	must(0, r.Attach(testEvent, cpu, sampling, output))
}

// resume lets the workload run to its next "wait" or its end, and visits its samples.
func (r *rig) resume(visit func(observation)) {
	must(io.WriteString(r.stdin, "\n"))
	held := map[int]*Sample{} // by CPU: a sample whose copy is still to come
	for waiting := false; !waiting; {
		select {
		case <-r.waits:
			waiting = true
		case <-time.After(10 * time.Millisecond):
		}
		for cpu, rb := range r.rings {
			held[cpu] = r.drain(cpu, rb, held[cpu], visit)
		}
	}
	for _, walked := range held {
		if walked != nil {
			visit(observation{walked: walked})
		}
	}
}

func (r *rig) drain(cpu int, rb *perf.Ring, held *Sample, visit func(observation)) *Sample {
	defer rb.Release()
	var scratch perf.Scratch
	for rb.Refresh(); !rb.Empty(); {
		var s perf.Sample
		switch record := rb.Next(&scratch); {
		case record.Type() != unix.PERF_RECORD_SAMPLE:
			held = nil // its copy may be what was lost
		case r.outputs[record.EventID()]:
			if held != nil {
				visit(observation{walked: held})
			}
			held = new(Sample)
			if !record.Sample(outputLayout, &s) || !Decode(bytes.Clone(s.Raw), held) {
				r.Fatalf("the program emitted a malformed record: %x", record)
			}
			if held.PrecedesCopy && len(held.Runtime.Frames) == 0 {
				held = nil
			}
		case record.Sample(copyLayout, &s):
			regs := unwind.Native.ParseRegs(s.ABI, s.Regs)
			regs.Chain = r.Chain(nil, testEvent, cpu, &regs)
			visit(observation{walked: held, copied: true, regs: regs, stack: s.Stack, cgroup: s.Cgroup, kernel: s.Kernel})
			held = nil
		}
	}
	return held
}

// publish gives the program the workload's mappings and their tables.
func (r *rig) publish(generation uint32, asOf uint64) {
	r.maps, r.compiled = nil, map[TableRef]*unwind.Table{}
	memory := must(os.Open(fmt.Sprintf("/proc/%d/mem", r.pid)))
	defer memory.Close()
	for _, m := range must(must(procfs.NewProc(int(r.pid))).ProcMaps()) {
		mapping := Mapping{Start: uint64(m.StartAddr), End: uint64(m.EndAddr), Offset: uint64(m.Offset), Kind: unwind.Anonymous}
		var content []byte
		switch {
		case !m.Perms.Execute || m.Pathname == "[vsyscall]":
			continue
		case m.Pathname == "[vdso]":
			content = make([]byte, mapping.End-mapping.Start)
			must(memory.ReadAt(content, int64(mapping.Start)))
		case m.Inode != 0:
			content = must(os.ReadFile(m.Pathname))
		}
		if content != nil {
			mapping.Kind = unwind.Untabled
			if table, err := unwind.Compile(must(elffile.New(bytes.NewReader(content), int64(len(content))))); err == nil {
				ref, ok := r.AddTable(table)
				if !ok {
					r.Fatalf("no room for the table of %s", m.Pathname)
				}
				mapping.Kind, mapping.Table, r.compiled[ref] = unwind.Tabled, ref, table
			}
		}
		r.maps = append(r.maps, mapping)
	}
	if !r.SetProcess(r.pid, generation, asOf, r.maps) {
		r.Fatal("no room for the process")
	}
	// A Go program's other threads run while it waits.
	for cpu, rb := range r.rings {
		r.drain(cpu, rb, nil, func(observation) {})
	}
}

// Code makes the rig an unwind.Space.
func (r *rig) Code(pc uint64) (*unwind.Table, uint64, unwind.CodeKind) {
	for _, m := range r.maps {
		if pc >= m.Start && pc < m.End {
			return r.compiled[m.Table], pc - m.Start + m.Offset, m.Kind
		}
	}
	return nil, 0, unwind.Unmapped
}
