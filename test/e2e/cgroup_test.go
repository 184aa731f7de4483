package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// cgroupHierarchies returns a mount point for each version of cgroups in use.
func cgroupHierarchies(t *testing.T) map[string]string {
	testenv.NeedRoot(t)
	mounts, err := procfs.GetMounts()
	if err != nil {
		t.Fatal(err)
	}
	points := map[string]string{}
	for _, m := range mounts {
		if _, pids := m.SuperOptions["pids"]; m.FSType == "cgroup2" || m.FSType == "cgroup" && pids {
			points[m.FSType] = m.MountPoint
		}
	}
	if len(points) == 0 {
		testenv.Missing(t, "no cgroup file system is mounted")
	}
	return points
}

// cgroupContainer makes a cgroup named as Docker names a container's.
func cgroupContainer(t *testing.T, point string) (path, id string) {
	random := make([]byte, 32)
	_, _ = rand.Read(random)
	id = fmt.Sprintf("%x", random)
	path = "/docker-" + id + ".scope"
	if err := os.Mkdir(point+path, 0o755); err != nil {
		testenv.Missing(t, "cannot make a cgroup: %v", err)
	}
	t.Cleanup(func() {
		harness.Eventually(t, "the cgroup to be empty", func() bool { return os.Remove(point+path) == nil })
	})
	return path, id
}

func cgroupRun(s *harness.Session, dir string, command ...string) {
	s.Must("/bin/sh", append([]string{"-ec", `echo $$ >"$0"; exec "$@"`, filepath.Join(dir, "cgroup.procs")}, command...)...)
}

func TestCgroupsAndContainers(t *testing.T) {
	program := processesProgram(t, "contained")
	for version, point := range cgroupHierarchies(t) {
		t.Run(version, func(t *testing.T) {
			oldPath, oldID := cgroupContainer(t, point)
			all, limited := processesSession(t), processesSession(t, "--cgroup", oldPath)
			newPath, newID := cgroupContainer(t, point)
			cgroupRun(all, point+oldPath, program, "work", "300")
			cgroupRun(all, point+newPath, program, "repeat", "30", program, "work", "10")

			for path, id := range map[string]string{oldPath: oldID, newPath: newID} {
				p := all.Pprof("container:" + id)
				processesExpect(t, p, program, "contained_work", 300)
				if got := harness.ByLabel(p, "cgroup"); len(got) != 1 || got[path] == 0 {
					t.Errorf("samples by cgroup: %v, want only %s", got, path)
				}
			}
			if samples := limited.CheckLedger(); samples.Filtered < 200 {
				t.Errorf("too few samples were filtered: %+v", samples)
			}
			p := limited.Pprof()
			processesExpect(t, p, program, "contained_work", 300)
			if got := harness.ByLabel(p, "container"); len(got) != 1 || got[oldID] == 0 {
				t.Errorf("with --cgroup, samples by container: %v", got)
			}
		})
	}
	harness.NewSession(t).Try("oprof", "start", "--cgroup", "/no/such/cgroup").Fails(t, 1, "no cgroup", "/proc/PID/cgroup")
}

// cgroupWithQuota makes a cgroup that may use a fifth of a CPU, and returns its directory.
func cgroupWithQuota(t *testing.T) string {
	testenv.NeedRoot(t)
	mounts, err := procfs.GetMounts()
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range mounts {
		if _, cpu := m.SuperOptions["cpu"]; m.FSType != "cgroup2" && (m.FSType != "cgroup" || !cpu) {
			continue
		}
		path, _ := cgroupContainer(t, m.MountPoint)
		for _, setting := range []string{"cpu.max", "cpu.cfs_quota_us"} {
			if os.WriteFile(filepath.Join(m.MountPoint+path, setting), []byte("20000"), 0) == nil {
				return m.MountPoint + path
			}
		}
	}
	testenv.Missing(t, "no cgroup hierarchy has the cpu controller")
	return ""
}

func TestWaitingForAQuota(t *testing.T) {
	dir, s := cgroupWithQuota(t), harness.NewSession(t)
	program := processesProgram(t, "limited")
	s.Oprof("record", "--", "/bin/sh", "-ec", `echo $$ >"$0"; exec "$@"`, filepath.Join(dir, "cgroup.procs"), program, "work", "500")
	p := s.Pprof("event:wait")
	throttled, queued := waitingUnder(p, "limited_work", "throttled"), waitingUnder(p, "limited_work", "runqueue")
	// It needs five times its half second. Other work on the machine adds time on a run queue.
	if throttled < 500*time.Millisecond || throttled+queued < 1700*time.Millisecond {
		t.Errorf("it was throttled for %v, and on a run queue for %v", throttled, queued)
	}
	t.Log(throttled, queued)
}
