package pmu

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Verdict is how a PMU fared, why, and what to do about it.
type Verdict struct {
	Code       Code
	Cause, Fix string
}

func (v Verdict) Error() string { return v.Cause + "; " + v.Fix }

const (
	cortexA9 = 0xc09
	// stormLength is how many interrupts the kernel lets pass, nearly all of
	// them unhandled, before it disables their line.
	stormLength = 100_000
)

// Absence says why the machine has no core PMU.
func (m *Machine) Absence() Verdict {
	v := Verdict{Code: Absent, Cause: "this machine has no hardware PMU"}
	switch cpu := m.CPU(nil); {
	case cpu.Has("hypervisor"):
		v.Cause += ": it is a virtual machine, and the hypervisor offers none"
		v.Fix = "use cpu-clock, or turn on the virtual PMU (QEMU: -cpu host,pmu=on; " +
			"in a cloud, an instance type that has one)"
	case cpu.Vendor == Intel && cpu.Family == 5:
		v.Cause = "Linux has no driver for the Pentium's counters, which cannot interrupt"
		v.Fix = "use cpu-clock"
	case cpu.Vendor == Arm:
		v.Cause += ": the device tree or ACPI describes none, or the hypervisor offers none"
		v.Fix = "use cpu-clock, or add a pmu node with its interrupts to the device tree (QEMU: pmu=on)"
	default:
		v.Cause += " that the kernel has a driver for"
		v.Fix = "use cpu-clock; 'dmesg | grep -i \"performance events\"' gives the kernel's reason, " +
			"and a newer kernel may know this CPU"
	}
	return v
}

// Diagnose explains what [Watch] or [Try] saw on a core PMU.
func (m *Machine) Diagnose(p *PMU, code Code, seen Progress) Verdict {
	cpu := m.CPU(p)
	spent := seen.CPU.Round(time.Millisecond)
	v := Verdict{Code: code}
	switch code {
	case OK:
		v.Cause = fmt.Sprintf("PMU %s counts and interrupts", p.Name)
	case Throttled:
		rate, _ := m.Sysctl("perf_event_max_sample_rate")
		v.Cause = fmt.Sprintf("PMU %s works, but the kernel throttles it to %d samples a second; "+
			"it lowers that limit itself when interrupts take long", p.Name, rate)
		v.Fix = "sample more slowly, or raise kernel.perf_event_max_sample_rate and kernel.perf_cpu_time_max_percent"
	case Busy:
		v.Cause = fmt.Sprintf("PMU %s had no counter free in %v: pinned or exclusive events hold them all", p.Name, spent)
		v.Fix = "stop the other profiler, or free one counter with 'sysctl kernel.nmi_watchdog=0'"
	case NeverCounts:
		v.Cause = fmt.Sprintf("PMU %s opens the event but never counts it (%d in %v of work)", p.Name, seen.Count, spent)
		v.Fix = countingFix(cpu)
	case NeverInterrupts, InterruptsStopped:
		return m.diagnoseInterrupt(p, code, seen)
	}
	return v
}

func countingFix(cpu CPU) string {
	if cpu.Vendor == Arm {
		return "use cpu-clock, or have the firmware allow non-invasive debug (the NIDEN and SPNIDEN signals, " +
			"or secure-reg-access in the device tree's pmu node) and power the debug domain; " +
			"an emulator may not count at all"
	}
	return "use cpu-clock, or have the hypervisor or the firmware hand over the counters"
}

func (m *Machine) diagnoseInterrupt(p *PMU, code Code, seen Progress) Verdict {
	cpu := m.CPU(p)
	if irq, ok := m.disabledInterrupt(); ok {
		v := Verdict{
			Code: InterruptDisabled,
			Cause: fmt.Sprintf("PMU %s counts, but the kernel disabled its interrupt (IRQ %s) after a storm that "+
				"nothing acknowledged", p.Name, irq),
			Fix: "reboot to get it back, and use cpu-clock until the pmu node's interrupts, " +
				"their trigger and interrupt-affinity are right in the device tree",
		}
		if cpu.Model == cortexA9 {
			v.Fix += "; where a Cortex-A9's interrupt passes through the CTI, the handler must acknowledge it there too"
		}
		return v
	}
	if code == InterruptsStopped {
		return Verdict{
			Code:  code,
			Cause: fmt.Sprintf("PMU %s gave %d samples, then its interrupts stopped for good", p.Name, seen.Samples),
			Fix: "use cpu-clock, and look in dmesg for the reason: an interrupt that is not acknowledged or armed " +
				"again is a fault of the firmware, the hypervisor or, on Arm, " +
				"power management that resets the PMU (try cpuidle.off=1)",
		}
	}
	v := Verdict{Code: code, Cause: fmt.Sprintf("PMU %s counts but never interrupts", p.Name)}
	if seen.Count > 0 {
		v.Cause += fmt.Sprintf(" (%d overflows, no sample)", seen.Count/TrialPeriod)
	}
	switch {
	case cpu.Vendor == Arm && cpu.Model == cortexA9:
		v.Fix = "give the device tree's pmu node one interrupt for each core; on Cortex-A9 boards that route it " +
			"through the cross-trigger interface (CTI), such as OMAP4, " +
			"the firmware or the kernel must also set up that route"
	case cpu.Vendor == Arm:
		v.Fix = "correct the interrupts of the pmu node in the device tree (or the performance interrupt in ACPI's MADT)"
	case slices.Contains(strings.Fields(m.read("proc/cmdline")), "nolapic"):
		v.Cause += ": the local APIC, which delivers the interrupt, is turned off"
		v.Fix = "boot without nolapic"
	case !cpu.Has("apic"):
		v.Cause += ": there is no local APIC to deliver the interrupt"
		v.Fix = "enable it in the firmware or boot with lapic, on a kernel with CONFIG_X86_LOCAL_APIC"
	default:
		v.Fix = "the hypervisor or the firmware does not deliver the interrupt: update it"
	}
	v.Fix += "; until then sample cpu-clock, and count with 'oprof stat'"
	return v
}

// disabledInterrupt finds a PMU interrupt that the kernel has given up on. The
// log says so outright; once it has wrapped, or for a user who may not read it,
// a storm's worth of interrupts with unhandled ones among them has to do.
func (m *Machine) disabledInterrupt() (irq string, ok bool) {
	log := m.Log()
	for line := range strings.Lines(m.read("proc/interrupts")) {
		fields := strings.Fields(line)
		if len(fields) < 2 || !strings.Contains(line, "arm-pmu") {
			continue
		}
		irq = strings.TrimSuffix(fields[0], ":")
		var total uint64
		for _, field := range fields[1:] {
			count, err := strconv.ParseUint(field, 10, 64)
			if err != nil {
				break
			}
			total += count
		}
		spurious := m.read("proc/irq", irq, "spurious")
		unhandled := strings.Contains(spurious, "last_unhandled") && !strings.Contains(spurious, "last_unhandled 0 ms")
		if strings.Contains(log, "irq "+irq+": nobody cared") || total >= stormLength && unhandled {
			return irq, true
		}
	}
	return "", false
}
