package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// namesRuns follows processes of spin.c, whose versions are all called "version_" and a letter.
type namesRuns struct {
	*harness.Session
	t    *testing.T
	want map[int]string // the function of each PID
}

// namesStart samples what runs from path.
func namesStart(t *testing.T, path string) *namesRuns {
	s := harness.NewSession(t)
	s.Start("-e", "cpu-clock:u", "-F", "999", "--image", path)
	return &namesRuns{s, t, map[int]string{}}
}

// run starts cmd, which execs a copy of version, and lets it spin until the
// daemon has kept that file. It returns a function that ends the process.
func (r *namesRuns) run(cmd *exec.Cmd, version, function string) (end func()) {
	r.t.Helper()
	_, key := namesELF(r.t, version)
	input, err := cmd.StdinPipe()
	if err != nil {
		r.t.Fatal(err)
	}
	process := harness.Start(r.t, cmd)
	r.want[process.Pid] = function
	harness.Eventually(r.t, function+" is in the image cache", func() bool {
		_, err := os.Stat(filepath.Join(r.Dir, "images", key))
		return err == nil
	})
	return func() {
		input.Close()
		process.Result().Fails(r.t, 0)
	}
}

// namesVersion does not match the dynamic loader's version_check_doit.
var namesVersion = regexp.MustCompile(`^version_[a-z]$`)

// namesVersionsByPID returns the versions that each process's samples are attributed to.
func namesVersionsByPID(p *profile.Profile) map[int]map[string]int64 {
	found := map[int]map[string]int64{}
	for _, s := range p.Sample {
		if pid, _ := strconv.Atoi(harness.Label(s, "pid")); namesVersion.MatchString(namesOuter(s)) {
			if found[pid] == nil {
				found[pid] = map[string]int64{}
			}
			found[pid][namesOuter(s)] += s.Value[0]
		}
	}
	return found
}

// check requires each process to have its own version's name and no other:
// while the daemon runs, after sealing, and once the image cache is gone.
func (r *namesRuns) check() {
	r.t.Helper()
	check := func(when string) {
		r.t.Helper()
		found := namesVersionsByPID(r.Pprof())
		for pid, function := range r.want {
			if len(found[pid]) != 1 || found[pid][function] == 0 {
				r.t.Errorf("%s, the process that ran %s has the samples %v", when, function, found[pid])
			}
		}
	}
	r.CheckLedger()
	check("while sampling")
	r.Oprof("shutdown")
	check("after sealing")
	if err := os.RemoveAll(filepath.Join(r.Dir, "images")); err != nil {
		r.t.Fatal(err)
	}
	check("without the image cache")
}

// The versions have the same code, and GNU ld gives them the same build ID.
func TestNamesOfReplacedBinaries(t *testing.T) {
	for _, id := range []string{"sha1", "none"} {
		t.Run("build ID "+id, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "spin")
			runs := namesStart(t, path)
			build := func(letter string) string { return namesSpinner(t, "version_"+letter, "-Wl,--build-id="+id) }
			renameOver := func(version string) {
				testenv.Run(t, "cp", version, path+".new")
				testenv.Run(t, "mv", path+".new", path)
			}
			a, b, c, d, e := build("a"), build("b"), build("c"), build("d"), build("e")

			renameOver(a)
			endA := runs.run(exec.Command(path), a, "version_a")
			renameOver(b) // while a runs
			runs.run(exec.Command(path), b, "version_b")()
			endA()
			testenv.Run(t, "cp", "--preserve=timestamps", c, path) // in place, with the same inode and size
			endC := runs.run(exec.Command(path), c, "version_c")
			testenv.Run(t, "rm", path) // while c runs
			endC()
			renameOver(d)
			runs.run(exec.Command(path), d, "version_d")()
			testenv.Run(t, "cp", e, path) // after sampling
			runs.check()
		})
	}
}

// Each process is gone, and its file overwritten, before the daemon can look.
func TestNamesOfFleetingBinariesAreNeverWrong(t *testing.T) {
	for _, id := range []string{"sha1", "none"} {
		t.Run("build ID "+id, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "spin")
			runs := namesStart(t, path)
			functions := []string{"version_a", "version_b", "version_c"}
			var versions []string
			for _, function := range functions {
				versions = append(versions, namesSpinner(t, function, "-Wl,--build-id="+id))
			}
			for i := range 60 {
				if i%4 == 0 {
					testenv.Run(t, "rm", "-f", path) // the new file may well get the same inode
				}
				testenv.Run(t, "cp", versions[i%3], path)
				process := harness.Start(t, exec.Command(path, []string{"1", "2", "5", "10", "7"}[i%5])) // some end within a timer tick
				process.Result().Fails(t, 0)
				runs.want[process.Pid] = functions[i%3]
			}
			testenv.Run(t, "cp", namesSpinner(t, "version_z", "-Wl,--build-id="+id), path)

			p := runs.Pprof()
			if ours := harness.Count(p, func(s *profile.Sample) bool { return harness.Label(s, "exe") == path }); ours < 100 {
				t.Errorf("300 ms at 999 Hz gave %d samples", ours)
			}
			for pid, found := range namesVersionsByPID(p) {
				if want, ours := runs.want[pid]; ours && (len(found) != 1 || found[want] == 0) {
					t.Errorf("the process that ran %s has the samples %v", want, found)
				}
			}
		})
	}
}

func namesNeedNamespace(t *testing.T, kind string) {
	t.Helper()
	if out, err := exec.Command(testenv.NeedTool(t, "unshare"), kind, "true").CombinedOutput(); err != nil {
		testenv.Missing(t, "unshare %s: %v: %s", kind, err, out)
	}
}

func TestNamesInContainers(t *testing.T) {
	testenv.NeedRoot(t)
	namesNeedNamespace(t, "--mount")
	if !strings.Contains(string(namesRead(t, "/proc/filesystems")), "\toverlay\n") {
		testenv.Missing(t, "the kernel has no overlayfs")
	}
	for _, id := range []string{"sha1", "none"} {
		t.Run("build ID "+id, func(t *testing.T) {
			build := func(letter string) string { return namesSpinner(t, "version_"+letter, "-Wl,--build-id="+id) }
			host := build("h")
			runs := namesStart(t, host)
			// Each container mounts its own file at the host's path. The mounts go when it exits.
			container := func(letter, setup string) (end func()) {
				version := build(letter)
				script := fmt.Sprintf(`set -e; cd /; mount -t tmpfs tmpfs "$1"; %s; exec "$1/spin"`, setup)
				return runs.run(exec.Command("unshare", "--mount", "sh", "-c", script, version, filepath.Dir(host)), version, "version_"+letter)
			}
			// The first file of every tmpfs has the same inode number, and these have the same size and time.
			const plain = `cp "$0" "$1"; touch -d @1700000000 "$1/spin"`
			endA := container("a", plain)
			container("b", plain)()
			endA()
			container("c", plain)() // perhaps on the device number that a has given up
			container("d", `cd "$1"; mkdir lower upper work; cp "$0" lower; mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work "$1"`)()
			runs.run(exec.Command(host), host, "version_h")()
			runs.check()
		})
	}
}
