// Package pmu describes a machine's performance monitoring units as /sys and
// /proc show them, and tries them out.
package pmu

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
)

const devices = "sys/bus/event_source/devices"

// Machine reads /sys and /proc when first asked, and remembers the answers. A
// file that cannot be read counts as a feature that is not there.
type Machine struct {
	Kernel
	root fs.FS
	pmus func() []*PMU
	cpus func() []CPU
}

// Kernel is what a machine offers beyond its files.
type Kernel struct {
	Open func(attr *unix.PerfEventAttr, pid, cpu, group int) (fd int, err error)
	Log  func() string // the kernel's messages, if they may be read
}

// Host returns the machine that the program runs on.
func Host() *Machine { return New(os.DirFS("/"), Kernel{Open: perf.Open, Log: kernelLog}) }

// New returns the machine whose /sys and /proc are under root.
func New(root fs.FS, kernel Kernel) *Machine {
	m := &Machine{Kernel: kernel, root: root}
	m.pmus = sync.OnceValue(m.readPMUs)
	m.cpus = sync.OnceValue(func() []CPU { return parseCPUInfo(m.read("proc/cpuinfo")) })
	return m
}

func kernelLog() string {
	size, err := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil)
	if err != nil {
		return ""
	}
	buf := make([]byte, size)
	n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, buf)
	if err != nil {
		return ""
	}
	return string(buf[:n])
}

func (m *Machine) read(elem ...string) string {
	text, _ := fs.ReadFile(m.root, path.Join(elem...))
	return strings.TrimSpace(string(text))
}

func (m *Machine) list(elem ...string) []string {
	entries, _ := fs.ReadDir(m.root, path.Join(elem...))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// Sysctl returns the number in /proc/sys/kernel/name.
func (m *Machine) Sysctl(name string) (value int, ok bool) {
	value, err := strconv.Atoi(m.read("proc/sys/kernel", name))
	return value, err == nil
}

// MayMediatePMU reports whether KVM may hand the core PMU to a guest, now or once
// its module is loaded.
func (m *Machine) MayMediatePMU() bool {
	for _, module := range []string{"kvm_intel", "kvm_amd"} {
		if parameters := path.Join("sys/module", module, "parameters"); len(m.list(parameters)) > 0 {
			return m.read(parameters, "enable_mediated_pmu") == "Y"
		}
	}
	return m.CPU(nil).Has("vmx") || m.CPU(nil).Has("svm")
}

// Online returns the CPUs that are online now.
func (m *Machine) Online() []int {
	cpus, _ := perf.ParseCPUList(m.read("sys/devices/system/cpu/online"))
	return cpus
}

// PMU is one source of events.
type PMU struct {
	Name string
	Type uint32 // for perf_event_attr.type
	// Core is set for the counters of the CPUs themselves.
	Core bool
	// Shared is set for a unit that belongs to a package or a cache. It knows
	// nothing of tasks, and is opened on CPUs alone.
	Shared bool
	CPUs   []int // nil: every CPU

	machine *Machine // nil for a PMU that is only described
	format  Format
}

// Described returns a PMU that is known from its manual and not from sysfs.
func Described(p PMU, format Format) *PMU {
	p.format = format
	return &p
}

// Present reports whether the kernel offers the PMU.
func (p *PMU) Present() bool { return p.machine != nil }

// PMUs returns all of the machine's PMUs, by name.
func (m *Machine) PMUs() []*PMU { return m.pmus() }

func (m *Machine) readPMUs() []*PMU {
	var pmus []*PMU
	for _, name := range m.list(devices) {
		typ, err := strconv.ParseUint(m.read(devices, name, "type"), 10, 32)
		if err != nil {
			continue
		}
		p := &PMU{Name: name, Type: uint32(typ), machine: m}
		files := m.list(devices, name)
		switch {
		case name == "cpu":
			p.Core = true
		case slices.Contains(files, "cpus"):
			p.Core, p.CPUs = true, m.cpuList(name, "cpus")
		case slices.Contains(files, "cpumask"):
			p.Shared, p.CPUs = true, m.cpuList(name, "cpumask")
		}
		pmus = append(pmus, p)
	}
	// The only core PMU serves every CPU, those that come online later too.
	if cores := coresOf(pmus); len(cores) == 1 {
		if !slices.ContainsFunc(m.Online(), func(cpu int) bool { return !slices.Contains(cores[0].CPUs, cpu) }) {
			cores[0].CPUs = nil
		}
	}
	return pmus
}

// cpuList is never nil: a PMU whose CPUs are all offline serves none.
func (m *Machine) cpuList(pmu, file string) []int {
	cpus, _ := perf.ParseCPUList(m.read(devices, pmu, file))
	return append([]int{}, cpus...)
}

// Cores returns the core PMUs: none in most virtual machines, and one for each
// kind of core on a hybrid CPU, the one that has the lowest CPU first.
func (m *Machine) Cores() []*PMU { return coresOf(m.PMUs()) }

func coresOf(pmus []*PMU) []*PMU {
	cores := slices.DeleteFunc(slices.Clone(pmus), func(p *PMU) bool { return !p.Core })
	slices.SortStableFunc(cores, func(a, b *PMU) int { return slices.Compare(a.CPUs, b.CPUs) })
	return cores
}

// Find returns the PMU of that name, in any case, or else all its numbered
// instances: "uncore_imc" and "imc" find uncore_imc_0 and uncore_imc_1.
func (m *Machine) Find(name string) []*PMU {
	var instances []*PMU
	for _, p := range m.PMUs() {
		if strings.EqualFold(p.Name, name) {
			return []*PMU{p}
		}
		if family := p.Family(); strings.EqualFold(family, name) || strings.EqualFold(family, "uncore_"+name) {
			instances = append(instances, p)
		}
	}
	return instances
}

// Family returns the PMU's name without the number of its instance.
func (p *PMU) Family() string {
	stem, numbered := strings.CutSuffix(strings.TrimRight(p.Name, "0123456789"), "_")
	if numbered && p.Shared && !strings.HasPrefix(p.Name, "l2c_") {
		return stem
	}
	return p.Name
}

// Format returns the fields that the PMU's events are made of.
func (p *PMU) Format() Format {
	if !p.Present() {
		return p.format
	}
	format := Format{}
	for _, name := range p.machine.list(devices, p.Name, "format") {
		if field, err := ParseField(p.machine.read(devices, p.Name, "format", name)); err == nil {
			format[name] = field
		}
	}
	return format
}

// Capability returns the content of a file in the PMU's caps folder.
func (p *PMU) Capability(name string) string {
	if !p.Present() {
		return ""
	}
	return p.machine.read(devices, p.Name, "caps", name)
}

// Alias is an event that the kernel names in sysfs.
type Alias struct {
	Name  string
	Terms string  // "event=0x3c,umask=0x01"
	Scale float64 // Unit per count; 0 if there is none
	Unit  string
}

// AliasNames returns the names of the PMU's events in sysfs.
func (p *PMU) AliasNames() []string {
	if !p.Present() {
		return nil
	}
	return slices.DeleteFunc(p.machine.list(devices, p.Name, "events"), func(name string) bool {
		return slices.Contains([]string{".scale", ".unit", ".per-pkg", ".snapshot"}, path.Ext(name))
	})
}

// Alias finds one of the PMU's events in sysfs, in any case.
func (p *PMU) Alias(name string) (Alias, bool) {
	name, ok := fold(p.AliasNames(), name)
	if !ok {
		return Alias{}, false
	}
	read := func(suffix string) string { return p.machine.read(devices, p.Name, "events", name+suffix) }
	scale, _ := strconv.ParseFloat(read(".scale"), 64)
	return Alias{Name: name, Terms: read(""), Scale: scale, Unit: read(".unit")}, true
}

// fold finds name in any case, and prefers it as it is.
func fold(names []string, name string) (string, bool) {
	if slices.Contains(names, name) {
		return name, true
	}
	if i := slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, name) }); i >= 0 {
		return names[i], true
	}
	return "", false
}
