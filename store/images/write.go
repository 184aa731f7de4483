package images

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"oprof/store/sessiondir"
)

const (
	draftPrefix = ".copying-"
	// spareDisk is how much of a disk is left to the samples, at most.
	spareDisk = 64 << 20
	// maxEndedLogs is how many ended logs are remembered, at least.
	maxEndedLogs = 4096
)

var errClosed = errors.New("the image cache is closed")

// draft is a file on its way into the cache.
type draft struct {
	file    *os.File
	cache   *Cache
	key     string
	name    string
	limit   int64 // how full it may make the cache
	size    int64
	charged int64
}

func (c *Cache) newDraft(key string, limit int64) (*draft, error) {
	c.mu.Lock()
	c.drafts++
	name := imagePath(draftPrefix + strconv.FormatUint(c.drafts, 10))
	closed := c.closed
	c.mu.Unlock()
	if closed {
		return nil, errClosed
	}
	if err := c.access.Mkdir(c.dir.Root, sessiondir.Images); err != nil {
		return nil, err
	}
	file, err := c.access.Create(c.dir.Root, name)
	if err != nil {
		return nil, err
	}
	return &draft{file: file, cache: c, key: key, name: name, limit: limit}, nil
}

// grow makes room for n more bytes.
func (d *draft) grow(n int64) error {
	if charge(d.size+n) > d.limit {
		return errTooLarge
	}
	if err := leavesRoom(d.file, n); err != nil {
		return err
	}
	more := charge(d.size+n) - d.charged
	if err := d.cache.reserve(d.key, more, d.limit); err != nil {
		return err
	}
	d.size += n
	d.charged += more
	return nil
}

// shrink gives back the room beyond size bytes.
func (d *draft) shrink(size int64) {
	d.cache.refund(d.charged - charge(size))
	d.size, d.charged = size, charge(size)
}

// Write adds to a draft whose size is not known beforehand.
func (d *draft) Write(p []byte) (int, error) {
	if err := d.grow(int64(len(p))); err != nil {
		return 0, err
	}
	return d.file.Write(p)
}

// leavesRoom refuses to take the last of a disk, which samples need more.
func leavesRoom(f *os.File, size int64) error {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &disk); err != nil || disk.Blocks == 0 {
		return nil // the write will tell
	}
	spare := min(spareDisk, disk.Blocks*uint64(disk.Bsize)/4)
	if disk.Bavail*uint64(disk.Bsize) < uint64(size)+spare {
		return fmt.Errorf("the disk is nearly full: %w", unix.ENOSPC)
	}
	return nil
}

// publish gives the draft its key's name. The caller holds writing.
func (d *draft) publish() error {
	if err := d.file.Sync(); err != nil {
		return err
	}
	dropPages(d.file, 0, 0)
	c := d.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errClosed
	}
	if err := c.dir.Rename(d.name, imagePath(d.key)); err != nil {
		return err
	}
	e := c.entries[d.key]
	if e == nil {
		e = &entry{key: d.key}
		c.add(e)
	}
	c.size -= charge(e.size)
	e.size, e.touched = d.size, time.Now()
	c.use(d.key)
	d.name, d.charged = "", 0
	return nil
}

// close removes the draft, unless it has been published.
func (d *draft) close() {
	d.file.Close()
	d.cache.refund(d.charged)
	if d.name != "" {
		_ = d.cache.dir.Remove(d.name) // the next start removes it too
	}
}

// Keep stores what r holds under a key, in place of what was there.
func (c *Cache) Keep(key string, r io.Reader) error {
	if err := checkKey(key); err != nil {
		return err
	}
	d, err := c.newDraft(key, c.maxSize)
	if err != nil {
		return err
	}
	defer d.close()
	if _, err := io.Copy(d, r); err != nil {
		c.noteShortage(err)
		return err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	return d.publish()
}

// Append adds to the log under a key. Once a log has been evicted, or an
// addition has failed, it takes no more: what is there stays true.
func (c *Cache) Append(key string, data []byte) error {
	if err := checkKey(key); err != nil {
		return err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	e, err := c.logEntry(key)
	if err != nil {
		return err
	}
	err = c.extend(e, data)
	c.noteShortage(err)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.endLog(key)
		if e.size == 0 && c.entries[key] == e {
			err = errors.Join(err, c.evict(e))
		}
	}
	return err
}

// logEntry returns the entry of a log that may be added to, marked as needed.
func (c *Cache) logEntry(key string) (*entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isCached(key) // ends a log whose file has been removed
	switch {
	case c.closed:
		return nil, errClosed
	case c.ended[key] || c.endedBefore[key]:
		return nil, errors.New("an earlier part of this log is missing")
	}
	if c.entries[key] == nil {
		err := c.access.Mkdir(c.dir.Root, sessiondir.Images)
		var f *os.File
		if err == nil {
			f, err = c.access.Create(c.dir.Root, imagePath(key))
		}
		if err != nil {
			c.endLog(key)
			return nil, err
		}
		f.Close()
		c.add(&entry{key: key, touched: time.Now()})
	}
	c.use(key)
	c.entries[key].isLog = true
	return c.entries[key], nil
}

// extend writes data at the end of a log. The caller holds writing.
func (c *Cache) extend(e *entry, data []byte) error {
	f, err := c.dir.OpenForWriting(imagePath(e.key), os.O_WRONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	size := e.size + int64(len(data))
	more := charge(size) - charge(e.size)
	if err := c.reserve(e.key, more, c.maxSize); err != nil {
		return err
	}
	if _, err := f.WriteAt(data, e.size); err != nil {
		c.refund(more)
		return errors.Join(err, f.Truncate(e.size))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[e.key] != e {
		c.size -= more
		return errors.New("the log was removed")
	}
	e.size = size
	return nil
}

func (c *Cache) endLog(key string) {
	if len(c.ended) >= maxEndedLogs {
		c.ended, c.endedBefore = map[string]bool{}, c.ended
	}
	c.ended[key] = true
}
