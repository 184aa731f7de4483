package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"oprof/daemon/control"
	"oprof/internal/testenv"
	"oprof/test/harness"
)

func TestFaultsSIGTERMDumpsFirst(t *testing.T) {
	r := newControlRig(t)
	r.start()
	r.work()
	r.kill(unix.SIGTERM)
	r.holds("current", 1)
	r.CheckSealed()
}

// The daemon is killed while it flushes every 10 ms, saves and seals. Whatever
// the instant, each dumped run is afterwards in exactly one session.
func TestFaultsSIGKILL(t *testing.T) {
	const kills = 5
	r := newControlRig(t)
	random := rand.New(rand.NewPCG(1, 2))
	var acknowledged uint64
	sessions := []string{"current"}
	stored := func() (n uint64) {
		for _, session := range sessions {
			n += r.OnDisk(session).ByComm["touch"]
		}
		return n
	}
	for i := range kills {
		r.start("--flush-interval", "10ms") // over the stale socket
		r.work()
		r.Oprof("dump")
		if n := stored(); n < acknowledged+controlBurst/2 {
			t.Fatalf("after %d kills, a run took the samples from %d to only %d", i, acknowledged, n)
		}
		acknowledged = stored()
		pid := r.is(control.Running).PID
		sessions = append(sessions, "before kill "+strconv.Itoa(i))
		save := harness.Start(t, r.Command("oprof", "save", sessions[i+1]))
		time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		if err := unix.Kill(pid, unix.SIGKILL); err != nil {
			t.Fatal(err)
		}
		save.Result()
		harness.Eventually(t, "the daemon has gone", func() bool { return controlGone(pid) })
		r.is(control.Stopped)
		if n := stored(); n != acknowledged {
			t.Fatalf("kill %d turned %d acknowledged samples into %d", i, acknowledged, n)
		}
	}
	r.start()
	r.Oprof("shutdown")
	r.CheckSealed()
	r.Report("check")
	if n := stored(); n != acknowledged {
		t.Errorf("recovery turned %d samples into %d", acknowledged, n)
	}
}

// Holding the store's lock keeps the child waiting, as a long roll-up would.
func TestFaultsSealingIsConfinedAndDelaysNothing(t *testing.T) {
	r := newControlRig(t)
	r.Oprof("setup", "--clear")
	lock, err := os.Create(filepath.Join(r.Dir, "maintain.lock"))
	if err == nil {
		defer lock.Close()
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		t.Fatal(err)
	}
	r.start()
	daemon, child := r.Status().PID, 0
	harness.Eventually(t, "a child has low priority and a memory limit", func() bool {
		all, _ := procfs.AllProcs()
		return slices.ContainsFunc(all, func(p procfs.Proc) bool {
			stat, err := p.Stat()
			if child = p.PID; err != nil || stat.PPID != daemon {
				return false
			}
			limits, _ := p.Limits()
			return stat.Comm == "oprof-maintain" && stat.Nice == 19 && limits.DataSize <= 1<<30
		})
	})
	r.work()
	r.Oprof("save", "meanwhile")
	r.holds("meanwhile", 1)
	r.kill(unix.SIGKILL)
	harness.Eventually(t, "the child has followed the daemon", func() bool { return controlGone(child) })
}

// faultsSmallDisk mounts a tmpfs on dir, in a mount namespace that only the
// calling goroutine and the processes that it starts are in.
func faultsSmallDisk(t *testing.T, dir string) {
	runtime.LockOSThread() // for good: the thread ends with the test
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		testenv.Missing(t, "cannot make a mount namespace: %v", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		t.Fatal(err)
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=64m,mode=755"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Unmount(dir, unix.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
}

func TestFaultsFullDisk(t *testing.T) {
	testenv.NeedRoot(t)
	disk := testenv.PublicDir(t)
	faultsSmallDisk(t, disk)
	r := newControlRig(t)
	r.Dir = filepath.Join(disk, "session")
	ballast := filepath.Join(disk, "ballast")
	// Saving first makes the next write need a new file.
	fill := func(saveAs string) {
		t.Helper()
		r.Oprof("save", saveAs)
		harness.Eventually(t, "the disk is so full that a dump fails", func() bool {
			f, err := os.OpenFile(ballast, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
			for block := make([]byte, 64<<10); err == nil; {
				_, err = f.Write(block)
			}
			f.Close()
			if !errors.Is(err, unix.ENOSPC) {
				t.Fatal(err)
			}
			return r.Try("oprof", "dump").Code != 0
		})
	}
	samples := func(session string) int64 { return harness.ByLeaf(r.Pprof("session:" + session))["touch_pages"] }

	r.start("--flush-interval", "50ms")
	r.work()
	fill("before")
	r.work()
	r.Try("oprof", "dump").Fails(t, 1, "no space left", "wait in memory")
	r.Try("oprof", "save", "during").Fails(t, 1, "no space left")
	status := r.is(control.Running)
	if n := status.Samples; status.StoreError == "" || n.Backlog == 0 || n.Taken != n.Stored+n.Filtered+n.Lost+n.Backlog {
		t.Errorf("on a full disk the status is %+v", status)
	}
	harness.Contains(t, r.Oprof("status"), "no space left", "waiting for the disk")

	if err := os.Remove(ballast); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the daemon writes again", func() bool { return r.Status().StoreError == "" })
	if n := r.CheckLedger(); n.Lost != 0 {
		t.Errorf("a short outage lost samples: %+v", n)
	}
	for _, session := range []string{"before", "current"} {
		if n := samples(session); n < controlBurst*8/10 || n > controlBurst*12/10 {
			t.Errorf("session %s has %d samples of the workload, want about %d", session, n, controlBurst)
		}
	}

	fill("after")
	r.work()
	r.Try("oprof", "shutdown").Fails(t, 1, "no space left", "samples are lost")
	r.is(control.Stopped)
	var taken, stored, filtered, lost int
	log, _ := os.ReadFile(filepath.Join(r.Dir, "oprofd.log"))
	_, last, _ := strings.Cut(string(log), "msg=stopped ")
	_, err := fmt.Sscanf(last, "taken=%d stored=%d filtered=%d lost=%d", &taken, &stored, &filtered, &lost)
	if err != nil || lost == 0 || taken != stored+filtered+lost {
		t.Errorf("the log ends with %q: %v", last, err)
	}
	if err := os.Remove(ballast); err != nil {
		t.Fatal(err)
	}
	r.Report("check")
}
