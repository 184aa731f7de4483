// Package cgroup turns the kernel's cgroup IDs into paths, and paths into
// container IDs.
package cgroup

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// MaxKnown bounds how many cgroups are listed at once.
const MaxKnown = 1 << 16

type mount struct{ point, root string }

// Mounts are the cgroup hierarchies in view.
type Mounts struct {
	all  []mount
	perf mount // holds the perf_event controller, whose IDs samples carry
	// Split says that some controllers are on version 1 hierarchies and
	// perf_event is not, so that it may know nothing of a process's placement.
	Split bool
}

// FindMounts looks at the caller's mounts.
func FindMounts() (Mounts, error) {
	infos, err := procfs.GetMounts()
	var m Mounts
	perfOnV1 := false
	for _, info := range infos {
		here := mount{info.MountPoint, info.Root}
		switch _, hasPerf := info.SuperOptions["perf_event"]; {
		case info.FSType == "cgroup" && hasPerf:
			m.perf, perfOnV1 = here, true
		case info.FSType == "cgroup":
			m.Split = true
		case info.FSType != "cgroup2":
			continue
		case m.perf == mount{}:
			m.perf = here
		}
		m.all = append(m.all, here)
	}
	m.Split = m.Split && !perfOnV1
	return m, err
}

// Paths lists the cgroups that samples can name, by ID. The root's path is "".
func (m Mounts) Paths() map[uint64]string {
	paths := map[uint64]string{}
	// Inside a cgroup namespace, the host's hierarchy is rooted at "/../..".
	root := path.Clean("/" + m.perf.root)
	_ = filepath.WalkDir(m.perf.point, func(dir string, d fs.DirEntry, err error) error {
		if err != nil || !d.IsDir() {
			return nil // cgroups come and go during the walk
		}
		if len(paths) == MaxKnown {
			return filepath.SkipAll
		}
		if info, err := d.Info(); err == nil {
			paths[info.Sys().(*syscall.Stat_t).Ino] = Clean(root + "/" + strings.TrimPrefix(dir, m.perf.point))
		}
		return nil
	})
	return paths
}

// Clean returns a cgroup's path in the form that is stored: absolute, or "" for
// the root.
func Clean(p string) string { return strings.TrimSuffix(path.Clean("/"+p), "/") }

// Resolve returns the path of the cgroup that a user named by its path or by
// its directory.
func (m Mounts) Resolve(name string) (string, error) {
	name = Clean(name)
	for _, h := range m.all {
		dir := h.point + name
		if Within(name, h.point) {
			dir = name
		}
		if info, err := os.Stat(dir); err == nil && info.IsDir() {
			return Clean(h.root + "/" + strings.TrimPrefix(dir, h.point)), nil
		}
	}
	return "", fmt.Errorf("there is no cgroup %q; name one as /proc/PID/cgroup shows it, such as /system.slice/nginx.service", name)
}

// Within reports whether the cgroup p is ancestor or lies below it.
func Within(p, ancestor string) bool {
	rest, ok := strings.CutPrefix(p, ancestor)
	return ok && (rest == "" || rest[0] == '/')
}

// OfThread returns the cgroups of a thread in all hierarchies, root ones
// aside, the most telling first.
func OfThread(tid int32) ([]string, error) {
	proc, err := procfs.NewProc(int(tid))
	if err != nil {
		return nil, err
	}
	groups, err := proc.Cgroups()
	rank := func(g procfs.Cgroup) int {
		switch {
		case Container(g.Path) != "":
			return 0
		case len(g.Controllers) == 0, slices.Contains(g.Controllers, "perf_event"):
			return 1
		case slices.Contains(g.Controllers, "cpu"):
			return 2
		case slices.Contains(g.Controllers, "name=systemd"):
			return 3
		}
		return 4
	}
	slices.SortStableFunc(groups, func(a, b procfs.Cgroup) int { return rank(a) - rank(b) })
	var paths []string
	for _, g := range groups {
		if p := Clean(g.Path); p != "" {
			paths = append(paths, p)
		}
	}
	return paths, err
}

// Container returns the ID of the innermost container in a cgroup's path, or
// "". Docker, containerd, CRI-O and Podman all name a cgroup with the 64 hex
// digits of the ID, under systemd as "RUNTIME-ID.scope".
func Container(cgroup string) string {
	const idLength = 64
	for _, part := range slices.Backward(strings.Split(cgroup, "/")) {
		part = strings.TrimSuffix(part, ".scope")
		id := part[strings.LastIndexAny(part, "-:")+1:]
		// conmon watches a container from outside it.
		if len(id) == idLength && strings.Trim(id, "0123456789abcdef") == "" && !strings.Contains(part, "conmon") {
			return id
		}
	}
	return ""
}
