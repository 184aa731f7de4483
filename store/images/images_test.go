package images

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

	"golang.org/x/sys/unix"

	"oprof/internal/elffile"
	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store/sessiondir"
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
	check(t, errors.Join(err, f.Chmod(0o755|fs.ModeSetuid), os.Chtimes(f.Name(), modified, modified), os.Remove(f.Name())))
	return f
}

func offer(t *testing.T, c *Cache, key string, data []byte) {
	c.KeepFile(key, deletedFile(t, data))
	syncCache(t, c)
}

// syncCache reports whether some binaries are only held open.
func syncCache(t *testing.T, c *Cache) bool {
	held, err := c.Sync()
	check(t, err)
	return held
}

// imageBytes returns what a reader gets for a key, or nil.
func imageBytes(t *testing.T, dir, key string) []byte {
	f, err := Open(dir, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	check(t, err)
	defer f.Close()
	data, err := io.ReadAll(f)
	check(t, err)
	return data
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newCache returns a cache whose samples go to segment 1, all earlier ones being named.
func newCache(t *testing.T, path string, maxSize int64) *Cache {
	dir, err := sessiondir.Open(path)
	check(t, err)
	lock, err := dir.Lock(sessiondir.WriterLock, unix.LOCK_SH)
	check(t, err)
	lock.Unlock()
	c, err := New(dir, Options{MaxSize: maxSize, Segment: 1})
	check(t, err)
	c.Release(1)
	t.Cleanup(c.Close)
	return c
}

// seal acts as if the open segment had been closed and named.
func (c *Cache) seal(t *testing.T) {
	c.Advance(c.segment + 1)
	c.Release(c.segment)
	syncCache(t, c)
}

var modified = time.Unix(1_800_000_000, 0)

func TestCopiesAreVerifiedAndInert(t *testing.T) {
	dir := t.TempDir()
	c := newCache(t, dir, 1<<20)
	built, hashed := compile(t, 1, "-Wl,--build-id"), compile(t, 2, "-Wl,--build-id=none")
	for _, data := range [][]byte{built, hashed} {
		key := keyOf(t, data)
		offer(t, c, key, data)
		info, err := os.Stat(filepath.Join(dir, sessiondir.Images, key))
		if err != nil || info.Mode() != 0o600 || !info.ModTime().Equal(modified) || !c.Has(key) || !bytes.Equal(imageBytes(t, dir, key), data) {
			t.Errorf("the copy of %s: %v, %v", key, info, err)
		}
	}
	offer(t, c, "00ff00ff00ff00ff", built)
	offer(t, c, "00fe00fe00fe00fe", []byte("no ELF file"))
	offer(t, c, "../escape", built)
	if entries, _ := os.ReadDir(filepath.Join(dir, sessiondir.Images)); len(entries) != 2 || imageBytes(t, dir, "../"+sessiondir.WriterLock) != nil {
		t.Errorf("the cache holds %v, or a key leads out of it", entries)
	}
}

func TestFileThatChangesIsNotKept(t *testing.T) {
	c, data := newCache(t, t.TempDir(), 1<<20), compile(t, 1, "-Wl,--build-id")
	c.held.copiers = maxCopiers // so that the copy has to wait
	f := deletedFile(t, data)
	c.KeepFile(keyOf(t, data), f)
	_, err := f.WriteAt([]byte("patched, with the build ID intact"), 4096)
	check(t, err)
	c.held.copiers = 0
	c.mu.Lock()
	c.startCopiers()
	c.mu.Unlock()
	syncCache(t, c)
	if c.Has(keyOf(t, data)) {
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
			c := newCache(t, dir, 1<<20)
			for i, step := range steps {
				offer(t, c, keyOf(t, step[0]), step[0])
				if !bytes.Equal(imageBytes(t, dir, keyOf(t, stripped)), step[1]) {
					t.Errorf("%s: offer %d of %d left the wrong copy", layout, i, len(steps))
				}
			}
		}
	}
}

func TestLeastRecentlyUsedIsEvictedOnceSealed(t *testing.T) {
	dir := t.TempDir()
	c := newCache(t, dir, 3*blockSize)
	keep := func(key string) error { return c.Keep(key, strings.NewReader("x")) }
	check(t, errors.Join(keep("kernel-a"), keep("kernel-b")))
	check(t, errors.Join(c.Append("jit-1", []byte("one\n")), c.Append("jit-1", []byte("two\n"))))
	if got := string(imageBytes(t, dir, "jit-1")); got != "one\ntwo\n" {
		t.Errorf("the log is %q", got)
	}
	if err := keep("kernel-c"); !errors.Is(err, errFull) || c.Pressure(nil) != Some {
		t.Fatalf("before sealing, a fourth image gave %v", err)
	}
	c.seal(t)
	c.Has("kernel-a")
	for _, step := range [][2]string{{"kernel-c", "kernel-b"}, {"kernel-d", "jit-1"}} {
		check(t, keep(step[0]))
		if c.Has(step[1]) || imageBytes(t, dir, step[1]) != nil {
			t.Errorf("%s did not evict %s", step[0], step[1])
		}
	}
	if c.Append("jit-1", []byte("three\n")) == nil {
		t.Error("an evicted log was continued, with a gap")
	}
	err := c.Keep("kernel-huge", bytes.NewReader(make([]byte, 4*blockSize)))
	if !errors.Is(err, errTooLarge) || !c.Has("kernel-a") {
		t.Errorf("an image larger than the cache gave %v, or evicted others", err)
	}

	// The order of use outlives the writer, and a smaller limit applies at once.
	c.Close()
	check(t, os.Chtimes(filepath.Join(dir, imagePath("kernel-c")), time.Now().Add(time.Hour), time.Time{}))
	c = newCache(t, dir, blockSize)
	if left, _ := os.ReadDir(filepath.Join(dir, sessiondir.Images)); !c.Has("kernel-c") || len(left) != 1 {
		t.Error("the last image used is not the only one left")
	}
}

func TestVDSOIsNeverEvicted(t *testing.T) {
	const vdso = "0123456789abcdef"
	c := newCache(t, t.TempDir(), 2*blockSize)
	check(t, c.Keep(vdso, strings.NewReader("x")))
	c.Use([]sample.Image{{Key: vdso, Path: sample.VDSOPath}})
	for n := range 3 {
		c.seal(t)
		check(t, c.Keep(fmt.Sprint("jit-", n), strings.NewReader("x")))
	}
	if !c.Has(vdso) {
		t.Error("it was evicted")
	}
}

func TestDeletedBinariesCanBeReadUntilTheyAreNamed(t *testing.T) {
	dir, base := t.TempDir(), compile(t, 1, "-Wl,--build-id=none")
	limit := charge(int64(len(base))+1) * 3 / 2
	c := newCache(t, dir, limit)
	var sampled []sample.Image
	for _, extra := range []int{0, 1, int(limit)} { // fits; would fit alone; never fits
		data := append(bytes.Clone(base), make([]byte, extra)...)
		key := keyOf(t, data)
		offer(t, c, key, data)
		if !bytes.Equal(imageBytes(t, dir, key), data) || !c.Has(key) {
			t.Errorf("a binary of %d bytes cannot be read", len(data))
		}
		sampled = append(sampled, sample.Image{Key: key})
	}
	if c.Pressure(sampled) != None || c.Pressure(nil) != Some || len(c.Warnings()) != 1 {
		t.Errorf("the pressure is %v, with the warnings %q", c.Pressure(nil), c.Warnings())
	}

	// The second is still sampled in the next segment, and takes the first one's place.
	c.Advance(2)
	c.Use(sampled[1:2])
	c.Release(2)
	syncCache(t, c)
	copies, _ := os.ReadDir(filepath.Join(dir, sessiondir.Images))
	links, _ := os.ReadDir(filepath.Join(dir, sessiondir.Held))
	if len(copies) != 1 || copies[0].Name() != sampled[1].Key || len(links) != 0 || c.Pressure(nil) != None {
		t.Fatalf("the copies are %v, and the links %v", copies, links)
	}
	check(t, os.Symlink(filepath.Join(dir, imagePath(sampled[1].Key)), filepath.Join(dir, linkPath("00ff"))))
	if imageBytes(t, dir, "00ff") != nil {
		t.Error("a link to a file with another key was followed")
	}
}

func TestBurstOfBinariesLosesNone(t *testing.T) {
	dir, base := t.TempDir(), compile(t, 1, "-Wl,--build-id=none")
	c := newCache(t, dir, 50*charge(int64(len(base))))
	var keys []string
	for n := range min(600, c.held.limit/2) {
		data := fmt.Append(bytes.Clone(base), n)
		keys = append(keys, keyOf(t, data))
		c.KeepFile(keys[n], deletedFile(t, data))
	}
	syncCache(t, c)
	for n, key := range keys {
		if imageBytes(t, dir, key) == nil {
			t.Fatalf("binary %d cannot be read", n)
		}
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	dir := t.TempDir()
	theirs := []string{"images/logo", "images/2024-01-01", "images/0123456789abcdef0123456789abcdef", "held/notes"}
	for _, name := range append(theirs, sessiondir.WriterLock) {
		path := filepath.Join(dir, name)
		check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("x"), 0), os.Chmod(path, 0o644)))
	}
	newCache(t, dir, 0)
	for _, name := range theirs {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode() != 0o644 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
}

func TestCopyingLeavesThePageCacheAsItWas(t *testing.T) {
	const size = 3 * writeBackSize
	dir, data := t.TempDir(), compile(t, 1, "-Wl,--build-id")
	source := deletedFile(t, append(data, make([]byte, size-len(data))...))
	defer source.Close()
	resident := func(f *os.File) (n int) {
		for _, page := range residentPages(f, size) {
			n += int(page&1) * os.Getpagesize()
		}
		return n
	}
	check(t, source.Sync())
	dropPages(source, 0, 0)
	if resident(source) > size/4 {
		t.Skip("the temporary directory is in memory")
	}
	offered, err := safefile.Reopen(int(source.Fd()), "source")
	check(t, err)
	c := newCache(t, dir, 2*size)
	c.KeepFile(keyOf(t, data), offered)
	syncCache(t, c)
	copied, err := OpenCopy(dir, keyOf(t, data))
	check(t, err)
	defer copied.Close()
	if a, b := resident(source), resident(copied); a > size/4 || b > size/4 {
		t.Errorf("of %d bytes, %d of the binary and %d of its copy are in the page cache", size, a, b)
	}
}
