// Package bpf loads the program that unwinds stacks in the kernel, and keeps
// it supplied with unwind tables and processes' mappings. The program's source
// is in the folder program; docs/internals/unwinding.md describes the method.
package bpf

//go:generate program/build.sh

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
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
	Events int // may be 0 with Waiting
	// OnlineCPUs is how many CPUs are sampled at first. Attach makes room for more.
	OnlineCPUs int
	Depth      int // user frames
	// TableBudget is the bytes of kernel memory for tables, all taken at once.
	// Zero gives 6 MiB and one more for each CPU, up to 64.
	TableBudget int
	// CopiesPerRing is how many stack copies may wait in one ring.
	CopiesPerRing int
	CopySize      int // bytes of stack in a copy
	// Force loads the program even on a kernel that it might freeze.
	Force bool
	// Waiting, unless nil, has a [Sweeper] loaded as well.
	Waiting *Target

	alwaysCopy bool // emit the ordinary sample after the program's own
	onRequest  bool // load that entry too
}

// Unwinder is the loaded program. Its methods are safe for concurrent use, and
// none but Attach and Close makes a bpf system call, during which the kernel
// would silently drop that CPU's samples.
type Unwinder struct {
	cfg          Config
	types        *btf.Cache // the kernel's, while the programs are first loaded
	sweeper      func() (*Sweeper, error)
	sweeperTaken bool

	mu      sync.Mutex
	shared  map[string]*ebpf.Map // by name
	views   [][]byte             // to unmap
	epoch   *uint64
	wakeups wakeups
	pythons *pythons
	v8s     *v8s
	ringStore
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
	cfg.OnlineCPUs = max(cfg.OnlineCPUs, 1)
	u := &Unwinder{cfg: cfg, types: btf.NewCache()}
	defer func() { u.types = nil }()
	u.byCPU = map[int][]ring{}
	if err := u.createShared(); err != nil {
		return nil, errors.Join(err, u.Close())
	}
	if cfg.Waiting != nil {
		u.startSweeper()
	}
	if cfg.Events > 0 {
		if err := u.addInstance(cfg.OnlineCPUs); err != nil {
			return nil, errors.Join(err, u.Close())
		}
	}
	if err := errors.Join(u.mapShared(), u.mapWakeups(), u.mapPythons(), u.mapV8s()); err != nil {
		return nil, errors.Join(err, u.Close())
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

// sharedSizes returns the number of elements in each map that all instances share.
func (cfg Config) sharedSizes() map[string]int {
	budget := cmp.Or(cfg.TableBudget, min(6+cfg.OnlineCPUs, 64)<<20)
	return map[string]int{
		"epoch":     1,
		"pythons":   1,
		"v8s":       1,
		"wakeups":   os.Getpagesize(),
		"sightings": min(2048+256*cfg.OnlineCPUs, 32<<10),
		"directory": buckets,
		"mappings":  min(8192+2048*cfg.OnlineCPUs, 256<<10),
		"tables":    max(min(budget, maxTableBudget)/cellSize, 1),
	}
}

func (u *Unwinder) createShared() error {
	spec, err := specify(object, u.cfg, 1)
	if err != nil {
		return err
	}
	u.shared = map[string]*ebpf.Map{}
	for name := range u.cfg.sharedSizes() {
		m, err := ebpf.NewMap(spec.Maps[name])
		if err != nil {
			return explain(err)
		}
		u.shared[name] = m
	}
	return nil
}

// specify describes an instance of a program for a number of CPUs.
func specify(object string, cfg Config, cpus int) (*ebpf.CollectionSpec, error) {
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
		"events":          uint32(cfg.Events),
		"pid_namespace":   uint32(namespace.Ino),
		"copies_per_ring": uint64(cfg.CopiesPerRing),
		"copy_size":       uint64(cfg.CopySize),
		"address_mask":    unwind.Native.AddressMask,
		"always_copy":     cfg.alwaysCopy,
	} {
		if err := spec.Variables[name].Set(value); err != nil {
			return nil, err
		}
	}
	sizes := cfg.sharedSizes()
	sizes["states"] = cpus
	sizes["rings"] = cpus * cfg.Events
	sizes["chains"] = cpus * cfg.Events * chainsPerRing
	for name, entries := range sizes {
		spec.Maps[name].MaxEntries = uint32(entries)
	}
	if !cfg.onRequest {
		delete(spec.Programs, "on_request")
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

// Close detaches the program and frees its memory.
func (u *Unwinder) Close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	var errs []error
	if u.sweeper != nil && !u.sweeperTaken {
		if sweeper, err := u.sweeper(); err == nil {
			sweeper.Close()
		}
		u.sweeperTaken = true
	}
	for _, m := range u.shared {
		errs = append(errs, m.Close())
	}
	for _, rings := range u.byCPU {
		for i := range rings {
			errs = append(errs, rings[i].detach())
		}
	}
	for _, view := range u.views {
		errs = append(errs, unix.Munmap(view))
	}
	for _, instance := range u.instances {
		instance.Close()
	}
	u.v8s = nil
	u.views, u.epoch, u.pythons, u.wakeups = nil, nil, nil, wakeups{}
	u.ringStore, u.tableStore, u.processStore = ringStore{}, tableStore{}, processStore{}
	return errors.Join(errs...)
}
