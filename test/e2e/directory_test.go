package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"oprof/daemon/control"
	"oprof/internal/testenv"
	"oprof/test/harness"
)

func TestDirectoryRecordKeepsADaemonsHistory(t *testing.T) {
	r := newControlRig(t)
	daemon := harness.Start(t, r.Command("oprofd", r.settings...))
	harness.Eventually(t, "the daemon runs", func() bool { return r.Status().State == control.Running })
	r.work()
	r.Oprof("shutdown")
	daemon.Result()
	for range 2 {
		r.Try("oprof", "record", "--", "true").Fails(t, 1, "daemon's history", "--session-dir", "--append")
	}
	r.Oprof("record", "--append", "--max-age", "1s", "--", "sleep", "2.5")
	r.holds("current", 1)

	r.Oprof("save", "previous")
	for range 2 {
		r.Oprof("record", "--", r.program, "100")
	}
	r.holds("previous-1", 1)
}

// directoryListing describes every file under a directory.
func directoryListing(t *testing.T, dir string) string {
	return testenv.Output(t, exec.Command("ls", "-lnRA", dir))
}

func TestDirectoryOfOthersIsRefused(t *testing.T) {
	testenv.NeedRoot(t)
	const theirs = "mkdir $d; echo 'group = 65534' > $d/settings.conf; chown -R 65534 $d; "
	for script, phrase := range map[string]string{
		"d=oprof_data; " + theirs:                                 "belongs to user",
		"mkdir elsewhere; ln -s elsewhere oprof_data":             "not followed",
		"mkdir -m 777 oprof_data":                                 "other users can write",
		"mkdir oprof_data; mkfifo oprof_data/settings.conf":       "not a regular file",
		"d=oprof_data; " + theirs + "chown -R 0 $d":               "no settings",
		"mkdir -p oprof_data/held oprof_data/images; touch $site": "no oprof store",
	} {
		s := harness.NewSession(t)
		s.Env = []string{"OPROF_SESSION_DIR=oprof_data", "site=oprof_data/held/notes oprof_data/images/logo"}
		s.Must(testenv.NeedTool(t, "sh"), "-ec", "chown 65534 .; "+script)
		before := directoryListing(t, s.Work)
		for _, args := range []string{"record true", "start", "setup -F 10"} {
			cmd := s.Command("oprof", strings.Fields(args)...)
			harness.Try(t, s.Command(testenv.NeedTool(t, "timeout"), append([]string{"60"}, cmd.Args...)...)).Fails(t, 1, phrase)
		}
		s.Try("oprof", "shutdown")
		if after := directoryListing(t, s.Work); after != before {
			t.Errorf("after %q, the files\n%s\nbecame\n%s", script, before, after)
		}
	}
}

func TestDirectoryOfRootsInAUsersHomeIsUsed(t *testing.T) {
	testenv.NeedRoot(t)
	s := harness.NewSession(t)
	if err := os.Chown(s.Work, harness.Nobody, harness.Nobody); err != nil {
		t.Fatal(err)
	}
	s.Oprof("record", controlSplit.Path(t), "50")
	s.CheckSealed()
}

func TestDirectoryThatIsMovedKeepsItsDaemon(t *testing.T) {
	r := newControlRig(t)
	r.start("--max-age", "1s", "--flush-interval", "100ms")
	moved := r.Dir + ".old"
	if err := os.Rename(r.Dir, moved); err != nil {
		t.Fatal(err)
	}
	r.start()
	r.work()
	r.Oprof("shutdown")
	r.Must(testenv.NeedTool(t, "sleep"), "3") // for the samples to pass the old daemon's --max-age
	r.work()
	r.Oprof("shutdown", "--session-dir", moved)
	r.holds("current", 1)
	r.Dir = moved
	r.CheckSealed()
}

func TestDirectoryThatIsRemovedEndsItsDaemon(t *testing.T) {
	r := newControlRig(t)
	daemon := harness.Start(t, r.Command("oprofd", r.settings...))
	harness.Eventually(t, "the daemon runs", func() bool { return r.Status().State == control.Running })
	harness.Eventually(t, "the directory is removed", func() bool { return os.RemoveAll(r.Dir) == nil })
	harness.Eventually(t, "the daemon has gone", func() bool { return controlGone(daemon.Pid) })
	daemon.Result().Fails(t, 1, "has been removed")
	if _, err := os.Stat(r.Dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the directory is back: %v", err)
	}
}

func TestDirectoryWithNoRoomForImagesLosesNoName(t *testing.T) {
	const programs = 300
	r := newControlRig(t)
	data, err := os.ReadFile(testenv.Compile(t, "cc", "touch", "-O1", "-Wl,--build-id=none",
		testenv.Source("test", "workloads", "control", "touch.c")))
	if err != nil {
		t.Fatal(err)
	}
	r.Start("-e", "page-faults:100", "--image-cache-size", "16KiB", "--flush-interval", "1h")
	var paths []string
	for n := range programs {
		// Without a build ID, more bytes make another image.
		path := filepath.Join(r.Work, "touch"+string(rune('a'+n%26))+string(rune('a'+n/26)))
		if err := os.WriteFile(path, append(data, path...), 0o755); err != nil {
			t.Fatal(err)
		}
		paths = append(paths, path)
	}
	for _, path := range paths {
		r.Must(path, "400")
	}
	r.Oprof("dump")
	for _, path := range paths {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	harness.Eventually(t, "the status tells of the shortage", func() bool {
		return strings.Contains(r.Oprof("status"), "--image-cache-size")
	})
	r.Oprof("shutdown")
	for _, s := range r.Pprof("comm:touch??").Sample {
		if m := s.Location[0].Mapping; strings.HasPrefix(m.File, r.Work) &&
			strings.Contains(harness.Leaf(s), "+0x") {
			t.Fatalf("a frame of %s is named %s", m.File, harness.Leaf(s))
		}
	}
	if n := harness.ByLeaf(r.Pprof("comm:touch??"))["touch_pages"]; n < programs {
		t.Errorf("only %d samples are named", n)
	}
	if log, _ := os.ReadFile(filepath.Join(r.Dir, "oprofd.log")); strings.Contains(string(log), "/proc/self/fd") {
		t.Errorf("the log names a descriptor:\n%s", log)
	}
}
