package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// costChildren returns the live children of a process.
func costChildren(pid int) (children []int) {
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.PPID == pid {
			children = append(children, p.PID)
		}
	}
	return children
}

// costCPU returns the CPU time of a process and its children, live or ended.
func costCPU(b *testing.B, pid int) time.Duration {
	clock := func(pid int) time.Duration {
		var t unix.Timespec
		_ = unix.ClockGettime(int32(^pid<<3|2), &t) // as clock_getcpuclockid spells it; 0 once it has ended
		return time.Duration(t.Nano())
	}
	proc, err := procfs.NewProc(pid)
	if err != nil {
		b.Fatal(err)
	}
	stat, err := proc.Stat()
	if err != nil {
		b.Fatal(err)
	}
	used := clock(pid) + time.Duration(stat.CUTime+stat.CSTime)*10*time.Millisecond
	for _, child := range costChildren(pid) {
		used += clock(child)
	}
	return used
}

// costMemory returns a process's resident set, and all the memory that it holds:
// also its perf rings and BPF objects, whether or not they count as resident, and
// its children. Both are in units of 10^6 bytes.
func costMemory(b *testing.B, pid int) (resident, all float64) {
	smaps, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	if err != nil {
		b.Log(err) // a child may end at any time
	}
	var mapping string
	for line := range strings.Lines(string(smaps)) {
		fields := strings.Fields(line)
		if !strings.HasSuffix(fields[0], ":") {
			mapping = fields[len(fields)-1]
			continue
		}
		kB, _ := strconv.ParseFloat(fields[len(fields)/2], 64)
		if fields[0] == "Rss:" {
			resident += kB * 1024
		}
		if ring := strings.Contains(mapping, "perf_event"); ring && fields[0] == "Size:" || !ring && fields[0] == "Rss:" && !strings.Contains(mapping, "bpf-map") {
			all += kB * 1024
		}
	}
	objects := map[string]float64{}
	infos, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	for _, path := range infos {
		text, _ := os.ReadFile(path)
		info := map[string]string{}
		for line := range strings.Lines(string(text)) {
			key, value, _ := strings.Cut(line, ":")
			info[key] = strings.TrimSpace(value)
		}
		objects[info["map_id"]+"/"+info["prog_id"]], _ = strconv.ParseFloat(info["memlock"], 64)
	}
	for _, bytes := range objects {
		all += bytes
	}
	resident, all = resident/1e6, all/1e6
	for _, child := range costChildren(pid) {
		_, more := costMemory(b, child)
		all += more
	}
	return resident, all
}
