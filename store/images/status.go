package images

import (
	"errors"
	"fmt"
	"slices"

	"oprof/internal/sample"
)

// Pressure says how soon the open segment should be closed and named, which
// would let the cache close files or evict.
type Pressure int

// The degrees of pressure.
const (
	None   Pressure = iota
	Some            // files are held that are no longer sampled, or an image is waiting for room
	Urgent          // descriptors are running out
)

// Pressure returns the present pressure, given the images of the latest batch.
func (c *Cache) Pressure(sampled []sample.Image) Pressure {
	c.mu.Lock()
	defer c.mu.Unlock()
	idle := map[string]bool{}
	for key, files := range c.held.byKey {
		if slices.ContainsFunc(files, func(h *heldFile) bool { return h.state == noRoom }) {
			idle[key] = true
		}
	}
	if len(idle) > c.held.limit/4 {
		return Urgent
	}
	for _, img := range sampled {
		delete(idle, img.Key)
	}
	if len(idle) > 0 || c.held.wantsRoom {
		return Some
	}
	return None
}

// Warnings describes the shortages since the cache was opened, and the files
// that do not answer now.
func (c *Cache) Warnings() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var warnings []string
	if c.held.missed > 0 {
		cure := "raise --image-cache-size"
		if !errors.Is(c.held.shortage, errFull) && !errors.Is(c.held.shortage, errTooLarge) {
			cure = "free some space"
		}
		warnings = append(warnings, fmt.Sprintf("the image cache has had no room for %d of the images (of the latest: %v); "+
			"binaries are held open until their names are stored, but may be missing for annotation: %s",
			c.held.missed, c.held.shortage, cure))
	}
	if c.held.refused > 0 {
		warnings = append(warnings, fmt.Sprintf("the image cache has turned away %d binaries while it held as many open "+
			"as it may (%d); they have names only while their files stay in place: raise the limit on open files",
			c.held.refused, c.held.limit))
	}
	var stalled []string
	for _, dev := range c.held.devices {
		if h := dev.stalledFile(); h != nil {
			stalled = append(stalled, h.path)
		}
	}
	if len(stalled) > 0 {
		warnings = append(warnings, fmt.Sprintf("the image cache cannot copy %s, because its file system does not answer",
			slices.Min(stalled)))
	}
	return warnings
}

// Close lets go of the held files, and makes every later change fail. It does
// not wait for copiers.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for key := range c.held.links {
		c.unlink(key)
	}
	c.releaseHeld()
}
