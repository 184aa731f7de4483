// Package perf is the raw ABI of perf_event_open(2): opening and reading events,
// what a refusal means, ring buffers, and the records in them. It assumes a
// little-endian machine.
package perf

import (
	"encoding/binary"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const openCall = "perf_event_open"

// Open is perf_event_open with close-on-exec. group is a leader's descriptor,
// or -1. The error is an [os.SyscallError].
func Open(attr *unix.PerfEventAttr, pid, cpu, group int) (int, error) {
	attr.Size = uint32(unsafe.Sizeof(*attr))
	for {
		fd, err := unix.PerfEventOpen(attr, pid, cpu, group, unix.PERF_FLAG_FD_CLOEXEC)
		if err != unix.EINTR {
			return fd, os.NewSyscallError(openCall, err)
		}
	}
}

// ID returns the number that an event's samples carry as PERF_SAMPLE_IDENTIFIER.
func ID(fd int) (id uint64, err error) {
	err = ioctl(fd, unix.PERF_EVENT_IOC_ID, &id)
	return id, err
}

// SetPeriod sets an event's period, and begins a new one.
func SetPeriod(fd int, period uint64) error { return ioctl(fd, unix.PERF_EVENT_IOC_PERIOD, &period) }

func ioctl(fd int, request uintptr, value *uint64) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(value))); errno != 0 {
		return os.NewSyscallError("ioctl", errno)
	}
	return nil
}

const (
	preciseShift = 15
	preciseBits  = unix.PerfBitPreciseIPBit1 | unix.PerfBitPreciseIPBit2
)

// Precise returns the attribute's precise_ip, 0 to 3.
func Precise(attr *unix.PerfEventAttr) uint8 { return uint8(attr.Bits & preciseBits >> preciseShift) }

// SetPrecise sets the attribute's precise_ip to level, 0 to 3.
func SetPrecise(attr *unix.PerfEventAttr, level uint8) {
	attr.Bits = attr.Bits&^preciseBits | uint64(level)<<preciseShift
}

// TimedFormat is the read_format that [Read] expects.
const TimedFormat = unix.PERF_FORMAT_TOTAL_TIME_ENABLED | unix.PERF_FORMAT_TOTAL_TIME_RUNNING

// Reading is a counter's value, with the nanoseconds for which it was enabled
// and those for which it really had a place on the PMU.
type Reading struct {
	Count, Enabled, Running uint64
	// Lost counts the samples that were dropped. It needs PERF_FORMAT_LOST.
	Lost uint64
}

// Read reads a counter that was opened with [TimedFormat], with or without
// PERF_FORMAT_LOST.
func Read(fd int) (Reading, error) {
	var buf [32]byte
	n, err := unix.Read(fd, buf[:])
	if err != nil {
		return Reading{}, os.NewSyscallError("read", err)
	}
	if n < 24 {
		// The kernel gives end of file for a pinned event that lost its counter.
		return Reading{}, fmt.Errorf("the kernel took the counter away (read gave %d bytes)", n)
	}
	word := binary.NativeEndian.Uint64
	return Reading{Count: word(buf[:]), Enabled: word(buf[8:]), Running: word(buf[16:]), Lost: word(buf[24:])}, nil
}

// Sub returns what was counted since an earlier reading.
func (r Reading) Sub(earlier Reading) Reading {
	return Reading{r.Count - earlier.Count, r.Enabled - earlier.Enabled, r.Running - earlier.Running, r.Lost - earlier.Lost}
}

// Add returns the sum of two readings.
func (r Reading) Add(other Reading) Reading {
	return Reading{r.Count + other.Count, r.Enabled + other.Enabled, r.Running + other.Running, r.Lost + other.Lost}
}

// Scaled estimates the count had the event kept its counter throughout.
func (r Reading) Scaled() uint64 {
	if r.Running == 0 || r.Running >= r.Enabled {
		return r.Count
	}
	return uint64(float64(r.Count)*float64(r.Enabled)/float64(r.Running) + 0.5)
}
