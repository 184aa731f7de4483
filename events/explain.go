package events

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events/internal/pmu"
	"oprof/events/internal/table"
)

// Hex is a number that is written in hexadecimal, in JSON as a string.
type Hex uint64

func (h Hex) String() string { return fmt.Sprintf("%#x", uint64(h)) }

// MarshalText implements [encoding.TextMarshaler].
func (h Hex) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// Explanation is how an event is encoded on one PMU.
type Explanation struct {
	Name        string `json:"name"`
	Spec        string `json:"spec"`
	Description string `json:"description"`
	PMU         string `json:"pmu"`
	CPUs        string `json:"cpus,omitempty"`

	Type          *uint32  `json:"type,omitempty"` // nil: the kernel numbers such a PMU when it finds one
	Config        Hex      `json:"config"`
	Config1       Hex      `json:"config1,omitempty"` // a breakpoint's address
	Config2       Hex      `json:"config2,omitempty"` // a breakpoint's length
	BreakpointOn  uint32   `json:"bp_type,omitempty"`
	Period        uint64   `json:"period"`
	UnitMask      Hex      `json:"unit_mask"`
	Minimum       uint64   `json:"minimum,omitempty"`
	ExcludeUser   bool     `json:"exclude_user"`
	ExcludeKernel bool     `json:"exclude_kernel"`
	Flags         []string `json:"flags,omitempty"` // every attribute bit that is set
	Precise       uint8    `json:"precise_ip"`

	// KernelAlias is the config that the kernel counts instead, on KernelPMU if
	// that is not empty.
	KernelAlias *Hex   `json:"kernel_alias,omitempty"`
	KernelPMU   string `json:"kernel_pmu,omitempty"`

	// Register is the whole control word as a driver would write it. Without
	// one, Fields describes config.
	Register     *Hex     `json:"register,omitempty"`
	RegisterName string   `json:"register_name,omitempty"`
	Fields       []Field  `json:"fields,omitempty"`
	Notes        []string `json:"notes,omitempty"`
}

// Field is a part of a control register.
type Field struct {
	Name    string `json:"name"`
	Bits    string `json:"bits"`
	Value   Hex    `json:"value"`
	Meaning string `json:"meaning,omitempty"`
}

// Explain returns an explanation for each event and PMU. The events are taken
// to be in use together, which matters where two counters share a register.
func Explain(events []Event) []Explanation {
	var all []Explanation
	var pentium []int
	for _, e := range events {
		for _, s := range e.Sources {
			if s.pmu.Core && s.rawKnown && e.layout() == table.P5 {
				pentium = append(pentium, len(all))
			}
			all = append(all, e.explain(s))
		}
	}
	for pair := range slices.Chunk(pentium, 2) {
		if len(pair) == 2 {
			shareCESR(&all[pair[0]], &all[pair[1]])
		}
	}
	return all
}

func (e Event) explain(s Source) Explanation {
	x := Explanation{
		Name: e.Name, Spec: e.Spec, Description: e.Description, PMU: s.pmu.Name, CPUs: perf.FormatCPUList(s.pmu.CPUs),
		Config: Hex(s.Attr.Config), Config1: Hex(s.Attr.Ext1), Config2: Hex(s.Attr.Ext2), BreakpointOn: s.Attr.Bp_type,
		Period: e.Period, UnitMask: Hex(e.UnitMask), Minimum: e.minimum, Precise: perf.Precise(&s.Attr),
		ExcludeUser: s.Attr.Bits&unix.PerfBitExcludeUser != 0, ExcludeKernel: s.Attr.Bits&unix.PerfBitExcludeKernel != 0,
		Notes: slices.Clone(e.notes),
	}
	if s.pmu.Present() || !s.pmu.Shared {
		x.Type = &s.Attr.Type
	}
	for _, flag := range []struct {
		bit  uint64
		name string
	}{
		{unix.PerfBitPinned, "pinned"},
		{unix.PerfBitExcludeUser, "exclude_user"}, {unix.PerfBitExcludeKernel, "exclude_kernel"},
		{unix.PerfBitExcludeHv, "exclude_hv"}, {unix.PerfBitExcludeIdle, "exclude_idle"},
		{unix.PerfBitExcludeHost, "exclude_host"}, {unix.PerfBitExcludeGuest, "exclude_guest"},
	} {
		if s.Attr.Bits&flag.bit != 0 {
			x.Flags = append(x.Flags, flag.name)
		}
	}
	switch {
	case s.pmu.Name == pl310 || s.pmu.Name == l2c220:
		x.l2c(s)
	case !s.pmu.Core || e.layout().Vendor() == "" && s.rawKnown:
		x.configFields(s)
	case !s.rawKnown:
		x.note("The kernel's driver chooses the code, which differs between CPUs.")
	case e.usesIBS(s):
		x.ibs(s)
	case e.layout() == table.P5:
		x.p5(s)
	case e.layout().Vendor() == pmu.Arm:
		x.arm(s, e.layout())
	default:
		x.x86(e, s)
	}
	if s.pmu.Core && s.pmu.Present() && !e.namesGuests && !e.usesIBS(s) && e.resolver.machine.MayMediatePMU() {
		x.note("It is opened with exclude_guest here, so that VMs with a mediated PMU can start; :GH includes guests.")
	}
	if e.highest {
		x.note(":P starts at this precise level, and lowers it until the event opens.")
	}
	if s.pmu.Shared {
		x.note("The PMU only counts, and for the whole machine: use 'oprof stat' or 'oprof start --count'.")
	}
	if e.unavailable != "" {
		x.note("It cannot be opened: %s.", e.unavailable)
	} else if s.pmu.Core && len(e.resolver.machine.Cores()) == 0 {
		x.note("It cannot be opened here: %s.", e.resolver.machine.Absence().Cause)
	}
	return x
}

func (x *Explanation) note(format string, args ...any) {
	x.Notes = append(x.Notes, fmt.Sprintf(format, args...))
}

// Code returns the event's code and, as OProfile's "extra mask", the bits of its
// config that are neither code nor unit mask. An event with no code has its config.
func (e Event) Code() (code, extra uint64) {
	s := e.Sources[0]
	format := s.pmu.Format()
	event, ok := format["event"]
	if !ok || !s.rawKnown {
		return s.Attr.Config, 0
	}
	return event.Get(s.raw), s.raw[0] &^ event.Mask &^ format["umask"].Mask
}
