package bpf

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// wakeups is the two positions of the BPF_MAP_TYPE_RINGBUF through which the
// program wakes the collector. What its records hold does not matter.
type wakeups struct{ consumer, producer *uint64 }

func (u *Unwinder) mapWakeups() error {
	var positions [2]*uint64
	for page, protection := range []int{unix.PROT_READ | unix.PROT_WRITE, unix.PROT_READ} {
		view, err := unix.Mmap(u.WakeupFD(), int64(page*os.Getpagesize()), os.Getpagesize(), protection, unix.MAP_SHARED)
		if err != nil {
			return fmt.Errorf("cannot map the BPF unwinder's wake-ups: %w", err)
		}
		u.views = append(u.views, view)
		positions[page] = (*uint64)(unsafe.Pointer(&view[0]))
	}
	u.wakeups = wakeups{consumer: positions[0], producer: positions[1]}
	return nil
}

// WakeupFD returns a descriptor that becomes readable when the program lacks a
// process or a table for a stack that no copy can hold. Such stacks are cut
// until the collector has read its rings and has published what they need.
func (u *Unwinder) WakeupFD() int { return u.shared["wakeups"].FD() }

// TakeWakeups reports whether the program has asked for a wake-up since the last call.
func (u *Unwinder) TakeWakeups() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.wakeups.producer == nil {
		return false
	}
	produced := atomic.LoadUint64(u.wakeups.producer)
	return atomic.SwapUint64(u.wakeups.consumer, produced) != produced
}
