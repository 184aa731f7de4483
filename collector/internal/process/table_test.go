package process

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"oprof/collector/perf"
	"oprof/internal/testenv/property"
)

const ms = uint64(time.Millisecond)

func mapFile(pid int32, start uint64, path string) perf.Mmap {
	return perf.Mmap{PID: pid, Start: start, Size: 0x1000, Inode: uint64(len(path)), Path: path}
}

// shell returns a table in which process 1 runs /bin/sh from time 1.
func shell() *Table {
	t := NewTable()
	t.Apply(1, perf.Comm{PID: 1, TID: 1, Name: "sh", Exec: true})
	t.Apply(1, mapFile(1, 0x1000, "/bin/sh"))
	return t
}

func pathAt(p *Program, address uint64) string {
	if m := p.Space.Find(address); m != nil && m.Backing == FileBacked {
		return m.File.Value().Path
	}
	return ""
}

func TestForkCopiesAndExecReplaces(t *testing.T) {
	table := shell()
	table.Apply(2, perf.Fork{PID: 2, TID: 2, ParentPID: 1, ParentTID: 1})
	table.Apply(3, mapFile(1, 0x5000, "/lib/later.so"))
	forked := table.Program(2)
	if forked.Exe != "/bin/sh" || pathAt(forked, 0x1000) != "/bin/sh" || pathAt(forked, 0x5000) != "" {
		t.Errorf("after fork: %+v", forked)
	}
	table.Apply(4, perf.Comm{PID: 2, TID: 2, Name: "ls", Exec: true})
	table.Apply(5, mapFile(2, 0x9000, "/bin/ls (deleted)"))
	table.Apply(6, mapFile(2, 0xa000, "/lib/ld.so"))
	if p := table.Program(2); p.Exe != "/bin/ls" || pathAt(p, 0x1000) != "" || p.Started != 2 || p.Thread(2).Comm != "ls" {
		t.Errorf("after exec: %+v", p)
	}
	if !forked.Gone || pathAt(forked, 0x1000) != "/bin/sh" {
		t.Errorf("the program before exec was changed: %+v", forked)
	}
}

func TestAProcessLivesAsLongAsAnyThread(t *testing.T) {
	table := shell()
	table.Apply(2, perf.Fork{PID: 1, TID: 5, ParentPID: 1, ParentTID: 1})
	table.Apply(3, perf.Exit{PID: 1, TID: 1})
	table.Retire(5000 * ms)
	p := table.Program(1)
	if p.Exe != "/bin/sh" || p.Exited() {
		t.Fatalf("without its main thread: %+v", p)
	}
	table.Apply(6000*ms, perf.Exit{PID: 1, TID: 5})
	if table.Retire(6001 * ms); p.Gone {
		t.Error("forgotten before its last samples")
	}
	if table.Retire(7000 * ms); table.Len() != 0 {
		t.Error("never forgotten")
	}
}

func TestAReusedPIDOutlivesTheFirstOnesExit(t *testing.T) {
	table := shell()
	table.Apply(2, perf.Fork{PID: 2, TID: 2, ParentPID: 1, ParentTID: 1})
	table.Apply(3, perf.Exit{PID: 2, TID: 2})
	table.Apply(4, perf.Fork{PID: 2, TID: 2, ParentPID: 1, ParentTID: 1})
	table.Retire(5000 * ms)
	if p := table.Program(2); p.Started != 4 || p.Doubtful {
		t.Errorf("got %+v", p)
	}
}

func TestASnapshotEndsDoubtWithoutRewritingThePast(t *testing.T) {
	table := shell()
	table.Doubt(100 * ms)
	snapshot := &Snapshot{
		PID: 1, Begun: 50 * ms, Exe: "/bin/sh", Threads: map[int32]string{1: "sh"},
		Mappings: []perf.Mmap{mapFile(1, 0x1000, "/bin/sh"), mapFile(1, 0x5000, "/lib/missed.so")},
	}
	p := table.Program(1)
	if table.Restore(snapshot); !p.Doubtful {
		t.Fatal("a snapshot from inside the loss was believed")
	}
	snapshot.Begun = 110 * ms
	table.Apply(111*ms, mapFile(1, 0x7000, "/lib/newer.so"))
	table.Restore(snapshot)
	for address, want := range map[uint64]uint64{0x1000: 1, 0x5000: 100 * ms, 0x7000: 111 * ms} {
		if m := p.Space.Find(address); p.Doubtful || m == nil || m.Time != want {
			t.Errorf("%#x: got %+v, want it to count from %d", address, m, want)
		}
	}

	table.Doubt(200 * ms)
	table.Restore(&Snapshot{PID: 1, Begun: 210 * ms, Exe: "/bin/other"})
	if now := table.Program(1); !p.Doubtful || now == p || now.Since != 200*ms {
		t.Errorf("a missed exec confirmed the old program: %+v, then %+v", p, now)
	}
}

func TestSweepForgetsProcessesWhoseExitWasMissed(t *testing.T) {
	table := shell()
	table.Apply(2, perf.Fork{PID: 2, TID: 2, ParentPID: 1, ParentTID: 1})
	table.Program(3)
	table.Sweep(10, func(pid, _ int32) bool { return pid == 1 })
	if table.Retire(1000 * ms); table.Len() != 1 || table.Program(1).Exe != "/bin/sh" {
		t.Errorf("%d processes are left", table.Len())
	}
}

func TestSpaceAgreesWithAPageByPageModel(t *testing.T) {
	type page struct {
		path   string
		offset uint64
	}
	property.Check(t, func(t *rapid.T) {
		var model [64]page
		type version struct {
			space *Space
			model [64]page
		}
		space, versions := &Space{}, []version(nil)
		for i := range rapid.IntRange(1, 30).Draw(t, "mappings") {
			r := perf.Mmap{
				Start: rapid.Uint64Range(0, 50).Draw(t, "start"), Size: rapid.Uint64Range(1, 12).Draw(t, "size"),
				Offset: rapid.Uint64Range(0, 9).Draw(t, "offset"), Path: rapid.SampledFrom([]string{"//anon", "/a", "/b"}).Draw(t, "path"),
			}
			for n := range r.Size {
				if model[r.Start+n] = (page{path: r.Path}); r.Path != "//anon" {
					r.Inode, model[r.Start+n].offset = 1, r.Offset+n
				}
			}
			if space = space.with(newMapping(1, r), uint64(i)); rapid.Bool().Draw(t, "freeze") {
				versions = append(versions, version{space.Freeze(), model})
			}
		}
		for _, v := range append(versions, version{space, model}) {
			for address, want := range v.model {
				var got page
				if m := v.space.Find(uint64(address)); m != nil && m.Backing == Anonymous {
					got.path = "//anon"
				} else if m != nil {
					got = page{m.File.Value().Path, uint64(address) - m.Start + m.Offset}
				}
				if got != want {
					t.Fatalf("address %d: got %v, want %v", address, got, want)
				}
			}
		}
	})
}

func TestReadFindsThisProgram(t *testing.T) {
	s, err := Read(int32(os.Getpid()))
	if err != nil {
		t.Fatal(err)
	}
	table := NewTable()
	table.Restore(s)
	exe, _ := os.Executable()
	p := table.Program(s.PID)
	if got := pathAt(p, uint64(reflect.ValueOf(Read).Pointer())); got != exe || p.Exe != exe {
		t.Errorf("code is in %q and the program is %q, want %q", got, p.Exe, exe)
	}
}

const mapsText = `00400000-00401000 r--p 00000000 fe:01 12   /data
00401000-00403000 r-xp 00001000 fe:01 12                         /two  spaces\012and a line
7f00000000-7f00001000 rwxp 00000000 00:00 0 
`

func TestParseMaps(t *testing.T) {
	want := []perf.Mmap{
		{Start: 0x401000, Size: 0x2000, Offset: 0x1000, Device: 0xfe01, Inode: 12, Path: "/two  spaces\nand a line"},
		{Start: 0x7f00000000, Size: 0x1000},
	}
	if got := ParseMaps(strings.NewReader(mapsText)); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func FuzzParseMaps(f *testing.F) {
	f.Add(mapsText)
	f.Fuzz(func(t *testing.T, text string) {
		table := NewTable()
		table.Restore(&Snapshot{PID: 1, Begun: 1, Mappings: ParseMaps(strings.NewReader(text))})
		end := uint64(0)
		for _, m := range table.Program(1).Space.Mappings {
			if m.Start < end || m.End <= m.Start {
				t.Fatalf("mapping %+v is empty or overlaps", m)
			}
			end = m.End
		}
	})
}
