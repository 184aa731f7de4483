// Package images keeps the bytes from which frames are named: copies of sampled
// binaries, kernel symbols and JIT logs, each in a file named by its key.
//
// An image is needed until the segments that refer to it have had their names
// written into them. The cache evicts only what is no longer needed, least
// recently used first. A binary that cannot be copied yet, or at all, is held
// open for as long as it is needed, and others read it through a link in held/.
package images

import (
	"container/list"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"oprof/internal/sample"
	"oprof/store/sessiondir"
)

const (
	// maxEntries bounds the index in memory, at about 200 bytes each.
	maxEntries = 1 << 16
	// Each file is charged whole blocks.
	blockSize = 4096
	// touchInterval is how stale the record on disk of an image's last use may be.
	touchInterval = time.Hour
	// maxReserve bounds the share of the cache that binaries leave for the other
	// images, which cannot be held open instead.
	maxReserve = 64 << 20
)

var (
	errFull     = errors.New("the image cache is full of images whose names have not been stored yet")
	errTooLarge = errors.New("it is too large for the image cache")
)

// Options configures a [Cache].
type Options struct {
	MaxSize int64 // bytes
	Access  sessiondir.Access
	Segment uint64 // the number of the segment that samples go to
	Log     *slog.Logger
}

// Cache is a session directory's image cache. It is safe for concurrent use.
// Its user holds the directory's writer lock.
type Cache struct {
	dir     *sessiondir.Dir
	access  sessiondir.Access
	log     *slog.Logger
	maxSize int64

	// writing serialises what changes the content under a key. It is taken
	// before mu, and never held while a sampled file is read.
	writing sync.Mutex

	mu      sync.Mutex
	entries map[string]*entry
	lru     list.List // of *entry, the least recently used first
	size    int64     // charged for the entries, and for writes in progress
	drafts  uint64    // how many have been begun
	segment uint64    // that samples now go to
	named   uint64    // the segments before this one have their names
	closed  bool
	// ended and endedBefore hold the latest logs that were evicted or could not
	// be written. A log with a gap would give functions the wrong names.
	ended, endedBefore map[string]bool
	held               heldFiles
}

type entry struct {
	key     string
	element *list.Element
	size    int64
	segment uint64    // the last that may refer to it
	touched time.Time // the file's access time
	isLog   bool
	pinned  bool // never evicted while this process runs
}

// ownName matches the keys under which the cache stores, and so tells its own
// files from others in the same directory.
var ownName = regexp.MustCompile(`^(kernel-|jit-|([a-z0-9]+-)?[0-9a-f]{16})`)

func checkKey(key string) error {
	if !ValidKey(key) || !ownName.MatchString(key) {
		return fmt.Errorf("%.40q is not an image's key, such as a word, a dash and 16 or more hex digits", key)
	}
	return nil
}

func imagePath(key string) string { return path.Join(sessiondir.Images, key) }

func charge(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }

// New returns the cache of a directory, with what earlier runs kept.
func New(dir *sessiondir.Dir, opts Options) (*Cache, error) {
	c := &Cache{
		dir:     dir,
		access:  opts.Access,
		log:     opts.Log,
		maxSize: opts.MaxSize,
		segment: opts.Segment,
		named:   1,
		entries: map[string]*entry{},
		ended:   map[string]bool{},
		held:    newHeldFiles(),
	}
	if c.log == nil {
		c.log = slog.New(slog.DiscardHandler)
	}
	c.removeStaleLinks()
	if err := c.load(); err != nil {
		return nil, err
	}
	// A limit that has been lowered applies at once.
	for c.size > c.maxSize || len(c.entries) > maxEntries {
		if err := c.evict(c.lru.Front().Value.(*entry)); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// load indexes the files. A copy's access time is its last use; its
// modification time is the original's.
func (c *Cache) load() error {
	files, _ := sessiondir.ReadDir(c.dir.Root, sessiondir.Images) // made on first use
	errs := []error{c.access.Apply(c.dir.Root, sessiondir.Images)}
	var found []*entry
	for _, file := range files {
		name := file.Name()
		info, err := c.dir.Lstat(imagePath(name))
		switch {
		case err != nil || !isOwnFile(info):
		case strings.HasPrefix(name, draftPrefix):
			_ = c.dir.Remove(imagePath(name)) // only takes space if it stays
		case checkKey(name) == nil:
			used := time.Unix(sessiondir.Stat(info).Atim.Unix())
			found = append(found, &entry{key: name, size: info.Size(), touched: used})
			errs = append(errs, c.access.Apply(c.dir.Root, imagePath(name)))
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return a.touched.Compare(b.touched) })
	for _, e := range found {
		// Those used last may be needed by segments that a crash has left unsealed.
		if found[len(found)-1].touched.Sub(e.touched) < 3*touchInterval {
			e.segment = c.named
		}
		c.size += charge(e.size)
		c.add(e)
	}
	return errors.Join(errs...)
}

// isOwnFile reports whether a file has the owner and mode of the cache's own.
func isOwnFile(info fs.FileInfo) bool {
	return info.Mode()&^0o040 == 0o600 && sessiondir.IsOwn(info) && sessiondir.Stat(info).Nlink == 1
}

func (c *Cache) add(e *entry) {
	e.element = c.lru.PushBack(e)
	c.entries[e.key] = e
}

// Has reports whether an image is cached or held, and marks it as recently used.
func (c *Cache) Has(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.use(key)
	return c.isCached(key) || slices.ContainsFunc(c.held.byKey[key], func(h *heldFile) bool { return h.state == noRoom })
}

func (c *Cache) isCached(key string) bool {
	e := c.entries[key]
	if e == nil {
		return false
	}
	if _, err := c.dir.Lstat(imagePath(key)); errors.Is(err, fs.ErrNotExist) {
		c.forget(e) // someone has cleared the directory
		return false
	}
	return true
}

func (c *Cache) use(key string) {
	for _, h := range c.held.byKey[key] {
		h.segment = c.segment
	}
	e := c.entries[key]
	if e == nil {
		return
	}
	e.segment = c.segment
	c.lru.MoveToBack(e.element)
	if now := time.Now(); now.Sub(e.touched) > touchInterval {
		e.touched = now
		_ = c.dir.Chtimes(imagePath(key), now, time.Time{}) // only the order of eviction suffers
	}
}

// Advance says which segment samples go to from now on.
func (c *Cache) Advance(segment uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.segment = segment
}

// Use marks the images of a batch as needed, and lets other processes read
// those that are held.
func (c *Cache) Use(images []sample.Image) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, img := range images {
		c.use(img.Key)
		// These have no file from which they could be copied again.
		if e := c.entries[img.Key]; e != nil && (img.Path == sample.VDSOPath || img.Path == sample.KernelPath) {
			e.pinned = true
		}
	}
	c.updateLinks()
}

// Release says that the segments before a number have their names, so that the
// images which only they refer to are no longer needed.
func (c *Cache) Release(before uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.named = max(c.named, before)
	c.held.wantsRoom = false
	c.releaseHeld()
}

// binaryLimit is how full the cache may be after a binary has been added.
func (c *Cache) binaryLimit() int64 { return c.maxSize - min(c.maxSize/8, maxReserve) }

// reserve charges size more bytes for a key. To keep the cache within limit it
// evicts other images, but only if that is enough.
func (c *Cache) reserve(key string, size, limit int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	excess := c.size + size - limit
	surplus := len(c.entries) + 1 - maxEntries
	if e := c.entries[key]; e != nil && e.size > 0 {
		surplus = 0
	}
	var victims []*entry
	for element := c.lru.Front(); excess > 0 || len(victims) < surplus; element = element.Next() {
		// The list is in order of use, so what follows a needed image is needed too.
		if element == nil || element.Value.(*entry).segment >= c.named {
			return errFull
		}
		if e := element.Value.(*entry); !e.pinned && e.key != key {
			victims = append(victims, e)
			excess -= charge(e.size)
		}
	}
	for _, e := range victims {
		if err := c.evict(e); err != nil {
			return err
		}
	}
	c.size += size
	return nil
}

func (c *Cache) refund(size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.size -= size
}

func (c *Cache) evict(e *entry) error {
	if err := c.dir.Remove(imagePath(e.key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.forget(e)
	return nil
}

func (c *Cache) forget(e *entry) {
	if e.isLog {
		c.endLog(e.key)
	}
	c.size -= charge(e.size)
	c.lru.Remove(e.element)
	delete(c.entries, e.key)
}
