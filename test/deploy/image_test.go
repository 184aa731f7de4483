package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// imageRoot makes what the Dockerfile's last stage does, with this machine as its first.
func imageRoot(t *testing.T) string {
	runMake(t, "build")
	dockerfile, err := os.ReadFile(testenv.Source("deploy", "Dockerfile"))
	if err != nil {
		t.Fatal(err)
	}
	root := testenv.PublicDir(t)
	built := strings.NewReplacer("/src/bin/", testenv.Source("bin")+"/.", "/empty", t.TempDir()+"/.")
	for _, copied := range regexp.MustCompile(`(?m)^COPY --from=build .*?(/\S+) (/\S+)$`).FindAllSubmatch(dockerfile, -1) {
		from, to := built.Replace(string(copied[1])), root+string(copied[2])
		testenv.Run(t, "mkdir", "-p", to)
		testenv.Run(t, "cp", "-rL", from, to)
	}
	return root
}

// fromManifest returns one of the DaemonSet's containers. volumes gives the host's folders by name.
func fromManifest(t *testing.T, root string, spec corev1.Container, volumes map[string]string) *harness.Container {
	c := harness.NewContainer(t, root, spec.Command...)
	c.Share("pid")
	c.MemoryBytes = spec.Resources.Limits.Memory().Value()
	for _, capability := range spec.SecurityContext.Capabilities.Add {
		c.Capabilities = append(c.Capabilities, string(capability))
	}
	for _, mount := range spec.VolumeMounts {
		if volumes[mount.Name] == "" {
			volumes[mount.Name] = t.TempDir()
		}
		c.Volumes = append(c.Volumes, harness.Volume{Host: volumes[mount.Name], Path: mount.MountPath, ReadOnly: mount.ReadOnly})
	}
	return c
}

func TestImageProfilesTheHost(t *testing.T) {
	testenv.NeedRoot(t)
	root, pod := imageRoot(t), daemonSet(t).Spec.Template.Spec
	volumes := map[string]string{"cgroups": "/sys/fs/cgroup"}
	daemon := fromManifest(t, root, pod.Containers[0], volumes)
	if harness.Paranoid(t) > 2 {
		daemon.Capabilities = append(daemon.Capabilities, "SYS_ADMIN") // as the manifest says
	}
	running := harness.Start(t, daemon.Command())
	inside := func(command ...string) *exec.Cmd {
		return daemon.Runc(append([]string{"exec", daemon.ID}, command...)...)
	}
	probe := pod.Containers[0].ReadinessProbe.Exec.Command
	harness.Eventually(t, "the daemon is ready", func() bool { return harness.Try(t, inside(probe...)).Code == 0 })
	harness.Contains(t, harness.Must(t, inside("oprof", "status")).Stdout, "accepted the BPF unwinder", "as event:wait")

	// One program is another user's on the host, and one in another container. Both are then removed.
	onHost, contained := workloads.Tenant("host").Path(t), workloads.Tenant("neighbour").OnMusl().Path(t)
	harness.Must(t, harness.As(exec.Command(onHost, "500"), harness.Nobody))
	neighbour := harness.NewContainer(t, harness.RootFS(t, map[string]string{"/neighbour": contained}), "/neighbour", "500")
	neighbour.Overlay = true
	harness.Must(t, neighbour.Command())
	testenv.Run(t, "rm", "-r", filepath.Dir(onHost), filepath.Dir(contained), neighbour.Root)

	want := map[string][]string{
		"exe:" + onHost:             {";main;sort_for;", ";host_compare "},
		"container:" + neighbour.ID: {";main;sort_for;", ";neighbour_compare "},
	}
	for selector, phrases := range want {
		harness.Contains(t, harness.Must(t, inside("oprof-report", "folded", selector)).Stdout, phrases...)
	}

	// The runtime stops it with SIGTERM. The other container reads the store with no capability.
	harness.Must(t, daemon.Runc("kill", daemon.ID))
	running.Result().Fails(t, 0, "lost=0")
	testenv.Run(t, "rm", "-r", filepath.Join(volumes["store"], "images"))
	for selector, phrases := range want {
		reader := fromManifest(t, root, pod.Containers[1], volumes)
		reader.Args = []string{"oprof-report", "folded", selector}
		harness.Contains(t, harness.Must(t, reader.Command()).Stdout, phrases...)
	}
}
