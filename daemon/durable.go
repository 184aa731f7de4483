package daemon

import (
	"errors"
	"fmt"
	"time"

	"oprof/daemon/control"
)

// sealTimeout bounds a request's wait for the sealing child.
const sealTimeout = time.Minute

// promisesNames reports whether the reply to a request says that the samples so far
// would survive a power cut, with their names.
func promisesNames(req control.Request) bool {
	switch req.Action {
	case control.ActionDump, control.ActionSave, control.ActionStop:
		return !req.ForReport
	}
	return false
}

// keepNames returns once the samples that are on disk could be named after a power
// cut. It runs on a request's goroutine, so that flushes go on meanwhile.
func (d *daemon) keepNames() error {
	held, err := d.images.Sync()
	if err == nil && held {
		err = d.sealNow()
	}
	if err != nil {
		return fmt.Errorf("the samples are on disk, but a crash could lose some of their names: %w", err)
	}
	return nil
}

// sealNow closes the open segment, and waits until its names have been stored.
func (d *daemon) sealNow() error {
	const interval = 20 * time.Millisecond
	earlier := d.maintainer.lastErr.Load()
	next := make(chan uint64, 1)
	select {
	case d.seals <- next:
	case <-d.finished:
		return d.finishErr
	}
	before, timeout := <-next, time.After(sealTimeout)
	for !d.images.Released(before) {
		if latest := d.maintainer.lastErr.Load(); latest != earlier && *latest != nil {
			return fmt.Errorf("sealing failed: %w", *latest)
		}
		select {
		case <-time.After(interval):
		case <-d.finished:
			return d.finishErr
		case <-timeout:
			return errors.New("some binaries are not in the image cache, and sealing is still at work; " +
				"try again, and see 'oprof status'")
		}
	}
	return nil
}
