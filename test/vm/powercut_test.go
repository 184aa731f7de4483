package vm

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/vm/powercut"
)

var (
	cuts   = flag.Int("cuts", 6, "power cuts at random instants, beside one after each acknowledgement")
	rounds = flag.Int("rounds", 1, "programs to profile in each phase of the power-cut test")
)

// An acknowledgement is a command that has succeeded in the guest.
type acknowledgement struct {
	powercut.Mark
	position int // the number of requests up to its first mark
}

func acknowledgementsIn(t *testing.T, requests []request) (all []acknowledgement) {
	for i, r := range requests {
		if r.offset != powercut.MarkOffset {
			continue
		}
		var mark powercut.Mark
		check(t, json.Unmarshal(r.data, &mark))
		if mark.Contents == nil {
			all = append(all, acknowledgement{position: i + 1})
		}
		all[len(all)-1].Mark = mark
	}
	return all
}

// testPowerCuts is the host's half of the test that package powercut describes.
// Some other tests run first, which saves them a boot.
func testPowerCuts(t *testing.T, img *image, others []string) {
	dir := t.TempDir()
	disk, medium, log := filepath.Join(dir, "disk"), filepath.Join(dir, "medium"), filepath.Join(dir, "log")
	testenv.Run(t, "truncate", "-s", strconv.Itoa(powercut.MarkOffset+powercut.MarkSize), disk)
	testenv.Run(t, "mkfs.ext4", "-q", "-b", strconv.Itoa(powercut.BlockSize), "-E", "lazy_itable_init=0",
		disk, strconv.Itoa(powercut.MarkOffset/powercut.BlockSize))
	testenv.Run(t, "cp", "--sparse=always", disk, medium)
	check(t, os.WriteFile(log, nil, 0o600))
	machine{goarch: "amd64", qemu: "-cpu qemu64 -smp 1 -icount shift=2,sleep=off", extra: loggedDrive(disk, log),
		env: "ROUNDS=" + strconv.Itoa(*rounds), tests: append(others, guest("TestWorkOnLoggedDisk")...)}.run(t, img)

	r := replay{requests: readDiskLog(t, log), medium: medium}
	acknowledged := acknowledgementsIn(t, r.requests)
	if len(acknowledged) == 0 || acknowledged[len(acknowledged)-1].Contents == nil {
		t.Fatal("the guest stopped short")
	}
	random := rand.New(rand.NewPCG(1, 1))
	survival := map[int]float64{} // by the position of the cut
	for _, a := range acknowledged {
		survival[a.position] = 0
	}
	first := acknowledged[0].position
	for _, offset := range random.Perm(len(r.requests) - first) {
		if _, taken := survival[first+offset]; !taken && len(survival) < len(acknowledged)+*cuts {
			survival[first+offset] = random.Float64()
		}
	}
	for position := range len(r.requests) + 1 {
		if len(acknowledged) > 1 && acknowledged[1].position == position {
			acknowledged = acknowledged[1:]
		}
		if probability, isCut := survival[position]; isCut {
			last, next := acknowledged[0], acknowledged[min(1, len(acknowledged)-1)]
			t.Run(fmt.Sprintf("%d-requests-after-%s", position-last.position, last.Command), func(t *testing.T) {
				checkStore(t, extractStore(t, r.cutPower(t, position, probability, random)), last.Contents, next.Contents)
			})
		}
	}
	t.Logf("%d power cuts in %d requests", len(survival), len(r.requests))
}

// extractStore replays the file system's journal, as mounting would, and copies the store out.
func extractStore(t *testing.T, disk string) *harness.Session {
	const corrected = 1
	fsck := harness.Try(t, exec.Command(testenv.NeedTool(t, "e2fsck"), "-y", "-E", "journal_only", disk))
	if fsck.Code > corrected {
		t.Fatalf("e2fsck: %+v", fsck)
	}
	s := harness.NewSession(t)
	testenv.Run(t, "debugfs", "-R", "rdump "+powercut.StoreDir+" "+s.Work, disk)
	s.Dir = filepath.Join(s.Work, filepath.Base(powercut.StoreDir))
	check(t, os.RemoveAll(filepath.Join(s.Dir, "held"))) // its links are to the guest's processes
	return s
}

// checkStore checks a store against the last acknowledgement before the cut: as it
// is, and once a daemon has sealed it. Only what retention had taken by the next
// acknowledgement may be missing.
func checkStore(t *testing.T, s *harness.Session, last, next *powercut.Contents) {
	settings, _ := os.ReadFile(filepath.Join(s.Dir, "settings.conf"))
	if strings.TrimSpace(string(settings)) != last.Settings {
		t.Fatalf("the settings are %q, want %q", settings, last.Settings)
	}
	checkSamples := func(when string) {
		samples := map[string]int64{}
		for _, session := range append(slices.Clone(next.Saved), "current") {
			if slices.Contains(last.Saved, session) || s.OnDisk(session).Samples > 0 {
				powercut.Count(samples, s.Pprof("session:"+session))
			}
		}
		for key, want := range last.Samples {
			if got := samples[key]; got < min(want, next.Samples[key]) || got > want {
				t.Errorf("%s, %s has %d samples, want %d", when, key, got, want)
			}
		}
	}
	checkSamples("after the cut")

	daemon := harness.Start(t, s.Command("oprofd", "--paused", "--cgroup", "all"))
	harness.Eventually(t, "the daemon answers", func() bool { return s.Status().PID == daemon.Pid })
	s.Oprof("shutdown")
	s.Report("check")
	check(t, os.RemoveAll(filepath.Join(s.Dir, "images")))
	checkSamples("once sealed")
}
