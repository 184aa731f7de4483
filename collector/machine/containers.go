package machine

import (
	"cmp"
	"encoding/json"
	"iter"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"oprof/internal/safefile"
)

// Runtimes name their containers in files, which are read in place of asking a
// socket. Those files also hold environments: only the names are decoded. Any
// user can choose a container's ID and names, and the whole of a rootless
// runtime's files.

const (
	maxName       = 253 // as in Kubernetes
	maxConfigSize = 1 << 20
	maxListed     = 1 << 14 // entries of a folder
	anyOwner      = -1
)

// roots holds the folders that may be the host's root, the likeliest first.
type roots []string

// hostRoots returns init's root, which is the host's even in a container that shares its PIDs, and the caller's.
func hostRoots() roots {
	const initsRoot = "/proc/1/root"
	if sameFile("/proc/1/ns/mnt", "/proc/self/ns/mnt") && sameFile(initsRoot, "/") {
		return roots{"/"}
	}
	return roots{initsRoot, "/"}
}

// read yields the content of a regular file under each root that has it, if the given user owns it.
func (r roots) read(name string, limit, owner int64) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, root := range r {
			if data, ok := readOwned(root, name, limit, owner); ok && !yield(data) {
				return
			}
		}
	}
}

func readOwned(root, name string, limit, owner int64) ([]byte, bool) {
	fd, err := inFolder(root, name, 0)
	if err != nil {
		return nil, false
	}
	defer unix.Close(fd)
	f, err := safefile.Reopen(fd, name)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || owner != anyOwner && int64(info.Sys().(*syscall.Stat_t).Uid) != owner {
		return nil, false
	}
	data, err := safefile.ReadAll(f, limit)
	return data, err == nil
}

// decode reads the first JSON file of that name into v, and reports whether there was one.
func (r roots) decode(name string, owner int64, v any) bool {
	for data := range r.read(name, maxConfigSize, owner) {
		if json.Unmarshal(data, v) == nil {
			return true
		}
	}
	return false
}

// list returns the names in a folder, under all roots.
func (r roots) list(folder string) (names []string) {
	for _, root := range r {
		if dir, err := os.OpenFile(path.Join(root, folder), unix.O_DIRECTORY, 0); err == nil {
			some, _ := dir.Readdirnames(maxListed) // none if it is empty
			names = append(names, some...)
			dir.Close()
		}
	}
	return names
}

// Container implements [Machine].
func (h *Host) Container(cgroup string) Container { return h.roots.container(cgroup) }

func (r roots) container(cgroup string) Container {
	id := ContainerID(cgroup)
	if id == "" {
		return Container{}
	}
	for _, runtime := range []func(id, cgroup string) Container{r.docker, r.containerd, r.crio, r.podman, r.kubelet} {
		if c := runtime(id, cgroup); c != (Container{}) {
			return c
		}
	}
	return Container{}
}

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

// newContainer leaves out the names that no runtime would allow.
func newContainer(name, namespace, pod string) (c Container) {
	valid := func(name string) bool { return len(name) <= maxName && validName.MatchString(name) }
	if valid(name) {
		c.Name = name
	}
	if valid(namespace) && valid(pod) {
		c.Pod = namespace + "/" + pod
	}
	return c
}

// labels are the names that the kubelet gives to a runtime, or nerdctl to containerd.
type labels struct {
	Name         string `json:"io.kubernetes.container.name"`
	Namespace    string `json:"io.kubernetes.pod.namespace"`
	Pod          string `json:"io.kubernetes.pod.name"`
	CRIName      string `json:"io.kubernetes.cri.container-name"`
	CRINamespace string `json:"io.kubernetes.cri.sandbox-namespace"`
	CRIPod       string `json:"io.kubernetes.cri.sandbox-name"`
	Nerdctl      string `json:"nerdctl/name"`
}

func (l *labels) container() Container {
	return newContainer(cmp.Or(l.CRIName, l.Name, l.Nerdctl), cmp.Or(l.CRINamespace, l.Namespace), cmp.Or(l.CRIPod, l.Pod))
}

// bundle reads the annotations of an OCI bundle.
func (r roots) bundle(folder string) Container {
	var config struct{ Annotations labels }
	r.decode(path.Join(folder, "config.json"), anyOwner, &config)
	return config.Annotations.container()
}

var userSlice = regexp.MustCompile(`^/user\.slice/user-(\d+)\.slice/`)

// dataFolder is where a runtime may keep its files, and who must own them there.
type dataFolder struct {
	path  string
	owner int64
}

// dataFolders returns a rootless runtime's folder, if the cgroup is a user's, and then the system's.
// A user's links could lead anywhere, so only that user's own files count.
func (r roots) dataFolders(cgroup, rootless string, system ...string) (folders []dataFolder) {
	if match := userSlice.FindStringSubmatch(cgroup); match != nil {
		uid, err := strconv.ParseUint(match[1], 10, 32)
		if _, home := r.user(uint32(uid)); err == nil && home != "" {
			folders = append(folders, dataFolder{path.Join(home, ".local/share", rootless), int64(uid)})
		}
	}
	for _, folder := range system {
		folders = append(folders, dataFolder{folder, anyOwner})
	}
	return folders
}

func (r roots) docker(id, cgroup string) Container {
	var settings struct {
		DataRoot string `json:"data-root"`
	}
	r.decode("/etc/docker/daemon.json", anyOwner, &settings)
	const snap = "/var/snap/docker/common/var-lib-docker"
	for _, folder := range r.dataFolders(cgroup, "docker", cmp.Or(settings.DataRoot, "/var/lib/docker"), snap) {
		var config struct {
			Name   string
			Config struct{ Labels labels }
		}
		if r.decode(path.Join(folder.path, "containers", id, "config.v2.json"), folder.owner, &config) {
			l := config.Config.Labels
			return newContainer(cmp.Or(l.Name, strings.TrimPrefix(config.Name, "/")), l.Namespace, l.Pod)
		}
	}
	return Container{}
}

func (r roots) containerd(id, _ string) Container {
	for _, state := range []string{"/run/containerd", "/run/k3s/containerd"} {
		tasks := path.Join(state, "io.containerd.runtime.v2.task")
		for _, namespace := range r.list(tasks) {
			if c := r.bundle(path.Join(tasks, namespace, id)); c != (Container{}) {
				return c
			}
		}
	}
	return Container{}
}

func (r roots) crio(id, _ string) Container {
	return r.bundle(path.Join("/run/containers/storage/overlay-containers", id, "userdata"))
}

func (r roots) podman(id, cgroup string) Container {
	for _, folder := range r.dataFolders(cgroup, "containers/storage", "/var/lib/containers/storage") {
		for _, file := range []string{"containers.json", "volatile-containers.json"} {
			for _, driver := range []string{"overlay", "vfs", "btrfs", "zfs"} {
				var containers []struct {
					ID    string
					Names []string
				}
				r.decode(path.Join(folder.path, driver+"-containers", file), folder.owner, &containers)
				for _, c := range containers {
					if c.ID == id && len(c.Names) > 0 {
						return newContainer(c.Names[0], "", "")
					}
				}
			}
		}
	}
	return Container{}
}

// kubelet serves under any runtime: it links each container's log as POD_NAMESPACE_NAME-ID.log.
func (r roots) kubelet(id, _ string) Container {
	for _, link := range r.list("/var/log/containers") {
		names, found := strings.CutSuffix(link, "-"+id+".log")
		if parts := strings.Split(names, "_"); found && len(parts) == 3 {
			return newContainer(parts[2], parts[1], parts[0])
		}
	}
	return Container{}
}
