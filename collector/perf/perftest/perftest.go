// Package perftest writes perf records as the kernel does, for replay in tests.
package perftest

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
)

func record(kind uint32, misc uint16, body ...uint64) perf.Record {
	return append(perf.Record{uint64(kind) | uint64(misc)<<32 | uint64(8*(len(body)+1))<<48}, body...)
}

func pair(low, high int32) uint64 { return uint64(uint32(low)) | uint64(high)<<32 }

func withText(body []uint64, s string) []uint64 {
	padded := append([]byte(s), make([]byte, 8-len(s)%8)...)
	for ; len(padded) > 0; padded = padded[8:] {
		body = append(body, binary.LittleEndian.Uint64(padded))
	}
	return body
}

// Sideband is the inverse of [perf.Record.Sideband].
func Sideband(time uint64, v any) perf.Record {
	var (
		kind uint32
		misc uint16
		body []uint64
	)
	switch r := v.(type) {
	case perf.Mmap:
		device := pair(int32(unix.Major(r.Device)), int32(unix.Minor(r.Device)))
		kind, body = unix.PERF_RECORD_MMAP2, withText([]uint64{pair(r.PID, r.PID), r.Start, r.Size, r.Offset, device, r.Inode, r.Generation, 0}, r.Path)
	case perf.Comm:
		kind, body = unix.PERF_RECORD_COMM, withText([]uint64{pair(r.PID, r.TID)}, r.Name)
		if r.Exec {
			misc = unix.PERF_RECORD_MISC_COMM_EXEC
		}
	case perf.Fork:
		kind, body = unix.PERF_RECORD_FORK, []uint64{pair(r.PID, r.ParentPID), pair(r.TID, r.ParentTID), time}
	case perf.Exit:
		kind, body = unix.PERF_RECORD_EXIT, []uint64{pair(r.PID, 0), pair(r.TID, 0), time}
	case perf.Lost:
		kind, body = unix.PERF_RECORD_LOST, []uint64{0, r.Records}
	case perf.Cgroup:
		kind, body = unix.PERF_RECORD_CGROUP, withText([]uint64{r.ID}, r.Path)
	default:
		panic(fmt.Sprintf("no record for %T", v))
	}
	return record(kind, misc, append(body, 0, time, 0)...)
}

// ChainLayout is the layout of the records that [Sample] makes.
var ChainLayout = perf.Layout{Fields: perf.CommonFields | unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_CGROUP}

// Sample makes a sample taken in user mode, with its frame-pointer chain.
func Sample(time uint64, pid, tid int32, cgroup uint64, chain ...uint64) perf.Record {
	body := append([]uint64{0, chain[0], pair(pid, tid), time, uint64(len(chain) + 1), perf.ContextUser}, chain...)
	return record(unix.PERF_RECORD_SAMPLE, unix.PERF_RECORD_MISC_USER, append(body, cgroup)...)
}
