package perfmap

import (
	"bytes"
	"encoding/binary"
	"io"
	"strings"
	"testing"
	"time"

	"oprof/collector/machine/machinetest"
	"oprof/internal/jitmap"
)

const mapPath = "/tmp/perf-1.map"

func follow() (*machinetest.Machine, *reader) {
	m := machinetest.New()
	m.Start(1, "/bin/jit")
	return m, &reader{machine: m, pid: 1, tid: 1, started: m.Time}
}

func expect(t *testing.T, r *reader, want string) {
	t.Helper()
	result := r.poll()
	var names []string
	for _, a := range result.functions {
		names = append(names, a.Name)
	}
	if got := strings.Join(names, " "); got != want || result.err != nil {
		t.Fatalf("got %q, %v; want %q", got, result.err, want)
	}
}

func TestPollFollowsAppendsAndRewrites(t *testing.T) {
	m, r := follow()
	expect(t, r, "")
	m.Append(mapPath, "10 10 a\r\n\nnonsense\n20 10 unfin")
	expect(t, r, "a")
	m.Append(mapPath, "ished\n")
	expect(t, r, "unfinished")
	expect(t, r, "")
	m.Write(mapPath, []byte("30 10 a_whole_new_map_that_is_longer_than_the_last\n"))
	expect(t, r, "a_whole_new_map_that_is_longer_than_the_last")
}

func TestAnEarlierProcessesLinesAreSkipped(t *testing.T) {
	m, r := follow()
	m.Append(mapPath, "10 10 stale\n")
	m.Sleep(time.Second)
	r.started = m.Time
	expect(t, r, "")
	m.Append(mapPath, "20 10 fresh\n")
	expect(t, r, "fresh")
}

func TestOnlyTheUsersOwnWellFormedFileIsRead(t *testing.T) {
	for name, prepare := range map[string]func(*machinetest.Machine){
		"another user's": func(m *machinetest.Machine) { m.Write(mapPath, []byte("10 10 a\n")).UID = 1000 },
		"endless line":   func(m *machinetest.Machine) { m.Write(mapPath, make([]byte, 1<<20)) },
	} {
		m, r := follow()
		prepare(m)
		if result := r.poll(); len(result.functions) > 0 || result.err == nil {
			t.Errorf("%s: got %+v", name, result)
		}
	}
}

func TestASampleTakesTheFunctionOfItsTime(t *testing.T) {
	var h history
	at := func(name string, earliest, latest uint64) announcement {
		return announcement{jitmap.Symbol{Start: 0x100, Size: 0x10, Name: name}, earliest, latest, false}
	}
	text, err := h.Add([]announcement{at("a", 10, 20), at("a", 25, 26), at("b", 30, 40), at("a", 50, 50)})
	if err != nil {
		t.Fatal(err)
	}
	log, err := jitmap.Read(bytes.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	for time, want := range map[uint64]string{5: "", 15: "a", 29: "a", 35: "", 40: "b", 49: "b", 50: "a"} {
		if got, _ := log.Lookup(jitmap.Offset(0x108, h.Turn(0x108, time))); got.Name != want {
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

func parseDump(data []byte) ([]announcement, int64, error) {
	return new(dumpParser).parse(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), true)
}

func TestDump(t *testing.T) {
	data := dumpWithLoadAndMove()
	functions, _, err := parseDump(data)
	if moved := (announcement{jitmap.Symbol{Start: 0x200, Size: 4, Name: "hot"}, 12, 12, false}); err != nil || len(functions) != 2 || functions[1] != moved {
		t.Errorf("got %+v, %v", functions, err)
	}
	if functions, n, err := parseDump(data[:len(data)-1]); err != nil || len(functions) != 1 || int(n) != len(data)-codeMoveSize {
		t.Errorf("with an unfinished record: %+v, %d bytes, %v", functions, n, err)
	}
}

func FuzzFiles(f *testing.F) {
	f.Add(dumpWithLoadAndMove())
	f.Add([]byte("10 10 a\n18 10 b\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		dumped, _, _ := parseDump(data)
		mapped, _, _ := parseMap(bytes.NewReader(data))
		text, _ := new(history).Add(append(dumped, mapped...))
		if _, err := jitmap.Read(bytes.NewReader(text)); err != nil {
			t.Fatalf("the log is unreadable: %v", err)
		}
	})
}

func TestASnapshotNamesOnlySamplesOfItsMoment(t *testing.T) {
	const second = uint64(time.Second)
	var h history
	for _, written := range []uint64{100 * second, 200 * second} {
		a := announcement{jitmap.Symbol{Start: 0x100, Size: 0x10, Name: "a"}, 0, written, true}
		if _, err := h.Add([]announcement{a}); err != nil {
			t.Fatal(err)
		}
		for at, want := range map[uint64]int{
			written - 2*second: jitmap.Unsure, written - second/2: 0, written + second/2: 0, written + 2*second: jitmap.Unsure,
		} {
			if got := h.Turn(0x108, at); got != want {
				t.Errorf("written at %d, sampled at %d: turn %d", written, at, got)
			}
		}
	}
}

func TestADumpThatEndsInsideARecordIsBuffered(t *testing.T) {
	m, r := follow()
	r.dumpPath = "/tmp/jit-1.dump"
	data := string(dumpWithLoadAndMove())
	for i, part := range []string{"", data[:len(data)-1], data[len(data)-1:]} {
		m.Append(r.dumpPath, part)
		if result := r.poll(); result.err != nil || (result.bufferedFrom != 0) != (i < 2) {
			t.Errorf("after part %d: %+v", i, result)
		}
	}
}
