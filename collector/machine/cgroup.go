package machine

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

// MaxCgroups bounds how many cgroups are listed at once.
const MaxCgroups = 1 << 16

type mount struct{ point, root string }

// cgroupMounts are the cgroup hierarchies in view.
type cgroupMounts struct {
	all   []mount
	perf  mount // holds the perf_event controller, whose IDs samples carry
	split bool  // see Facts.SplitCgroups
}

func findCgroupMounts() cgroupMounts {
	infos, _ := procfs.GetMounts() // without them, /proc/PID/cgroup still tells
	var m cgroupMounts
	perfOnV1 := false
	for _, info := range infos {
		here := mount{info.MountPoint, info.Root}
		switch _, hasPerf := info.SuperOptions["perf_event"]; {
		case info.FSType == "cgroup" && hasPerf:
			m.perf, perfOnV1 = here, true
		case info.FSType == "cgroup":
			m.split = true
		case info.FSType != "cgroup2":
			continue
		case m.perf == mount{}:
			m.perf = here
		}
		m.all = append(m.all, here)
	}
	m.split = !perfOnV1 && (m.split || lacksControllers(m.perf.point))
	return m
}

// lacksControllers reports whether a cgroup2 hierarchy has no controller enabled. The kernel
// then leaves perf_event off as well, so every sample carries the root's ID.
func lacksControllers(point string) bool {
	enabled, err := os.ReadFile(path.Join(point, "cgroup.subtree_control"))
	return err == nil && strings.TrimSpace(string(enabled)) == ""
}

// CgroupPaths implements [Machine]. The root's path is "".
func (h *Host) CgroupPaths() map[uint64]string {
	m := h.cgroups
	paths := map[uint64]string{}
	// Inside a cgroup namespace, the host's hierarchy is rooted at "/../..".
	root := path.Clean("/" + m.perf.root)
	_ = filepath.WalkDir(m.perf.point, func(dir string, d fs.DirEntry, err error) error {
		if err != nil || !d.IsDir() {
			return nil // cgroups come and go during the walk
		}
		if len(paths) == MaxCgroups {
			return filepath.SkipAll
		}
		if info, err := d.Info(); err == nil {
			paths[info.Sys().(*syscall.Stat_t).Ino] = CleanCgroup(root + "/" + strings.TrimPrefix(dir, m.perf.point))
		}
		return nil
	})
	return paths
}

// CleanCgroup returns a cgroup's path in the form that is stored: absolute, or "" for
// the root.
func CleanCgroup(p string) string { return strings.TrimSuffix(path.Clean("/"+p), "/") }

// FindCgroup returns the path of the cgroup that a user named by its path or by
// its directory.
func (h *Host) FindCgroup(name string) (string, error) {
	name = CleanCgroup(name)
	for _, m := range h.cgroups.all {
		dir := m.point + name
		if WithinCgroup(name, m.point) {
			dir = name
		}
		if info, err := os.Stat(dir); err == nil && info.IsDir() {
			return CleanCgroup(m.root + "/" + strings.TrimPrefix(dir, m.point)), nil
		}
	}
	return "", fmt.Errorf("there is no cgroup %q; name one as /proc/PID/cgroup shows it, "+
		"such as /system.slice/nginx.service", name)
}

// WithinCgroup reports whether the cgroup p is ancestor or lies below it.
func WithinCgroup(p, ancestor string) bool {
	rest, ok := strings.CutPrefix(p, ancestor)
	return ok && (rest == "" || rest[0] == '/')
}

// CgroupsOf implements [Machine].
func (*Host) CgroupsOf(tid int32) ([]string, error) {
	// This is read for each short process, and procfs takes three times as long.
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", tid))
	var groups []procfs.Cgroup
	for line := range strings.Lines(string(text)) {
		_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		if controllers, p, ok := strings.Cut(rest, ":"); ok && p != "/" {
			names := strings.FieldsFunc(controllers, func(r rune) bool { return r == ',' })
			groups = append(groups, procfs.Cgroup{Controllers: names, Path: p})
		}
	}
	rank := func(g procfs.Cgroup) int {
		switch {
		case ContainerID(g.Path) != "":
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
		if p := CleanCgroup(g.Path); p != "" {
			paths = append(paths, p)
		}
	}
	return paths, err
}

// ContainerID returns the ID of the innermost container in a cgroup's path, or
// "". Docker, containerd, CRI-O and Podman all name a cgroup with the 64 hex
// digits of the ID, under systemd as "RUNTIME-ID.scope".
func ContainerID(cgroup string) string {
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
