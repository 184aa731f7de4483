package store

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"oprof/internal/elffile"
	"oprof/internal/safefile"
)

// A binary for which the cache has no room is held open instead, and a link to
// the descriptor lets the sealing process read it. Its names are then stored
// even if the file is deleted, and the cache stays within its size.

const (
	// A file is held until holdTime after it was last offered. The open segment
	// is then closed, and sealing has sealTime to read the file.
	holdTime = 2 * time.Minute
	sealTime = time.Minute
	// sealInterval is the least time between segments closed for held files.
	sealInterval  = 10 * time.Second
	retryInterval = time.Second
)

// hold is the state of a copy that found no room.
type hold struct {
	offered, tried time.Time
	expired        time.Time // when holdTime ran out; zero before
	linked         bool
	wantsSeal      bool
}

func descriptorPath(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }

// holdOpen keeps a job for another try. The caller holds mu.
func (c *ImageCache) holdOpen(job *copyJob, why error) {
	if !job.linked {
		job.linked, job.wantsSeal = true, errors.Is(why, errCacheBusy)
		c.log.Warn("no room to cache an image; holding it open until its names are stored", "file", job.file.Name(), "key", job.key, "error", why)
		if (access{}).mkdir(c.root, heldDir) == nil {
			_ = c.root.Symlink(descriptorPath(job.file), path.Join(heldDir, job.key)) // without it, the file's own path may do
		}
	}
	if c.closed {
		time.AfterFunc(sealTime, func() { job.file.Close() }) // the last segment is sealed after Close
	} else {
		c.waiting = append(c.waiting, job)
	}
}

func (c *ImageCache) unlink(job *copyJob) {
	if job.linked {
		link := path.Join(heldDir, job.key)
		if target, _ := c.root.Readlink(link); target == descriptorPath(job.file) {
			_ = c.root.Remove(link) // readers verify what a link leads to
		}
	}
}

// retryWaiting tries the held files again or lets them go, and reports whether
// the open segment should be closed. The caller holds mu.
func (c *ImageCache) retryWaiting() (seal bool) {
	if len(c.waiting) == 0 {
		return false
	}
	now := time.Now()
	for _, job := range c.waiting {
		if job.expired.IsZero() && now.Sub(job.offered) > holdTime {
			job.expired, job.wantsSeal = now, true
		}
		seal = seal || job.wantsSeal && now.Sub(c.askedSeal) >= sealInterval
	}
	if seal {
		c.askedSeal = now
	}
	c.waiting = slices.DeleteFunc(c.waiting, func(job *copyJob) bool {
		job.wantsSeal = job.wantsSeal && !seal
		switch {
		case !job.expired.IsZero() && now.Sub(job.expired) > sealTime:
			c.abandon(job, nil)
		case now.Sub(job.tried) >= retryInterval:
			c.start(job)
		default:
			return false
		}
		return true
	})
	return seal
}

// openHeld opens the file that a writer holds under a key, or returns nil. The
// link may be stale or planted, so the file counts only if it has the key.
func openHeld(dir, key string) *os.File {
	f, err := safefile.Open(filepath.Join(dir, heldDir, key))
	if err != nil {
		return nil
	}
	if info, err := f.Stat(); err == nil && checkIdentity(f, info.Size(), key) == nil {
		return f
	}
	f.Close()
	return nil
}

func checkIdentity(f *os.File, size int64, key string) error {
	image, err := elffile.New(f, size)
	if err != nil {
		return err
	}
	got, err := image.Key()
	if err == nil && got != key {
		err = fmt.Errorf("the file is now %s", got)
	}
	return err
}
