package ring_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"oprof/collector/internal/ring"
	"oprof/collector/internal/ring/ringtest"
	"oprof/internal/testenv/property"
)

func TestSidebandRecords(t *testing.T) {
	for _, want := range []any{
		ring.Mmap{PID: 7, Start: 0x1000, Size: 0x2000, Offset: 0x3000, Device: unix.Mkdev(259, 300), Inode: 5, Generation: 6, Path: "/8 bytes"},
		ring.Comm{PID: 7, TID: 8, Name: "a\nb", Exec: true},
		ring.Fork{PID: 7, TID: 8, ParentPID: 1, ParentTID: 2},
		ring.Exit{PID: 7, TID: 8},
		ring.Lost{Records: 9},
		ring.Cgroup{ID: 3, Path: "/a/b"},
	} {
		if got := ringtest.Sideband(1, want).Sideband(); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

// Records of any size, wrapping around small rings, come out whole and in order.
func TestMergeYieldsEveryRecordInOrder(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rings := make([]*ring.Ring, rapid.IntRange(1, 9).Draw(t, "rings"))
		for i := range rings {
			rings[i] = ring.InMemory(1024)
		}
		var (
			now     uint64
			merge   ring.Merge
			scratch ring.Scratch
		)
		for range 8 {
			var want [][]uint64
			for range rapid.IntRange(0, 30).Draw(t, "records") {
				now++
				chain := rapid.SliceOfN(rapid.Uint64Range(1, 1<<47), 1, 40).Draw(t, "chain")
				if rapid.SampledFrom(rings).Draw(t, "ring").Write(ringtest.Sample(now, 1, 2, 3, chain...)) {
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
				var s ring.Sample
				if !ok || !rings[i].Next(&scratch).Sample(ringtest.ChainLayout, &s) || !slices.Equal(s.User, chain) || s.Time != at || s.Cgroup != 3 {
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
	for _, r := range []ring.Record{ringtest.Sample(1, 2, 3, 4, 5, 6), ringtest.Sideband(1, ring.Mmap{Path: "/bin/sh"})} {
		data, _ := binary.Append(nil, binary.LittleEndian, []uint64(r))
		f.Add(data, ringtest.ChainLayout.Fields)
		f.Add(data, ^uint64(0))
	}
	f.Fuzz(func(t *testing.T, data []byte, fields uint64) {
		words := make([]uint64, min(len(data)/8, 512))
		_, _ = binary.Decode(data, binary.LittleEndian, words)
		r := ring.InMemory(4096)
		r.Write(words)
		r.Refresh()
		scratch := new(ring.Scratch)
		for n := 0; !r.Empty(); n++ {
			if n > len(words) {
				t.Fatal("the ring does not advance")
			}
			r.Peek()
			if record := r.Next(scratch); record != nil {
				record.Sideband()
				record.Sample(ring.Layout{Fields: fields, RegsMask: 0xff}, new(ring.Sample))
			}
		}
	})
}
