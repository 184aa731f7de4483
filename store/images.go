package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
)

const (
	maxKeyLength = 200
	// maxImages bounds the cache's index in memory, which many small JIT logs
	// would otherwise fill.
	maxImages = 8192
	// Each file is charged whole blocks.
	imageBlock = 4096
	// touchInterval is how stale the record on disk of an image's last use may be.
	touchInterval = time.Hour
)

var (
	errCacheBusy = errors.New("the image cache is full of images whose names have not been stored yet")
	errTooLarge  = errors.New("it is larger than the image cache; raise --image-cache-size")
)

// ImageCache keeps copies of sampled binaries, kernel symbols and JIT logs by
// key, within a size limit. It evicts the least recently used, but not what an
// unsealed segment still needs for its names. It is safe for concurrent use.
type ImageCache struct {
	root     *os.Root
	access   access
	log      *slog.Logger
	maxBytes int64

	// writing serialises Keep and Append, and is taken before mu.
	writing sync.Mutex

	mu      sync.Mutex
	entries map[string]*imageEntry
	bytes   int64  // of the entries, and reserved for writes in progress
	uses    uint64 // a clock that ticks at each use
	segment uint64 // the number of the segment that samples now go to
	// ended holds the latest logs that were evicted or could not be written.
	// A log with a gap would give later functions' names to earlier ones.
	ended, endedBefore map[string]bool
	copier
}

type imageEntry struct {
	size     int64
	use      uint64
	segment  uint64 // the last that may refer to it
	touched  time.Time
	appended bool
	busy     bool // being written, so not to be evicted
}

func charge(size int64) int64 { return (size + imageBlock - 1) / imageBlock * imageBlock }

func checkKey(key string) error {
	if key == "" || len(key) > maxKeyLength || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return fmt.Errorf("%.40q is not an image's key", key)
	}
	return nil
}

func imagePath(key string) string { return path.Join(imagesDir, key) }

// Images returns the directory's image cache, held to maxBytes from now on.
func (w *Writer) Images(maxBytes int64) *ImageCache {
	if w.images == nil {
		w.images = &ImageCache{
			root: w.root, access: w.access, log: w.log, segment: w.number,
			entries: map[string]*imageEntry{}, ended: map[string]bool{}, copier: newCopier(),
		}
		w.images.load()
	}
	c := w.images
	c.mu.Lock()
	defer c.mu.Unlock()
	c.maxBytes = maxBytes
	_ = c.reserve(0, true) // nothing is being written, so everything can be evicted
	return c
}

// load indexes what earlier runs kept. A copy's access time is its last use;
// its modification time is the original's.
func (c *ImageCache) load() {
	_ = c.root.RemoveAll(heldDir)            // stale links lead nowhere
	entries, _ := readDir(c.root, imagesDir) // made on first use
	for _, entry := range entries {
		info, err := c.root.Lstat(imagePath(entry.Name()))
		switch {
		case err != nil:
		case strings.HasPrefix(entry.Name(), copyingPrefix):
			_ = c.root.Remove(imagePath(entry.Name())) // only takes space if it stays
		case info.Mode().IsRegular() && isOurs(info) && checkKey(entry.Name()) == nil:
			c.entries[entry.Name()] = &imageEntry{size: info.Size(), segment: c.segment - 1, touched: time.Unix(statOf(info).Atim.Unix())}
			c.bytes += charge(info.Size())
		}
	}
	for _, e := range slices.SortedFunc(maps.Values(c.entries), func(a, b *imageEntry) int { return a.touched.Compare(b.touched) }) {
		c.uses++
		e.use = c.uses
	}
}

// Has reports whether the cache holds an image, and marks it as recently used.
func (c *ImageCache) Has(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[key] == nil {
		return false
	}
	if _, err := c.root.Lstat(imagePath(key)); errors.Is(err, fs.ErrNotExist) && !c.entries[key].busy {
		c.forget(key) // someone has cleared the folder
		return false
	}
	c.use(key)
	return true
}

func (c *ImageCache) use(key string) {
	e := c.entries[key]
	if e == nil {
		return
	}
	c.uses++
	e.use, e.segment = c.uses, c.segment
	if now := time.Now(); now.Sub(e.touched) > touchInterval {
		e.touched = now
		_ = c.root.Chtimes(imagePath(key), now, time.Time{}) // only the order of eviction suffers
	}
}

// used marks the images of a batch. It reports whether the open segment should
// be closed, because sealing it would make room for a copy that is waiting.
func (c *ImageCache) used(images []sample.Image) (seal bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, img := range images {
		c.use(img.Key)
	}
	return c.retryWaiting()
}

func (c *ImageCache) advance(segment uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.segment = segment
}

// reserve makes room for size more bytes, and charges them. Only if forced
// does it evict what an unsealed segment needs. The caller holds mu.
func (c *ImageCache) reserve(size int64, force bool) error {
	if size > c.maxBytes {
		return errTooLarge
	}
	excess, surplus := c.bytes+size-c.maxBytes, len(c.entries)+1-maxImages
	if excess > 0 || surplus > 0 {
		if surplus > 0 {
			surplus += maxImages / 16 // so that the next many need no search
		}
		keys := slices.SortedFunc(maps.Keys(c.entries), func(a, b string) int { return cmp.Compare(c.entries[a].use, c.entries[b].use) })
		unsealed := c.oldestUnsealed()
		var victims []string
		for _, key := range keys {
			if e := c.entries[key]; (excess > 0 || len(victims) < surplus) && !e.busy && (force || e.segment < unsealed) {
				victims, excess = append(victims, key), excess-charge(e.size)
			}
		}
		if excess > 0 || surplus > 0 && len(victims) == 0 {
			return errCacheBusy
		}
		for _, key := range victims {
			if err := c.root.Remove(imagePath(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			c.forget(key)
		}
	}
	c.bytes += size
	return nil
}

func (c *ImageCache) forget(key string) {
	if c.entries[key].appended {
		c.end(key)
	}
	c.bytes -= charge(c.entries[key].size)
	delete(c.entries, key)
}

func (c *ImageCache) end(key string) {
	if len(c.ended) >= maxImages/2 {
		c.ended, c.endedBefore = map[string]bool{}, c.ended
	}
	c.ended[key] = true
}

// oldestUnsealed returns the number of the first segment that lacks names.
func (c *ImageCache) oldestUnsealed() uint64 {
	oldest := c.segment
	entries, _ := readDir(c.root, sessionsDir) // what cannot be listed cannot be sealed
	for _, name := range sessionNames(entries) {
		l, _ := list(c.root, path.Join(sessionsDir, name))
		for _, id := range l.segments {
			// One that has stayed unsealed for long is damaged, and must not
			// stop eviction for good.
			if !id.sealed() && id.first < oldest {
				info, err := c.root.Lstat(path.Join(sessionsDir, name, id.name()))
				if err == nil && time.Since(info.ModTime()) < 2*maxSegmentSpan {
					oldest = id.first
				}
			}
		}
	}
	return oldest
}

// claim charges size more bytes for a key, sparing what it holds now.
func (c *ImageCache) claim(key string, size int64, force bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil && !e.busy {
		e.busy = true
		defer func() { e.busy = false }()
	}
	return c.reserve(size, force)
}

func (c *ImageCache) refund(size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes -= size
}

// draft is a file on its way into the cache.
type draft struct {
	*os.File
	cache   *ImageCache
	key     string
	size    int64
	charged int64
}

const copyingPrefix = ".copying-"

func (d *draft) path() string { return imagePath(copyingPrefix + d.key) }

func (c *ImageCache) newDraft(key string) (*draft, error) {
	d := &draft{cache: c, key: key}
	err := c.access.mkdir(c.root, imagesDir)
	if err == nil {
		d.File, err = c.access.create(c.root, d.path())
	}
	return d, err
}

// grow makes room for n more bytes.
func (d *draft) grow(n int64, force bool) error {
	if charge(d.size+n) > d.cache.limit() {
		return errTooLarge
	}
	if err := leavesRoom(d.File, n); err != nil {
		return err
	}
	more := charge(d.size+n) - d.charged
	if err := d.cache.claim(d.key, more, force); err != nil {
		return err
	}
	d.size, d.charged = d.size+n, d.charged+more
	return nil
}

func (c *ImageCache) limit() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.maxBytes
}

// leavesRoom refuses to take the last of a disk, which samples need more.
func leavesRoom(f *os.File, size int64) error {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &disk); err != nil || disk.Blocks == 0 {
		return nil // the write will tell
	}
	spare := min(4*maxSegmentBytes, disk.Blocks*uint64(disk.Bsize)/4)
	if disk.Bavail*uint64(disk.Bsize) < uint64(size)+spare {
		return fmt.Errorf("the disk is nearly full: %w", unix.ENOSPC)
	}
	return nil
}

// finish publishes the draft if err is nil, and otherwise removes it.
func (d *draft) finish(err error) error {
	if err == nil {
		err = d.Sync()
	}
	err = errors.Join(err, d.Close())
	c := d.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		err = c.root.Rename(d.path(), imagePath(d.key))
	}
	if err != nil {
		c.bytes -= d.charged
		_ = c.root.Remove(d.path()) // the next start removes it too
		return err
	}
	if old := c.entries[d.key]; old != nil {
		c.bytes -= charge(old.size)
	}
	c.entries[d.key] = &imageEntry{size: d.size, touched: time.Now()}
	c.use(d.key)
	return nil
}

// growingWriter writes a draft whose size is not known beforehand.
type growingWriter struct{ *draft }

func (w growingWriter) Write(p []byte) (int, error) {
	if err := w.grow(int64(len(p)), false); err != nil {
		return 0, err
	}
	return w.File.Write(p)
}

// Keep stores what r holds under a key, in place of what was there.
func (c *ImageCache) Keep(key string, r io.Reader) error {
	if err := checkKey(key); err != nil {
		return err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	d, err := c.newDraft(key)
	if err != nil {
		return err
	}
	_, err = io.Copy(struct{ io.Writer }{growingWriter{d}}, r)
	return d.finish(err)
}

// Append adds to the log under a key. Once a log has been evicted, or an
// addition has failed, it takes no more: what is there stays true.
func (c *ImageCache) Append(key string, data []byte) error {
	if err := checkKey(key); err != nil {
		return err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	e, ended := c.entries[key], c.ended[key] || c.endedBefore[key]
	if e != nil {
		e.busy = true
	}
	c.mu.Unlock()

	size, err := int64(0), errors.New("an earlier part of this log is missing")
	if !ended {
		size, err = c.extend(key, e, data)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if e != nil {
		e.busy = false
	}
	if err != nil {
		c.end(key)
		return err
	}
	c.entries[key] = &imageEntry{size: size, touched: time.Now(), appended: true}
	c.use(key)
	return nil
}

// extend writes data at the end of a log, which is new if e is nil.
func (c *ImageCache) extend(key string, e *imageEntry, data []byte) (size int64, err error) {
	var f *os.File
	if e != nil {
		size = e.size
		f, _, err = openRegular(c.root.OpenFile, imagePath(key), os.O_WRONLY)
	} else if err = c.access.mkdir(c.root, imagesDir); err == nil {
		f, err = c.access.create(c.root, imagePath(key))
	}
	if err != nil {
		return 0, err
	}
	defer f.Close()
	more := charge(size+int64(len(data))) - charge(size)
	if err = c.claim(key, more, false); err == nil {
		if _, err = f.WriteAt(data, size); err != nil {
			c.refund(more)
		}
	}
	if err != nil && e == nil {
		return 0, errors.Join(err, c.root.Remove(imagePath(key)))
	} else if err != nil {
		return 0, errors.Join(err, f.Truncate(size))
	}
	return size + int64(len(data)), nil
}
