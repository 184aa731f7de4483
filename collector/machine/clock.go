package machine

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// FileTick is how far a file's time stamp can lag behind the change it marks:
// two jiffies at the lowest kernel HZ. The coarse clock is set once a jiffy, and
// only by whole jiffies.
const FileTick = uint64(20 * time.Millisecond)

// readClock makes a raw system call, which does not wake the Go runtime's
// monitor thread as an ordinary one does.
func readClock(id uintptr) int64 {
	var ts unix.Timespec
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, id, uintptr(unsafe.Pointer(&ts)), 0) // these clocks always exist
	return ts.Nano()
}

// Now returns CLOCK_MONOTONIC, the scale of all perf records.
func Now() uint64 { return uint64(readClock(unix.CLOCK_MONOTONIC)) }

// WallOffset returns what must be added to a time to give Unix nanoseconds.
func WallOffset() int64 { return time.Now().UnixNano() - readClock(unix.CLOCK_MONOTONIC) }

// fromBootTime converts a CLOCK_BOOTTIME reading, which runs on during suspend.
func fromBootTime(t uint64) uint64 {
	suspended := readClock(unix.CLOCK_BOOTTIME) - readClock(unix.CLOCK_MONOTONIC)
	return uint64(max(0, int64(t)-suspended))
}

// Now implements [Machine].
func (*Host) Now() uint64 { return Now() }

// FromWall implements [Machine].
func (*Host) FromWall(unixNano int64) uint64 { return uint64(max(0, unixNano-WallOffset())) }
