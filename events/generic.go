package events

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// generic is an event that the kernel names the same on every machine.
type generic struct {
	names       []string // the usual one first
	typ         uint32
	config      uint64
	description string
}

func generics() []generic {
	var list []generic
	typ := uint32(unix.PERF_TYPE_HARDWARE)
	add := func(config uint64, names, description string) {
		list = append(list, generic{strings.Fields(names), typ, config, description})
	}
	add(unix.PERF_COUNT_HW_CPU_CYCLES, "cycles cpu-cycles", "Cycles in which the core was awake")
	add(unix.PERF_COUNT_HW_INSTRUCTIONS, "instructions", "Instructions completed")
	add(unix.PERF_COUNT_HW_CACHE_REFERENCES, "cache-references", "Cache accesses, at a level that depends on the CPU")
	add(unix.PERF_COUNT_HW_CACHE_MISSES, "cache-misses", "Cache misses, at a level that depends on the CPU")
	add(unix.PERF_COUNT_HW_BRANCH_INSTRUCTIONS, "branches branch-instructions", "Branches completed")
	add(unix.PERF_COUNT_HW_BRANCH_MISSES, "branch-misses", "Branches guessed wrongly")
	add(unix.PERF_COUNT_HW_BUS_CYCLES, "bus-cycles", "Ticks of the bus's clock")
	add(unix.PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, "stalled-cycles-frontend idle-cycles-frontend",
		"Cycles lost because no instruction was ready to start")
	add(unix.PERF_COUNT_HW_STALLED_CYCLES_BACKEND, "stalled-cycles-backend idle-cycles-backend",
		"Cycles lost because the execution units could take no more")
	add(unix.PERF_COUNT_HW_REF_CPU_CYCLES, "ref-cycles", "Ticks of a clock of fixed rate while the core was awake")

	typ = unix.PERF_TYPE_SOFTWARE
	add(unix.PERF_COUNT_SW_CPU_CLOCK, "cpu-clock", "Time on a CPU, by a kernel timer")
	add(unix.PERF_COUNT_SW_TASK_CLOCK, "task-clock", "Time that the task ran, by a kernel timer")
	add(unix.PERF_COUNT_SW_PAGE_FAULTS, "page-faults faults", "Page faults of every kind")
	add(unix.PERF_COUNT_SW_PAGE_FAULTS_MIN, "minor-faults", "Page faults served from memory")
	add(unix.PERF_COUNT_SW_PAGE_FAULTS_MAJ, "major-faults", "Page faults that waited for storage")
	add(unix.PERF_COUNT_SW_CONTEXT_SWITCHES, "context-switches cs", "Times that a task left its CPU")
	add(unix.PERF_COUNT_SW_CPU_MIGRATIONS, "cpu-migrations migrations", "Times that a task moved to another CPU")
	add(unix.PERF_COUNT_SW_ALIGNMENT_FAULTS, "alignment-faults", "Misaligned accesses that the kernel had to complete")
	add(unix.PERF_COUNT_SW_EMULATION_FAULTS, "emulation-faults", "Instructions that the kernel had to emulate")
	add(softwareCgroupSwitches, "cgroup-switches", "Switches to a task of another cgroup")
	add(unix.PERF_COUNT_SW_DUMMY, "dummy", "Nothing; it carries records about processes")

	typ = unix.PERF_TYPE_HW_CACHE
	operations := []struct{ one, many, title string }{
		{"load", "loads", "Reads"}, {"store", "stores", "Writes"}, {"prefetch", "prefetches", "Prefetches"},
	}
	// In the order of PERF_COUNT_HW_CACHE_*. Code is never stored to.
	for id, cache := range []struct{ name, title, operations string }{
		{"L1-dcache", "the L1 data cache", "load store prefetch"},
		{"L1-icache", "the L1 instruction cache", "load prefetch"},
		{"LLC", "the last-level cache", "load store prefetch"},
		{"dTLB", "the TLB for data", "load store prefetch"},
		{"iTLB", "the TLB for code", "load"},
		{"branch", "the branch predictor", "load"},
		{"node", "this node's memory", "load store prefetch"},
	} {
		for opID, op := range operations {
			if !strings.Contains(cache.operations, op.one) {
				continue
			}
			const miss = unix.PERF_COUNT_HW_CACHE_RESULT_MISS << 16
			config := uint64(id | opID<<8)
			add(config, cache.name+"-"+op.many, op.title+" that looked in "+cache.title)
			add(config|miss, cache.name+"-"+op.one+"-misses", op.title+" that missed "+cache.title)
		}
	}
	return list
}

const softwareCgroupSwitches = 11

// findGeneric also returns the name in its usual case.
func findGeneric(name string) (g generic, spelled string, ok bool) {
	for _, g := range generics() {
		if i := slices.IndexFunc(g.names, func(n string) bool { return strings.EqualFold(n, name) }); i >= 0 {
			return g, g.names[i], true
		}
	}
	return generic{}, "", false
}

// sysfsNames returns what x86 and Arm PMUs call the event in their events folder.
func (g generic) sysfsNames() []string {
	arm := map[string]string{
		"cycles": "cpu_cycles", "instructions": "inst_retired",
		"cache-references": "l1d_cache", "cache-misses": "l1d_cache_refill",
		"branches": "br_retired", "branch-misses": "br_mis_pred", "bus-cycles": "bus_cycles",
		"stalled-cycles-frontend": "stall_frontend", "stalled-cycles-backend": "stall_backend",
	}
	return append(slices.Clone(g.names), arm[g.names[0]])
}
