package images

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"oprof/internal/safefile"
	"oprof/store/sessiondir"
)

// Sync makes what the cache has been given so far survive a power cut. It waits for
// the copies, but for those whose file system does not answer. held says that some
// binaries are still only held open, for lack of room or of time: other processes can
// read those, but their names last only once they have been stored.
func (c *Cache) Sync() (held bool, err error) {
	c.mu.Lock()
	var files []*heldFile
	for _, withKey := range c.held.byKey {
		files = append(files, withKey...)
	}
	c.mu.Unlock()
	c.awaitCopies(files, maxWait)
	c.Use(nil)
	held = c.any(files, func(h *heldFile) bool { return h.state == noRoom || c.isCopying(h) })

	// A copy's bytes were synced before it got its name.
	var errs []error
	for _, key := range c.neededLogs() {
		errs = append(errs, c.syncLog(key))
	}
	errs = append(errs, sessiondir.SyncDir(c.dir.Root, sessiondir.Images))
	isAbsent := func(err error) bool { return errors.Is(err, fs.ErrNotExist) }
	return held, errors.Join(slices.DeleteFunc(errs, isAbsent)...)
}

// Read returns the content under a key if it has the given size, or else nil. It
// gives a copy that is under way a moment to finish.
func (c *Cache) Read(key string, size int64) []byte {
	c.mu.Lock()
	files := slices.Clone(c.held.byKey[key])
	c.mu.Unlock()
	c.awaitCopies(files, time.Second)
	f, err := safefile.OpenIn(c.dir.Root, imagePath(key), os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer f.Close()
	data, err := safefile.ReadAll(f, size)
	if err != nil || int64(len(data)) != size {
		return nil
	}
	return data
}

func (c *Cache) awaitCopies(files []*heldFile, timeout time.Duration) {
	const interval = 2 * time.Millisecond
	for deadline := time.Now().Add(timeout); c.any(files, c.isCopying) && time.Now().Before(deadline); {
		time.Sleep(interval)
	}
}

func (c *Cache) any(files []*heldFile, is func(*heldFile) bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(files, is)
}

func (c *Cache) isCopying(h *heldFile) bool {
	return h.state == copying && c.held.devices[h.stat.device].stalledFile() == nil
}

func (c *Cache) neededLogs() (keys []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, e := range c.entries {
		if e.isLog && e.segment >= c.named {
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *Cache) syncLog(key string) error {
	f, err := safefile.OpenIn(c.dir.Root, imagePath(key), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// Released reports whether [Cache.Release] has said that the segments before a number have their names.
func (c *Cache) Released(before uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.named >= before
}
