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

	// These are of the current batch.
	batch   *sample.Batch
	images  []sample.ImageID // in out
	pathOf  []int
	inBatch frameIndex
	key     []byte
}

type imagePath struct {
	kind sample.Kind
	path string
}

func newSiteTable(out *sample.Builder) siteTable {
	return siteTable{out: out, sites: firstSites(), byFunction: map[string]SiteID{}, paths: map[imagePath]int{}}
}

// begin makes of take the frames of a batch.
func (t *siteTable) begin(b *sample.Batch) {
	t.batch, t.images, t.pathOf = b, t.images[:0], t.pathOf[:0]
	t.inBatch.reset()
	for _, img := range b.Images {
		path := imagePath{img.Kind, img.Path}
		if _, ok := t.paths[path]; !ok {
			t.paths[path] = len(t.paths)
		}
		t.images, t.pathOf = append(t.images, t.out.Image(img)), append(t.pathOf, t.paths[path])
	}
}

func (t *siteTable) of(f sample.Frame) SiteID {
	id := t.inBatch.slot(f)
	if *id == 0 {
		*id = t.add(f)
	}
	return *id
}

func (t *siteTable) add(f sample.Frame) SiteID {
	site := Site{Frame: sample.Frame{Kind: f.Kind, Offset: f.Offset}}
	if f.Kind != sample.Marker {
		site.Frame.Image, site.Name = t.images[f.Image], t.batch.Names[f]
	}
	if t.out.Coarse && len(site.Lines) > 0 {
		return t.addFunction(site, t.pathOf[f.Image])
	}
	id := t.byFrame.slot(site.Frame)
	switch {
	case *id == 0:
		*id = SiteID(len(t.sites))
		site.Lines = slices.Clone(site.Lines) // lets go of the batch's others
		t.sites = append(t.sites, site)
	case site.Better(&t.sites[*id].Name):
		t.sites[*id] = site
	}
	return *id
}

func (t *siteTable) addFunction(site Site, path int) SiteID {
	// A name that holds an address means something else in another build.
	where := uint64(path) << 1
	if site.Quality() < sample.HasSymbol || site.Shared() || site.Callee != nil && site.Callee.Entry != 0 {
		where = uint64(site.Frame.Image)<<1 | 1
	}
	t.key = site.AppendFunctions(append(binary.AppendUvarint(t.key[:0], where), byte(site.Frame.Kind)))
	id, ok := t.byFunction[string(t.key)]
	if !ok {
		id = SiteID(len(t.sites))
		t.byFunction[string(t.key)] = id
		t.sites = append(t.sites, Site{})
	}
	if !ok || site.Better(&t.sites[id].Name) {
		site.Address, site.Lines = site.Entry, slices.Clone(site.Lines)
		for i := range site.Lines {
			site.Lines[i].Line = 0
		}
		t.sites[id] = site
	}
	return id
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

func (x *frameIndex) reset() {
	clear(x.entries)
	x.used = 0
}
