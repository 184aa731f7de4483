package store

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/store/sessiondir"
)

var rewriteFixture = flag.Bool("rewrite-fixture", false, "write testdata/format1 anew, which only a release that never shipped may do")

const fixture = "testdata/format1"

// The fixture holds, oldest first, slices of ten minutes and of a minute, a
// sealed segment and one that is not; a saved session; and an archive of that.
func fixtureBatches() (current []*sample.Batch, saved *sample.Batch) {
	for i, age := range []int64{10 * 86400, 2 * 86400, 100, 50, 48} {
		current = append(current, makeBatch(uint64(i), epoch-age, 3, 40))
	}
	return current, makeBatch(9, epoch, 3, 40)
}

func writeFixture(t *testing.T) {
	current, saved := fixtureBatches()
	check(t, os.RemoveAll(fixture))
	w := newWriter(t, fixture, Options{})
	check(t, plantImage(fixture, "aa11", []byte("the bytes of an image")))
	check(t, w.Append(saved))
	check(t, w.Save("saved"))
	check(t, w.Close())
	writeSegment(t, fixture, current[:3]...)
	maintainAt(t, fixture, 0, Policy{})
	writeSegment(t, fixture, current[3:]...)
	check(t, openStore(t, fixture).Archive(filepath.Join(fixture, "saved.oprof"), Query{Session: "saved"}, nil))
	check(t, os.Remove(filepath.Join(fixture, sessiondir.WriterLock)))
	check(t, os.Remove(filepath.Join(fixture, sessiondir.MaintainLock)))
}

func TestFormat1OpensWhole(t *testing.T) {
	if *rewriteFixture {
		writeFixture(t)
	}
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(fixture)))
	wantHealthy(t, dir)
	current, saved := fixtureBatches()
	s := openStore(t, dir)
	for i, v := range []view{{Stacks, 600}, {Stacks, 60}} {
		start := current[i].Slices[0].Time()
		got, result := scanAll(t, s, Query{Since: start, Until: start.Add(time.Hour), Keep: allDetail, Step: time.Second})
		wantSame(t, profileOf(v, got...), profileOf(v, current[i]))
		if wantNamed(t, got); result.Width != time.Duration(v.step)*time.Second || result.Observed != 3*time.Second {
			t.Errorf("%+v", result)
		}
	}
	got, _ := scanAll(t, s, Query{Since: at(-3600), Keep: allDetail, Step: time.Second})
	wantSame(t, profileOf(view{allDetail, 1}, got...), profileOf(view{allDetail, 1}, current[2:]...))
	wantStored(t, s, Current, view{Stacks, 0}, current...)
	wantStored(t, s, Current, view{0, 600}, current...)

	archive, err := OpenArchive(filepath.Join(dir, "saved.oprof"))
	check(t, err)
	defer archive.Close()
	for _, s := range []*Store{s, archive} {
		wantStored(t, s, "saved", view{allDetail, 1}, saved)
		got, _ := scanAll(t, s, Query{Session: "saved", Keep: Stacks})
		if wantNamed(t, got); !bytes.Equal(imageBytes(t, s, "aa11"), []byte("the bytes of an image")) {
			t.Error("the image differs")
		}
	}

	// It can also be written to, and maintained.
	more := makeBatch(10, epoch, 1, 10)
	writeSegment(t, dir, more)
	maintainAt(t, dir, 9*day, Policy{})
	wantStored(t, s, Current, view{Stacks, 600}, append(current, more)...)
}

// FuzzArchive reads any bytes as a segment. It tests the pages; what lies behind
// the checksums is for FuzzPart.
func FuzzArchive(f *testing.F) {
	for _, path := range append(segmentPaths(f, fixture, Current), filepath.Join(fixture, "saved.oprof")) {
		data, err := os.ReadFile(path)
		check(f, err)
		f.Add(data)
	}
	path := filepath.Join(quickDir(f), "archive")
	f.Fuzz(func(t *testing.T, data []byte) {
		check(t, os.WriteFile(path, data, 0o600))
		s, err := OpenArchive(path)
		if err != nil {
			return
		}
		defer s.Close()
		checked, err := s.Check(false)
		check(t, err)
		var samples uint64
		got, _ := scanAll(t, s, Query{Keep: allDetail})
		for _, b := range got {
			samples += sumSamples(b.Slices[0].Counts)
		}
		if samples != checked.Samples {
			t.Fatalf("a scan has %d samples, and a check %d", samples, checked.Samples)
		}
	})
}
