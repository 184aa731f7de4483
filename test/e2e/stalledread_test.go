package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"oprof/daemon/control"
	"oprof/internal/testenv"
	"oprof/test/harness"
)

// stallingFS is a FUSE server whose files "a" to "z" each hold a program and then
// zeros. It never answers a read of the second megabyte, which only a copier asks
// for, nor an open by the sealing child. It serves only its own mount namespace.
type stallingFS struct {
	device    int
	program   []byte
	namespace string
	stalled   atomic.Int32
	// stallFlush makes it leave the FUSE_FLUSH of a sealing child unanswered, which
	// blocks that child in execve.
	stallFlush bool
	// stallOpens makes it answer no open at all.
	stallOpens atomic.Bool
}

const stallingFileSize = 2 << 20

// mountStallingFS mounts one on dir, in the calling thread's mount namespace.
func mountStallingFS(t *testing.T, dir string, program []byte, stallFlush bool) *stallingFS {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err == nil {
		err = unix.Mount("stalling", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device))
	}
	if err != nil {
		testenv.Missing(t, "cannot mount a FUSE file system: %v", err)
	}
	fs := &stallingFS{device: device, program: program, stallFlush: stallFlush}
	fs.namespace, _ = os.Readlink("/proc/thread-self/ns/mnt")
	requests := os.NewFile(uintptr(device), "/dev/fuse")
	t.Cleanup(func() {
		requests.Close() // fails every request that is waiting
		_ = unix.Unmount(dir, unix.MNT_DETACH)
	})
	go func() {
		for request := make([]byte, 1<<17); ; {
			if _, err := requests.Read(request); err != nil {
				return
			}
			if body, errno, ok := fs.answer(request); ok {
				header := stallingPack(uint32(16+len(body)), -int32(errno), request[8:16]) // fuse_out_header
				_, _ = requests.Write(append(header, body...))                             // the caller may have died
			}
		}
	}()
	return fs
}

func stallingPack(fields ...any) (packed []byte) {
	for _, field := range fields {
		packed, _ = binary.Append(packed, binary.NativeEndian, field)
	}
	return packed
}

// stallingAttr returns a struct fuse_attr. Node 1 is the root, and the others are letters.
func stallingAttr(node uint64) []byte {
	mode := uint32(unix.S_IFREG | 0o755)
	if node == 1 {
		mode = unix.S_IFDIR | 0o755
	}
	return stallingPack([6]uint64{node, stallingFileSize}, [10]uint32{3: mode, 4: 1})
}

func (fs *stallingFS) answer(request []byte) (body []byte, errno unix.Errno, ok bool) {
	const lookup, forget, getattr, open, read, flush, initialize, interrupt, batchForget = 1, 2, 3, 14, 15, 25, 26, 36, 42
	const validity, keepCache = 1000, 2
	order := binary.NativeEndian
	node, pid, args := order.Uint64(request[16:]), order.Uint32(request[32:]), request[40:]
	switch order.Uint32(request[4:]) {
	case initialize:
		return stallingPack([16]uint32{0: 7, 1: 31, 2: 1 << 16, 5: 1 << 16}), 0, true
	case lookup:
		if args[1] != 0 {
			return nil, unix.ENOENT, true
		}
		return stallingPack([5]uint64{uint64(args[0]), 0, validity, validity}, stallingAttr(uint64(args[0]))), 0, true
	case getattr:
		return stallingPack([2]uint64{validity}, stallingAttr(node)), 0, true
	case open:
		if namespace, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid)); namespace != fs.namespace {
			return nil, unix.EACCES, true
		}
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		stall := fs.stallOpens.Load() || strings.HasPrefix(string(command), "oprof-maintain")
		return stallingPack([4]uint32{2: keepCache}), 0, !stall
	case flush:
		// The child still has the daemon's name then, but a process group of its own.
		comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		group, _ := unix.Getpgid(int(pid))
		session, _ := unix.Getsid(int(pid))
		isChild := strings.HasPrefix(string(comm), "oprofd") && group != session
		return nil, 0, !fs.stallFlush || !isChild
	case read:
		offset, size := order.Uint64(args[8:]), uint64(order.Uint32(args[16:]))
		if offset >= stallingFileSize/2 {
			fs.stalled.Add(1)
			return nil, 0, false
		}
		content := make([]byte, stallingFileSize)
		copy(content, fs.program)
		// Each file gets a build ID of its own.
		content[strings.Index(string(fs.program), stallingBuildID)] = byte(node)
		return content[offset : offset+size], 0, true
	case forget, batchForget, interrupt:
		return nil, 0, false
	}
	return nil, unix.ENOSYS, true
}

const stallingBuildID = "a build ID to alter"

// stalledRig is a session, and a stallingFS whose files are the rig's workload.
type stalledRig struct {
	*controlRig
	fs    *stallingFS
	mount string
}

func newStalledRig(t *testing.T, stallFlush bool) stalledRig {
	testenv.NeedRoot(t)
	disk := testenv.PublicDir(t)
	faultsSmallDisk(t, disk) // for its mount namespace
	r := stalledRig{controlRig: newControlRig(t), mount: filepath.Join(disk, "mount")}
	buildID := fmt.Sprintf("-Wl,--build-id=0x%x", stallingBuildID)
	source := testenv.Source("test", "workloads", "control", "touch.c")
	program, err := os.ReadFile(testenv.Compile(t, "cc", "touch", "-O1", buildID, source))
	if err := errors.Join(err, os.Mkdir(r.mount, 0o755)); err != nil {
		t.Fatal(err)
	}
	r.fs = mountStallingFS(t, r.mount, program, stallFlush)
	return r
}

// run runs a command that must end. It goes through a shell, since this process
// cannot serve while it waits in vfork.
func (r stalledRig) run(command string) harness.Result {
	r.t.Helper()
	return r.Must(testenv.NeedTool(r.t, "timeout"), "100", "sh", "-ec", command)
}

func TestStalledSealingDelaysNoRetention(t *testing.T) {
	const limit = 512 << 10
	r := newStalledRig(t, false)
	r.Start("-e", "page-faults:100", "--flush-interval", "10ms", "--max-size", strconv.Itoa(limit))
	r.run(r.mount + "/a 20000")
	sizes := map[string]int64{} // of every segment that has been written to
	harness.Eventually(t, "the session is within its limit after twice as much has been written", func() bool {
		r.work()
		var size, written int64
		segments, _ := filepath.Glob(filepath.Join(r.Dir, "sessions", "current", "*.db"))
		for _, path := range segments {
			if info, err := os.Stat(path); err == nil {
				size += info.Size()
				if !strings.Contains(info.Name(), "-") {
					sizes[path] = info.Size()
				}
			}
		}
		for _, n := range sizes {
			written += n
		}
		return written > 2*limit && size <= limit
	})
	r.run(harness.Bin("oprof") + " shutdown")
}

func TestStalledReadsHoldUpNothingElse(t *testing.T) {
	r := newStalledRig(t, false)
	run, fs, mount, oprof := r.run, r.fs, r.mount, harness.Bin("oprof")
	r.Start("-e", "page-faults:100", "--flush-interval", "1h")
	run(`for name in a b c d e f g h; do ` + mount + `/$name 2000; done`)
	run(oprof + " dump")
	harness.Eventually(t, "a copy has stalled", func() bool { return fs.stalled.Load() > 0 })
	r.work()
	run(oprof + " dump")
	if err := os.Remove(r.program); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the status names the mount", func() bool {
		return strings.Contains(run(oprof+" status").Stdout, mount)
	})

	run(oprof + " stop")
	run(oprof + " shutdown")
	r.is(control.Stopped)
	r.CheckSealed()
	if err := os.RemoveAll(filepath.Join(r.Dir, "images")); err != nil {
		t.Fatal(err)
	}
	harness.Contains(t, r.Report("-l", "comm:touch"), "touch_pages")
	r.Start() // the directory is free, though the old process may linger
	run(oprof + " shutdown")
}

func TestStalledStartOfSealingLosesNothing(t *testing.T) {
	r := newStalledRig(t, true)
	r.Start("-e", "page-faults:100", "--flush-interval", "1h")
	r.run(r.mount + "/a 20000")
	harness.Eventually(t, "a copy has stalled", func() bool { return r.fs.stalled.Load() > 0 })
	r.work()
	harness.Contains(t, r.run(harness.Bin("oprof")+" shutdown").Stderr, "sealing failed")
	if err := os.Remove(r.program); err != nil {
		t.Fatal(err)
	}
	harness.Contains(t, r.Report("-l", "comm:touch"), "touch_pages")
	r.Start()
	r.run(harness.Bin("oprof") + " shutdown")
	r.CheckSealed()
}

func TestReportReturnsThoughAMountHangs(t *testing.T) {
	r := newStalledRig(t, false)
	r.Start("-e", "page-faults:100", "--flush-interval", "1h")
	r.work()
	r.Oprof("shutdown")
	// The program has no DWARF, so the report looks for some on the mount.
	r.fs.stallOpens.Store(true)
	report := r.run(harness.Bin("oprof-report") + " -l -g comm:touch --image-path " + r.mount + "/a")
	harness.Contains(t, report.Stdout, "touch_pages")
	harness.Contains(t, report.Stderr, "the mount "+r.mount+" does not answer")
}
