package collector

import (
	"io"
	"strings"
	"time"

	"oprof/collector/internal/kernel"
	"oprof/collector/perf"
	"oprof/internal/sample"
)

// kernelCode attributes kernel addresses. The symbols are read at the first
// kernel sample, and again when the modules have changed.
type kernelCode struct {
	layout *kernel.Map // nil while the symbols are unread or hidden
	// early is the image for samples that cannot wait for the first reading.
	// Its key is empty if the symbols are hidden.
	early sample.Image
	check inquiry
	kept  uint64 // when the symbols were last offered to the cache
	// missed holds the news of run-time code that came while a check ran.
	missed []perf.Ksymbol
}

func newKernelCode(boot string) kernelCode {
	if kernel.Hidden() {
		return kernelCode{}
	}
	return kernelCode{early: kernel.Image(boot)}
}

// ready reports whether o need not wait for the kernel's symbols.
func (k *kernelCode) ready(p *pipeline, o *observation) bool {
	if k.check.answered == 0 || k.check.answered+reofferEvery < o.time {
		k.recheck(p)
	}
	return k.check.answered != 0 || !p.waits(o, &k.check)
}

func (k *kernelCode) recheck(p *pipeline) {
	if k.check.asked != 0 {
		return
	}
	boot, cache, known := p.tally.host.BootID, p.cache, ""
	if k.layout != nil {
		known = k.layout.Key
	}
	mayReoffer := k.kept+unusedFileLife < p.now
	p.ask(&k.check, func() func() {
		core := kernel.Image(boot)
		cached := cache.Has(core.Key)
		if core.Key == known && (cached || !mayReoffer) {
			return func() { k.missed = nil }
		}
		layout, err := readKernel(boot, core, cached, cache)
		return func() {
			if err != nil {
				p.warnings.add("kernel functions have no names: %v", err)
			}
			missed := k.missed
			k.layout, k.kept, k.missed = layout, p.now, nil
			for _, r := range missed {
				k.generated(p, r)
			}
			p.stacks.forget()
		}
	})
}

// readKernel reads the kernel's symbols, streaming them to the cache as well.
func readKernel(boot string, core sample.Image, cached bool, cache ImageCache) (*kernel.Map, error) {
	if cached {
		return kernel.Read(boot, core, io.Discard)
	}
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = cache.Keep(core.Key, r) // reports say which images the cache lacks
		_, _ = io.Copy(io.Discard, r)
	}()
	layout, err := kernel.Read(boot, core, w)
	w.CloseWithError(err)
	<-done
	return layout, err
}

func (k *kernelCode) generated(p *pipeline, r perf.Ksymbol) {
	const maxMissed = 1 << 12
	if k.check.asked != 0 && len(k.missed) < maxMissed {
		k.missed = append(k.missed, r)
	}
	if k.layout != nil {
		if r.Removed {
			r.Name = ""
		}
		k.layout.Generated(r.Start, r.Size, r.Name)
		p.stacks.forget()
	}
}

// inTransit reports whether o was taken inside exec or exit.
func (k *kernelCode) inTransit(o *observation) bool {
	if k.layout != nil {
		return k.layout.InTransit(o.kernel)
	}
	return len(o.space.Mappings) == 0 || o.unwalked && len(o.stack) == 0
}

// appendFrames appends o's kernel frames, or returns false if o must wait.
func (k *kernelCode) appendFrames(p *pipeline, o *observation) bool {
	const modulesCheckedEvery = uint64(250 * time.Millisecond)
	unnamed := sample.Image{Kind: sample.Kernel, Path: sample.KernelPath}
	early := k.layout == nil && k.check.answered == 0 && k.early.Key != ""
	if k.layout == nil && !early && len(o.kernel) > 0 {
		// Addresses that the kernel hides are not stored either.
		p.frames = append(p.frames, sample.Frame{Kind: sample.Kernel, Image: p.tally.Image(unnamed)})
		return true
	}
	var (
		last *kernel.Region
		id   sample.ImageID
	)
	for i, address := range o.kernel {
		if i > 0 {
			address--
		}
		if early {
			p.frames = append(p.frames, sample.Frame{Kind: sample.Kernel, Image: p.tally.Image(k.early), Offset: address})
			continue
		}
		region, core := k.layout.Find(address)
		if !core {
			// No record tells of modules that come and go.
			if k.check.answered+modulesCheckedEvery < o.time && (region == nil || k.check.answered+recheckEvery < o.time) {
				k.recheck(p)
			}
			if k.check.answered < o.time && p.waits(o, &k.check) {
				return false
			}
		}
		switch {
		case region == nil:
			id = p.tally.Image(unnamed)
		case region != last:
			id = p.tally.Image(region.Image)
			if symbols, key, cache := region.Symbols, region.Image.Key, p.cache; symbols != "" {
				region.Symbols = ""
				p.workers.submit(func() func() {
					_ = cache.Keep(key, strings.NewReader(symbols))
					return nil
				})
			}
		}
		last = region
		p.frames = append(p.frames, sample.Frame{Kind: sample.Kernel, Image: id, Offset: address})
	}
	return true
}
