package store

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"oprof/internal/sample"
)

// Unless a test says otherwise, its batches are of this boot, which began at the epoch.
func init() {
	bootID = func() string { return testHost.BootID }
	bootedAt = func() int64 { return epoch }
}

// widths returns the width of the stored slices at each of some batches, or 0
// where there are none.
func widths(t *testing.T, dir string, batches []*sample.Batch) (found []time.Duration) {
	for _, b := range batches {
		_, result := scanAll(t, openStore(t, dir), Query{Since: b.Slices[0].Time(), Until: b.Slices[0].Time().Add(time.Second)})
		found = append(found, result.Width)
	}
	return found
}

func TestDataAgesButSavedSessionsDoNot(t *testing.T) {
	dir, saved := t.TempDir(), makeBatch(9, epoch-100*86400, 3, 20)
	w := newWriter(t, dir, Options{})
	check(t, w.Append(saved))
	check(t, w.Save("kept"))
	var batches []*sample.Batch
	for _, age := range []time.Duration{31 * day, 29 * day, 7*day + time.Hour, 7*day - time.Hour, 25 * time.Hour, 23 * time.Hour, time.Minute} {
		batches = append(batches, makeBatch(uint64(age), at(0).Add(-age).Unix(), 3, 20))
		check(t, w.Append(batches[len(batches)-1]))
	}
	maintainAt(t, dir, 0, Policy{MaxAge: 30 * day})
	want := []time.Duration{0, 10 * time.Minute, 10 * time.Minute, time.Minute, time.Minute, time.Second, time.Second}
	if got := widths(t, dir, batches); !slices.Equal(got, want) {
		t.Errorf("the slices are %v wide, want %v", got, want)
	}
	wantStored(t, openStore(t, dir), Current, view{Stacks, 600}, batches[1:]...)
	maintainAt(t, dir, 0, Policy{MaxAge: time.Second, MaxSize: 1})
	wantStored(t, openStore(t, dir), "kept", view{allDetail, 1}, saved)
}

// repeating returns a batch whose seconds are all alike, as on a steady machine.
func repeating(start int64, seconds int) *sample.Batch {
	b := makeBatch(1, start, 1, 60)
	for i := 1; i < seconds; i++ {
		s := b.Slices[0]
		s.Start, s.Counts = start+int64(i), slices.Clone(s.Counts)
		for j := range s.Counts {
			s.Counts[j].Weight += uint64(s.Start*s.Start*int64(j)) % 9973
		}
		b.Slices = append(b.Slices, s)
	}
	return b
}

func TestDetailGoesBeforeAnyData(t *testing.T) {
	dir := quickDir(t)
	var batches []*sample.Batch
	for hours := int64(60); hours >= 0; hours -= 4 {
		batches = append(batches, repeating(epoch-hours*3600-600, 240))
	}
	writeSegment(t, dir, batches...)
	maintainAt(t, dir, 0, Policy{})
	session := filepath.Join(dir, currentDir)
	var sparedRecent, rolledAll, removed bool
	for limit := folderSize(t, session); limit > 16<<10; limit = limit * 9 / 10 {
		maintainAt(t, dir, 0, Policy{MaxSize: limit})
		got := widths(t, dir, batches)
		first := slices.IndexFunc(got, func(w time.Duration) bool { return w > 0 })
		if size := folderSize(t, session); size > limit || !slices.IsSortedFunc(got[first:], func(a, b time.Duration) int { return int((b - a).Seconds()) }) {
			t.Fatalf("within %d bytes, there are %d, in slices of %v", limit, size, got)
		}
		newest := got[len(got)-1]
		if first > 0 && newest != 10*time.Minute {
			t.Fatalf("data was removed while some could be rolled up: %v", got)
		}
		sessions, err := openStore(t, dir).Sessions()
		check(t, err)
		if want := uint64(len(batches[first:])*240) * sumSamples(batches[0].Slices[0].Counts); sessions[0].Samples != want {
			t.Fatalf("%d samples are left in slices of %v, want %d", sessions[0].Samples, got, want)
		}
		sparedRecent = sparedRecent || got[0] == 10*time.Minute && newest == time.Second
		rolledAll, removed = rolledAll || first == 0 && newest > time.Second, removed || first > 0
	}
	if !sparedRecent || !rolledAll || !removed {
		t.Errorf("stages seen: recent seconds spared %v, all rolled up %v, oldest removed %v", sparedRecent, rolledAll, removed)
	}
}

func TestClockSetForwardExpiresNothingOfThisBoot(t *testing.T) {
	real := bootedAt
	t.Cleanup(func() { bootedAt = real })
	dir, early := t.TempDir(), makeBatch(1, 30, 5, 10) // a machine without a clock starts in 1970
	bootedAt = func() int64 { return 0 }
	writeSegment(t, dir, early)

	bootedAt = func() int64 { return epoch - 100 }
	maintainAt(t, dir, 0, Policy{MaxAge: 30 * day})
	wantStored(t, openStore(t, dir), Current, view{allDetail, 1}, early)
	maintainAt(t, dir, 31*day, Policy{MaxAge: 30 * day})
	wantStored(t, openStore(t, dir), Current, view{})
}

func TestEarlierBootsAgeByUptimeWhateverTheClockSays(t *testing.T) {
	real := bootedAt
	t.Cleanup(func() { bootedAt = real })
	const days = 86400
	for _, wrong := range []time.Duration{0, 60 * day, 20 * 365 * day, -20 * 365 * day} {
		// Two boots of ten days each, of which the first thought it was 1970.
		dir := quickDir(t)
		var batches []*sample.Batch
		for boot, booted := range []int64{0, epoch - 10*days} {
			bootedAt = func() int64 { return booted }
			for _, uptime := range []int64{600, 10*days - 600} {
				b := makeBatch(uint64(len(batches)), booted+uptime, 3, 10)
				b.Host.BootID = fmt.Sprint("earlier-", boot)
				writeSegment(t, dir, b)
				batches = append(batches, b)
			}
		}
		bootedAt = func() int64 { return at(0).Add(wrong).Unix() }
		for _, c := range []struct {
			uptime time.Duration
			gone   int
		}{{time.Minute, 0}, {9 * day, 0}, {11 * day, 1}, {21 * day, 3}, {31 * day, 4}} {
			maintainAt(t, dir, wrong+c.uptime, Policy{MaxAge: 30 * day})
			for i, width := range widths(t, dir, batches) {
				if (width == 0) != (i < c.gone) {
					t.Errorf("clock wrong by %v, up for %v: batch %d is in slices of %v", wrong, c.uptime, i, width)
				}
			}
		}
	}
}

func TestStepBeforeTheLastFlushOfABootExpiresNothing(t *testing.T) {
	real := bootedAt
	t.Cleanup(func() { bootedAt = real })
	for _, step := range []int64{-90 * 86400, 90 * 86400} {
		// The machine has been up for an hour when the clock is stepped to the present.
		now := time.Now().Unix()
		dir := quickDir(t)
		batches := []*sample.Batch{makeBatch(1, now-step-1800, 3, 10), makeBatch(2, now-step-3, 3, 10)}
		batches[0].Host.BootID, batches[1].Host.BootID = "earlier", "earlier"
		bootedAt = func() int64 { return now - step - 3600 }
		writeSegment(t, dir, batches[0])
		w := newWriter(t, dir, Options{})
		bootedAt = func() int64 { return now - 3600 }
		check(t, w.Append(batches[1]))
		check(t, w.Close())
		check(t, Maintain(dir, Policy{MaxAge: 30 * day}, testNamer, nil))
		wantStored(t, openStore(t, dir), Current, view{allDetail, 1}, batches...)
	}
}

func TestSmallSegmentsAreMergedAndNamedOnce(t *testing.T) {
	dir, asked := quickDir(t), 0
	var batches []*sample.Batch
	for n := range int64(40) {
		batches = append(batches, makeBatch(uint64(n), epoch+n, 1, 10))
		writeSegment(t, dir, batches[n])
		check(t, Maintain(dir, Policy{Now: at(n)}, func(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
			if asked++; img.Key == "" {
				t.Error("asked to name an image whose bytes are unknown")
			}
			return testNamer(img, offsets, stored)
		}, nil))
	}
	if n := len(segmentPaths(t, dir, Current)); n >= mergeFanIn || asked > 4*len(batches) {
		t.Errorf("%d segments are left, and %d images were named", n, asked)
	}
	got, _ := scanAll(t, openStore(t, dir), Query{Keep: Stacks})
	wantNamed(t, got)
	wantStored(t, openStore(t, dir), Current, view{allDetail, 1}, batches...)
}

func TestSessionSavedDuringRollUpKeepsItsDetail(t *testing.T) {
	dir, b := t.TempDir(), makeBatch(1, epoch, 5, 20)
	writeSegment(t, dir, b)
	maintainAt(t, dir, 0, Policy{})
	w := newWriter(t, dir, Options{})
	setFailpoint(t, func(step string) error {
		if step == "rewrite" {
			return w.Save("just-in-time")
		}
		return nil
	})
	maintainAt(t, dir, 10*day, Policy{MaxSize: 1})
	wantStored(t, openStore(t, dir), "just-in-time", view{allDetail, 1}, b)
}

func TestRetentionDoesNotWaitForNaming(t *testing.T) {
	dir := quickDir(t)
	for n := range int64(12) {
		writeSegment(t, dir, makeBatch(uint64(n), epoch+n*3*3600, 1, 200))
	}
	session := filepath.Join(dir, currentDir)
	limit := folderSize(t, session) / 4
	retained := false
	err := Maintain(dir, Policy{Now: at(0)}, func(img sample.Image, offsets []uint64, _ []sample.Name) []sample.Name {
		if !retained {
			retained = true
			check(t, Retain(dir, Policy{MaxSize: limit, Now: at(0)}, nil))
			if size := folderSize(t, session); size > limit {
				t.Errorf("while an image is named the session has %d bytes, over %d", size, limit)
			}
		}
		return testNamer(img, offsets, nil)
	}, nil)
	check(t, err)
	got, _ := scanAll(t, openStore(t, dir), Query{Keep: Stacks})
	wantNamed(t, got)
	wantHealthy(t, dir)
	if size := folderSize(t, session); size > 2*limit || len(got) == 0 {
		t.Errorf("naming brought back what was removed: the session has %d bytes, with a limit of %d", size, limit)
	}
}
