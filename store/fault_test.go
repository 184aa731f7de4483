package store

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
	"oprof/internal/testenv"
)

// wantBalanced requires the writer's totals to add up, and returns them.
func wantBalanced(t *testing.T, w *Writer) Totals {
	t.Helper()
	totals := w.Totals()
	if lost := (&sample.Ledger{Lost: totals.Lost}).TotalLost(); totals.Taken != totals.Stored+totals.Filtered+lost+totals.Backlog {
		t.Fatalf("the totals do not add up: %+v", totals)
	}
	return totals
}

// everyChange makes each kind of change once, trying again after a failure, and
// checks the store after every attempt.
func everyChange(t *testing.T, dir string) {
	w := newWriter(t, dir, Options{Recording: true})
	want, next := map[int]string{}, 0
	retry := func(change func() error, either ...map[int]string) {
		err := change()
		if found := fmt.Sprint(storedBatches(t, dir)); err != nil && !slices.ContainsFunc(either, func(m map[int]string) bool { return fmt.Sprint(m) == found }) {
			t.Fatalf("after %v the store holds %v, want one of %v", err, found, either)
		}
		if wantBalanced(t, w); err != nil {
			check(t, change())
		}
		if want = either[len(either)-1]; fmt.Sprint(storedBatches(t, dir)) != fmt.Sprint(want) {
			t.Fatalf("the store holds %v, want %v", storedBatches(t, dir), want)
		}
	}
	renamed := func(from, to string) map[int]string {
		after := map[int]string{}
		for n, session := range want {
			if session != from {
				after[n] = session
			} else if to != "" {
				after[n] = to
			}
		}
		return after
	}
	write := func(segments int) {
		for range segments {
			b, after := numberedBatch(next), renamed("", "")
			after[next], next = Current, next+1
			retry(func() error { defer func() { b = nil }(); return w.Append(b) }, want, after)
			w.CloseSegment()
		}
	}
	write(2)
	for _, age := range []time.Duration{0, 2 * day, 8 * day} {
		retry(func() error { return Maintain(dir, Policy{Now: at(0).Add(age)}, testNamer, nil) }, want)
	}
	retry(func() error { return w.Save("saved") }, want, renamed(Current, "saved"))
	write(1)
	retry(func() error { _, err := w.Rotate(); return err }, want, renamed(Current, Previous))
	write(1)
	retry(w.Reset, want, renamed(Current, ""))
	write(2)
	retry(func() error { return Maintain(dir, Policy{MaxSize: 1 << 20, Now: at(0)}, testNamer, nil) }, want)
}

func TestFailureAtEachStep(t *testing.T) {
	var steps []string
	setFailpoint(t, func(step string) error { steps = append(steps, step); return nil })
	everyChange(t, quickDir(t))
	if kinds := slices.Compact(slices.Sorted(slices.Values(steps))); len(kinds) != 10 {
		t.Fatalf("the changes pass only the steps %v", kinds)
	}
	for failing, step := range steps {
		t.Run(fmt.Sprint(failing, "-", step), func(t *testing.T) {
			n := -1
			setFailpoint(t, func(string) error {
				if n++; n == failing {
					return unix.EIO
				}
				return nil
			})
			everyChange(t, quickDir(t))
		})
	}
}

// wantLedgersMatch requires the stored ledgers to balance, and to be the writer's.
func wantLedgersMatch(t *testing.T, dir string, totals Totals) {
	t.Helper()
	var sum sample.Ledger
	var samples uint64
	got, result := scanAll(t, openStore(t, dir), Query{})
	for _, b := range got {
		samples += sumSamples(b.Slices[0].Counts)
		for _, l := range b.Slices[0].Ledgers {
			sum.Add(&l)
		}
	}
	if stored := (Totals{Taken: sum.Taken, Stored: samples, Filtered: sum.Filtered, Lost: sum.Lost}); stored != totals || result.Problems != nil {
		t.Fatalf("the store says %+v, and the writer %+v; %v", stored, totals, result.Problems)
	}
}

func TestBacklogIsBoundedAndItsOverflowCounted(t *testing.T) {
	dir := quickDir(t)
	w := newWriter(t, dir, Options{})
	check(t, w.Append(makeBatch(0, epoch, 1, 5)))
	failure := error(unix.EIO)
	setFailpoint(t, func(string) error { return failure })
	for n := range int64(3000) {
		if err := w.Append(makeBatch(uint64(n), epoch+1+2*n, 2, 3)); !errors.Is(err, unix.EIO) {
			t.Fatal(err)
		}
	}
	totals := wantBalanced(t, w)
	if totals.Backlog == 0 || totals.Lost[sample.LostDisk] == 0 || !errors.Is(totals.LastError, unix.EIO) ||
		w.backlog.bytes > maxBacklogBytes || len(w.backlog.dropped.Slices) > maxDroppedSlices {
		t.Fatalf("%+v, with a backlog of %d bytes", totals, w.backlog.bytes)
	}
	if err := w.Save("early"); !errors.Is(err, unix.EIO) {
		t.Errorf("saving without the backlog gave %v", err)
	}
	failure = nil
	check(t, w.Append(nil))
	wantLedgersMatch(t, dir, wantBalanced(t, w))
}

const namespaceVariable = "OPROF_STORE_NAMESPACE"

// smallDisk returns a file system of its own. Outside a mount namespace, it
// runs the test again inside one, and returns "".
func smallDisk(t *testing.T, size string) string {
	testenv.NeedRoot(t)
	if os.Getenv(namespaceVariable) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), namespaceVariable+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		if out, err := cmd.CombinedOutput(); errors.Is(err, os.ErrPermission) {
			testenv.Missing(t, "the test needs a mount namespace: %v", err)
		} else if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return ""
	}
	dir := t.TempDir()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func TestFullDisk(t *testing.T) {
	disk := smallDisk(t, "4m")
	if disk == "" {
		return
	}
	dir, filler := filepath.Join(disk, "store"), filepath.Join(disk, "filler")
	w := newWriter(t, dir, Options{})
	var acknowledged, all []*sample.Batch
	write := func() error {
		all = append(all, makeBatch(uint64(len(all)), epoch+int64(len(all)), 1, 400))
		err := w.Append(all[len(all)-1])
		if wantBalanced(t, w); err == nil {
			acknowledged = all
		}
		return err
	}
	// The disk fills with a different number of pages to spare each time, so
	// that writes fail at different points.
	for _, spare := range []int64{0, 1, 2, 3, 4, 5, 6, 7, 9, 13} {
		check(t, write())
		if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the disk gave %v", err)
		}
		check(t, os.Truncate(filler, folderSize(t, disk)&^4095-spare*4096))
		for write() == nil {
		}
		if err := write(); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("on a full disk, Append gave %v", err)
		}
		if err := Maintain(dir, Policy{}, testNamer, nil); err != nil && !errors.Is(err, unix.ENOSPC) {
			t.Fatal(err)
		}
		wantStored(t, openStore(t, dir), Current, view{0, 1}, acknowledged...)
		check(t, os.Remove(filler))
		check(t, w.Append(nil))
		acknowledged = all
	}
	check(t, w.Close())
	maintainAt(t, dir, 0, Policy{})
	wantStored(t, openStore(t, dir), Current, view{allDetail, 1}, all...)
	wantLedgersMatch(t, dir, w.Totals())
	wantHealthy(t, dir)

	// A writer can start on a full disk, and reset makes room.
	_ = os.WriteFile(filler, make([]byte, 4<<20), 0o600) // fails, as above
	w = newWriter(t, dir, Options{})
	check(t, w.Reset())
	check(t, write())
}

func TestWriterOutlivesDamageToItsSegment(t *testing.T) {
	for name, harm := range map[string]func(path string) error{
		"removed":        os.Remove,
		"folder removed": func(path string) error { return os.RemoveAll(filepath.Dir(filepath.Dir(path))) },
		"truncated":      func(path string) error { return os.Truncate(path, 0) },
		"pages cut off":  func(path string) error { return os.Truncate(path, 2*4096) },
		"overwritten":    func(path string) error { return os.WriteFile(path, slices.Repeat([]byte{0xa5}, 1<<16), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			dir, b := t.TempDir(), makeBatch(2, epoch+1, 1, 20)
			w := newWriter(t, dir, Options{})
			check(t, w.Append(makeBatch(1, epoch, 1, 20)))
			check(t, harm(segmentPaths(t, dir, Current)[0]))
			if w.Append(b) != nil {
				check(t, w.Append(nil))
			}
			got, _ := scanAll(t, openStore(t, dir), Query{Keep: allDetail})
			wantSame(t, profileOf(view{allDetail, 0}, got...), profileOf(view{allDetail, 0}, b))
		})
	}
}
