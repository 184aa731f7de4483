package images

import (
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"oprof/store/sessiondir"
)

const (
	// maxHeld bounds the files that are held open, as does half of RLIMIT_NOFILE.
	maxHeld = 1 << 15
	// maxHeldPerKey bounds the files with one key, any of which may be the one
	// with debug data, or on a mount that answers.
	maxHeldPerKey = 4
	// Each file system has copiers of its own, so that one which does not answer
	// holds up no other.
	copiersPerDevice = 3
	maxCopiers       = 96
	// stallTimeout is how long one system call on a file may take before its
	// file system counts as not answering.
	stallTimeout = 3 * time.Second
	// maxWait bounds [Cache.Sync] when copies advance, but slowly.
	maxWait = 30 * time.Second
)

type heldState int

const (
	copying  heldState = iota // queued, or with a copier
	noRoom                    // waiting for room, or for its names to be stored
	released                  // queued only to be closed, which can block too
)

// heldFile is a sampled binary that is open.
type heldFile struct {
	key     string
	file    *os.File
	path    string // for messages
	stat    fileStat
	state   heldState
	segment uint64 // the last that may refer to it
	missed  bool   // it has found no room at least once
	// resident is which of its pages were in the page cache when the copy began.
	resident []byte
	// callStarted is when the system call in progress on file began, or nil.
	callStarted atomic.Pointer[time.Time]
}

// device is the files of one file system that are waiting for a copier or have one.
type device struct {
	queue   []*heldFile
	running []*heldFile
}

// heldFiles is the state of the held files, guarded by the cache's mu.
type heldFiles struct {
	byKey   map[string][]*heldFile
	links   map[string]*heldFile // by key
	devices map[uint64]*device
	open    int
	limit   int
	copiers int

	wantsRoom bool  // sealing would make room for an image that cannot be held
	shortage  error // why there was no room, the latest time
	missed    int   // images that have found no room
	refused   int   // files that could not be held either
}

func newHeldFiles() heldFiles {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // cannot fail
	return heldFiles{
		byKey:   map[string][]*heldFile{},
		links:   map[string]*heldFile{},
		devices: map[uint64]*device{},
		limit:   int(min(limit.Cur/2, maxHeld)),
	}
}

// KeepFile takes an open ELF file, to copy it in the background. The copy is
// kept if it has the key and the file did not change meanwhile. Of two files
// with one key and the same code, the one with more debug data is kept.
func (c *Cache) KeepFile(key string, f *os.File) {
	h := &heldFile{key: key, file: f, path: f.Name()}
	if target, err := os.Readlink(sessiondir.ProcPath(f)); err == nil {
		h.path = target
	}
	var err error
	h.stat, err = statFile(f, unix.AT_STATX_DONT_SYNC)
	if err == nil {
		err = checkKey(key)
	}
	if err != nil {
		c.logFailure(h, err)
	}
	if err != nil || !c.hold(h) {
		f.Close()
	}
}

func (c *Cache) logFailure(h *heldFile, err error) {
	c.log.Warn("an image is not cached; it has names only while its file stays in place",
		"file", h.path, "key", h.key, "error", err)
}

// hold queues a file for copying, and reports whether it did.
func (c *Cache) hold(h *heldFile) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.use(h.key)
	others := c.held.byKey[h.key]
	sameFile := func(other *heldFile) bool { return other.stat == h.stat }
	if c.closed || len(others) == maxHeldPerKey || slices.ContainsFunc(others, sameFile) {
		return false
	}
	// No one file system, which may not answer, gets every descriptor.
	dev := c.held.devices[h.stat.device]
	if c.held.open >= c.held.limit || dev != nil && len(dev.queue) >= c.held.limit*7/8 {
		if c.entries[h.key] == nil && len(others) == 0 {
			c.held.refused++
		}
		return false
	}
	h.segment = c.segment
	c.held.byKey[h.key] = append(others, h)
	c.held.open++
	c.enqueue(h)
	return true
}

func (c *Cache) enqueue(h *heldFile) {
	dev := c.held.devices[h.stat.device]
	if dev == nil {
		dev = &device{}
		c.held.devices[h.stat.device] = dev
	}
	dev.queue = append(dev.queue, h)
	c.startCopiers()
}

func (c *Cache) startCopiers() {
	for id, dev := range c.held.devices {
		for len(dev.queue) > 0 && len(dev.running) < copiersPerDevice && c.held.copiers < maxCopiers {
			h := dev.queue[0]
			dev.queue = dev.queue[1:]
			dev.running = append(dev.running, h)
			c.held.copiers++
			go c.runCopier(dev, h, h.state == copying && !c.closed)
		}
		if len(dev.running)+len(dev.queue) == 0 {
			delete(c.held.devices, id)
		}
	}
}

// runCopier copies a file, if wanted, and closes it unless it found no room.
func (c *Cache) runCopier(dev *device, h *heldFile, wanted bool) {
	var err error
	if wanted {
		err = c.copy(h)
	}
	c.mu.Lock()
	stays := isShortage(err) && !c.closed && c.entries[h.key] == nil
	isFirst := stays && c.held.missed == 0
	if !stays {
		c.unregister(h)
		c.mu.Unlock()
		if err != nil && !isShortage(err) && !errors.Is(err, errClosed) {
			c.logFailure(h, err)
		}
		h.call(func() { h.file.Close() })
		c.mu.Lock()
		c.held.open--
	} else {
		if !h.missed {
			c.held.missed++
		}
		h.state, h.missed = noRoom, true
		c.held.shortage = err
	}
	dev.running = slices.DeleteFunc(dev.running, func(other *heldFile) bool { return other == h })
	c.held.copiers--
	c.startCopiers()
	c.mu.Unlock()
	if isFirst {
		c.log.Warn("no room to cache an image; such files are held open until their names are stored",
			"file", h.path, "error", err)
	}
}

func isShortage(err error) bool {
	return errors.Is(err, errFull) || errors.Is(err, errTooLarge) || sessiondir.IsDiskFull(err)
}

// noteShortage counts an image other than a binary, if it has found no room.
func (c *Cache) noteShortage(err error) {
	if isShortage(err) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.held.wantsRoom = c.held.wantsRoom || errors.Is(err, errFull)
		c.held.shortage = err
		c.held.missed++
	}
}

// unregister hides a file that is about to be closed.
func (c *Cache) unregister(h *heldFile) {
	h.state = released
	if c.held.links[h.key] == h {
		c.unlink(h.key)
	}
	c.held.byKey[h.key] = slices.DeleteFunc(c.held.byKey[h.key], func(other *heldFile) bool { return other == h })
	if len(c.held.byKey[h.key]) == 0 {
		delete(c.held.byKey, h.key)
	}
}

// releaseHeld closes the files without room that are no longer needed, and has
// the others tried again.
func (c *Cache) releaseHeld() {
	for _, files := range c.held.byKey {
		for _, h := range slices.Clone(files) {
			if h.state != noRoom {
				continue
			}
			h.state = copying
			if h.segment < c.named || c.closed {
				c.unregister(h)
			}
			c.enqueue(h)
		}
	}
}

// call runs a system call on the file, which may never return.
func (h *heldFile) call(f func()) {
	h.callStarted.Store(new(time.Now()))
	defer h.callStarted.Store(nil)
	f()
}

func (h *heldFile) isStalled() bool {
	started := h.callStarted.Load()
	return started != nil && time.Since(*started) > stallTimeout
}

// stalledFile returns a file that the device does not answer for, or nil.
func (d *device) stalledFile() *heldFile {
	if d != nil {
		if i := slices.IndexFunc(d.running, (*heldFile).isStalled); i >= 0 {
			return d.running[i]
		}
	}
	return nil
}

func linkPath(key string) string { return path.Join(sessiondir.Held, key) }

// updateLinks gives each held image a link to its descriptor, unless it is cached
// or a reader would block on it.
func (c *Cache) updateLinks() {
	for key, files := range c.held.byKey {
		i := slices.IndexFunc(files, func(h *heldFile) bool { return c.held.devices[h.stat.device].stalledFile() == nil })
		if i >= 0 && c.held.links[key] == files[i] {
			continue
		}
		c.unlink(key)
		if i < 0 || c.entries[key] != nil || c.closed {
			continue
		}
		err := sessiondir.Access{}.Mkdir(c.dir.Root, sessiondir.Held)
		if err == nil {
			err = c.dir.Symlink(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), files[i].file.Fd()), linkPath(key))
		}
		if err == nil { // otherwise the file's own path may do
			c.held.links[key] = files[i]
		}
	}
}

func (c *Cache) unlink(key string) {
	if c.held.links[key] != nil {
		_ = c.dir.Remove(linkPath(key)) // readers verify what a link leads to
		delete(c.held.links, key)
	}
}

var descriptorPath = regexp.MustCompile(`^/proc/\d+/fd/\d+$`)

// removeStaleLinks removes the links of an earlier run, and nothing else.
func (c *Cache) removeStaleLinks() {
	links, _ := sessiondir.ReadDir(c.dir.Root, sessiondir.Held) // made on first use
	for _, link := range links {
		target, _ := c.dir.Readlink(linkPath(link.Name()))
		if descriptorPath.MatchString(target) && checkKey(link.Name()) == nil {
			_ = c.dir.Remove(linkPath(link.Name())) // readers verify what a link leads to
		}
	}
}
