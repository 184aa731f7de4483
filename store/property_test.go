package store

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"oprof/internal/sample"
	"oprof/internal/testenv/property"
)

func TestMain(m *testing.M) {
	// Quick, unless the command line says otherwise.
	if err := flag.Set("rapid.checks", "25"); err != nil {
		panic(err)
	}
	if dir := os.Getenv(victimVariable); dir != "" {
		runVictim(dir)
	}
	os.Exit(m.Run())
}

// drawHistory writes a session as a daemon might: flushes that split seconds,
// restarts, reboots and steps of the clock.
func drawHistory(t *rapid.T, parent string) (dir string, batches []*sample.Batch) {
	dir, err := os.MkdirTemp(parent, "")
	check(t, err)
	now, host := int64(epoch), testHost
	for range rapid.IntRange(1, 4).Draw(t, "runs") {
		if rapid.IntRange(0, 3).Draw(t, "reboot") == 0 {
			host.BootID += "+"
			host.MachineID = "c0ffee"
		}
		first := len(batches)
		for range rapid.IntRange(1, 4).Draw(t, "flushes") {
			seconds := rapid.IntRange(1, 4).Draw(t, "seconds")
			b := makeBatch(rapid.Uint64().Draw(t, "seed"), now, seconds, rapid.IntRange(0, 12).Draw(t, "counts"))
			b.Host = host
			batches = append(batches, b)
			now += int64(seconds) + rapid.SampledFrom([]int64{-1, -1, 0, 55, 700, -90, 4000}).Draw(t, "step")
		}
		writeSegment(t, dir, batches[first:]...)
	}
	return dir, batches
}

func TestSealingMergingAndRollingUpKeepEveryTotal(t *testing.T) {
	parent := quickDir(t)
	property.Check(t, func(t *rapid.T) {
		dir, batches := drawHistory(t, parent)
		s := openStore(t, dir)
		wantStored(t, s, Current, view{allDetail, 1}, batches...)
		for _, stage := range []struct {
			after time.Duration
			view
		}{{time.Hour, view{allDetail, 1}}, {3 * day, view{Stacks, 60}}, {9 * day, view{Stacks, 600}}} {
			maintainAt(t, dir, stage.after, Policy{})
			wantStored(t, s, Current, stage.view, batches...)
			wantStored(t, s, Current, view{Stacks, 0}, batches...) // from the totals
			wantStored(t, s, Current, view{0, 600}, batches...)    // from the summaries
			got, result := scanAll(t, s, Query{Keep: allDetail})
			wantNamed(t, got)
			if result.Width != time.Duration(stage.step)*time.Second {
				t.Fatalf("after %v, slices are %v wide", stage.after, result.Width)
			}
			wantHealthy(t, dir)
		}
	})
}

// filter applies a query to batches, the slow and plain way.
func filter(batches []*sample.Batch, q Query) (kept []*sample.Batch) {
	for _, b := range batches {
		c := *b
		c.Slices = nil
		for _, s := range b.Slices {
			probed := q.Probe == 0 || time.Duration(s.Start)*time.Second%q.Step < q.Probe
			if s.Time().Add(time.Second).After(q.Since) && s.Time().Before(q.Until) && probed {
				s.Counts = slices.DeleteFunc(slices.Clone(s.Counts), func(c sample.Count) bool {
					return q.Tasks != nil && !q.Tasks(&b.Tasks[c.Task]) || q.CPUs != nil && !slices.Contains(q.CPUs, int(c.CPU))
				})
				c.Slices = append(c.Slices, s)
			}
		}
		kept = append(kept, &c)
	}
	return kept
}

func TestQueriesAndArchivesAgreeWithPlainFiltering(t *testing.T) {
	parent := quickDir(t)
	property.Check(t, func(t *rapid.T) {
		dir, batches := drawHistory(t, parent)
		if rapid.Bool().Draw(t, "sealed") {
			maintainAt(t, dir, 0, Policy{})
		}
		s := openStore(t, dir)
		near := func(label string) time.Time {
			return rapid.SampledFrom(batches).Draw(t, label).Slices[0].Time().Add(time.Duration(rapid.IntRange(-2, 6).Draw(t, "halves")) * time.Second / 2)
		}
		for range 4 {
			v := view{Detail(rapid.IntRange(0, 7).Draw(t, "keep")), rapid.SampledFrom([]int64{0, 1, 7, 3600}).Draw(t, "step")}
			q := Query{Since: near("since"), Until: near("until").Add(2 * time.Second), Keep: v.keep, Step: time.Duration(v.step) * time.Second}
			switch rapid.IntRange(0, 4).Draw(t, "filter") {
			case 0:
				q.Tasks = func(t *sample.Task) bool { return t.Comm == "p1" }
			case 1:
				q.Tasks, q.Need = func(t *sample.Task) bool { return t.TID == 2 }, Threads
			case 2:
				q.CPUs = []int{1, 3}
			case 3:
				q.Tasks = func(*sample.Task) bool { return false }
			}
			want := filter(batches, q)
			got, _ := scanAll(t, s, q)
			wantSame(t, profileOf(v, got...), profileOf(v, want...))

			path := filepath.Join(dir, "archive")
			err := s.Archive(path, q, testNamer)
			if empty := profileOf(v, want...).samples() == 0; empty != (err != nil) {
				t.Fatalf("archiving gave %v, and the selection is empty: %v", err, empty)
			} else if !empty {
				a, err := OpenArchive(path)
				check(t, err)
				wantStored(t, a, "", view{allDetail, 1}, want...)
				got, _ := scanAll(t, a, Query{Keep: Stacks})
				wantNamed(t, got)
				check(t, a.Close())
			}
		}
	})
}

func TestNextGivesEverySliceOnce(t *testing.T) {
	parent := quickDir(t)
	property.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		check(t, err)
		w, err := OpenWriter(dir, Options{})
		check(t, err)
		defer func() { w.Close() }()
		s, v := openStore(t, dir), view{allDetail, 1}
		var cursor Cursor
		got, want, now, saves := profile{}, profile{}, int64(epoch), "s"
		next := func() bool {
			step, err := s.Next(cursor, End, 12)
			check(t, err)
			b := step.Batch
			text, _ := step.Cursor.MarshalText()
			check(t, cursor.UnmarshalText(text))
			if b != nil {
				got.add(b, v)
			}
			return b != nil
		}
		for _, action := range rapid.SliceOfN(rapid.IntRange(0, 9), 10, 40).Draw(t, "actions") {
			switch action {
			case 0:
				saves += "s"
				_ = w.Save(saves) // refused when there is nothing to save
			case 1:
				for next() {
				}
				check(t, w.Reset())
			case 2:
				check(t, w.Close())
				w, err = OpenWriter(dir, Options{})
				check(t, err)
			case 3:
				maintainAt(t, dir, 0, Policy{})
			case 4, 5:
				next()
			default:
				now += rapid.SampledFrom([]int64{0, 2, -500}).Draw(t, "step")
				b := makeBatch(rapid.Uint64().Draw(t, "seed"), now, 3, 5)
				check(t, w.Append(b))
				want.add(b, v)
			}
		}
		for next() {
		}
		wantSame(t, got, want)
	})
}
