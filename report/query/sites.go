package query

import (
	"encoding/binary"
	"slices"

	"oprof/internal/sample"
)

// siteTable gives a site to each frame of some batches, and keeps the best name
// that was stored for it. In a coarse profile, the frames of one function share a
// site, in whichever build.
type siteTable struct {
	out        *sample.Builder // has the sites' images
	sites      []Site
	byFrame    frameIndex        // by frame in out
	byFunction map[string]SiteID // by appendFunction
	paths      map[imagePath]int
	// keys holds what byFunction knows each site by. The frames of one part mostly come
	// in the order of the part before, so the site after the last is tried first.
	keys []string
	last SiteID
	// spare holds the stored names of frames that have no site of their own, by spareOf less one.
	spare   []sample.Name
	spareOf frameIndex

	// These are of the current batch.
	images []sample.ImageID // in out
	pathOf []int

	key []byte // scratch space
}

type imagePath struct {
	kind sample.Kind
	path string
}

func newSiteTable(out *sample.Builder) siteTable {
	return siteTable{out: out, sites: firstSites(), byFunction: map[string]SiteID{}, paths: map[imagePath]int{}}
}

// addBatch replaces each element of used that is not 0 by the site of that numbered frame.
func (t *siteTable) addBatch(b *sample.Batch, used []SiteID) {
	t.images, t.pathOf = t.images[:0], t.pathOf[:0]
	for _, img := range b.Images {
		path := imagePath{img.Kind, img.Path}
		if _, ok := t.paths[path]; !ok {
			t.paths[path] = len(t.paths)
		}
		t.images, t.pathOf = append(t.images, t.out.Image(img)), append(t.pathOf, t.paths[path])
	}
	frames := b.Numbered
	if len(t.sites) == 1 { // the first batch brings most
		t.sites = slices.Grow(t.sites, len(used))
	}
	if !b.Coarse && t.out.Coarse {
		t.spare = slices.Grow(t.spare, len(used)-min(len(t.spare), len(used)))
	}
	for i := 1; i < len(used); i++ {
		if !b.Coarse && (used[i] == 0 || t.out.Coarse) {
			t.keepSpare(frames.Frames[i], &frames.Names[i])
		}
		if used[i] != 0 {
			used[i] = t.add(frames.Frames[i], &frames.Names[i])
		}
	}
}

// numberedStacks returns a batch's stacks in that form.
func numberedStacks(b *sample.Batch) *sample.NumberedStacks {
	if b.Numbered != nil {
		return b.Numbered
	}
	n := &sample.NumberedStacks{
		Frames: make([]sample.Frame, 1), Names: make([]sample.Name, 1), Nodes: make([]sample.NumberedNode, max(len(b.Stacks), 1)),
	}
	var index frameIndex
	for id := 1; id < len(b.Stacks); id++ {
		node := &b.Stacks[id]
		number := index.slot(node.Frame)
		if *number == 0 {
			*number = SiteID(len(n.Frames))
			n.Frames, n.Names = append(n.Frames, node.Frame), append(n.Names, b.Names[node.Frame])
		}
		n.Nodes[id] = sample.NumberedNode{Frame: uint32(*number), Parent: node.Parent}
	}
	return n
}

func (t *siteTable) add(f sample.Frame, name *sample.Name) SiteID {
	frame := sample.Frame{Kind: f.Kind, Offset: f.Offset}
	if f.Kind != sample.Marker {
		frame.Image = t.images[f.Image]
		if t.out.Coarse && len(name.Lines) > 0 {
			return t.addFunction(frame, name, t.pathOf[f.Image])
		}
	}
	id := t.byFrame.slot(frame)
	switch {
	case *id == 0:
		*id = SiteID(len(t.sites))
		t.sites = append(t.sites, Site{Frame: frame, Name: *name})
		t.sites[*id].Lines = slices.Clone(name.Lines) // lets go of the batch's others
	case (len(name.Lines) > 0 || name.Address != 0) && name.Better(&t.sites[*id].Name): // spares a cache miss
		t.sites[*id].Name = *name
	}
	return *id
}

func (t *siteTable) addFunction(frame sample.Frame, name *sample.Name, path int) SiteID {
	// A name that holds an address means something else in another build.
	where, quality := uint64(path)<<1, name.Quality()
	if quality < sample.HasSymbol || name.Shared() || name.Callee != nil && name.Callee.Entry != 0 {
		where = uint64(frame.Image)<<1 | 1
	}
	t.key = name.AppendFunctions(append(binary.AppendUvarint(t.key[:0], where), byte(frame.Kind)))
	id := t.last + 1
	if int(id) >= len(t.keys) || t.keys[id] != string(t.key) {
		id = t.byFunction[string(t.key)]
	}
	isNew := id == 0
	if isNew {
		id = SiteID(len(t.sites))
		t.sites = append(t.sites, Site{})
		t.keys = append(t.keys, make([]string, len(t.sites)-len(t.keys))...)
		t.keys[id] = string(t.key)
		t.byFunction[t.keys[id]] = id
	}
	if site := &t.sites[id]; isNew || quality == sample.HasSource && site.Lines[0].File == "" {
		site.Frame, site.Name = frame, *name
		site.Address, site.Lines = name.Entry, slices.Clone(name.Lines)
		for i := range site.Lines {
			site.Lines[i].Line = 0
		}
	}
	t.last = id
	return id
}

func (t *siteTable) keepSpare(f sample.Frame, name *sample.Name) {
	if len(name.Lines) == 0 || f.Kind == sample.Marker || f.Kind.IsSource() {
		return
	}
	f.Image = t.images[f.Image]
	if at := t.spareOf.slot(f); *at == 0 {
		t.spare = append(t.spare, *name)
		*at = SiteID(len(t.spare))
		t.spare[*at-1].Lines = slices.Clone(name.Lines) // lets go of the batch's others
	}
}

// finish returns the sites. A frame that came without a name gets the one that
// another batch stored for it, since its image may be gone by now.
func (t *siteTable) finish() []Site {
	for i := range t.sites {
		site := &t.sites[i]
		if len(t.spare) == 0 || len(site.Lines) > 0 || site.Frame.Kind == sample.Marker {
			continue
		}
		if at := t.spareOf.find(site.Frame).site; at != 0 {
			site.Name = t.spare[at-1]
		}
	}
	return t.sites
}

// frameIndex maps frames to sites. It is open-addressed and at most half full, as it
// is consulted for every stack, and a map takes four times as long.
type frameIndex struct {
	entries []frameEntry
	used    int
}

type frameEntry struct {
	offset uint64
	image  sample.ImageID
	site   SiteID // 0 in a free entry
	kind   sample.Kind
}

// slot returns where a frame's site is kept. If that is 0, the caller must set it.
func (x *frameIndex) slot(f sample.Frame) *SiteID {
	if old := x.entries; 2*x.used >= len(old) {
		x.entries = make([]frameEntry, max(2*len(old), 256))
		for _, e := range old {
			if e.site != 0 {
				*x.find(sample.Frame{Offset: e.offset, Image: e.image, Kind: e.kind}) = e
			}
		}
	}
	e := x.find(f)
	if e.site == 0 {
		*e = frameEntry{offset: f.Offset, image: f.Image, kind: f.Kind}
		x.used++
	}
	return &e.site
}

func (x *frameIndex) find(f sample.Frame) *frameEntry {
	mask := uint64(len(x.entries) - 1)
	for i := sample.Hash(f.Offset, uint64(f.Image)); ; i++ {
		if e := &x.entries[i&mask]; e.site == 0 || e.offset == f.Offset && e.image == f.Image && e.kind == f.Kind {
			return e
		}
	}
}
