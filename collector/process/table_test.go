package process

import (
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

func pathAt(p *Process, address uint64) string {
	if m := p.Space.Find(address); m != nil && m.Backing == FileBacked {
		return m.File.Value().Path
	}
	return ""
}

func TestForkCopiesAndExecReplaces(t *testing.T) {
	table := shell()
	table.Apply(2, perf.Fork{PID: 2, TID: 2, ParentPID: 1, ParentTID: 1})
	table.Apply(3, mapFile(1, 0x5000, "/lib/later.so"))
	forked := table.Process(2)
	if forked.Exe != "/bin/sh" || pathAt(forked, 0x1000) != "/bin/sh" || pathAt(forked, 0x5000) != "" {
		t.Errorf("after fork: %+v", forked)
	}
	table.Apply(4, perf.Comm{PID: 2, TID: 2, Name: "ls", Exec: true})
	table.Apply(5, mapFile(2, 0x9000, "/bin/ls (deleted)"))
	table.Apply(6, mapFile(2, 0xa000, "/lib/ld.so"))
	if p := table.Process(2); p.Exe != "/bin/ls" || pathAt(p, 0x1000) != "" || p.Started != 2 || p.Thread(2).Comm != "ls" {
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
	p := table.Process(1)
	if p.Exe != "/bin/sh" || p.Exited() {
		t.Fatalf("without its main thread: %+v", p)
	}
	table.Apply(6000*ms, perf.Exit{PID: 1, TID: 5})
	table.Retire(6001 * ms)
	if p.Gone {
		t.Error("forgotten before its last samples")
	}
	table.Retire(7000 * ms)
	if table.Len() != 0 {
		t.Error("never forgotten")
	}
}

func TestAReusedPIDOutlivesTheFirstOnesExit(t *testing.T) {
	table := shell()
	table.Apply(2, perf.Fork{PID: 2, TID: 2, ParentPID: 1, ParentTID: 1})
	table.Apply(3, perf.Exit{PID: 2, TID: 2})
	table.Apply(4, perf.Fork{PID: 2, TID: 2, ParentPID: 1, ParentTID: 1})
	table.Retire(5000 * ms)
	if p := table.Process(2); p.Started != 4 || p.Stale {
		t.Errorf("got %+v", p)
	}
}

func TestASnapshotRefreshesAStaleProcessWithoutRewritingThePast(t *testing.T) {
	table := shell()
	table.MarkStale(100 * ms)
	snapshot := &Snapshot{
		PID: 1, Begun: 50 * ms, Exe: "/bin/sh", Threads: map[int32]string{1: "sh"},
		Mappings: []perf.Mmap{mapFile(1, 0x1000, "/bin/sh"), mapFile(1, 0x5000, "/lib/missed.so")},
	}
	p := table.Process(1)
	table.Restore(snapshot)
	if !p.Stale {
		t.Fatal("a snapshot from inside the loss was believed")
	}
	snapshot.Begun = 110 * ms
	table.Apply(111*ms, mapFile(1, 0x7000, "/lib/newer.so"))
	table.Restore(snapshot)
	for address, want := range map[uint64]uint64{0x1000: 1, 0x5000: 100 * ms, 0x7000: 111 * ms} {
		if m := p.Space.Find(address); p.Stale || m == nil || m.Time != want {
			t.Errorf("%#x: got %+v, want it to count from %d", address, m, want)
		}
	}

	table.MarkStale(200 * ms)
	table.Restore(&Snapshot{PID: 1, Begun: 210 * ms, Exe: "/bin/other"})
	if now := table.Process(1); !p.Stale || now == p || now.Since != 200*ms {
		t.Errorf("a missed exec confirmed the old program: %+v, then %+v", p, now)
	}
}

func TestSweepForgetsProcessesWhoseExitWasMissed(t *testing.T) {
	table := shell()
	table.Apply(2, perf.Fork{PID: 2, TID: 2, ParentPID: 1, ParentTID: 1})
	table.Process(3)
	table.Sweep(10, func(pid, _ int32) bool { return pid == 1 })
	table.Retire(1000 * ms)
	if table.Len() != 1 || table.Process(1).Exe != "/bin/sh" {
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
				model[r.Start+n] = page{path: r.Path}
				if r.Path != "//anon" {
					r.Inode, model[r.Start+n].offset = 1, r.Offset+n
				}
			}
			space = space.with(newMapping(1, r), uint64(i))
			if rapid.Bool().Draw(t, "freeze") {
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
