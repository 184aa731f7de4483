package guest

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"oprof/test/harness"
)

const (
	disk      = "/disk"
	diskStore = disk + "/oprof"
	diskNotes = disk + "/notes.json"
)

// notes is what the first boot tells the second.
type notes struct {
	Selector string
	Leaves   map[string]int64
	Text     string // the line of /proc/kallsyms that gives the kernel's address
}

func mountDisk(t *testing.T, options string) {
	loadModules(t, "virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci", "virtio_blk",
		"crc16", "crc32c_generic", "mbcache", "jbd2", "ext4")
	check(t, os.Mkdir(disk, 0o755))
	check(t, unix.Mount("/dev/vda", disk, "ext4", 0, options))
}

func kernelText(t *testing.T) string {
	for line := range strings.Lines(read(t, "/proc/kallsyms")) {
		if strings.HasSuffix(line, " _text\n") {
			return line
		}
	}
	t.Fatal("/proc/kallsyms has no _text")
	return ""
}

// It leaves its daemon running, with nothing sealed, for the power cut that ends the boot.
func TestBeforePowerCut(t *testing.T) {
	mountDisk(t, "")
	s := harness.NewSession(t)
	s.Env = []string{"OPROF_SESSION_DIR=" + diskStore}
	s.Start("--flush-interval", "1h", "--waiting=false")
	readZeros(t)
	s.Oprof("stop")
	p := s.Pprof(self)
	checkUnder(t, p, "read_zero")

	text, err := json.Marshal(notes{self, harness.ByLeaf(p), kernelText(t)})
	check(t, err)
	f, err := os.OpenFile(diskNotes, os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o644)
	check(t, err)
	_, err = f.Write(text)
	check(t, err)
	check(t, f.Close())
}

func TestAfterPowerCut(t *testing.T) {
	mountDisk(t, "")
	var before notes
	check(t, json.Unmarshal([]byte(read(t, diskNotes)), &before))
	t.Logf("the kernel was at %sand is at %s", before.Text, kernelText(t))

	s := harness.NewSession(t)
	s.Dir = diskStore
	checkFirstBoot := func(when string) {
		p := s.Pprof(before.Selector, "comm:guest")
		if diff := cmp.Diff(before.Leaves, harness.ByLeaf(p)); diff != "" {
			t.Errorf("%s, the first boot's samples differ:\n%s", when, diff)
		}
	}
	checkFirstBoot("after the power cut")

	// The clock has begun again, so this boot's slices fall on or before the first's.
	s.Start(sharesAlone(t)...)
	r := shares(t, 500*time.Millisecond)
	s.Oprof("shutdown")
	s.Report("check")
	checkSampled(t, s.Pprof(r.selector(), "comm:shares"))
	if before.Selector != self {
		checkFirstBoot("after sealing")
	}
}
