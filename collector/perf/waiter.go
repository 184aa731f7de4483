package perf

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Waiter sleeps until a ring passes its wake-up mark. It sleeps in Go's
// network poller, which costs a third of a thread blocked in poll(2).
//
// Optional rings wake it only while it listens to them.
type Waiter struct {
	rings, optional int // epoll descriptors; optional is inside rings
	file            *os.File
	conn            syscall.RawConn
	listening       bool
	woken           atomic.Bool
}

// NewWaiter returns a waiter with no rings.
func NewWaiter() (*Waiter, error) {
	rings, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	err = unix.SetNonblock(rings, true) // so that os.NewFile uses the poller
	w := &Waiter{rings: rings, optional: -1, file: os.NewFile(uintptr(rings), "perf rings")}
	if err == nil {
		w.conn, err = w.file.SyscallConn()
	}
	if err == nil {
		w.optional, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	}
	if err == nil {
		err = unix.EpollCtl(rings, unix.EPOLL_CTL_ADD, w.optional, &unix.EpollEvent{})
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// Close releases the waiter.
func (w *Waiter) Close() error {
	if w.optional >= 0 {
		_ = unix.Close(w.optional)
	}
	return w.file.Close()
}

var readable = unix.EpollEvent{Events: unix.EPOLLIN}

// Watch adds the ring of a perf event, until that is closed.
func (w *Waiter) Watch(fd int) error {
	return unix.EpollCtl(w.rings, unix.EPOLL_CTL_ADD, fd, &readable)
}

// WatchOptional is Watch for an optional ring.
func (w *Waiter) WatchOptional(fd int) error {
	return unix.EpollCtl(w.optional, unix.EPOLL_CTL_ADD, fd, &readable)
}

// Listen says whether the optional rings wake the waiter.
func (w *Waiter) Listen(on bool) {
	if on == w.listening {
		return
	}
	var event unix.EpollEvent
	if on {
		event = readable
	}
	// It cannot fail on these descriptors, and the deadline bounds any sleep.
	_ = unix.EpollCtl(w.rings, unix.EPOLL_CTL_MOD, w.optional, &event)
	w.listening = on
}

// Wait sleeps until a wake-up or for at most d. A ring's wake-up from before
// the call is forgotten, so due is asked first whether there is work already.
func (w *Waiter) Wait(d time.Duration, due func() bool) {
	_ = w.file.SetReadDeadline(time.Now().Add(d))
	slept := false
	_ = w.conn.Read(func(uintptr) bool { // the deadline's error is one way to wake
		done := slept || w.woken.Load() || due()
		slept = true
		return done
	})
	w.woken.Store(false)
}

// Wake ends the present or the next Wait. Any goroutine may call it.
func (w *Waiter) Wake() {
	w.woken.Store(true)
	_ = w.file.SetReadDeadline(time.Unix(1, 0)) // fails only once closed
}
