// Package ringtest writes perf records as the kernel does, for replay in tests.
package ringtest

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"oprof/collector/internal/ring"
)

func record(kind uint32, misc uint16, body ...uint64) ring.Record {
	return append(ring.Record{uint64(kind) | uint64(misc)<<32 | uint64(8*(len(body)+1))<<48}, body...)
}

func pair(low, high int32) uint64 { return uint64(uint32(low)) | uint64(high)<<32 }

func withText(body []uint64, s string) []uint64 {
	padded := append([]byte(s), make([]byte, 8-len(s)%8)...)
	for ; len(padded) > 0; padded = padded[8:] {
		body = append(body, binary.LittleEndian.Uint64(padded))
	}
	return body
}

// Sideband is the inverse of [ring.Record.Sideband].
func Sideband(time uint64, v any) ring.Record {
	var (
		kind uint32
		misc uint16
		body []uint64
	)
	switch r := v.(type) {
	case ring.Mmap:
		device := pair(int32(unix.Major(r.Device)), int32(unix.Minor(r.Device)))
		kind, body = unix.PERF_RECORD_MMAP2, withText([]uint64{pair(r.PID, r.PID), r.Start, r.Size, r.Offset, device, r.Inode, r.Generation, 0}, r.Path)
	case ring.Comm:
		if kind, body = unix.PERF_RECORD_COMM, withText([]uint64{pair(r.PID, r.TID)}, r.Name); r.Exec {
			misc = unix.PERF_RECORD_MISC_COMM_EXEC
		}
	case ring.Fork:
		kind, body = unix.PERF_RECORD_FORK, []uint64{pair(r.PID, r.ParentPID), pair(r.TID, r.ParentTID), time}
	case ring.Exit:
		kind, body = unix.PERF_RECORD_EXIT, []uint64{pair(r.PID, 0), pair(r.TID, 0), time}
	case ring.Lost:
		kind, body = unix.PERF_RECORD_LOST, []uint64{0, r.Records}
	case ring.Cgroup:
		kind, body = unix.PERF_RECORD_CGROUP, withText([]uint64{r.ID}, r.Path)
	default:
		panic(fmt.Sprintf("no record for %T", v))
	}
	return record(kind, misc, append(body, 0, time, 0)...)
}

// ChainLayout is the layout of the records that [Sample] makes.
var ChainLayout = ring.Layout{Fields: ring.CommonFields | unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_CGROUP}

// Sample makes a sample taken in user mode, with its frame-pointer chain.
func Sample(time uint64, pid, tid int32, cgroup uint64, chain ...uint64) ring.Record {
	body := append([]uint64{0, chain[0], pair(pid, tid), time, uint64(len(chain) + 1), ring.ContextUser}, chain...)
	return record(unix.PERF_RECORD_SAMPLE, unix.PERF_RECORD_MISC_USER, append(body, cgroup)...)
}
