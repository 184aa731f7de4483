package events

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/events/internal/pmu"
	"oprof/events/internal/table"
)

// register builds a control word field by field.
type register struct {
	word   pmu.Config
	fields []namedField
}

type namedField struct {
	pmu.Field
	name, meaning string
}

func (r *register) show(name string, field pmu.Field, meaning string) {
	r.fields = append(r.fields, namedField{field, name, meaning})
}

func (r *register) flag(name string, bit int, on bool, meaning string) {
	if on {
		pmu.Bits(bit, bit).Set(&r.word, 1)
	}
	r.show(name, pmu.Bits(bit, bit), meaning)
}

func (r *register) describe() []Field {
	slices.SortFunc(r.fields, func(a, b namedField) int {
		lowestBit := bits.TrailingZeros64
		return cmp.Or(a.Word-b.Word, lowestBit(a.Mask)-lowestBit(b.Mask), cmp.Compare(a.name, b.name))
	})
	var fields []Field
	for _, f := range r.fields {
		where := f.String()
		if f.Word > 0 {
			where = fmt.Sprintf("config%d %s", f.Word, where)
		}
		fields = append(fields, Field{f.name, where, Hex(f.Get(r.word)), f.meaning})
	}
	return fields
}

func (x *Explanation) setRegister(name string, r register) {
	x.RegisterName, x.Register, x.Fields = name, new(Hex(r.word[0])), r.describe()
}

func (x *Explanation) configFields(s Source) {
	r := register{word: s.raw}
	for name, field := range s.pmu.Format() {
		r.show(name, field, "")
	}
	x.Fields = r.describe()
}

const (
	meansEvent  = "which event"
	meansUser   = "count in user mode"
	meansKernel = "count in the kernel"
)

// x86Meanings describes the fields that are shown even when they are 0.
var x86Meanings = map[string]string{
	"event": meansEvent,
	"umask": "unit mask: which cases of the event",
	"edge":  "count the starts of the condition, not its cycles",
	"pc":    "signal on a pin",
	"inv":   "count the cycles below cmask instead",
	"cmask": "if not 0, count the cycles with at least this many events",
}

func (x *Explanation) x86(e Event, s Source) {
	layout := e.layout()
	r := register{word: s.raw}
	if alias, ok := e.kernelAlias(s); ok {
		r.word[0], x.KernelAlias = alias, new(Hex(alias))
		x.note("PEBS cannot sample cycles on this CPU, so the kernel counts %#x instead: "+
			"the cycles in which fewer than 16 instructions or micro-ops retire, which is every cycle.", alias)
	}
	// The driver drops the bits of config that belong to no field.
	var known uint64
	for name, field := range layout.Format() {
		meaning, always := x86Meanings[name]
		if field.Word == 0 {
			known |= field.Mask
		}
		if name == "umask" && field.Get(r.word) <= 0xff {
			field = pmu.Bits(8, 15)
		}
		if always || field.Word == 0 && field.Get(r.word) != 0 {
			r.show(name, field, meaning)
		}
	}
	if stray := r.word[0] &^ known; stray != 0 {
		x.note("The kernel ignores bits %s of config; it sets the modes and the enable bits itself.",
			pmu.Field{Mask: stray})
	}
	r.word[0] &= known
	r.flag("usr", 16, !x.ExcludeUser, meansUser)
	r.flag("os", 17, !x.ExcludeKernel, meansKernel)
	r.flag("int", 20, x.Precise == 0, "interrupt on overflow")
	r.flag("en", 22, true, "enable")
	if x.Precise > 0 {
		x.note("With PEBS the counter does not interrupt: the CPU writes a record, and the buffer of records interrupts.")
	}
	name := "PERFEVTSEL (MSR 0x186+n)"
	switch layout {
	case table.P6:
		x.note("The enable bit of the first register serves both counters.")
	case table.K7:
		name = "PerfEvtSel (MSR 0xc0010000+n)"
	case table.AMD, table.Zen:
		name = "PERF_CTL (MSR 0xc0010200+2n; before family 15h, 0xc0010000+n)"
		r.flag("guest", 40, s.Attr.Bits&unix.PerfBitExcludeHost != 0, "count only in virtual machines")
		r.flag("host", 41, s.Attr.Bits&unix.PerfBitExcludeGuest != 0, "count only outside virtual machines")
	}
	x.setRegister(name, r)
}

func (x *Explanation) ibs(s Source) {
	var r register
	r.flag("cnt_ctl", bits.TrailingZeros(ibsCountOps), s.raw[0] == amdOps, "count ops, not cycles")
	x.KernelPMU, x.KernelAlias = "ibs_op", new(Hex(r.word[0]))
	r.flag("en", 17, true, "enable")
	count := pmu.Field{Mask: pmu.Bits(0, 15).Mask | pmu.Bits(20, 26).Mask}
	count.Set(&r.word, min(x.Period/ibsStep, count.Max()))
	r.show("max_cnt", count, "the period divided by 16")
	x.setRegister("IbsOpCtl (MSR 0xc0011033)", r)
	x.note("The kernel hands the event to IBS, which follows one op after each period. " +
		"The period must be a multiple of 16.")
}

func (x *Explanation) p5(s Source) {
	r := register{word: pmu.Config{s.raw[0] & 0x33f}}
	r.show("event", pmu.Bits(0, 5), meansEvent)
	r.flag("os", 6, !x.ExcludeKernel, "count in rings 0 to 2")
	r.flag("usr", 7, !x.ExcludeUser, "count in ring 3")
	r.show("duration", pmu.Bits(8, 8), "count cycles, not occurrences")
	r.show("pc", pmu.Bits(9, 9), "the pin signals overflow, not each count")
	x.setRegister("CESR (MSR 0x11), counter 0", r)
}

// shareCESR moves the second of a Pentium's events to the upper half of the
// register that both counters share.
func shareCESR(first, second *Explanation) {
	const half = 16
	word := *first.Register | *second.Register<<half
	first.Register, second.Register, second.RegisterName = &word, &word, "CESR (MSR 0x11), counter 1"
	for i, where := range []pmu.Field{pmu.Bits(0, 5), pmu.Bits(6, 6), pmu.Bits(7, 7), pmu.Bits(8, 8), pmu.Bits(9, 9)} {
		second.Fields[i].Bits = pmu.Field{Mask: where.Mask << half}.String()
	}
}

func (x *Explanation) arm(s Source, layout table.Layout) {
	event := layout.Format()["event"]
	r := register{word: pmu.Config{s.raw[0] & event.Mask}}
	r.show("event", event, meansEvent)
	name := "PMXEVTYPER"
	if layout == table.CortexA9 {
		if x.ExcludeUser || x.ExcludeKernel {
			x.note("The Cortex-A9 cannot tell user from kernel, so the kernel will refuse this event: count both modes.")
		}
	} else {
		r.flag("nsh", 27, s.Attr.Bits&unix.PerfBitExcludeHv == 0,
			"count in the hypervisor, or in a kernel that runs at its level")
		r.flag("u", 30, x.ExcludeUser, "leave out user mode")
		r.flag("p", 31, x.ExcludeKernel, "leave out the kernel")
	}
	if layout == table.Armv8 {
		name = "PMEVTYPER<n>_EL0"
	} else if s.raw[0] == layout.Generic()[unix.PERF_COUNT_HW_CPU_CYCLES] {
		x.note("0xff is Linux's code for the cycle counter, which needs no event to be selected.")
	}
	x.setRegister(name, r)
}

func (x *Explanation) l2c(s Source) {
	var r register
	source := pmu.Bits(2, 5)
	source.Set(&r.word, s.raw[0])
	r.show("int", pmu.Bits(0, 1), "never interrupt; the kernel polls each second")
	r.show("event", source, meansEvent)
	x.setRegister("event counter configuration (offset 0x208 or 0x204)", r)
}
