package query

import (
	"os"
	"sync"
	"time"

	"oprof/internal/sample"
	"oprof/symbolize"
)

const (
	// maxRemembered bounds the names that a Reader keeps between calls.
	maxRemembered = 1 << 18
	// rememberFor lets a long-running Reader notice new debug data.
	rememberFor = 10 * time.Minute
)

// namer names one profile at a time, which bounds the memory of a server.
type namer struct {
	mu    sync.Mutex
	namer *symbolize.Symbolizer
	known map[imageOffset]sample.Name // nil unless names are remembered
	since time.Time
}

// imageOffset is a frame, independent of any batch.
type imageOffset struct {
	image  sample.Image
	offset uint64
}

// Remember makes the reader keep the names that it finds, for a caller that
// loads again and again.
func (rd *Reader) Remember() {
	rd.names.mu.Lock()
	defer rd.names.mu.Unlock()
	rd.names.known, rd.names.since = map[imageOffset]sample.Name{}, time.Now()
}

// OpenImage returns the very bytes that were sampled.
func (rd *Reader) OpenImage(img sample.Image) (*os.File, error) {
	return rd.names.namer.Open(img)
}

// FoldWarnings is [symbolize.Symbolizer.FoldWarnings].
func (rd *Reader) FoldWarnings() (done func()) { return rd.names.namer.FoldWarnings() }

// Name names offsets in an image; it is a store.NameFunc.
func (rd *Reader) Name(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
	n := &rd.names
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.known == nil {
		return n.namer.Name(img, offsets, stored)
	}
	if len(n.known) > maxRemembered || time.Since(n.since) > rememberFor {
		n.known, n.since = map[imageOffset]sample.Name{}, time.Now()
	}
	names := make([]sample.Name, len(offsets))
	var missing []int
	var newOffsets []uint64
	var newStored []sample.Name
	for i, offset := range offsets {
		if name, ok := n.known[imageOffset{img, offset}]; ok {
			names[i] = name
			continue
		}
		missing, newOffsets = append(missing, i), append(newOffsets, offset)
		if stored != nil {
			newStored = append(newStored, stored[i])
		}
	}
	if len(missing) == 0 {
		return names
	}
	for j, name := range n.namer.Name(img, newOffsets, newStored) {
		names[missing[j]] = name
		if len(name.Lines) > 0 { // the image may yet reach the cache
			n.known[imageOffset{img, newOffsets[j]}] = name
		}
	}
	return names
}

// nameFunc is [Reader.Name], or nil to leave every frame unnamed.
type nameFunc func(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name

// nameSites names the profile's frames, image by image.
func (p *Profile) nameSites(name nameFunc) {
	byImage := make([][]*Site, len(p.Images))
	for i := range p.Sites[1:] {
		site := &p.Sites[1+i]
		if site.Frame.Kind == sample.Marker {
			p.setName(site, sample.Name{}, false)
		} else {
			byImage[site.Frame.Image] = append(byImage[site.Frame.Image], site)
		}
	}
	for image, sites := range byImage {
		names := make([]sample.Name, len(sites))
		if name != nil && len(sites) > 0 {
			names = p.improveNames(name, p.Images[image], sites)
		}
		symbols := false
		for i := range names {
			symbols = symbols || len(names[i].Lines) > 0
		}
		for i, site := range sites {
			p.setName(site, names[i], symbols)
		}
	}
	p.resolveShared()
}

// improveNames returns the best names of some sites in an image. A coarse profile's
// site stands for its whole function, of which one address cannot tell what was inlined.
func (p *Profile) improveNames(name nameFunc, img sample.Image, sites []*Site) []sample.Name {
	names := make([]sample.Name, len(sites))
	var asked []int
	var offsets []uint64
	var stored []sample.Name
	for i, site := range sites {
		names[i] = site.Name
		if !p.Coarse || site.Quality() < sample.HasSymbol {
			asked, offsets, stored = append(asked, i), append(offsets, site.Frame.Offset), append(stored, site.Name)
		}
	}
	if len(asked) == 0 {
		return names
	}
	for j, found := range name(img, offsets, stored) {
		if p.Coarse && len(stored[j].Lines) > 0 && len(found.Lines) > 1 {
			found.Lines = found.Lines[len(found.Lines)-1:]
		}
		names[asked[j]] = found
	}
	return names
}

// Named names the frames of a batch, and takes an interpreter's dispatch frames
// out of its stacks.
func (rd *Reader) Named(b *sample.Batch) *Profile {
	defer rd.FoldWarnings()()
	p := newProfile(b, 0)
	p.nameSites(rd.Name)
	p.hideDispatch()
	for id := range b.Stacks {
		b.Stacks[id].Parent = p.Stacks[id].Parent
	}
	return p
}
