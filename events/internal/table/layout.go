package table

import (
	"golang.org/x/sys/unix"

	"oprof/events/internal/pmu"
)

// Layout names the shape of a PMU's control register.
type Layout string

// The layouts. With Unknown, an event's code is the whole of its config.
const (
	Unknown  Layout = ""
	P5       Layout = "p5"
	P6       Layout = "p6"
	Intel    Layout = "intel"
	K7       Layout = "k7"
	AMD      Layout = "amd"
	Zen      Layout = "zen"
	CortexA9 Layout = "cortex-a9"
	Armv7    Layout = "armv7"
	Armv8    Layout = "armv8"
	L2C      Layout = "l2c"
	Power    Layout = "power"
)

// Vendor returns the maker of the CPUs that have the layout, if oprof runs on them.
func (l Layout) Vendor() string {
	switch l {
	case P5, P6, Intel:
		return pmu.Intel
	case K7, AMD, Zen:
		return pmu.AMD
	case CortexA9, Armv7, Armv8, L2C:
		return pmu.Arm
	}
	return ""
}

// Format returns the fields of config, named as the kernel's drivers name them.
func (l Layout) Format() pmu.Format {
	switch l {
	case Unknown:
		return pmu.Format{"event": pmu.Bits(0, 63)}
	case P5:
		return pmu.Format{"event": pmu.Bits(0, 5), "duration": pmu.Bits(8, 8), "pc": pmu.Bits(9, 9)}
	case CortexA9, Armv7:
		return pmu.Format{"event": pmu.Bits(0, 7)}
	case Armv8:
		return pmu.Format{"event": pmu.Bits(0, 15)}
	case Power: // OProfile's unit mask is the kernel's thresh_stop and thresh_start.
		return pmu.Format{"event": pmu.Bits(0, 31), "umask": pmu.Bits(32, 39)}
	case L2C:
		return pmu.Format{"event": pmu.Bits(0, 3)}
	}
	format := pmu.Format{
		"event": pmu.Bits(0, 7), "umask": pmu.Bits(8, 15), "edge": pmu.Bits(18, 18),
		"pc": pmu.Bits(19, 19), "inv": pmu.Bits(23, 23), "cmask": pmu.Bits(24, 31),
	}
	switch l {
	case AMD, Zen:
		format["event"] = pmu.Field{Mask: pmu.Bits(0, 7).Mask | pmu.Bits(32, 35).Mask}
	case Intel:
		format["umask"] = pmu.Field{Mask: pmu.Bits(8, 15).Mask | pmu.Bits(40, 47).Mask}
		format["any"], format["eq"] = pmu.Bits(21, 21), pmu.Bits(36, 36)
		format["in_tx"], format["in_tx_cp"] = pmu.Bits(32, 32), pmu.Bits(33, 33)
		format["offcore_rsp"] = pmu.Field{Word: 1, Mask: pmu.Bits(0, 63).Mask}
		format["ldlat"] = pmu.Field{Word: 1, Mask: pmu.Bits(0, 15).Mask}
		format["frontend"] = pmu.Field{Word: 1, Mask: pmu.Bits(0, 23).Mask}
	}
	return format
}

// Generic returns the config that Linux counts for each PERF_COUNT_HW_* event,
// as far as that is the same on every CPU with the layout.
func (l Layout) Generic() map[uint64]uint64 {
	const (
		cycles, instructions = unix.PERF_COUNT_HW_CPU_CYCLES, unix.PERF_COUNT_HW_INSTRUCTIONS
		references, misses   = unix.PERF_COUNT_HW_CACHE_REFERENCES, unix.PERF_COUNT_HW_CACHE_MISSES
		branches, mispredict = unix.PERF_COUNT_HW_BRANCH_INSTRUCTIONS, unix.PERF_COUNT_HW_BRANCH_MISSES
		bus                  = unix.PERF_COUNT_HW_BUS_CYCLES
	)
	type codes = map[uint64]uint64
	switch l {
	case P5:
		return codes{instructions: 0x16, branches: 0x12}
	case P6:
		return codes{
			cycles: 0x79, instructions: 0xc0, references: 0x0f2e, misses: 0x012e,
			branches: 0xc4, mispredict: 0xc5, bus: 0x62,
		}
	case Intel:
		return codes{
			cycles: 0x3c, instructions: 0xc0, references: 0x4f2e, misses: 0x412e,
			branches: 0xc4, mispredict: 0xc5, bus: 0x013c,
		}
	case K7, AMD:
		return codes{cycles: 0x76, instructions: 0xc0, branches: 0xc2, mispredict: 0xc3}
	case Zen:
		return codes{
			cycles: 0x76, instructions: 0xc0, references: 0xff60, misses: 0x0964,
			branches: 0xc2, mispredict: 0xc3,
		}
	case CortexA9:
		return codes{
			cycles: 0xff, instructions: 0x68, references: 0x04, misses: 0x03,
			branches: 0x0c, mispredict: 0x10,
		}
	case Armv7:
		return codes{cycles: 0xff, instructions: 0x08, references: 0x04, misses: 0x03, mispredict: 0x10}
	case Armv8:
		return codes{cycles: 0x11, instructions: 0x08, references: 0x04, misses: 0x03, bus: 0x1d}
	}
	return nil
}
