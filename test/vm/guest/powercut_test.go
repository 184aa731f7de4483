package guest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/test/harness"
	"oprof/test/vm/powercut"
	"oprof/test/workloads"
)

// A loggedStore is a store on a disk whose writes are logged. See package powercut.
type loggedStore struct {
	*harness.Session
	t      *testing.T
	disk   *os.File
	mark   []byte   // aligned, for O_DIRECT
	cgroup *os.File // the only one that is sampled
	rounds int

	saved        []string
	savedSamples map[string]int64
}

func newLoggedStore(t *testing.T) *loggedStore {
	// With these, ext4 keeps nothing but what was synced.
	mountDisk(t, "data=writeback,noauto_da_alloc,commit=3600")
	s := &loggedStore{Session: harness.NewSession(t), t: t, savedSamples: map[string]int64{}}
	s.Dir = disk + powercut.StoreDir
	var err error
	s.disk, err = os.OpenFile("/dev/vda", os.O_WRONLY|unix.O_DIRECT, 0)
	check(t, err)
	s.mark, err = unix.Mmap(-1, 0, powercut.MarkSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	check(t, err)
	write(t, "/sys/fs/cgroup/cgroup.subtree_control", "+pids") // so that samples carry their cgroups
	check(t, os.Mkdir("/sys/fs/cgroup/rounds", 0o755))
	s.cgroup, err = os.Open("/sys/fs/cgroup/rounds")
	check(t, err)
	return s
}

func (s *loggedStore) writeMark(m powercut.Mark) {
	text, err := json.Marshal(m)
	check(s.t, err)
	copy(s.mark, append(text, bytes.Repeat([]byte(" "), powercut.MarkSize)...))
	_, err = s.disk.WriteAt(s.mark, powercut.MarkOffset)
	check(s.t, err)
}

// acknowledged runs a command of oprof, and marks that it has succeeded.
func (s *loggedStore) acknowledged(args ...string) map[string]int64 {
	s.Oprof(args...)
	s.writeMark(powercut.Mark{Command: args[0]})
	if args[0] == "save" {
		s.saved = append(s.saved, args[1])
		powercut.Count(s.savedSamples, s.Pprof("session:"+args[1]))
	}
	samples := maps.Clone(s.savedSamples)
	if s.OnDisk("current").Samples > 0 {
		powercut.Count(samples, s.Pprof())
	}
	contents := powercut.Contents{Settings: read(s.t, s.Dir+"/settings.conf"), Saved: s.saved, Samples: samples}
	s.writeMark(powercut.Mark{Command: args[0], Contents: &contents})
	s.t.Logf("after %s, the segments are %v", args[0], s.segments())
	return samples
}

// round runs a new program, of some size, and deletes it.
func (s *loggedStore) round(padding int) {
	s.rounds++
	name := fmt.Sprintf("round%04d", s.rounds)
	program, err := os.ReadFile(workloads.Round.Path(s.t))
	check(s.t, err)
	program = append(bytes.ReplaceAll(program, []byte(workloads.Round.Name), []byte(name)), make([]byte, padding)...)
	cmd := exec.Command(filepath.Join(s.Work, name))
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(s.cgroup.Fd())}
	check(s.t, os.WriteFile(cmd.Path, program, 0o755))
	harness.Must(s.t, cmd)
	check(s.t, os.Remove(cmd.Path))
}

func (s *loggedStore) segments() (names []string) {
	paths, _ := filepath.Glob(s.Dir + "/sessions/current/*.db")
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

// TestWorkOnLoggedDisk takes a store through each kind of change. ROUNDS is the number
// of programs for each; with more than one, the kernel is sampled too.
func TestWorkOnLoggedDisk(t *testing.T) {
	rounds, err := strconv.Atoi(os.Getenv("ROUNDS"))
	check(t, err)
	event := "cpu-clock"
	if rounds == 1 {
		event += ":u"
	}
	s := newLoggedStore(t)
	work := func(padding int) {
		for range rounds {
			s.round(padding)
			s.acknowledged("dump")
		}
	}
	s.acknowledged("setup", "-e", event, "-F", "499", "--unwind", "fp", "--waiting=false", "--cgroup", "/rounds")

	// Flushes that nobody asks for, copies of binaries, and sealing in the background and at the end.
	s.Start("--flush-interval", "500ms")
	work(3 << 20)
	s.round(0)
	first := s.acknowledged("save", "first")
	if first["round0001 round0001_native"] == 0 || first["round0001 round0001_jit"] == 0 {
		t.Errorf("there are no names to lose: %v", first)
	}
	work(0)
	s.acknowledged("shutdown")

	// Segments that expire.
	time.Sleep(3 * time.Second)
	s.Start("--flush-interval", "1h", "--max-age", "2s")
	work(0)
	s.acknowledged("stop")
	left := s.acknowledged("shutdown")
	if key := fmt.Sprintf("round%04d round%04[1]d_native", rounds+2); left[key] > 0 {
		t.Errorf("%s has not expired", key)
	}

	// Binaries that find no room in the cache, and a session that is rolled up and cut down to fit.
	s.Start("--flush-interval", "1h", "--max-size", "16KiB", "--image-cache-size", "24MiB")
	work(24 << 20)
	s.round(0)
	s.acknowledged("shutdown")
	harness.Contains(t, read(t, s.Dir+"/oprofd.log"), "no room to cache", "removing the oldest segment")
}
