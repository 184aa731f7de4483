// Package pmutest describes machines that the tests cannot run on: their /sys
// and /proc, and the rules by which their kernels refuse events. The rules were
// read in Linux's drivers, not observed.
package pmutest

import (
	"fmt"
	"os"
	"strings"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events/internal/pmu"
)

// Fixture is a machine under construction.
type Fixture struct {
	Files fstest.MapFS
	Log   string
	// Refuse returns the kernel's errno for an event, or 0 to open it.
	Refuse func(attr *unix.PerfEventAttr, pid, cpu int) unix.Errno
}

// Machine returns the machine. Its events are descriptors of /dev/null.
func (f *Fixture) Machine() *pmu.Machine {
	return pmu.New(f.Files, pmu.Kernel{
		Log: func() string { return f.Log },
		Open: func(attr *unix.PerfEventAttr, pid, cpu, _ int) (int, error) {
			if errno := f.Refuse(attr, pid, cpu); errno != 0 {
				return -1, os.NewSyscallError("perf_event_open", errno)
			}
			return unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		},
	})
}

// Write adds or replaces a file.
func (f *Fixture) Write(path, text string) *Fixture {
	f.Files[path] = &fstest.MapFile{Data: []byte(text + "\n")}
	return f
}

// PMU adds a PMU, whose files are given as "path content".
func (f *Fixture) PMU(name string, typ int, files ...string) *Fixture {
	for _, file := range append(files, fmt.Sprint("type ", typ)) {
		path, text, _ := strings.Cut(file, " ")
		f.Write("sys/bus/event_source/devices/"+name+"/"+path, text)
	}
	return f
}

// newFixture makes a machine with one CPU for each block of /proc/cpuinfo.
func newFixture(cpus ...string) *Fixture {
	f := &Fixture{Files: fstest.MapFS{}, Refuse: func(*unix.PerfEventAttr, int, int) unix.Errno { return 0 }}
	var info strings.Builder
	for i, block := range cpus {
		fmt.Fprintf(&info, "processor\t: %d\n%s\n\n", i, block)
	}
	f.Write("proc/cpuinfo", info.String()).Write("sys/devices/system/cpu/online", fmt.Sprint("0-", len(cpus)-1))
	f.Write("proc/sys/kernel/perf_event_max_sample_rate", "100000")
	return f.PMU("software", 1).PMU("tracepoint", 2).PMU("breakpoint", 5)
}

func x86(vendor string, family, model int, flags string) string {
	return fmt.Sprintf("vendor_id\t: %s\ncpu family\t: %d\nmodel\t\t: %d\n"+
		"model name\t: Some CPU\nstepping\t: 3\nflags\t\t: fpu tsc msr %s", vendor, family, model, flags)
}

func arm(architecture, part int) string {
	return fmt.Sprintf("BogoMIPS\t: 50.00\nCPU implementer\t: 0x41\nCPU architecture: %d\n"+
		"CPU variant\t: 0x2\nCPU part\t: %#x\nCPU revision\t: 10", architecture, part)
}

func x86Format(event string, more ...string) []string {
	return append(more, "format/event config:"+event, "format/umask config:8-15", "format/edge config:18",
		"format/pc config:19", "format/inv config:23", "format/cmask config:24-31", "events/instructions event=0xc0")
}

func hardware(attr *unix.PerfEventAttr) bool {
	return attr.Type == unix.PERF_TYPE_HARDWARE || attr.Type == unix.PERF_TYPE_HW_CACHE || attr.Type == unix.PERF_TYPE_RAW
}

const (
	modes  = unix.PerfBitExcludeUser | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv
	guests = unix.PerfBitExcludeHost | unix.PerfBitExcludeGuest
)

// NoPMU is a virtual machine on an AMD Zen 3.
func NoPMU() *Fixture {
	cpu := x86(pmu.AMD, 0x19, 1, "apic hypervisor")
	f := newFixture(cpu, cpu).PMU("msr", 9, "format/event config:0-63", "events/tsc event=0x00")
	f.Refuse = func(attr *unix.PerfEventAttr, _, _ int) unix.Errno {
		switch {
		case hardware(attr):
			return unix.ENOENT
		case attr.Type == 9 && (attr.Sample != 0 || attr.Bits&modes != 0):
			return unix.EINVAL
		}
		return 0
	}
	return f
}

// Pentium has counters, and no driver for them.
func Pentium() *Fixture {
	f := newFixture(x86(pmu.Intel, 5, 2, ""))
	f.Refuse = NoPMU().Refuse
	return f
}

// PentiumIIIWithoutAPIC can count and not sample.
func PentiumIIIWithoutAPIC() *Fixture {
	f := newFixture(x86(pmu.Intel, 6, 8, "mmx sse")).
		PMU("cpu", 4, x86Format("0-7", "events/cpu-cycles event=0x79", "caps/max_precise 0")...)
	f.Refuse = func(attr *unix.PerfEventAttr, _, _ int) unix.Errno {
		if hardware(attr) && attr.Sample != 0 {
			return unix.EOPNOTSUPP
		}
		return 0
	}
	return f
}

func intelFiles(maxPrecise int, more ...string) []string {
	return x86Format("0-7", append(more, "events/cpu-cycles event=0x3c", fmt.Sprint("caps/max_precise ", maxPrecise),
		"format/any config:21", "format/offcore_rsp config1:0-63",
		"format/ldlat config1:0-15", "format/frontend config1:0-23")...)
}

// Intel has two CPUs of a CPUID model of family 6. Only cycles reaches
// maxPrecise; other events stop at level 2.
func Intel(model, maxPrecise int) *Fixture {
	cpu := x86(pmu.Intel, 6, model, "apic pebs arch_perfmon")
	f := newFixture(cpu, cpu).PMU("cpu", 4, intelFiles(maxPrecise, "events/mem-loads event=0xcd,umask=0x1,ldlat=3")...)
	for i := range 2 {
		f.PMU(fmt.Sprint("uncore_imc_", i), 20+i, "cpumask 0", "format/event config:0-7", "format/umask config:8-15",
			"events/cas_count_read event=0x04,umask=0x03",
			"events/cas_count_read.scale 6.103515625e-5", "events/cas_count_read.unit MiB")
	}
	f.Refuse = func(attr *unix.PerfEventAttr, pid, _ int) unix.Errno {
		level := int(perf.Precise(attr))
		switch {
		case attr.Type >= 20 && (pid != -1 || attr.Sample != 0):
			return unix.EINVAL
		case hardware(attr) && level > maxPrecise:
			return unix.EOPNOTSUPP
		case hardware(attr) && (level == 3 && attr.Config != 0 || level > 0 && attr.Sample == 0):
			return unix.EINVAL
		}
		return 0
	}
	return f
}

// AlderLake has performance cores 0 and 1, and efficient cores 2 and 3.
func AlderLake() *Fixture {
	cpu := x86(pmu.Intel, 6, 0x97, "apic pebs arch_perfmon hybrid_cpu")
	return newFixture(cpu, cpu, cpu, cpu).
		PMU("cpu_core", 4, intelFiles(3, "cpus 0-1", "events/slots event=0x00,umask=0x4")...).
		PMU("cpu_atom", 10, intelFiles(3, "cpus 2-3")...)
}

// Zen has two CPUs with IBS, and with swfilt if the kernel is recent.
func Zen(family, model int, swfilt bool) *Fixture {
	cpu := x86(pmu.AMD, family, model, "apic ibs")
	f := newFixture(cpu, cpu).
		PMU("cpu", 4, x86Format("0-7,32-35", "events/cpu-cycles event=0x76", "caps/max_precise 0")...)
	f.PMU("ibs_op", 11, "format/cnt_ctl config:19")
	if swfilt {
		f.PMU("ibs_op", 11, "format/swfilt config2:0")
	}
	f.Refuse = func(attr *unix.PerfEventAttr, _, _ int) unix.Errno {
		level := perf.Precise(attr)
		switch ibs := level > 0 || attr.Type == 11; {
		case level > 2:
			return unix.EOPNOTSUPP
		case ibs && attr.Bits&guests != 0:
			return unix.EINVAL
		case ibs && attr.Bits&modes != 0 && (!swfilt || attr.Ext2&1 == 0):
			return unix.EINVAL
		}
		return 0
	}
	return f
}

// CortexA9 has two cores, whose PMU has interrupts 41 and 42, and a PL310.
func CortexA9() *Fixture {
	const core, l2 = 6, 7
	f := newFixture(arm(7, 0xc09), arm(7, 0xc09)).
		PMU("armv7_cortex_a9", core, "cpus 0-1", "format/event config:0-7",
			"events/cpu_cycles event=0x11", "events/inst_retired event=0x08").
		PMU("l2c_310", l2, "cpumask 0",
			"events/drhit config=0x2", "events/drreq config=0x3", "events/epfrcvd config=0xf").
		Write("proc/interrupts", `           CPU0       CPU1
 29:     812345     790112 GIC-0  29 Level     twd
 41:          0          0 GIC-0  86 Level     arm-pmu
 42:          0          0 GIC-0  87 Level     arm-pmu
Err:          0`)
	f.Refuse = func(attr *unix.PerfEventAttr, pid, _ int) unix.Errno {
		switch {
		case attr.Type == l2 && (attr.Sample != 0 || pid != -1):
			return unix.EINVAL
		case (hardware(attr) || attr.Type >= core) && attr.Bits&(modes|guests) != 0:
			return unix.EINVAL
		}
		return 0
	}
	return f
}

// BigLittle has Cortex-A53 cores 0 and 1, and Neoverse N1 cores 2 and 3.
func BigLittle() *Fixture {
	files := func(cpus string) []string {
		return []string{"cpus " + cpus, "format/event config:0-15",
			"events/cpu_cycles event=0x0011", "events/inst_retired event=0x0008"}
	}
	return newFixture(arm(8, 0xd03), arm(8, 0xd03), arm(8, 0xd0c), arm(8, 0xd0c)).
		PMU("armv8_cortex_a53", 8, files("0-1")...).PMU("armv8_neoverse_n1", 9, files("2-3")...)
}

// WithTracepoints mounts tracefs.
func (f *Fixture) WithTracepoints() *Fixture {
	return f.Write("sys/kernel/tracing/events/sched/sched_switch/id", "316").
		Write("sys/kernel/tracing/events/9p/9p_client_req/id", "1700").
		Write("sys/kernel/tracing/available_events", "sched:sched_switch\n9p:9p_client_req")
}

// RequiringExcludeGuest makes the core PMU refuse to count in guests, as it does
// while a VM with a mediated PMU runs, and on Apple's CPUs.
func (f *Fixture) RequiringExcludeGuest() *Fixture {
	rules := f.Refuse
	f.Refuse = func(attr *unix.PerfEventAttr, pid, cpu int) unix.Errno {
		if hardware(attr) && attr.Bits&unix.PerfBitExcludeGuest == 0 {
			return unix.EOPNOTSUPP
		}
		return rules(attr, pid, cpu)
	}
	return f
}

// Unprivileged makes the user an ordinary one at perf_event_paranoid 2.
func (f *Fixture) Unprivileged() *Fixture {
	rules := f.Refuse
	f.Refuse = func(attr *unix.PerfEventAttr, pid, cpu int) unix.Errno {
		if attr.Bits&unix.PerfBitExcludeKernel == 0 || pid == -1 {
			return unix.EACCES
		}
		return rules(attr, pid, cpu)
	}
	return f
}
