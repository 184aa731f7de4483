package guest

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

const tenantPath = "/usr/bin/tenant"

// Until a controller is enabled, which systemd and runc do, the kernel gives every sample the root cgroup.
func TestCgroupWithoutControllers(t *testing.T) {
	if enabled := read(t, "/sys/fs/cgroup/cgroup.subtree_control"); enabled != "" {
		t.Fatalf("the controllers %s are enabled", enabled)
	}
	check(t, os.Mkdir("/sys/fs/cgroup/job", 0o755))
	s := newSession(t)
	s.Start("-e", "cpu-clock:u", "--unwind", "fp", "--waiting=false", "--cgroup", "/job")
	s.Must("/bin/sh", "-ec", `echo $$ >/sys/fs/cgroup/job/cgroup.procs; exec "$0" 400`, workloads.Tenant("glibc").Path(t))
	near(t, "samples in the cgroup", float64(harness.ByLabel(s.Pprof(), "cgroup")["/job"]), 40, 0.25)
}

// startInPod runs the daemon as the DaemonSet does, with a cgroup namespace of its own.
func startInPod(t *testing.T, s *harness.Session, settings ...string) *harness.Process {
	root := harness.RootFS(t, map[string]string{"/usr/bin/oprofd": harness.Bin("oprofd")})
	c := harness.NewContainer(t, root, append([]string{"oprofd"}, settings...)...)
	c.Share("pid")
	c.MemoryBytes = 256 << 20
	// Debian's kernel wants SYS_ADMIN.
	c.Capabilities = strings.Fields("SYS_ADMIN PERFMON BPF IPC_LOCK SYSLOG SYS_PTRACE CHECKPOINT_RESTORE DAC_READ_SEARCH")
	check(t, os.Mkdir(s.Dir, 0o700))
	c.Volumes = []harness.Volume{
		{Host: s.Dir, Path: "/var/lib/oprof"},
		{Host: "/sys/fs/cgroup", Path: "/sys/fs/cgroup", ReadOnly: true},
	}
	cmd := c.Command()
	cmd.Stderr = os.Stderr
	running := harness.Start(t, cmd)
	harness.Eventually(t, "the daemon samples", func() bool {
		time.Sleep(time.Second)                   // asking is slow here
		return s.Try("oprof", "status").Code == 0 // it does not answer while its programs are verified
	})
	return running
}

// inPod returns a container whose bundle lies where containerd keeps those of Kubernetes.
func inPod(t *testing.T, name string, tenant workloads.Program, args ...string) *harness.Container {
	root := harness.RootFS(t, map[string]string{tenantPath: tenant.Path(t)})
	c := harness.NewContainer(t, root, append([]string{tenantPath}, args...)...)
	c.Bundle = "/run/containerd/io.containerd.runtime.v2.task/k8s.io/" + c.ID
	check(t, os.MkdirAll(c.Bundle, 0o700))
	c.Annotations = map[string]string{
		"io.kubernetes.cri.container-name":    name,
		"io.kubernetes.cri.sandbox-namespace": "shop",
		"io.kubernetes.cri.sandbox-name":      "web-0",
	}
	return c
}

// The daemon, itself in a container, profiles others that reach their limits under cgroup v2.
func TestContainersWithLimits(t *testing.T) {
	s := harness.NewSession(t)
	daemon := startInPod(t, s, "-e", "cpu-clock:u", "--image", tenantPath)
	glibc, musl := workloads.Tenant("glibc"), workloads.Tenant("musl").OnMusl()

	throttled := inPod(t, "throttled", glibc, "400")
	throttled.CPUPercent = 10
	killed := inPod(t, "killed", musl, "400", "grow")
	killed.MemoryBytes = 24 << 20
	forking := inPod(t, "forking", musl, "50", "fork")
	forking.Processes = 12
	const sigkill = 128 + 9
	for c, code := range map[*harness.Container]int{throttled: 0, killed: sigkill, forking: 0} {
		running := harness.Start(t, c.Command())
		if c == throttled {
			// Sweeps are seconds apart on so slow a machine, but each report begins with one.
			harness.Eventually(t, "a sweep finds the tenant throttled", func() bool {
				return s.Try("oprof-report", "event:wait", "wait:throttled", "container:"+c.ID).Code == 0
			})
		}
		running.Result().Fails(t, code)
		check(t, os.RemoveAll(c.Root))
		check(t, os.RemoveAll(c.Bundle))
	}
	testenv.Run(t, "cp", glibc.Path(t), tenantPath)
	harness.Must(t, harness.As(exec.Command(tenantPath, "100"), harness.Nobody))
	s.Oprof("shutdown")
	daemon.Result().Fails(t, 0)

	for _, c := range []struct {
		*harness.Container
		name, function string
		samples        float64
		processes      int
	}{
		{throttled, "throttled", "glibc_compare", 40, 1},
		{killed, "killed", "musl_compare", 40, 1},
		{forking, "forking", "musl_compare", 60, 12},
	} {
		p := s.Pprof("pod:shop/web-0", "container:"+c.name)
		near(t, "samples in "+c.name, float64(harness.ByLeaf(p)[c.function]), c.samples, 0.25)
		near(t, "of them under main", float64(harness.Under(p, "main")), c.samples, 0.25)
		if got := harness.ByLabel(p, "cgroup"); len(got) != 1 || got["/docker-"+c.ID+".scope"] == 0 {
			t.Errorf("%s's samples by cgroup: %v", c.name, got)
		}
		// A process that shares its ticks with others may have none.
		if got := harness.ByLabel(p, "pid"); len(got) > c.processes || 2*len(got) < c.processes {
			t.Errorf("%s's samples by process: %v", c.name, got)
		}
	}
	harness.Contains(t, s.Report("--group-by", "container"), "web-0/throttled", "web-0/killed", "web-0/forking")
	harness.Contains(t, s.Report("--group-by", "user"), "nobody") // from the host's /etc/passwd
	harness.Contains(t, s.Report("event:wait", "--group-by", "wait", "container:"+throttled.ID), "throttled")
	// None of it may stay with runc, which the same thread ran before.
	waited := harness.TimeOf(s.Pprof("event:wait", "container:"+throttled.ID), func(*profile.Sample) bool { return true })
	near(t, "milliseconds that it waited", float64(waited.Milliseconds()), 3600, 0.25)
	if t.Failed() {
		t.Log(s.Report("folded"))
	}
}
