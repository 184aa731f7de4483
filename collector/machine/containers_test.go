package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var testID = strings.Repeat("c0ffee42", 8)

// rootWith returns a host with some files, in whose names and contents ID stands for testID.
func rootWith(t testing.TB, files map[string]string) roots {
	root := t.TempDir()
	for name, content := range files {
		name = filepath.Join(root, strings.ReplaceAll(name, "ID", testID))
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(strings.ReplaceAll(content, "ID", testID)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return roots{filepath.Join(root, "absent"), root}
}

const dockerConfig = "/var/lib/docker/containers/ID/config.v2.json"

func TestContainersAreNamedFromRuntimesFiles(t *testing.T) {
	const kubeLabels = `{"io.kubernetes.container.name":"app","io.kubernetes.pod.namespace":"prod","io.kubernetes.pod.name":"web-0"}`
	const rootless = "/home/ann/.local/share/containers/storage/overlay-containers/containers.json"
	inPod, web := Container{"app", "prod/web-0"}, Container{Name: "web"}
	type files = map[string]string
	for name, c := range map[string]struct {
		files files
		want  Container
	}{
		"Docker": {files{dockerConfig: `{"Name":"/web","Config":{"Env":["A=b"],"Labels":null}}`}, web},
		"Docker, moved": {files{
			"/etc/docker/daemon.json": `{"data-root":"/srv/d"}`, "/srv/d/containers/ID/config.v2.json": `{"Name":"/web"}`,
		}, web},
		"Docker under Kubernetes": {files{dockerConfig: `{"Name":"/k8s_app","Config":{"Labels":` + kubeLabels + `}}`}, inPod},
		"containerd": {files{"/run/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json": `{"annotations":{
			"io.kubernetes.cri.container-name":"app","io.kubernetes.cri.sandbox-namespace":"prod",
			"io.kubernetes.cri.sandbox-name":"web-0"}}`}, inPod},
		"nerdctl": {files{
			"/run/containerd/io.containerd.runtime.v2.task/default/ID/config.json": `{"annotations":{"nerdctl/name":"web"}}`,
		}, web},
		"CRI-O": {files{
			"/run/containers/storage/overlay-containers/ID/userdata/config.json": `{"annotations":` + kubeLabels + `}`,
		}, inPod},
		"Podman": {files{
			"/var/lib/containers/storage/overlay-containers/volatile-containers.json": `[{"id":"0"},{"id":"ID","names":["web"]}]`,
		}, web},
		"rootless Podman": {files{
			"/etc/passwd": fmt.Sprintf("ann:x:%d:1::/home/ann:/bin/sh\n", os.Getuid()), rootless: `[{"id":"ID","names":["web"]}]`,
		}, web},
		"kubelet":   {files{"/var/log/containers/web-0_prod_app-ID.log": ""}, inPod},
		"escapes":   {files: files{dockerConfig: `{"Name":"/\u001b[2J"}`}},
		"long name": {files: files{dockerConfig: `{"Name":"/` + strings.Repeat("a", maxName+1) + `"}`}},
		"too large": {files: files{dockerConfig: `{"Name":"/web"}` + strings.Repeat(" ", maxConfigSize)}},
		"cut short": {files: files{dockerConfig: `{"Name":"/web"`}},
	} {
		cgroup := fmt.Sprintf("/user.slice/user-%d.slice/x-%s.scope", os.Getuid(), testID)
		if got := rootWith(t, c.files).container(cgroup); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}

	other := os.Getuid() + 1
	r := rootWith(t, files{
		"/etc/passwd": fmt.Sprintf("ann:x:%d:1::/home/ann:/bin/sh\n", other), rootless: `[{"id":"ID","names":["web"]}]`,
		"/var/lib/docker/containers/ID/other": "",
	})
	if err := unix.Mkfifo(r[1]+strings.ReplaceAll(dockerConfig, "ID", testID), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := r.container(fmt.Sprintf("/user.slice/user-%d.slice/x-%s.scope", other, testID)); got != (Container{}) {
		t.Errorf("a FIFO, or a file that is not the user's own, gave %+v", got)
	}
}

func TestLongCommandLinesKeepBothEnds(t *testing.T) {
	got := shortArguments("cc1\x00" + strings.Repeat("-Iinclude\x00", 1000) + "big.c\x00")
	if len(got) != maxArguments || !strings.HasPrefix(got, "cc1\x00-I") || !strings.HasSuffix(got, "\x00big.c") {
		t.Errorf("%q", got)
	}
}

func FuzzHostFiles(f *testing.F) {
	f.Add(`{"Name":"/web","Config":{"Labels":{"io.kubernetes.pod.name":"a"}}}`)
	f.Add("root:x:0:0::/root:/bin/sh\n")
	f.Fuzz(func(t *testing.T, content string) {
		r := rootWith(t, map[string]string{dockerConfig: content, "/etc/passwd": content})
		if c := r.container("/user.slice/user-0.slice/" + testID); c.Name != "" && !validName.MatchString(c.Name) {
			t.Errorf("%+v", c)
		}
	})
}
