package store

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"oprof/store/sessiondir"
)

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

func plantImage(dir, key string, data []byte) error {
	images := filepath.Join(dir, sessiondir.Images)
	return errors.Join(os.MkdirAll(images, 0o700), os.WriteFile(filepath.Join(images, key), data, 0o600))
}

func TestArchiveCarriesItsBinaries(t *testing.T) {
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "night.oprof")
	w := newWriter(t, dir, Options{})
	binary := bytes.Repeat([]byte("code"), archivePiece/2) // exactly two pieces
	check(t, errors.Join(plantImage(dir, "aa11", binary), w.Append(makeBatch(1, epoch, 2, 50)), w.Save("night")))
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
	for _, other := range []string{filepath.Dir(path), "archive_test.go", os.DevNull} {
		if _, err := OpenArchive(other); err == nil || !strings.Contains(err.Error(), "not an archive") {
			t.Errorf("%s gave %v", other, err)
		}
	}
}

func TestArchiveThatIsCutShortIsRefused(t *testing.T) {
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "night.oprof")
	writeSegment(t, dir, makeBatch(1, epoch, 2, 50))
	binary := make([]byte, 100<<10)
	rand.Read(binary)
	check(t, plantImage(dir, "aa11", binary))
	check(t, openStore(t, dir).Archive(path, Query{}, testNamer))
	whole, err := os.ReadFile(path)
	check(t, err)
	// The last page of a file is spare.
	for size := len(whole) - 1025; size > 2048; size -= 997 {
		check(t, os.Truncate(path, int64(size)))
		if _, err := OpenArchive(path); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Fatalf("%d of %d bytes gave %v", size, len(whole), err)
		}
	}
}

func TestDamageIsNotArchivedAsIfItWereWhole(t *testing.T) {
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "night.oprof")
	writeSegment(t, dir, makeBatch(1, epoch, 2, 50))
	writeSegment(t, dir, makeBatch(2, epoch+2, 2, 50))
	damaged := segmentPaths(t, dir, Current)[0]
	check(t, os.Truncate(damaged, 3*4096))
	err := openStore(t, dir).Archive(path, Query{}, testNamer)
	if _, statErr := os.Stat(path); statErr == nil || !strings.Contains(fmt.Sprint(err), damaged) {
		t.Errorf("an archive was written, or the error is %v", err)
	}
}
