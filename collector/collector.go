// Package collector samples a machine or a process through perf events and
// counts the samples by thread and stack.
//
// One goroutine drains the rings and owns all state. It never opens a file:
// whatever may block runs on workers, and a sample that needs their answer is
// held until it comes.
package collector

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"oprof/collector/internal/clock"
	"oprof/collector/internal/process"
	"oprof/collector/perf"
	"oprof/events"
	"oprof/internal/sample"
)

// Unwind is a way to obtain user stacks.
type Unwind string

// The ways to unwind.
const (
	UnwindAuto Unwind = "auto" // the best that works here
	UnwindBPF  Unwind = "bpf"  // in the kernel, with copies where it cannot
	UnwindCopy Unwind = "copy" // in the collector, from a copy of the stack
	UnwindFP   Unwind = "fp"   // the kernel's frame-pointer chain
	unwindNone Unwind = "none"
)

// Config says what to sample.
type Config struct {
	Events  []events.Event // sampled; at least one
	Counted []events.Event // only counted
	// One of Frequency and Period is the rate of events that have no period.
	Frequency, Period uint64

	Depth       int // the most frames in a stack; 0 for the sampled address alone
	Unwind      Unwind
	TableBudget int // bytes of unwind tables; 0 for 32 MiB

	CPUs   []int    // nil for all
	Cgroup string   // keep only samples in or below this cgroup
	Images []string // keep only samples of these programs or in these files
	// PID limits sampling to a process, its threads and the processes that
	// they start. With AtExec, sampling begins when it execs.
	PID    int
	AtExec bool

	Cache ImageCache
	Log   *slog.Logger
}

// ImageCache keeps the bytes from which frames are named later. Its methods
// are called from several goroutines.
type ImageCache interface {
	// Has reports whether key is kept, and marks it as recently used.
	Has(key string) bool
	// KeepFile takes over f and copies it in the background.
	KeepFile(key string, f *os.File)
	// Keep writes or replaces a key's content.
	Keep(key string, r io.Reader) error
	// Append adds to a key's content.
	Append(key string, data []byte) error
}

// Status is what a collector chose, and what has gone wrong.
type Status struct {
	Unwinder, UnwinderReason string
	Events                   []sample.Event
	Warnings                 []string
}

// Collector is a running collection. Its methods may be called concurrently,
// but none after Stop.
type Collector struct {
	pipeline *pipeline
	sampler  *sampler
	waiter   *perf.Waiter
	warnings *warnings
	status   Status
	flushes  chan flush
}

type flush struct {
	last  bool
	batch chan *sample.Batch
}

// Start returns once sampling is on.
func Start(cfg Config) (_ *Collector, err error) {
	if len(cfg.Events) == 0 {
		return nil, errors.New("no event to sample")
	}
	if err := process.CheckProc(); err != nil {
		return nil, err
	}
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	c := &Collector{warnings: &warnings{log: cfg.Log}, flushes: make(chan flush, 1)}
	if c.waiter, err = perf.NewWaiter(); err != nil {
		return nil, fmt.Errorf("preparing to wait for samples: %w", err)
	}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	if c.sampler, err = newSampler(cfg, c.waiter, c.warnings); err != nil {
		return nil, err
	}
	c.status = c.sampler.status()
	if c.pipeline, err = newPipeline(cfg, c.status.Events, c.warnings, c.waiter.Wake); err != nil {
		return nil, err
	}
	c.pipeline.unwindWith(c.sampler.unwinder, c.sampler.kernelUnwinder)
	c.pipeline.cgroups.inSamples = c.sampler.features.cgroups

	// Records of changes are flowing already, so none falls between the
	// snapshots and the first sample.
	if err := c.pipeline.readRunning(cfg.PID); err != nil {
		return nil, err
	}
	if err := c.sampler.enable(); err != nil {
		return nil, err
	}
	go c.run()
	return c, nil
}

func (c *Collector) close() {
	if c.sampler != nil {
		c.sampler.close()
	}
	if c.pipeline != nil {
		c.pipeline.close()
	}
	_ = c.waiter.Close()
}

// Flush returns every sample taken before the call and since the last Flush.
func (c *Collector) Flush() *sample.Batch { return c.request(false) }

// Stop ends sampling, frees everything and returns the remaining samples.
func (c *Collector) Stop() *sample.Batch { return c.request(true) }

func (c *Collector) request(last bool) *sample.Batch {
	f := flush{last, make(chan *sample.Batch, 1)}
	c.flushes <- f
	c.waiter.Wake()
	return <-f.batch
}

// Full signals that the batch has grown large and should be flushed early.
func (c *Collector) Full() <-chan struct{} { return c.pipeline.tally.full }

// Status returns what the collector chose and its warnings so far.
func (c *Collector) Status() Status {
	s := c.status
	s.Warnings = c.warnings.list()
	return s
}

// Wake-ups are the collector's main cost, so it sleeps as long as it can. New
// code must be read soon, before its process and perhaps its file are gone.
// A routine check's answer waits for the next wake-up.
const (
	pauseHolding  = 25 * time.Millisecond  // samples wait for workers
	pauseBusy     = 100 * time.Millisecond // new code has just been mapped
	pauseWatched  = 200 * time.Millisecond // code may be reached with no bell ringing
	pauseCounting = time.Second            // counted events are read for each slice
	pauseQuiet    = 2 * time.Second
)

func (c *Collector) run() {
	pause := pauseBusy
	for {
		c.sampler.listen(pause > pauseWatched)
		if len(c.pipeline.held) > 0 {
			c.waiter.Wait(pauseHolding, c.due)
		} else {
			c.waiter.Wait(pause, c.due)
		}
		select {
		case f := <-c.flushes:
			batch := c.flush(f.last)
			if f.last {
				c.close()
				f.batch <- batch
				return
			}
			f.batch <- batch
		default:
			c.drain()
		}
		switch newCode, watchful := c.pipeline.takeActivity(); {
		case newCode || c.sampler.rung():
			pause = pauseBusy
		case watchful || !c.sampler.hasBells():
			pause = pauseWatched
		case len(c.sampler.cfg.Counted) > 0:
			pause = pauseCounting
		default:
			pause = pauseQuiet
		}
	}
}

func (c *Collector) due() bool {
	return len(c.flushes) > 0 || c.pipeline.workers.awaitedAnswers() || c.sampler.due()
}

func (c *Collector) drain() {
	c.pipeline.drain(c.sampler.feeds, clock.Now)
	c.sampler.tend(c.pipeline)
}

func (c *Collector) flush(last bool) *sample.Batch {
	if last {
		c.sampler.disable()
	}
	p := c.pipeline
	c.sampler.readCounters()
	c.drain()
	c.sampler.account(p)

	// Go on draining while workers answer, so that the rings do not overflow.
	asked := p.now
	p.flushing = true
	defer func() { p.flushing = false }()
	for last && p.kernel.check.asked != 0 || // slow on some machines, but it never hangs
		p.now < asked+holdLimit && (p.jits.behind(p, asked) || p.holdsUpTo(asked) || last && p.workers.busy()) {
		c.waiter.Wait(pauseHolding, func() bool { return p.workers.awaitedAnswers() || c.sampler.due() })
		c.drain()
	}
	if last {
		asked = p.now
	}
	p.release(asked)
	return p.cut()
}

// warnings is a bounded list of distinct warnings.
type warnings struct {
	log      *slog.Logger
	mu       sync.Mutex
	messages []string
}

func (w *warnings) add(format string, args ...any) {
	const maxWarnings = 16
	message := fmt.Sprintf(format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Contains(w.messages, message) {
		return
	}
	if len(w.messages) == maxWarnings {
		w.messages = slices.Delete(w.messages, 0, 1)
	}
	w.messages = append(w.messages, message)
	go w.log.Warn(message) // the log may be a file on a disk that hangs
}

func (w *warnings) list() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.messages)
}
