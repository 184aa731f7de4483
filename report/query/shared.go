package query

import (
	"slices"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// resolveShared gives each stack in a shared function a site that is named
// after the function which its caller calls, where that is known.
func (p *Profile) resolveShared() {
	type variant struct {
		site     SiteID
		function string
	}
	type call struct{ caller, site SiteID }
	variants := map[variant]SiteID{}
	resolved := map[call]SiteID{}
	resolve := func(c call) SiteID {
		caller, site := &p.Sites[c.caller], p.Sites[c.site]
		sameImage := p.Images[caller.Frame.Image].Key == p.Images[site.Frame.Image].Key
		name, ok := site.CalledBy(&caller.Name, sameImage)
		if !ok {
			return c.site
		}
		outer := &name.Lines[len(name.Lines)-1]
		outer.Function, outer.SystemName = printable.Text(outer.Function), printable.Text(outer.SystemName)
		key := variant{c.site, outer.Function}
		if variants[key] == 0 {
			variants[key] = SiteID(len(p.Sites))
			site.Name = name
			p.Sites = append(p.Sites, site)
		}
		return variants[key]
	}

	shared := p.sharedSites()
	if shared == nil {
		return
	}
	// A stack's parent comes before it, and so is resolved first.
	for id := 1; id < len(p.Stacks); id++ {
		if !shared[p.Stacks[id].Site] {
			continue
		}
		c := call{p.Stacks[p.Stacks[id].Parent].Site, p.Stacks[id].Site}
		if p.Sites[c.caller].Callee == nil {
			continue
		}
		if resolved[c] == 0 {
			resolved[c] = resolve(c)
		}
		p.Stacks[id].Site = resolved[c]
	}
	for id, isShared := range shared {
		if isShared {
			markInlined(&p.Sites[id])
		}
	}
}

// markInlined marks what was inlined into a shared function too: each of the
// functions with that code may have got it from another.
func markInlined(site *Site) {
	site.Lines = slices.Clone(site.Lines) // they may be a stored name's
	for i := range len(site.Lines) - 1 {
		line := &site.Lines[i]
		line.Function += sample.SharedMark
		if line.SystemName != "" {
			line.SystemName += sample.SharedMark
		}
	}
}

// sharedSites returns which sites are in shared functions, or nil if none is.
func (p *Profile) sharedSites() []bool {
	var shared []bool
	for id := range p.Sites {
		if site := &p.Sites[id]; site.Frame.Kind == sample.Native && site.Shared() {
			if shared == nil {
				shared = make([]bool, len(p.Sites))
			}
			shared[id] = true
		}
	}
	return shared
}

// needsCallers reports whether enough of the samples are in shared functions
// that a report of leaves alone should read their callers too.
func (p *Profile) needsCallers() bool {
	shared := p.sharedSites()
	if shared == nil {
		return false
	}
	var samples, total uint64
	for c := range p.Counts {
		total += c.Samples
		if shared[p.Leaf(c.Stack)] {
			samples += c.Samples
		}
	}
	return float64(samples) > (1-goodShare)*float64(total)
}
