// Package bpf loads the program that unwinds stacks in the kernel, and keeps
// it supplied with unwind tables and processes' mappings. The program's source
// is in the folder program; docs/unwinding.md describes the method.
package bpf

//go:generate program/build.sh

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"

	"oprof/collector/unwind"
)

// MaxDepth is the most user frames that the program records.
const MaxDepth = 2048

// maxTableBudget is the largest Config.TableBudget that is honoured.
const maxTableBudget = 1 << 30

// Config sizes an Unwinder.
type Config struct {
	Events int
	CPUs   int // one more than the highest possible CPU number
	Depth  int // user frames
	// TableBudget is the bytes of kernel memory for tables, all taken at once.
	// Zero gives 6 MiB and one more for each CPU, up to 64.
	TableBudget int
	// CopiesPerRing is how many stack copies may wait in one ring.
	CopiesPerRing int
	// Force loads the program even on a kernel that it might freeze.
	Force bool

	alwaysCopy bool // emit the ordinary sample after the program's own
}

// Unwinder is the loaded program. Its methods are safe for concurrent use, and
// none but Attach and Close makes a bpf system call, during which the kernel
// would silently drop that CPU's samples.
type Unwinder struct {
	cpus    int
	objects *ebpf.Collection

	mu       sync.Mutex
	attached []attachments // by ring
	views    [][]byte      // to unmap
	counters []uint64
	budgets  []budget // by ring
	chainStore
	tableStore
	processStore
}

// Load loads the program. The error says briefly why this machine cannot run it.
func Load(cfg Config) (*Unwinder, error) {
	if object == "" {
		return nil, fmt.Errorf("there is no BPF unwinder for %s", runtime.GOARCH)
	}
	if cfg.Depth > MaxDepth {
		return nil, fmt.Errorf("the BPF unwinder records at most %d frames", MaxDepth)
	}
	version, err := features.LinuxVersionCode()
	if err != nil {
		return nil, fmt.Errorf("cannot tell the kernel's version: %w", err)
	}
	if err := checkKernel(version, cfg.Force); err != nil {
		return nil, err
	}
	if cfg.TableBudget == 0 {
		cfg.TableBudget = min(6+cfg.CPUs, 64) << 20
	}
	spec, err := specify(cfg)
	if err != nil {
		return nil, err
	}
	rings := cfg.Events * cfg.CPUs
	outputs, err := createOutputs(spec, rings)
	if err != nil {
		return nil, explain(err)
	}
	objects, err := ebpf.NewCollection(spec)
	if err != nil {
		return nil, errors.Join(explain(err), outputs.Close())
	}
	objects.Maps["outputs"] = outputs
	u := &Unwinder{cpus: cfg.CPUs, objects: objects, attached: make([]attachments, rings), budgets: make([]budget, rings)}
	u.chainsRead = make([]uint64, rings)
	if err := u.mapShared(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot map the BPF unwinder's memory: %w", err), u.Close())
	}
	return u, nil
}

// checkKernel refuses kernels that lack bpf_loop, and those on which reading
// user memory from an interrupt can deadlock on vmap_area_lock.
func checkKernel(version uint32, force bool) error {
	code := func(major, minor, patch uint32) uint32 { return major<<16 | minor<<8 | patch }
	name := fmt.Sprintf("Linux %d.%d.%d", version>>16, version>>8&0xff, version&0xff)
	switch {
	case force: // vendors carry both the helper and the fix back
	case version < code(5, 17, 0):
		return fmt.Errorf("the BPF unwinder needs Linux 5.17, and this is %s", name)
	case version >= code(5, 19, 0) && version < code(6, 1, 36), version >= code(6, 2, 0) && version < code(6, 3, 10):
		return fmt.Errorf("%s can freeze when BPF reads user memory (fixed in 6.1.36, 6.3.10 and 6.4)", name)
	}
	return nil
}

func specify(cfg Config) (*ebpf.CollectionSpec, error) {
	spec, err := ebpf.LoadCollectionSpecFromReader(strings.NewReader(object))
	if err != nil {
		return nil, err
	}
	var namespace unix.Stat_t
	// A kernel without PID namespaces has no such file, and only the first one.
	const firstPIDNamespace = 0xeffffffc
	namespace.Ino = firstPIDNamespace
	if err := unix.Stat("/proc/self/ns/pid", &namespace); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot tell the PID namespace: %w", err)
	}
	for name, value := range map[string]any{
		"depth":           uint32(cfg.Depth),
		"pid_namespace":   uint32(namespace.Ino),
		"copies_per_ring": uint64(cfg.CopiesPerRing),
		"address_mask":    unwind.AddressMask(),
		"always_copy":     cfg.alwaysCopy,
	} {
		if err := spec.Variables[name].Set(value); err != nil {
			return nil, err
		}
	}
	for name, entries := range map[string]int{
		"states":    cfg.CPUs,
		"sightings": min(2048+256*cfg.CPUs, 32<<10),
		"counters":  firstRing + cfg.Events*cfg.CPUs*ringWords,
		"chains":    cfg.Events * cfg.CPUs * chainsPerRing,
		"directory": buckets,
		"mappings":  min(8192+2048*cfg.CPUs, 256<<10),
		"tables":    max(min(cfg.TableBudget, maxTableBudget)/cellSize, 1),
	} {
		spec.Maps[name].MaxEntries = uint32(entries)
	}
	return spec, nil
}

// explain shortens a failure to load to its cause.
func explain(err error) error {
	var refusal *ebpf.VerifierError
	if errors.As(err, &refusal) && len(refusal.Log) > 0 {
		return fmt.Errorf("the kernel's verifier refused the BPF unwinder: %w", refusal)
	}
	if errors.Is(err, fs.ErrPermission) {
		return errors.New("loading BPF is not permitted (it needs root, or CAP_BPF and CAP_PERFMON)")
	}
	if _, statErr := os.Stat("/sys/kernel/btf/vmlinux"); statErr != nil {
		return errors.New("the kernel has no BTF (/sys/kernel/btf/vmlinux, from CONFIG_DEBUG_INFO_BTF)")
	}
	return fmt.Errorf("cannot load the BPF unwinder: %w", err)
}

// attachments holds the links of the sampling events that share an output event.
type attachments struct {
	output uint64 // the event's ID
	links  []int
}

func (a *attachments) close() (err error) {
	for _, fd := range a.links {
		err = errors.Join(err, unix.Close(fd))
	}
	*a = attachments{}
	return err
}

// Attach runs the program on a sampling event. outputFD is a
// PERF_COUNT_SW_BPF_OUTPUT event for all of the same CPU, even if the sampling
// event follows tasks. The events live on, even if their descriptors are closed,
// until Close, or until that event and CPU are given another output event.
// The kernel refuses tracepoints, and precise events without whole call chains.
func (u *Unwinder) Attach(event, cpu, samplingFD, outputFD int) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	ring := event*u.cpus + cpu
	output, err := eventID(outputFD)
	if err != nil {
		return err
	}
	a := &u.attached[ring]
	if a.output != output {
		if err := errors.Join(a.close(), u.objects.Maps["outputs"].Put(uint32(ring), uint32(outputFD))); err != nil {
			return fmt.Errorf("cannot give the BPF unwinder its ring: %w", err)
		}
		a.output = output
		u.resetBudget(ring)
	}
	link, err := attach(u.objects.Programs["on_sample"], samplingFD, uint64(ring)+1)
	if err != nil {
		return fmt.Errorf("the event does not take the BPF unwinder: %w", err)
	}
	a.links = append(a.links, link)
	return nil
}

// Close detaches the program and frees its memory.
func (u *Unwinder) Close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	var errs []error
	for i := range u.attached {
		errs = append(errs, u.attached[i].close())
	}
	for _, view := range u.views {
		errs = append(errs, unix.Munmap(view))
	}
	u.objects.Close()
	u.attached, u.views, u.counters, u.budgets = nil, nil, nil, nil
	u.chainStore, u.tableStore, u.processStore = chainStore{}, tableStore{}, processStore{}
	return errors.Join(errs...)
}
