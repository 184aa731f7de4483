package machine

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"oprof/collector/perf"
	"oprof/collector/process"
)

func TestReadFindsThisProgram(t *testing.T) {
	s, err := new(Host).Process(int32(os.Getpid()))
	if err != nil {
		t.Fatal(err)
	}
	table := process.NewTable()
	table.Restore(s)
	exe, _ := os.Executable()
	p := table.Process(s.PID)
	if got := p.Space.Find(uint64(reflect.ValueOf(Now).Pointer())).Path(); got != exe || p.Exe != exe {
		t.Errorf("code is in %q and the program is %q, want %q", got, p.Exe, exe)
	}
}

const mapsText = `00400000-00401000 r--p 00000000 fe:01 12   /data
00401000-00403000 r-xp 00001000 fe:01 12                         /two  spaces\012and a line
00600000-00800000 r-xp 00000000 00:00 0 
7f00000000-7f00001000 rwxp 00000000 00:00 0 
`

func TestParseMaps(t *testing.T) {
	want := []perf.Mmap{
		{Start: 0x401000, Size: 0x2000, Offset: 0x1000, Device: 0xfe01, Inode: 12, Path: "/two  spaces\nand a line"},
		{Start: 0x600000, Size: 0x200000, Offset: 0x200000, Device: 0xfe01, Inode: 12, Path: "/two  spaces\nand a line"},
		{Start: 0x600000, Size: 0x200000},
		{Start: 0x7f00000000, Size: 0x1000},
	}
	if got := parseMaps(strings.NewReader(mapsText)); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func FuzzParseMaps(f *testing.F) {
	f.Add(mapsText)
	f.Fuzz(func(t *testing.T, text string) {
		table := process.NewTable()
		table.Restore(&process.Snapshot{PID: 1, Begun: 1, Mappings: parseMaps(strings.NewReader(text))})
		end := uint64(0)
		for _, m := range table.Process(1).Space.Mappings {
			if m.Start < end || m.End <= m.Start {
				t.Fatalf("mapping %+v is empty or overlaps", m)
			}
			end = m.End
		}
	})
}
