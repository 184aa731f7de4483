package machine

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestContainer(t *testing.T) {
	id := strings.Repeat("0123abcd", 8)
	for path, found := range map[string]bool{
		"/docker/ID":                    true,
		"/system.slice/docker-ID.scope": true,
		"/kubepods/burstable/pod2c48913c-b29f-11e7-9350-020968147796/ID":           true,
		"/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-ID.scope":            true,
		"/system.slice/containerd.service/kubepods-pod1_2.slice:cri-containerd:ID": true,
		"/kubepods.slice/kubepods-pod1_2.slice/crio-ID.scope":                      true,
		"/machine.slice/libpod-ID.scope/container":                                 true,
		"/machine.slice/libpod-conmon-ID.scope":                                    false,
		"/system.slice/nginx.service":                                              false,
		"/docker/IDff":                                                             false,
	} {
		if got := ContainerID(strings.ReplaceAll(path, "ID", id)); (got == id) != found || !found && got != "" {
			t.Errorf("%s gives %q", path, got)
		}
	}
}

func TestFindCgroupTakesAPathOrADirectory(t *testing.T) {
	point := t.TempDir()
	if err := os.MkdirAll(filepath.Join(point, "a/b"), 0o755); err != nil {
		t.Fatal(err)
	}
	m := &Host{cgroups: cgroupMounts{all: []mount{{point, "/"}}}}
	for _, name := range []string{"/a/b", "a/b/", point + "/a/b"} {
		if got, err := m.FindCgroup(name); got != "/a/b" || err != nil {
			t.Errorf("%s gives %q, %v", name, got, err)
		}
	}
	if _, err := m.FindCgroup("/a/c"); err == nil {
		t.Error("a missing cgroup was accepted")
	}
	if WithinCgroup("/a/bc", "/a/b") || !WithinCgroup("/a/b/c", "/a/b") {
		t.Error("Within does not follow path elements")
	}
}
