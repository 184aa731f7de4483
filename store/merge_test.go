package store

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"oprof/internal/sample"
)

func TestMergingKeepsTheBetterName(t *testing.T) {
	worstFirst := []sample.Name{
		{Address: 0x1010},
		{Address: 0x1010, Entry: 0x1000, Lines: []sample.Line{{Function: "a+0x1000"}}},
		{Address: 0x1010, Entry: 0x1000, Lines: []sample.Line{{Function: "work"}}},
		{Address: 0x1010, Entry: 0x1000, Lines: []sample.Line{{Function: "work", File: "a.c", Line: 3}}},
	}
	oneFrame := func(start int64) *sample.Batch {
		b := sample.NewBuilder(testHost)
		stack := b.Push(sample.NoStack, sample.Frame{Image: b.Image(sample.Image{Key: "aa11", Path: "/bin/a"}), Offset: 0x10})
		count := sample.Count{Samples: 1, Weight: 1, Stack: stack, Task: b.Task(sample.Task{}), Event: b.Event(sample.Event{})}
		b.Slices = []sample.Slice{{Start: start, Width: 1, Counts: []sample.Count{count}}}
		return &b.Batch
	}
	for i, better := range worstFirst[1:] {
		for _, names := range [][]sample.Name{{worstFirst[i], better}, {better, worstFirst[i]}} {
			dir := quickDir(t)
			for n, name := range names {
				writeSegment(t, dir, oneFrame(epoch+int64(n)))
				namer := func(sample.Image, []uint64, []sample.Name) []sample.Name { return []sample.Name{name} }
				check(t, Maintain(dir, Policy{Now: at(0)}, namer, nil))
			}
			archive := filepath.Join(dir, "merged.oprof")
			check(t, openStore(t, dir).Archive(archive, Query{}, nil))
			merged, err := OpenArchive(archive)
			check(t, err)
			got, _ := scanAll(t, merged, Query{Keep: Stacks})
			if diff := cmp.Diff(better, got[0].Name(1)); diff != "" || len(got) != 1 {
				t.Errorf("in %d batches, named %v: %s", len(got), names, diff)
			}
			check(t, merged.Close())
		}
	}
}

func TestScanOfSeveralSessionsSeesOneInstant(t *testing.T) {
	for name, move := range map[string]func(*Writer) error{
		"save":   func(w *Writer) error { return w.Save("kept") },
		"rotate": func(w *Writer) error { _, err := w.Rotate(); return err },
	} {
		dir := t.TempDir()
		w := newWriter(t, dir, Options{Recording: true})
		older, newer := makeBatch(1, epoch, 2, 20), makeBatch(2, epoch+2, 2, 20)
		check(t, w.Append(older))
		check(t, w.Save("older"))
		check(t, w.Append(newer))
		moved := false
		all := func(existing []string) ([]string, error) {
			if !moved {
				moved = true
				check(t, move(w))
			}
			return existing, nil
		}
		got, _ := scanAll(t, openStore(t, dir), Query{Sessions: all, Keep: Stacks})
		t.Log("during", name)
		wantSame(t, profileOf(view{Stacks, 0}, got...), profileOf(view{Stacks, 0}, older, newer))
	}
}
