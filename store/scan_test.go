package store

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"oprof/internal/sample"
)

func at(seconds int64) time.Time { return time.Unix(epoch+seconds, 0) }

func TestSpikeIsFoundByItsTime(t *testing.T) {
	dir := t.TempDir()
	spike := makeBatch(2, epoch+100, 2, 300)
	spike.Images[0].Path = "/bin/spike"
	writeSegment(t, dir, makeBatch(1, epoch, 100, 5), spike, makeBatch(3, epoch+102, 100, 5))
	for _, state := range []string{"open", "sealed"} {
		got, result := scanAll(t, openStore(t, dir), Query{Since: at(100), Until: at(102), Keep: allDetail, Step: time.Second})
		wantSame(t, profileOf(view{allDetail, 1}, got...), profileOf(view{allDetail, 1}, spike))
		if want := (Result{Start: at(100), End: at(102), Observed: 2 * time.Second, Width: time.Second}); fmt.Sprint(result) != fmt.Sprint(want) {
			t.Errorf("%s: the result is %+v, want %+v", state, result, want)
		}
		if len(got) != 1 || len(got[0].Images) != len(spike.Images) || len(got[0].Stacks) != len(spike.Stacks) {
			t.Errorf("%s: the dictionaries hold more than the window uses", state)
		}
		maintainAt(t, dir, 0, Policy{})
	}
}

func TestResultSaysWhatDetailIsGone(t *testing.T) {
	dir := t.TempDir()
	// Two flushes share a second, and the daemon was off for most of the second minute.
	old := []*sample.Batch{makeBatch(1, epoch, 31, 3), makeBatch(2, epoch+30, 40, 3)}
	recent := makeBatch(3, epoch+2*86400, 5, 20)
	writeSegment(t, dir, append(old, recent)...)
	maintainAt(t, dir, 2*day, Policy{})
	s, rolled := openStore(t, dir), []Stretch{{at(0), at(120)}}

	_, result := scanAll(t, s, Query{Keep: allDetail})
	if !slices.Equal(result.RolledUp, rolled) || result.Gone != nil || result.Overhang || result.Width != time.Minute || result.Observed != 75*time.Second {
		t.Errorf("for everything: %+v", result)
	}
	if _, result = scanAll(t, s, Query{Since: at(10), Until: at(12)}); !result.Overhang || result.Start != at(0) || result.End != at(60) {
		t.Errorf("for two seconds of a minute: %+v", result)
	}
	got, result := scanAll(t, s, Query{CPUs: []int{0, 1, 2, 3}, Keep: Stacks})
	wantSame(t, profileOf(view{Stacks, 0}, got...), profileOf(view{Stacks, 0}, recent))
	if !slices.Equal(result.Gone, rolled) || result.RolledUp != nil {
		t.Errorf("by CPU: %+v", result)
	}
	got, _ = scanAll(t, s, Query{Until: at(120), Keep: allDetail, Step: time.Second})
	for _, slice := range got[0].Slices {
		for _, c := range slice.Counts {
			if task := got[0].Tasks[c.Task]; slice.Width != 60 || c.CPU != sample.Dropped || task.PID != sample.Dropped || task.Comm == "" {
				t.Fatalf("a rolled-up count is %+v of %+v, %d seconds wide", c, task, slice.Width)
			}
		}
	}
}

func TestScansComeInNamedPieces(t *testing.T) {
	dir, first, second := t.TempDir(), makeBatch(1, epoch, 3, 50), makeBatch(2, epoch+3, 3, 50)
	second.Host.BootID = "another"
	writeSegment(t, dir, first, second)
	maintainAt(t, dir, 0, Policy{})
	s := openStore(t, dir)
	got, _ := scanAll(t, s, Query{Keep: allDetail})
	wantNamed(t, got)
	if len(got) != 2 {
		t.Errorf("two boots came in %d batches", len(got))
	}
	stop, calls := errors.New("enough"), 0
	if _, err := s.Scan(Query{Keep: allDetail}, func(*sample.Batch) error { calls++; return stop }); err != stop || calls != 1 {
		t.Errorf("a visitor that failed was called %d times, and Scan gave %v", calls, err)
	}
}

func TestReadersSeeWholeCommitsBesideWriterAndMaintain(t *testing.T) {
	dir := quickDir(t)
	w := newWriter(t, dir, Options{})
	const commits = 600
	done := make(chan error, 2)
	go func() {
		var err error
		for n := 0; n < commits && err == nil; n++ {
			b := makeBatch(7, epoch+int64(n), 1, 30)
			if err = w.Append(b); n%150 == 149 {
				w.CloseSegment()
				go Maintain(dir, Policy{}, testNamer, nil) //nolint:errcheck // the reader judges what it does
			}
		}
		done <- err
	}()
	s, each := openStore(t, dir), profileOf(view{}, makeBatch(7, 0, 1, 30)).samples()
	for seen := uint64(0); seen < commits; {
		got, result := scanAll(t, s, Query{Keep: Stacks})
		samples := profileOf(view{}, got...).samples()
		if result.Problems != nil || samples%each != 0 || samples/each < seen || samples/each != uint64(result.End.Sub(result.Start).Seconds()) {
			t.Fatalf("after %d commits a reader saw %d samples, of %d a commit: %+v", seen, samples, each, result)
		}
		seen = samples / each
		if len(done) > 0 {
			check(t, <-done)
			done <- nil
		}
	}
	check(t, <-done)
	check(t, Maintain(dir, Policy{}, testNamer, nil))
}

func TestStoppedReaderStallsNothing(t *testing.T) {
	dir := t.TempDir()
	w := newWriter(t, dir, Options{})
	first, second := makeBatch(1, epoch, 2, 20), makeBatch(2, epoch+2, 2, 20)
	second.Host.BootID = "another, so that the scan stops between the two"
	check(t, w.Append(first))
	w.CloseSegment()
	check(t, w.Append(second))
	got := profile{}
	result, err := openStore(t, dir).Scan(Query{Keep: allDetail, Step: time.Second}, func(b *sample.Batch) error {
		got.add(b, view{allDetail, 1})
		check(t, w.Append(makeBatch(3, epoch+4, 1, 5)))
		maintainAt(t, dir, 0, Policy{})
		return w.Reset()
	})
	if err != nil || result.Problems != nil {
		t.Fatal(err, result.Problems)
	}
	wantSame(t, got, profileOf(view{allDetail, 1}, first, second))
}
