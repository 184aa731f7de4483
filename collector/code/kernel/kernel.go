// Package kernel is the kind of code that runs in the kernel. Its frames are
// addresses in the sampled boot, and are named later from a copy of kallsyms.
// That is read at the first kernel sample, and again when the modules have changed.
package kernel

import (
	"errors"
	"io"
	"strings"
	"time"

	"oprof/collector/code"
	"oprof/collector/machine"
	"oprof/collector/perf"
	"oprof/internal/kallsyms"
	"oprof/internal/sample"
)

// No record tells of modules that come and go, so the list of them is checked.
const (
	checkEvery           = uint64(time.Minute)
	checkModuleEvery     = uint64(2 * time.Second)        // while a module is sampled
	checkUnknownEvery    = uint64(250 * time.Millisecond) // while an address lies in none
	offerSymbolsEvery    = uint64(10 * time.Minute)       // to an image cache that has let them go
	maxKsymbolsDuringRun = 1 << 12
)

// Kind implements [code.Kind] and [code.Inspector].
type Kind struct {
	code.Base
	env     *code.Env
	layout  *layout // nil while the symbols are unread or hidden
	version uint64

	identify machine.Request
	// core is the kernel's image, for samples that cannot wait for the first layout.
	core sample.Image

	check   machine.Request
	offered uint64
	// ksymbols holds the PERF_RECORD_KSYMBOLs that came while a check ran.
	ksymbols []perf.Ksymbol
}

// New returns the kind.
func New(env *code.Env) code.Kind { return &Kind{env: env} }

// Version implements [code.Kind].
func (k *Kind) Version() uint64 { return k.version }

// Inspect implements [code.Inspector].
func (k *Kind) Inspect(s *code.Sample, chain []uint64) (code.Context, bool) {
	if checked := k.check.AsOf(); checked == 0 || checked+checkEvery < s.Time {
		k.startCheck()
	}
	switch {
	case k.check.AsOf() == 0 && k.env.Awaits(s, &k.check):
		return code.Unknown, false
	case k.layout == nil:
		return code.Unknown, true
	case s.Thread.Process.PID != 0 && k.layout.shows(code.InTransit, chain):
		return code.InTransit, true
	case s.Thread.Process.PID != 0:
		return code.InThread, true
	}
	// In a PID namespace, other threads have the PID 0 as well.
	if k.env.Machine.Facts().PIDNamespace && !k.layout.shows(code.Idle, chain) {
		return code.InThread, true
	}
	if k.layout.shows(code.Interrupt, chain) {
		return code.Interrupt, true
	}
	return code.Idle, true
}

var unnamed = sample.Image{Kind: sample.Kernel, Path: sample.KernelPath}

// Resolve implements [code.Kind].
func (k *Kind) Resolve(s *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	switch {
	case !f.Kernel:
		return code.Declined
	case k.layout == nil && k.check.AsOf() == 0 && k.core.Key != "":
		out.Add(k.core, f.Address)
		return code.Resolved
	case k.layout == nil:
		// Addresses that the kernel hides are not stored either: one frame stands for all.
		if !out.EndsIn(unnamed) {
			out.Add(unnamed, 0)
		}
		return code.Resolved
	}

	r := k.layout.find(f.Address)
	if r != &k.layout.text {
		age := s.Time - min(s.Time, k.check.AsOf())
		if age > checkModuleEvery || r == nil && age > checkUnknownEvery {
			k.startCheck()
		}
		if age > 0 && k.env.Awaits(s, &k.check) {
			return code.Wait
		}
	}
	if r == nil {
		out.Add(unnamed, f.Address)
		return code.Resolved
	}
	if symbols, key, cache := r.symbols, r.image.Key, k.env.Cache; symbols != "" {
		r.symbols = ""
		k.env.Queue.Do(machine.Lane{}, func() {
			_ = cache.Keep(key, strings.NewReader(symbols)) // reports say which images the cache lacks
		})
	}
	out.Add(r.image, f.Address)
	return code.Resolved
}

// Apply implements [code.Kind].
func (k *Kind) Apply(record any) {
	r, ok := record.(perf.Ksymbol)
	if !ok {
		return
	}
	if k.check.InFlight() && len(k.ksymbols) < maxKsymbolsDuringRun {
		k.ksymbols = append(k.ksymbols, r)
	}
	if k.layout != nil {
		if r.Removed {
			r.Name = ""
		}
		k.layout.generate(r.Start, r.Size, r.Name)
		k.version++
	}
}

func (k *Kind) startCheck() {
	if k.check.InFlight() {
		return
	}
	m := k.env.Machine
	c := check{machine: m, cache: k.env.Cache, mayOffer: k.offered+offerSymbolsEvery < k.env.Queue.Now()}
	if k.layout != nil {
		c.known = k.layout.text.image.Key
	}
	// Reading kallsyms takes many seconds on an emulated or overloaded machine.
	if k.check.AsOf() == 0 && !m.Facts().KernelHidden {
		machine.Ask(k.env.Queue, &k.identify, machine.Lane{}, m.Kernel, func(core sample.Image) { k.core = core })
	}
	machine.Ask(k.env.Queue, &k.check, machine.Lane{}, c.run, k.applyCheck)
}

type check struct {
	machine  machine.Machine
	cache    machine.ImageCache
	known    string // the key of the layout in use
	mayOffer bool
}

// checked has neither a layout nor an error if nothing has changed.
type checked struct {
	layout *layout
	err    error
}

func (c check) run() checked {
	core := c.machine.Kernel()
	cached := c.cache.Has(core.Key)
	if core.Key == c.known && (cached || !c.mayOffer) {
		return checked{}
	}
	symbols, err := c.machine.Kallsyms()
	if err != nil {
		return checked{err: err}
	}
	defer symbols.Close()
	boot := c.machine.Facts().BootID
	if cached {
		l, err := parseLayout(symbols, boot, core)
		return checked{l, err}
	}

	// The text streams to the image cache while it is parsed.
	r, w := io.Pipe()
	kept := make(chan struct{})
	go func() {
		defer close(kept)
		_ = c.cache.Keep(core.Key, r) // reports say which images the cache lacks
		_, _ = io.Copy(io.Discard, r)
	}()
	l, err := parseLayout(io.TeeReader(symbols, w), boot, core)
	w.CloseWithError(err)
	<-kept
	return checked{l, err}
}

func (k *Kind) applyCheck(result checked) {
	ksymbols := k.ksymbols
	k.ksymbols = nil
	switch {
	case machine.Transient(result.err):
		if k.layout == nil {
			k.check = machine.Request{} // the next sample asks again
		}
		return
	case errors.Is(result.err, kallsyms.ErrHidden):
		k.env.Warnings.Add("kernel functions have no names: the kernel hides its symbols; " +
			"run as root (or with CAP_SYSLOG) and set kernel.kptr_restrict to 0 or 1")
	case result.err != nil:
		k.env.Warnings.Add("kernel functions have no names: %v", result.err)
	case result.layout == nil:
		return
	}
	k.layout, k.offered = result.layout, k.env.Queue.Now()
	k.version++
	for _, r := range ksymbols {
		k.Apply(r)
	}
}
