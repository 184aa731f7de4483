package harness

import (
	"bytes"
	"crypto/rand"
	"debug/elf"
	"encoding/hex"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"oprof/internal/testenv"
)

var libraryPath = regexp.MustCompile(`=> (/\S+)`)

// RootFS makes a container's root file system, and returns its folder. programs
// maps paths in it to the host's programs, which bring their loader and libraries.
func RootFS(t testing.TB, programs map[string]string) string {
	t.Helper()
	root := testenv.PublicDir(t)
	install := func(from, to string) {
		testenv.Run(t, "mkdir", "-p", filepath.Dir(root+to))
		testenv.Run(t, "cp", from, root+to)
	}
	for path, program := range programs {
		install(program, path)
		loader := interpreter(t, program)
		if loader == "" {
			continue
		}
		install(loader, loader)
		for _, library := range libraryPath.FindAllStringSubmatch(testenv.Run(t, loader, "--list", program), -1) {
			install(library[1], library[1])
		}
	}
	return root
}

// interpreter returns a program's PT_INTERP, or "" if it is static.
func interpreter(t testing.TB, program string) string {
	f, err := elf.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for _, segment := range f.Progs {
		if segment.Type == elf.PT_INTERP {
			path, err := io.ReadAll(segment.Open())
			if err != nil {
				t.Fatal(err)
			}
			return string(bytes.TrimRight(path, "\x00"))
		}
	}
	return ""
}

// A Container is one run of runc, confined as Docker and containerd confine theirs,
// but for seccomp and AppArmor.
type Container struct {
	ID   string
	Root string   // from [RootFS]
	Args []string // the command
	// Overlay puts Root below an overlay file system that ends with the container.
	// Otherwise Root is mounted read-only.
	Overlay bool
	// Bundle is the folder for config.json; by default a temporary one.
	Bundle      string
	Annotations map[string]string

	// Namespaces are its own, by their OCI names. It shares the others with the host.
	Namespaces   []string
	Capabilities []string // without "CAP_"
	Volumes      []Volume

	// Limits; 0 for none.
	CPUPercent, MemoryBytes, Processes int64

	t     testing.TB
	state string // runc's folder
}

// A Volume is a folder of the host, mounted in a container.
type Volume struct {
	Host, Path string
	ReadOnly   bool
}

// NewContainer returns a container with every namespace but the user's, and no capability.
func NewContainer(t testing.TB, root string, args ...string) *Container {
	t.Helper()
	testenv.NeedRoot(t)
	id := make([]byte, 32)
	_, _ = rand.Read(id) // never fails
	c := &Container{ID: hex.EncodeToString(id), Root: root, Args: args, t: t, state: t.TempDir()}
	c.Bundle = t.TempDir()
	c.Namespaces = []string{"mount", "pid", "network", "ipc", "uts", "cgroup"}
	return c
}

// Share puts the container in some of the host's namespaces.
func (c *Container) Share(namespaces ...string) {
	c.Namespaces = slices.DeleteFunc(c.Namespaces, func(name string) bool { return slices.Contains(namespaces, name) })
}

// Runc prepares a command of runc that knows this container, such as "exec" or "kill".
func (c *Container) Runc(args ...string) *exec.Cmd {
	return exec.Command(testenv.NeedTool(c.t, "runc"), append([]string{"--root", c.state}, args...)...)
}

// Command prepares the command that runs the container to its end and removes it,
// cgroups included. If it is still there at the end of the test, it is killed.
func (c *Container) Command() *exec.Cmd {
	c.t.Helper()
	config, err := json.Marshal(c.spec())
	if err == nil {
		err = os.WriteFile(filepath.Join(c.Bundle, "config.json"), config, 0o600)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() {
		if _, err := os.Stat(filepath.Join(c.state, c.ID)); err == nil {
			Must(c.t, c.Runc("delete", "--force", c.ID))
		}
	})
	run := c.Runc("run", "--bundle", c.Bundle, "--no-new-keyring", c.ID)
	// pivot_root refuses to leave a guest's initial file system.
	if mounts, _ := os.ReadFile("/proc/mounts"); bytes.Contains(mounts, []byte(" / rootfs ")) {
		run.Args = slices.Insert(run.Args, len(run.Args)-1, "--no-pivot")
	}
	if !c.Overlay {
		return run
	}
	const mount = `mkdir layer && mount -t tmpfs layer layer && mkdir layer/upper layer/work layer/merged &&
		mount -t overlay overlay -o "lowerdir=$0,upperdir=layer/upper,workdir=layer/work" layer/merged && exec "$@"`
	unshare := []string{"--mount", "sh", "-c", mount, c.Root}
	cmd := exec.Command(testenv.NeedTool(c.t, "unshare"), append(unshare, run.Args...)...)
	cmd.Dir = c.Bundle
	return cmd
}

type object = map[string]any

// spec returns the container's config.json, as the OCI runtime specification defines it.
func (c *Container) spec() object {
	root := object{"path": c.Root, "readonly": true}
	if c.Overlay {
		root = object{"path": "layer/merged"}
	}
	var capabilities []string
	for _, name := range c.Capabilities {
		capabilities = append(capabilities, "CAP_"+name)
	}
	var namespaces []object
	for _, name := range c.Namespaces {
		namespaces = append(namespaces, object{"type": name})
	}
	return object{
		"ociVersion":  "1.0.2",
		"root":        root,
		"mounts":      c.mounts(),
		"annotations": c.Annotations,
		"process": object{
			"args": c.Args, "cwd": "/", "env": []string{"PATH=/usr/bin:/bin"}, "noNewPrivileges": true,
			"capabilities": object{"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
		},
		"linux": object{
			// Being relative, it stays within the limits of the test's own cgroup.
			"cgroupsPath": "docker-" + c.ID + ".scope",
			"namespaces":  namespaces,
			"resources":   c.resources(),
			"maskedPaths": []string{"/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
				"/proc/timer_list", "/proc/sched_debug", "/proc/scsi", "/sys/firmware"},
			"readonlyPaths": []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
		},
	}
}

func (c *Container) mounts() []object {
	mount := func(kind, source, destination string, options ...string) object {
		return object{"type": kind, "source": source, "destination": destination, "options": options}
	}
	mounts := []object{
		mount("proc", "proc", "/proc"),
		mount("tmpfs", "tmpfs", "/dev", "mode=755"),
		mount("sysfs", "sysfs", "/sys", "ro"),
	}
	if !slices.ContainsFunc(c.Volumes, func(v Volume) bool { return v.Path == "/sys/fs/cgroup" }) {
		mounts = append(mounts, mount("cgroup", "cgroup", "/sys/fs/cgroup", "ro"))
	}
	for _, v := range c.Volumes {
		access := "rw"
		if v.ReadOnly {
			access = "ro"
		}
		mounts = append(mounts, mount("bind", v.Host, v.Path, "rbind", access))
	}
	return mounts
}

func (c *Container) resources() object {
	resources := object{}
	if c.CPUPercent > 0 {
		resources["cpu"] = object{"quota": c.CPUPercent * 1000, "period": 100_000}
	}
	if c.MemoryBytes > 0 {
		resources["memory"] = object{"limit": c.MemoryBytes}
	}
	if c.Processes > 0 {
		resources["pids"] = object{"limit": c.Processes}
	}
	return resources
}
