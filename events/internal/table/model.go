package table

import (
	"slices"
	"strings"

	"oprof/events/internal/pmu"
)

// Model is a kind of CPU.
type Model struct {
	Type   string // as OProfile spells it: "i386/core_2"
	Title  string
	Layout Layout
	PEBS   PEBS

	table  string // the built-in file that suits it best
	family int    // CPUID family, or MIDR implementer
	models []int  // CPUID models or MIDR parts; nil: the whole family
}

// PEBS describes precise sampling on an Intel CPU.
type PEBS struct {
	Max uint8 // the highest level
	// The kernel counts these in place of cycles, which PEBS cannot sample: at
	// levels 1 and 2, and at level 3. Zero means that it counts cycles.
	Alias, Alias3 uint64
}

// Each alias counts the cycles in which fewer than 16 of something retired,
// which is every cycle.
const (
	aliasInstructions = 0x108000c0
	aliasMicroOps     = 0x108001c2
	aliasDistributed  = 0x108001c0
)

// Models returns the kinds of CPU that are told apart. The first match counts.
func Models() []Model {
	core2 := PEBS{Max: 2, Alias: aliasInstructions}
	ivyBridge := PEBS{Max: 3, Alias: aliasMicroOps, Alias3: aliasDistributed}
	intel := func(cpuType, title, table string, pebs PEBS, models ...int) Model {
		return Model{"i386/" + cpuType, title, Intel, pebs, table, 6, models}
	}
	other := func(cpuType, title string, layout Layout, table string, family int, models ...int) Model {
		return Model{cpuType, title, layout, PEBS{}, table, family, models}
	}
	const arch = "arch_perfmon"
	return []Model{
		other("i386/p5", "Pentium", P5, "p5", 5),
		other("i386/ppro", "Pentium Pro", P6, "ppro", 6, 1),
		other("i386/pii", "Pentium II", P6, "ppro", 6, 3, 5, 6),
		other("i386/piii", "Pentium III", P6, "ppro", 6, 7, 8, 0xa, 0xb),
		other("i386/p6_mobile", "Pentium M", P6, "ppro", 6, 9, 0xd),
		intel("core_2", "Intel Core 2", "core_2", core2, 0x17, 0x0f, 0x16, 0x1d),
		intel("atom", "Intel Atom (Bonnell, Saltwell)", "atom", core2, 0x1c, 0x26, 0x27, 0x35, 0x36),
		intel("nehalem", "Intel Nehalem", arch, core2, 0x1a, 0x1e, 0x1f, 0x2e),
		intel("westmere", "Intel Westmere", arch, core2, 0x25, 0x2c, 0x2f),
		intel("silvermont", "Intel Silvermont", arch, core2, 0x37, 0x4a, 0x4c, 0x4d, 0x5a),
		intel("sandybridge", "Intel Sandy Bridge", arch, PEBS{Max: 2, Alias: aliasMicroOps}, 0x2a, 0x2d),
		intel("ivybridge", "Intel Ivy Bridge", arch, ivyBridge, 0x3a, 0x3e),
		intel("haswell", "Intel Haswell", arch, ivyBridge, 0x3c, 0x3f, 0x45, 0x46),
		intel("broadwell", "Intel Broadwell", arch, ivyBridge, 0x3d, 0x47, 0x4f, 0x56),
		intel("skylake", "Intel Skylake", arch, PEBS{3, aliasInstructions, aliasDistributed},
			0x4e, 0x5e, 0x55, 0x8e, 0x9e, 0xa5, 0xa6),
		intel("goldmont", "Intel Goldmont", arch, PEBS{Max: 3}, 0x5c, 0x5f),
		intel("goldmontplus", "Intel Goldmont Plus", arch, PEBS{Max: 3}, 0x7a),
		intel(arch, "Intel, architectural events", arch, PEBS{Max: 3}),
		other("i386/athlon", "AMD K7", K7, "athlon", 6),
		other("x86-64/hammer", "AMD K8", AMD, "amd", 0xf),
		other("x86-64/family10", "AMD family 10h", AMD, "amd", 0x10),
		other("x86-64/zen2", "AMD Zen 2", Zen, "zen2", 0x17, span(0x31, 0xaf)...),
		other("x86-64/zen3", "AMD Zen 3", Zen, "zen3", 0x19, append(span(0x00, 0x0f), span(0x20, 0x5f)...)...),
		other("x86-64/zen4", "AMD Zen 4", Zen, "zen4", 0x19,
			slices.Concat(span(0x11, 0x1f), span(0x60, 0xaf), []int{0x10})...),
		other("x86-64/generic", "AMD, events common to every family", AMD, "amd", 0),
		other("arm/armv7-ca9", "Arm Cortex-A9", CortexA9, "cortex-a9", 0x41, 0xc09),
		other("arm/armv7-ca7", "Arm Cortex-A7", Armv7, "armv7", 0x41, 0xc07),
		other("arm/armv7-ca15", "Arm Cortex-A15", Armv7, "armv7", 0x41, 0xc0f),
		other("arm/armv7-common", "Armv7, common events", Armv7, "armv7", 0),
		other("arm/armv8-ca53", "Arm Cortex-A53", Armv8, "armv8", 0x41, 0xd03),
		other("arm/armv8-ca57", "Arm Cortex-A57", Armv8, "armv8", 0x41, 0xd07),
		other("arm/armv8-pmuv3-common", "Armv8, common events", Armv8, "armv8", 0),
	}
}

func span(first, last int) []int {
	var numbers []int
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

// ModelNamed finds a model by its type, in any case, with or without the part
// before the slash.
func ModelNamed(cpuType string) (Model, bool) {
	for _, m := range Models() {
		_, short, _ := strings.Cut(m.Type, "/")
		if strings.EqualFold(m.Type, cpuType) || strings.EqualFold(short, cpuType) {
			return m, true
		}
	}
	return Model{}, false
}

// Identify returns the model of a CPU, or the nearest that is true of it.
func Identify(cpu pmu.CPU) Model {
	for _, m := range Models() {
		sameFamily := m.Layout.Vendor() == cpu.Vendor && m.family == cpu.Family
		if sameFamily && (m.models == nil || slices.Contains(m.models, cpu.Model)) {
			return m
		}
	}
	var nearest string
	switch {
	case cpu.Vendor == pmu.Intel && cpu.Family > 0xf:
		nearest = "i386/arch_perfmon"
	case cpu.Vendor == pmu.AMD && cpu.Family > 0x10, cpu.Vendor == "HygonGenuine":
		nearest = "x86-64/generic"
	case cpu.Vendor == pmu.Arm && (cpu.Architecture >= 8 || cpu.Family == 0x41 && cpu.Model >= 0xd00):
		nearest = "arm/armv8-pmuv3-common" // A 32-bit kernel calls these architecture 7.
	case cpu.Vendor == pmu.Arm && cpu.Model>>8 != 0xb:
		nearest = "arm/armv7-common"
	default:
		return Model{Type: "timer", Title: "a CPU with no event table"}
	}
	m, _ := ModelNamed(nearest)
	return m
}

// examples returns a CPU for each CPUID model or MIDR part of m.
func (m Model) examples() []pmu.CPU {
	cpus := make([]pmu.CPU, len(m.models))
	for i, model := range m.models {
		cpus[i] = pmu.CPU{Vendor: m.Layout.Vendor(), Family: m.family, Model: model}
	}
	return cpus
}
