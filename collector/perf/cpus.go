package perf

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// maxCPUs is eight times the largest NR_CPUS that Linux can be built with.
const maxCPUs = 1 << 16

// OnlineCPUs returns the CPUs that are online now, in ascending order.
func OnlineCPUs() ([]int, error) {
	list, err := os.ReadFile("/sys/devices/system/cpu/online")
	if err != nil {
		return nil, fmt.Errorf("cannot list the online CPUs (is /sys mounted?): %w", err)
	}
	return ParseCPUList(string(list))
}

// ParseCPUList reads a list such as "0,2-3" and returns its CPUs in ascending
// order, each once. A blank list, as sysfs prints for no CPUs, gives none.
func ParseCPUList(list string) ([]int, error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	var ranges [][2]int
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.Atoi(strings.TrimSpace(from))
		last, err2 := strconv.Atoi(strings.TrimSpace(to))
		if err1 != nil || err2 != nil || first > last || last >= maxCPUs {
			return nil, fmt.Errorf("%q is not a CPU or a rising range of CPUs below %d; write a list such as 0,2-3", strings.TrimSpace(item), maxCPUs)
		}
		ranges = append(ranges, [2]int{first, last})
	}
	slices.SortFunc(ranges, func(a, b [2]int) int { return a[0] - b[0] })
	var cpus []int
	next := 0
	for _, r := range ranges {
		for next = max(next, r[0]); next <= r[1]; next++ {
			cpus = append(cpus, next)
		}
	}
	return cpus, nil
}

// FormatCPUList is the inverse of [ParseCPUList], for CPUs in ascending order.
func FormatCPUList(cpus []int) string {
	var items []string
	for i := 0; i < len(cpus); i++ {
		first := cpus[i]
		for i+1 < len(cpus) && cpus[i+1] == cpus[i]+1 {
			i++
		}
		item := strconv.Itoa(first)
		if cpus[i] != first {
			item += "-" + strconv.Itoa(cpus[i])
		}
		items = append(items, item)
	}
	return strings.Join(items, ",")
}
