package pmu

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Vendors, as CPUID spells them. Arm stands for every CPU that has a MIDR.
const (
	Intel = "GenuineIntel"
	AMD   = "AuthenticAMD"
	Arm   = "Arm"
)

// CPU identifies a processor by CPUID or MIDR.
type CPU struct {
	Number int
	Vendor string
	// On Arm, Family is the MIDR's implementer and Model its part number.
	Family, Model, Stepping int
	Architecture            int    // on Arm: 7 or 8
	Name                    string // may be empty
	flags                   string
}

// Has reports whether an x86 CPU lists the feature flag.
func (c CPU) Has(flag string) bool { return slices.Contains(strings.Fields(c.flags), flag) }

// ID spells the CPU as the vendors' map files do, with any revision of an Arm
// part left out: "GenuineIntel-6-4E-3", "0x00000000410fd0c0".
func (c CPU) ID() string {
	if c.Vendor == Arm {
		return fmt.Sprintf("0x%016x", uint64(c.Family)<<24|0xf<<16|uint64(c.Model)<<4)
	}
	return fmt.Sprintf("%s-%d-%X-%X", c.Vendor, c.Family, c.Model, c.Stepping)
}

// ParseCPUID is the inverse of [CPU.ID]. The stepping may be left out.
func ParseCPUID(id string) (CPU, bool) {
	if digits, ok := strings.CutPrefix(strings.ToLower(id), "0x"); ok {
		midr, err := strconv.ParseUint(digits, 16, 32)
		return CPU{Vendor: Arm, Family: int(midr >> 24), Model: int(midr >> 4 & 0xfff), Architecture: 8}, err == nil
	}
	parts := append(strings.Split(id, "-"), "0")
	if len(parts) < 4 || len(parts) > 5 {
		return CPU{}, false
	}
	vendor, known := fold([]string{Intel, AMD}, parts[0])
	family, err1 := strconv.ParseUint(parts[1], 10, 16)
	model, err2 := strconv.ParseUint(parts[2], 16, 16)
	stepping, err3 := strconv.ParseUint(parts[3], 16, 16)
	cpu := CPU{Vendor: vendor, Family: int(family), Model: int(model), Stepping: int(stepping)}
	return cpu, known && errors.Join(err1, err2, err3) == nil
}

// CPU returns the first of the machine's CPUs that p serves, or its very first
// if p is nil. It is the zero value if /proc/cpuinfo does not tell.
func (m *Machine) CPU(p *PMU) CPU {
	for _, cpu := range m.cpus() {
		if p == nil || p.CPUs == nil || slices.Contains(p.CPUs, cpu.Number) {
			return cpu
		}
	}
	return CPU{}
}

// parseCPUInfo does not use procfs, which drops the MIDR's fields and reads
// only the layout of the architecture it was built for.
func parseCPUInfo(text string) []CPU {
	var cpus []CPU
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		number, _ := strconv.ParseUint(value, 0, 16)
		if key == "processor" {
			cpus = append(cpus, CPU{Number: int(number)})
		}
		if len(cpus) == 0 {
			continue
		}
		switch cpu := &cpus[len(cpus)-1]; key {
		case "vendor_id":
			cpu.Vendor = value
		case "CPU implementer":
			cpu.Vendor, cpu.Family = Arm, int(number)
		case "cpu family":
			cpu.Family = int(number)
		case "model", "CPU part":
			cpu.Model = int(number)
		case "stepping":
			cpu.Stepping = int(number)
		case "CPU architecture":
			cpu.Architecture = int(number)
		case "model name":
			cpu.Name = value
		case "flags":
			cpu.flags = value
		}
	}
	return cpus
}
