package safefile

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// A thread that waits for a FUSE server cannot be killed, so its process cannot
// even exit. A timeout is therefore no cure. Instead a child process reads the
// path first, and is left behind if it blocks.

const (
	// probeName is argv[0] of this executable when it runs as that child.
	probeName    = "oprof-probe"
	probeTimeout = 5 * time.Second
	// probeLife is for how long the mount table, and a mount's answer, are cached.
	probeLife = 5 * time.Second
)

// ErrHung says that a path is on a mount that does not answer.
var ErrHung = errors.New("does not answer")

// remoteTypes are the file systems that wait for a server, less any subtype.
var remoteTypes = []string{"fuse", "fuseblk", "nfs", "nfs4", "cifs", "smb3", "9p", "ceph", "afs", "lustre", "virtiofs"}

var probes struct {
	sync.Mutex
	enabled  bool
	mounts   []*procfs.MountInfo
	listed   time.Time
	answered map[string]time.Time // by mount point
	blocked  map[string]chan bool // by mount point; ready once its child has ended
}

// RunProbeIfChild probes a path and exits, if this process is [Probe]'s child.
// Otherwise it returns, and Probe may start children from then on.
func RunProbeIfChild() {
	if len(os.Args) != 2 || os.Args[0] != probeName {
		probes.enabled, probes.answered, probes.blocked = true, map[string]time.Time{}, map[string]chan bool{}
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(probeName), 0) // else ps shows "exe"
	f, err := Open(os.Args[1])
	if err == nil {
		_, err = f.Read(make([]byte, 1))
	}
	if err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// Probe returns [ErrHung] if opening an absolute path would block. It does not
// see a symbolic link into such a mount, or one that hangs afterwards. It does
// nothing in a program that has not called [RunProbeIfChild].
func Probe(path string) error {
	probes.Lock()
	defer probes.Unlock()
	if !probes.enabled {
		return nil
	}
	if time.Since(probes.listed) > probeLife {
		probes.mounts, _ = procfs.GetMounts() // without them, nothing is probed
		probes.listed = time.Now()
	}
	mount, fsType := mountAmong(probes.mounts, path)
	fsType, _, _ = strings.Cut(fsType, ".")
	if !slices.Contains(remoteTypes, fsType) || time.Since(probes.answered[mount]) < probeLife {
		return nil
	}
	hung := fmt.Errorf("the mount %s %w", mount, ErrHung)
	if ended, ok := probes.blocked[mount]; ok && len(ended) == 0 {
		return hung
	}
	delete(probes.blocked, mount)

	child := &exec.Cmd{Path: "/proc/self/exe", Args: []string{probeName, path}, Env: []string{}}
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ended := make(chan bool, 1)
	go func() { ended <- child.Run() == nil }()
	select {
	case wasRead := <-ended:
		if wasRead { // a missing file may be known to be missing without asking the server
			probes.answered[mount] = time.Now()
		}
		return nil
	case <-time.After(probeTimeout):
		probes.blocked[mount] = ended
		return hung
	}
}

// MountOf returns the mount point that a path lies under, or "" for the root.
// It touches no file on the way.
func MountOf(path string) string {
	mounts, _ := procfs.GetMounts() // without them, all is under the root
	mount, _ := mountAmong(mounts, path)
	return mount
}

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func mountAmong(mounts []*procfs.MountInfo, path string) (point, fsType string) {
	for _, mount := range mounts {
		next := unescapeMount.Replace(mount.MountPoint)
		if len(next) >= len(point) && strings.HasPrefix(path, next+"/") {
			point, fsType = next, mount.FSType
		}
	}
	return point, fsType
}
