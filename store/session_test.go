package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"oprof/internal/sample"
)

// recorded returns samples of the kind that a recording of one command has.
func recorded(seed uint64) *sample.Batch {
	b := makeBatch(seed, epoch, 1, 5)
	for i := range b.Events {
		b.Events[i].Frequency = 999
	}
	for i := range b.Tasks {
		b.Tasks[i].Idle = false
	}
	return b
}

func TestRotationErasesOnlyRecordings(t *testing.T) {
	dir := t.TempDir()
	record := func(seed uint64) (keptAs string, err error) {
		w := newWriter(t, dir, Options{Recording: true})
		defer w.Close()
		keptAs, err = w.Rotate()
		if err == nil {
			check(t, w.Append(recorded(seed)))
		}
		return keptAs, err
	}
	unmark := func() {
		marks, err := filepath.Glob(filepath.Join(dir, currentDir, ".*"))
		check(t, err)
		for _, mark := range marks {
			check(t, os.Remove(mark))
		}
	}
	for seed := range uint64(3) {
		if keptAs, err := record(seed); keptAs != "" || err != nil {
			t.Fatal(keptAs, err)
		}
	}
	wantStored(t, openStore(t, dir), Previous, view{}, recorded(1))

	// Without a mark, what looks like a recording is rotated, but never erased.
	unmark()
	_, err := record(3)
	check(t, err)
	keptAs, err := record(4)
	check(t, err)
	wantStored(t, openStore(t, dir), keptAs, view{}, recorded(2))

	writeSegment(t, dir, recorded(5))
	if _, err := record(6); !errors.Is(err, ErrHistory) {
		t.Errorf("after a daemon, rotation gave %v", err)
	}
	writeSegment(t, dir, makeBatch(7, epoch, 1, 20))
	unmark()
	if _, err := record(8); !errors.Is(err, ErrHistory) {
		t.Errorf("after a daemon that left no mark, rotation gave %v", err)
	}
}

func TestResetErasesOnlyWhatOprofMade(t *testing.T) {
	dir := t.TempDir()
	w := newWriter(t, dir, Options{})
	check(t, w.Append(makeBatch(1, epoch, 1, 5)))
	check(t, os.WriteFile(filepath.Join(dir, currentDir, "notes.txt"), nil, 0o600))
	check(t, w.Reset())
	left, _ := filepath.Glob(filepath.Join(dir, sessionsDir, "*", "*"))
	if len(left) != 1 || filepath.Base(left[0]) != "notes.txt" {
		t.Errorf("what is left is %v", left)
	}
}
