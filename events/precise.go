package events

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events/internal/pmu"
	"oprof/events/internal/table"
)

const (
	maxPrecise = 3

	intelCycles = 0x3c

	// AMD's kernel driver hands these two events to IBS when they are precise.
	amdCycles, amdOps = 0x76, 0xc1

	ibsStep     = 16      // IBS lacks the period's four low bits
	ibsCountOps = 1 << 19 // cnt_ctl
	ibsFilter   = 1       // swfilt, in config2

	// filterBits are all that choose where an event counts.
	filterBits = modeBits | unix.PerfBitExcludeIdle | unix.PerfBitExcludeHost | unix.PerfBitExcludeGuest
)

func (e Event) layout() table.Layout { return e.resolver.model().Layout }

func (e Event) onAMD(s Source) bool {
	return s.pmu.Core && (e.layout() == table.AMD || e.layout() == table.Zen)
}

func (e Event) usesIBS(s Source) bool {
	return strings.HasPrefix(s.pmu.Name, "ibs_") || perf.Precise(&s.Attr) > 0 && e.onAMD(s)
}

// ibsFilters reports whether the kernel can tell user from kernel for IBS,
// whose hardware cannot.
func (e Event) ibsFilters() bool {
	ibs := e.resolver.machine.Find("ibs_op")
	return len(ibs) > 0 && hasField(ibs[0], "swfilt")
}

// setPrecise stores the level, or for :P the highest that could open. It says
// what stands in the way of a level that was asked for.
func (e Event) setPrecise(s *Source, level uint8) (problem string) {
	if level > 0 || e.highest {
		most, limit := e.preciseLimit(*s)
		if level > most {
			return limit
		}
		if e.highest {
			level = most
		}
		perf.SetPrecise(&s.Attr, level)
	}
	if s.Attr.Bits&modeBits != 0 && e.usesIBS(*s) {
		if !e.ibsFilters() {
			return noIBSFilter
		}
		s.Attr.Ext2 |= ibsFilter
	}
	return ""
}

const noIBSFilter = "AMD's IBS cannot tell user from kernel, " +
	"and this kernel has no swfilt to do it in software (Linux 6.14): sample both modes"

// preciseLimit returns the highest level, and why there is none higher.
func (e Event) preciseLimit(s Source) (uint8, string) {
	model := e.resolver.model()
	switch {
	case !s.pmu.Core || model.Layout == table.Unknown:
		return maxPrecise, ""
	case model.Layout.Vendor() == pmu.Arm:
		return 0, "Arm's core PMUs have no precise sampling, " +
			"though the kernel would accept the level and ignore it; leave out p"
	case e.onAMD(s):
		return e.ibsLimit(s)
	}
	most := model.PEBS.Max
	if reported, err := strconv.ParseUint(s.pmu.Capability("max_precise"), 10, 2); err == nil {
		most = uint8(reported)
	}
	if most == 0 {
		return 0, "this CPU (" + model.Title + ") offers no precise sampling: it has no PEBS, " +
			"or a hypervisor or an erratum turns it off; leave out p, or write :P for the best there is"
	}
	return most, fmt.Sprintf("this CPU (%s) samples precisely up to :%s; :P chooses the highest level",
		model.Title, strings.Repeat("p", int(most)))
}

func (e Event) ibsLimit(s Source) (uint8, string) {
	switch {
	case s.pmu.Present() && e.resolver.machine.Find("ibs_op") == nil:
		return 0, "precise sampling on AMD needs IBS, which the firmware or the hypervisor does not offer here; " +
			"leave out p"
	case !s.rawKnown || s.raw != pmu.Config{amdCycles} && s.raw != pmu.Config{amdOps}:
		return 0, "on AMD only cycles (0x76) and retired ops (0xc1) can be sampled precisely, through IBS; leave out p"
	case s.Attr.Bits&filterBits&^modeBits != 0:
		return 0, "AMD's IBS cannot leave out guests, the host or idle time"
	case s.Attr.Bits&modeBits != 0 && !e.ibsFilters():
		return 0, noIBSFilter
	}
	return 2, "AMD's IBS samples precisely up to :pp; :P chooses the highest level"
}

// kernelAlias returns the config that Intel's driver puts in place of precise cycles.
func (e Event) kernelAlias(s Source) (config uint64, ok bool) {
	level, model := perf.Precise(&s.Attr), e.resolver.model()
	if level == 0 || !s.pmu.Core || !s.rawKnown || s.raw[0] != intelCycles {
		return 0, false
	}
	if level == maxPrecise {
		return model.PEBS.Alias3, model.PEBS.Alias3 != 0
	}
	return model.PEBS.Alias, model.PEBS.Alias != 0
}
