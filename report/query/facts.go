package query

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"oprof/internal/sample"
	"oprof/internal/units"
)

// matchFacts applies the selectors of users, units, containers, pods and process trees.
func (s *Selection) matchFacts(t *sample.Task) bool {
	return (len(s.Users) == 0 || s.matchUser(t)) &&
		(len(s.Units) == 0 || s.matchUnit(t.Cgroup)) &&
		(len(s.Containers) == 0 || s.matchContainer(t)) &&
		(len(s.Pods) == 0 || s.matchPod(t)) &&
		(len(s.Trees) == 0 || s.inTree(t))
}

func (s *Selection) matchUser(t *sample.Task) bool {
	return t.User != "" &&
		(units.MatchAny(s.Users, t.User) || slices.Contains(s.Users, strconv.FormatUint(uint64(t.UID), 10)))
}

// matchUnit takes in the units below one, as those of a slice are. Like systemctl,
// it takes a name without a suffix for a service's.
func (s *Selection) matchUnit(cgroup string) bool {
	for part := range strings.SplitSeq(cgroup, "/") {
		if !isUnit(part) && !strings.HasSuffix(part, ".slice") {
			continue
		}
		if units.MatchAny(s.Units, part) || units.MatchAny(s.Units, strings.TrimSuffix(part, ".service")) {
			return true
		}
	}
	return false
}

func (s *Selection) matchContainer(t *sample.Task) bool {
	// A name such as "db" also begins one ID in 256.
	const shortestID = 4
	id, name, inPod := t.Container, strings.ToLower(t.ContainerName), strings.ToLower(containerOf(t))
	return id != "" && slices.ContainsFunc(s.Containers, func(p string) bool {
		if name != "" && (units.Match(p, name) || units.Match(p, inPod)) {
			return true
		}
		return (name == "" || len(p) >= shortestID) && (strings.HasPrefix(id, p) || units.Match(p, id))
	})
}

func (s *Selection) matchPod(t *sample.Task) bool {
	if t.Pod != "" && (units.MatchAny(s.Pods, t.Pod) || units.MatchAny(s.Pods, path.Base(t.Pod))) {
		return true
	}
	uid := podUID(t.Cgroup)
	return uid != "" && units.MatchAny(s.Pods, uid)
}

func (s *Selection) inTree(t *sample.Task) bool {
	_, _, found := treeRoot(s.Trees, t)
	return found
}

// treeRoot returns the oldest of a task's process and its ancestors that has one of some PIDs.
// Ancestors are those at its birth, so a PID that is used again brings nothing into a tree.
func treeRoot(pids []int, t *sample.Task) (pid int32, started uint64, found bool) {
	for pid, started := range t.Ancestors.All() {
		if slices.Contains(pids, int(pid)) {
			return pid, started, true
		}
	}
	return t.PID, t.Started, slices.Contains(pids, int(t.PID))
}

// matchBuild reports whether a build ID is one of the selected. A file without one goes by its key.
func (s *Selection) matchBuild(id string) bool {
	return id != "" && slices.ContainsFunc(s.Builds, func(p string) bool {
		return strings.HasPrefix(id, p) || units.Match(p, id)
	})
}

func addBuild(list *[]string, id string) error {
	id = strings.TrimPrefix(strings.ToLower(id), "0x")
	if strings.Trim(strings.TrimPrefix(id, "sha256-"), "0123456789abcdef-") != "" && !units.IsPattern(id) {
		return fmt.Errorf("%q is not a build ID, which is in hex; '--group-by program,build' lists them", id)
	}
	return addPattern(list, id)
}

// programBuild returns the build of a count's program. The first release did not
// store it with the task, but the stack shows it.
func programBuild(b *sample.Batch, c *sample.Count) string {
	task := &b.Tasks[c.Task]
	if task.Build != "" {
		return task.Build
	}
	for id := c.Stack; id != sample.NoStack; id = b.Node(id).Parent {
		if frame := b.Node(id).Frame; frame.Kind == sample.Native && b.Images[frame.Image].Path == task.Exe {
			return b.Images[frame.Image].Build()
		}
	}
	return ""
}

// filterBuilds keeps the counts of the selected builds of programs, and those whose
// innermost frame is in a selected build of a library.
func (s *Selection) filterBuilds(b *sample.Batch) {
	tasks, images := make([]bool, len(b.Tasks)), make([]bool, len(b.Images))
	for i := range b.Tasks {
		tasks[i] = s.matchBuild(b.Tasks[i].Build)
	}
	for i := range b.Images {
		images[i] = s.matchBuild(b.Images[i].Build())
	}
	anyImage := slices.Contains(images, true)
	keepCounts(b, func(c *sample.Count) bool {
		if tasks[c.Task] || !anyImage || c.Stack == sample.NoStack {
			return tasks[c.Task]
		}
		leaf := b.Node(c.Stack).Frame
		return leaf.Kind != sample.Marker && images[leaf.Image] || s.matchBuild(programBuild(b, c))
	})
}

// keepCounts removes a batch's other counts.
func keepCounts(b *sample.Batch, keep func(*sample.Count) bool) {
	for i := range b.Slices {
		slice := &b.Slices[i]
		slice.Counts = slices.DeleteFunc(slice.Counts, func(c sample.Count) bool { return !keep(&c) })
	}
}
