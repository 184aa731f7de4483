package store

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

// compile builds a small program, which differs by n, and returns its bytes.
func compile(t *testing.T, n int, flags ...string) []byte {
	source := filepath.Join(t.TempDir(), "main.c")
	check(t, os.WriteFile(source, fmt.Appendf(nil, "int main(void) { return %d; }\n", n), 0o600))
	data, err := os.ReadFile(testenv.Compile(t, "cc", "program", append(flags, source)...))
	check(t, err)
	return data
}

func keyOf(t *testing.T, data []byte) string {
	f, err := elffile.New(bytes.NewReader(data), int64(len(data)))
	check(t, err)
	key, err := f.Key()
	check(t, err)
	return key
}

// deletedFile returns an open setuid file that no longer has a name.
func deletedFile(t *testing.T, data []byte) *os.File {
	f, err := os.CreateTemp(t.TempDir(), "")
	check(t, err)
	_, err = f.Write(data)
	check(t, errors.Join(err, f.Chmod(0o755|fs.ModeSetuid), os.Chtimes(f.Name(), at(0), at(0)), os.Remove(f.Name())))
	return f
}

func offer(t *testing.T, c *ImageCache, key string, data []byte) {
	c.KeepFile(key, deletedFile(t, data))
	c.Wait()
}

// imageBytes returns what a store gives for a key, or nil.
func imageBytes(t *testing.T, s *Store, key string) []byte {
	f, err := s.OpenImage(key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	check(t, err)
	defer f.Close()
	data, err := io.ReadAll(f)
	check(t, err)
	return data
}

func TestCopiesAreVerifiedAndInert(t *testing.T) {
	dir := t.TempDir()
	c, s := newWriter(t, dir, Options{}).Images(1<<20), openStore(t, dir)
	built, hashed := compile(t, 1, "-Wl,--build-id"), compile(t, 2, "-Wl,--build-id=none")
	for _, data := range [][]byte{built, hashed} {
		key := keyOf(t, data)
		offer(t, c, key, data)
		info, err := os.Stat(filepath.Join(dir, imagesDir, key))
		if err != nil || info.Mode() != 0o600 || !info.ModTime().Equal(at(0)) || !c.Has(key) || !bytes.Equal(imageBytes(t, s, key), data) {
			t.Errorf("the copy of %s: %v, %v", key, info, err)
		}
	}
	offer(t, c, "00ff", built)
	offer(t, c, "00fe", []byte("no ELF file"))
	offer(t, c, "../escape", built)
	if entries, _ := os.ReadDir(filepath.Join(dir, imagesDir)); len(entries) != 2 || imageBytes(t, s, "../"+writerLock) != nil {
		t.Errorf("the cache holds %v, or a key leads out of it", entries)
	}
}

func TestFileThatChangesIsNotKept(t *testing.T) {
	c, data := newWriter(t, t.TempDir(), Options{}).Images(1<<20), compile(t, 1, "-Wl,--build-id")
	for range parallelCopies {
		c.slots <- struct{}{} // so that the copy has to wait
	}
	f := deletedFile(t, data)
	c.KeepFile(keyOf(t, data), f)
	_, err := f.WriteAt([]byte("patched, with the build ID intact"), 4096)
	check(t, err)
	<-c.slots
	if c.Wait(); c.Has(keyOf(t, data)) {
		t.Error("it was kept")
	}
}

func TestRicherCopyReplacesOnlyTheSameCode(t *testing.T) {
	for _, layout := range []string{"separate-code", "noseparate-code"} {
		rich := compile(t, 1, "-g", "-Wl,--build-id,-z,"+layout)
		derive := func(flag string) []byte {
			path := filepath.Join(t.TempDir(), "derived")
			check(t, os.WriteFile(path, rich, 0o600))
			testenv.Run(t, "objcopy", flag, path)
			data, err := os.ReadFile(path)
			check(t, err)
			return data
		}
		stripped, patched := derive("--strip-all"), bytes.Clone(rich)
		parsed, err := elf.NewFile(bytes.NewReader(rich))
		check(t, err)
		patched[parsed.Section(".text").Offset]++
		undebugged := bytes.ReplaceAll(rich, []byte(".debug_info"), []byte(".debug_none"))

		// Each step offers a file, and says what the stripped one's key then gives.
		for _, steps := range [][][2][]byte{
			{{stripped, stripped}, {patched, stripped}},
			{{stripped, stripped}, {derive("--only-keep-debug"), stripped}},
			{{stripped, stripped}, {rich, rich}, {stripped, rich}, {patched, rich}, {derive("--redefine-sym=main=mien"), stripped}},
			{{stripped, stripped}, {undebugged, undebugged}, {patched, undebugged}, {rich, rich}},
		} {
			dir := t.TempDir()
			c, s := newWriter(t, dir, Options{}).Images(1<<20), openStore(t, dir)
			for i, step := range steps {
				if offer(t, c, keyOf(t, step[0]), step[0]); !bytes.Equal(imageBytes(t, s, keyOf(t, stripped)), step[1]) {
					t.Errorf("%s: offer %d of %d left the wrong copy", layout, i, len(steps))
				}
			}
		}
	}
}

func TestLeastRecentlyUsedIsEvictedOnceSealed(t *testing.T) {
	dir := t.TempDir()
	w := newWriter(t, dir, Options{})
	c, s := w.Images(3*imageBlock), openStore(t, dir)
	keep := func(key string) error { return c.Keep(key, strings.NewReader(key)) }
	check(t, errors.Join(keep("aa11"), keep("b"), c.Append("jit-1", []byte("one\n")), c.Append("jit-1", []byte("two\n"))))
	if got := string(imageBytes(t, s, "jit-1")); got != "one\ntwo\n" {
		t.Errorf("the log is %q", got)
	}
	check(t, w.Append(makeBatch(1, epoch, 1, 50))) // uses aa11 and jit-1
	w.closeSegment()
	if err := keep("c"); !errors.Is(err, errCacheBusy) {
		t.Fatalf("before sealing, a fourth image gave %v", err)
	}
	maintainAt(t, dir, 0, Policy{})
	c.Has("aa11")
	for _, step := range [][2]string{{"c", "b"}, {"d", "jit-1"}} {
		if check(t, keep(step[0])); c.Has(step[1]) || imageBytes(t, s, step[1]) != nil {
			t.Errorf("%s did not evict %s", step[0], step[1])
		}
	}
	if c.Append("jit-1", []byte("three\n")) == nil {
		t.Error("an evicted log was continued, with a gap")
	}
	if err := c.Keep("huge", bytes.NewReader(make([]byte, 4*imageBlock))); !errors.Is(err, errTooLarge) || !c.Has("aa11") {
		t.Errorf("an image larger than the cache gave %v, or evicted others", err)
	}

	// The order of use outlives the writer, and a smaller limit applies at once.
	check(t, w.Close())
	check(t, os.Chtimes(filepath.Join(dir, imagesDir, "c"), time.Now().Add(time.Hour), time.Time{}))
	if c = newWriter(t, dir, Options{}).Images(imageBlock); !c.Has("c") || folderSize(t, filepath.Join(dir, imagesDir)) != 1 {
		t.Error("the last image used is not the only one left")
	}
}

func TestDeletedBinariesAreNamedEvenWithoutRoomForThem(t *testing.T) {
	dir, base := t.TempDir(), compile(t, 1, "-Wl,--build-id=none")
	limit := charge(int64(len(base)) + 1)
	w := newWriter(t, dir, Options{})
	c, s := w.Images(limit), openStore(t, dir)
	b := sample.NewBuilder(testHost)
	slice := sample.Slice{Start: epoch, Width: 1}
	for _, extra := range []int{0, 1, int(limit)} { // fits; would fit alone; never fits
		data := append(bytes.Clone(base), make([]byte, extra)...)
		offer(t, c, keyOf(t, data), data)
		stack := b.Push(sample.NoStack, sample.Frame{Image: b.Image(sample.Image{Key: keyOf(t, data)}), Offset: 8})
		slice.Counts = append(slice.Counts, sample.Count{Samples: 1, Stack: stack, Task: b.Task(sample.Task{}), Event: b.Event(sample.Event{})})
	}
	b.Slices = []sample.Slice{slice}
	if check(t, w.Append(&b.Batch)); !w.Closed() {
		t.Fatal("the segment was not closed to make room")
	}
	check(t, Maintain(dir, Policy{}, func(img sample.Image, offsets []uint64, _ []sample.Name) []sample.Name {
		if data := imageBytes(t, s, img.Key); data == nil || keyOf(t, data) != img.Key {
			return nil
		}
		return testNamer(img, offsets, nil)
	}, nil))
	got, _ := scanAll(t, s, Query{Keep: Stacks})
	wantNamed(t, got)
	check(t, w.Close())
	if !c.Has(b.Images[1].Key) || folderSize(t, filepath.Join(dir, imagesDir)) > limit {
		t.Error("the waiting image did not take the sealed one's place")
	}
	check(t, os.Symlink(filepath.Join(dir, imagesDir, b.Images[1].Key), filepath.Join(dir, heldDir, "00ff")))
	if imageBytes(t, s, "00ff") != nil {
		t.Error("a link to a file with another key was followed")
	}
}

func TestArchiveCarriesItsBinaries(t *testing.T) {
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "night.oprof")
	w := newWriter(t, dir, Options{})
	binary := bytes.Repeat([]byte("code"), archivePiece/2) // exactly two pieces
	check(t, errors.Join(w.Images(1<<30).Keep("aa11", bytes.NewReader(binary)), w.Append(makeBatch(1, epoch, 2, 50)), w.Save("night")))
	check(t, openStore(t, dir).Archive(path, Query{Session: "night"}, testNamer))
	check(t, os.RemoveAll(dir))
	a, err := OpenArchive(path)
	check(t, err)
	defer a.Close()
	sessions, err := a.Sessions()
	if err != nil || len(sessions) != 1 || sessions[0].Name != "night" || !bytes.Equal(imageBytes(t, a, "aa11"), binary) || imageBytes(t, a, "bb") != nil {
		t.Errorf("%+v, %v, or the binary differs", sessions, err)
	}
	if result, err := a.Check(false); err != nil || result.Problems != nil || result.Samples != sessions[0].Samples {
		t.Errorf("%+v, %v", result, err)
	}
	for _, other := range []string{filepath.Dir(path), "images_test.go", os.DevNull} {
		if _, err := OpenArchive(other); err == nil || !strings.Contains(err.Error(), "not an archive") {
			t.Errorf("%s gave %v", other, err)
		}
	}
}
