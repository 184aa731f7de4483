package jit

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/internal/clock"
	"oprof/internal/jitmap"
)

// follow returns a reader of a perf map in a temporary folder, and its path.
func follow(t *testing.T) (*Reader, string) {
	dir := t.TempDir()
	fd, err := unix.Open(dir, unix.O_PATH, 0)
	if err != nil {
		t.Fatal(err)
	}
	r := &Reader{started: clock.Now(), owner: uint32(os.Geteuid()), dir: fd, name: "perf-1.map"}
	t.Cleanup(r.Close)
	return r, filepath.Join(dir, r.name)
}

func write(t *testing.T, path string, flag int, text string) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteString(text); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, r *Reader, want string) {
	t.Helper()
	news, _, err := r.Poll()
	var names []string
	for _, a := range news {
		names = append(names, a.Name)
	}
	if got := strings.Join(names, " "); got != want || err != nil {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func TestPollFollowsAppendsAndRewrites(t *testing.T) {
	r, path := follow(t)
	expect(t, r, "")
	write(t, path, os.O_APPEND, "10 10 a\r\n\nnonsense\n20 10 unfin")
	expect(t, r, "a")
	write(t, path, os.O_APPEND, "ished\n")
	expect(t, r, "unfinished")
	expect(t, r, "")
	write(t, path, os.O_TRUNC, "30 10 a_whole_new_map_that_is_longer_than_the_last\n")
	expect(t, r, "a_whole_new_map_that_is_longer_than_the_last")
}

func TestAnEarlierProcessesLinesAreSkipped(t *testing.T) {
	r, path := follow(t)
	write(t, path, 0, "10 10 stale\n")
	if err := os.Chtimes(path, time.Time{}, time.Now().Add(-time.Second)); err != nil {
		t.Fatal(err)
	}
	expect(t, r, "")
	write(t, path, os.O_APPEND, "20 10 fresh\n")
	expect(t, r, "fresh")
}

func TestOnlyTheUsersOwnRegularFileIsRead(t *testing.T) {
	for name, prepare := range map[string]func(r *Reader, path string) error{
		"FIFO": func(_ *Reader, path string) error { return unix.Mkfifo(path, 0o644) },
		"symlink": func(_ *Reader, path string) error {
			write(t, path+".real", 0, "10 10 a\n")
			return os.Symlink(path+".real", path)
		},
		"another user's": func(r *Reader, path string) error {
			r.owner++
			return os.WriteFile(path, []byte("10 10 a\n"), 0o644)
		},
		"endless line": func(_ *Reader, path string) error {
			write(t, path, 0, "")
			return os.Truncate(path, 1<<30)
		},
	} {
		r, path := follow(t)
		if err := prepare(r, path); err != nil {
			t.Fatal(err)
		}
		if news, _, err := r.Poll(); len(news) > 0 || err == nil {
			t.Errorf("%s: got %v, %v", name, news, err)
		}
	}
}

func TestASampleTakesTheFunctionOfItsTime(t *testing.T) {
	var h History
	at := func(name string, earliest, latest uint64) Announcement {
		return Announcement{jitmap.Symbol{Start: 0x100, Size: 0x10, Name: name}, earliest, latest}
	}
	text, err := h.Add([]Announcement{at("a", 10, 20), at("a", 25, 26), at("b", 30, 40), at("a", 50, 50)})
	if err != nil {
		t.Fatal(err)
	}
	log, err := jitmap.Read(bytes.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	for time, want := range map[uint64]string{5: "a", 29: "a", 35: "", 40: "b", 49: "b", 50: "a"} {
		if got, _ := log.Lookup(h.Offset(0x108, time)); got.Name != want {
			t.Errorf("at %d: got %q, want %q", time, got.Name, want)
		}
	}
}

func dumpWithLoadAndMove() []byte {
	var data []byte
	for _, part := range []any{
		[]uint32{dumpMagic, 1, dumpHeaderSize, 0, 0, 0}, []uint64{0, 0},
		[]uint32{codeLoad, codeLoadSize + 8}, []uint64{11, 0, 0x100, 0x100, 4, 7}, []byte("hot\x00code"),
		[]uint32{codeMove, codeMoveSize}, []uint64{12, 0, 0x200, 0x100, 0x200, 4, 7},
	} {
		data, _ = binary.Append(data, binary.NativeEndian, part)
	}
	return data
}

func parseDump(data []byte) ([]Announcement, int64, error) {
	return new(dumpParser).parse(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), true)
}

func TestDump(t *testing.T) {
	data := dumpWithLoadAndMove()
	news, _, err := parseDump(data)
	if moved := (Announcement{jitmap.Symbol{Start: 0x200, Size: 4, Name: "hot"}, 12, 12}); err != nil || len(news) != 2 || news[1] != moved {
		t.Errorf("got %+v, %v", news, err)
	}
	if news, n, err := parseDump(data[:len(data)-1]); err != nil || len(news) != 1 || int(n) != len(data)-codeMoveSize {
		t.Errorf("with an unfinished record: %+v, %d bytes, %v", news, n, err)
	}
}

func FuzzFiles(f *testing.F) {
	f.Add(dumpWithLoadAndMove())
	f.Add([]byte("10 10 a\n18 10 b\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		dumped, _, _ := parseDump(data)
		mapped, _, _ := parseMap(bytes.NewReader(data))
		text, _ := new(History).Add(append(dumped, mapped...))
		if _, err := jitmap.Read(bytes.NewReader(text)); err != nil {
			t.Fatalf("the log is unreadable: %v", err)
		}
	})
}

func TestProcessIsFollowedAfterTheSampledThreadHasEnded(t *testing.T) {
	const noThread = 1 << 23 // above the kernel's highest possible PID
	r, err := Open(int32(os.Getpid()), noThread, clock.Now(), "", "")
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if want := fmt.Sprintf("perf-%d.map", os.Getpid()); r.name != want {
		t.Errorf("it follows %s, want %s", r.name, want)
	}
}
