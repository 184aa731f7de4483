package daemon

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

const (
	// maxChildMemory is the most that the child can allocate. Files that it maps
	// do not count.
	maxChildMemory = 1 << 30
	// minChildRoom is what it gets, beyond what it has, however little is free.
	minChildRoom = 16 << 20
)

// childMemoryLimit returns the RLIMIT_DATA for this process. An allocation must
// fail before the cgroup runs out, since with memory.oom.group, which Kubernetes
// sets, the OOM killer would take the daemon too.
func childMemoryLimit() uint64 {
	self, err := procfs.Self()
	if err != nil {
		return maxChildMemory
	}
	status, err := self.NewStatus()
	if err != nil {
		return maxChildMemory
	}
	cgroups, _ := self.Cgroups() // without them there is no limit to find
	room := uint64(maxChildMemory)
	for _, cgroup := range cgroups {
		if cgroup.HierarchyID == 0 { // cgroup v1 kills one process at a time
			root := os.DirFS("/sys/fs/cgroup")
			room = min(room, cgroupRoom(root, findCgroup(root, cgroup.Path, os.Getpid()))/4*3)
		}
	}
	return min(status.VmData+max(room, minChildRoom), maxChildMemory)
}

// findCgroup returns the directory of a process's cgroup. In a cgroup namespace,
// claimed is relative to another root than that of a mount from the host.
func findCgroup(root fs.FS, claimed string, pid int) string {
	holds := func(dir string) bool {
		procs, _ := fs.ReadFile(root, path.Join(dir, "cgroup.procs")) // it may have been removed
		return slices.Contains(strings.Fields(string(procs)), strconv.Itoa(pid))
	}
	found := path.Join(".", claimed)
	if _, err := fs.Stat(root, "cgroup.controllers"); err != nil || holds(found) {
		return found
	}
	_ = fs.WalkDir(root, ".", func(dir string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && holds(dir) {
			found = dir
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// cgroupRoom returns how much more a cgroup can take before it, or one above it,
// reaches memory.max with nothing left to reclaim.
func cgroupRoom(root fs.FS, dir string) uint64 {
	read := func(name string) []string {
		text, _ := fs.ReadFile(root, path.Join(dir, name)) // absent without the memory controller
		return strings.Fields(string(text))
	}
	number := func(fields []string, i int) uint64 {
		if i >= len(fields) {
			return 0
		}
		n, _ := strconv.ParseUint(fields[i], 10, 64) // "max" gives 0
		return n
	}
	room := uint64(math.MaxUint64)
	if limit := number(read("memory.max"), 0); limit > 0 {
		used, stat := number(read("memory.current"), 0), read("memory.stat")
		for _, reclaimable := range []string{"active_file", "inactive_file", "slab_reclaimable"} {
			used -= min(used, number(stat, slices.Index(stat, reclaimable)+1))
		}
		room = limit - min(limit, used)
	}
	if dir == "." {
		return room
	}
	return min(room, cgroupRoom(root, path.Dir(dir)))
}
