package perf_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"oprof/collector/perf"
	"oprof/collector/perf/perftest"
	"oprof/internal/testenv/property"
)

func TestSidebandRecords(t *testing.T) {
	for _, want := range []any{
		perf.Mmap{PID: 7, Start: 0x1000, Size: 0x2000, Offset: 0x3000, Device: unix.Mkdev(259, 300), Inode: 5, Generation: 6, Path: "/8 bytes"},
		perf.Comm{PID: 7, TID: 8, Name: "a\nb", Exec: true},
		perf.Fork{PID: 7, TID: 8, ParentPID: 1, ParentTID: 2},
		perf.Exit{PID: 7, TID: 8},
		perf.Lost{Records: 9},
		perf.Cgroup{ID: 3, Path: "/a/b"},
	} {
		if got := perftest.Sideband(1, want).Sideband(); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

// Records of any size, wrapping around small rings, come out whole and in order.
func TestMergeYieldsEveryRecordInOrder(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rings := make([]*perf.Ring, rapid.IntRange(1, 9).Draw(t, "rings"))
		for i := range rings {
			rings[i] = perf.InMemory(1024)
		}
		var (
			now     uint64
			merge   perf.Merge
			scratch perf.Scratch
		)
		for range 8 {
			var want [][]uint64
			for range rapid.IntRange(0, 30).Draw(t, "records") {
				now++
				chain := rapid.SliceOfN(rapid.Uint64Range(1, 1<<47), 1, 40).Draw(t, "chain")
				if rapid.SampledFrom(rings).Draw(t, "ring").Write(perftest.Sample(now, 1, 2, 3, chain...)) {
					want = append(want, chain)
				}
			}
			merge.Reset()
			for i, r := range rings {
				r.Refresh()
				merge.Add(r, i)
			}
			for _, chain := range want {
				i, at, ok := merge.First(now)
				var s perf.Sample
				if !ok || !rings[i].Next(&scratch).Sample(perftest.ChainLayout, &s) || !slices.Equal(s.User, chain) || s.Time != at || s.Cgroup != 3 {
					t.Fatalf("got %+v, want chain %v", s, chain)
				}
				merge.Fix()
			}
			if _, _, ok := merge.First(now); ok {
				t.Fatal("a record came twice")
			}
			for _, r := range rings {
				r.Release()
			}
		}
	})
}

func FuzzRing(f *testing.F) {
	for _, r := range []perf.Record{perftest.Sample(1, 2, 3, 4, 5, 6), perftest.Sideband(1, perf.Mmap{Path: "/bin/sh"})} {
		data, _ := binary.Append(nil, binary.LittleEndian, []uint64(r))
		f.Add(data, perftest.ChainLayout.Fields)
		f.Add(data, ^uint64(0))
	}
	f.Fuzz(func(t *testing.T, data []byte, fields uint64) {
		words := make([]uint64, min(len(data)/8, 512))
		_, _ = binary.Decode(data, binary.LittleEndian, words)
		r := perf.InMemory(4096)
		r.Write(words)
		r.Refresh()
		scratch := new(perf.Scratch)
		for n := 0; !r.Empty(); n++ {
			if n > len(words) {
				t.Fatal("the ring does not advance")
			}
			r.Peek()
			if record := r.Next(scratch); record != nil {
				record.Sideband()
				record.Sample(perf.Layout{Fields: fields, RegsMask: 0xff}, new(perf.Sample))
			}
		}
	})
}
