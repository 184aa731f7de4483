// Package clock converts times to CLOCK_MONOTONIC nanoseconds, the scale of
// all perf records.
package clock

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// FileTick is how far a file's time stamp can lag behind the change it marks:
// one jiffy at the lowest kernel HZ.
const FileTick = uint64(10 * time.Millisecond)

// read makes a raw system call, which does not wake the Go runtime's monitor
// thread as an ordinary one does.
func read(id uintptr) int64 {
	var ts unix.Timespec
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, id, uintptr(unsafe.Pointer(&ts)), 0) // these clocks always exist
	return ts.Nano()
}

// Now returns the present time.
func Now() uint64 { return uint64(read(unix.CLOCK_MONOTONIC)) }

// WallOffset returns what must be added to a time to give Unix nanoseconds.
func WallOffset() int64 { return time.Now().UnixNano() - read(unix.CLOCK_MONOTONIC) }

// FromWall converts Unix nanoseconds. Times before boot give 0.
func FromWall(unixNano int64) uint64 { return uint64(max(0, unixNano-WallOffset())) }

// FromBoot converts a CLOCK_BOOTTIME reading, which runs on during suspend.
func FromBoot(t uint64) uint64 {
	suspended := read(unix.CLOCK_BOOTTIME) - read(unix.CLOCK_MONOTONIC)
	return uint64(max(0, int64(t)-suspended))
}
