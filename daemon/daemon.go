// Package daemon wires the collector to the store. It holds the life cycle of
// oprofd, its settings and its answers on the control socket, and the same
// pipeline for a single recording.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"oprof/collector"
	"oprof/collector/live"
	"oprof/daemon/control"
	"oprof/internal/sample"
	"oprof/store"
	"oprof/store/images"
	"oprof/store/sessiondir"
)

// Options describes a daemon.
type Options struct {
	Dir      string   // the session directory
	Settings Settings // they override the saved ones
	Paused   bool     // wait for "oprof start" before sampling
	// Detached says that [Start] launched this process and is reading its
	// standard error, which moves to a log file once the daemon is ready.
	Detached bool
}

// ErrBusy means that another process writes to the session directory.
var ErrBusy = errors.New("another oprofd or oprof record is using the directory")

// Run is the daemon. It returns after a shutdown request or once ctx is done,
// with everything written and sealed; or with an error once its directory has been
// removed.
func Run(ctx context.Context, opts Options) error {
	settings, cfg, err := load(opts.Dir, opts.Settings, daemonFrequency)
	if err != nil {
		return err
	}
	var p plan
	if opts.Paused {
		_, _, err = cfg.parseEvents()
	} else {
		p, err = cfg.plan()
	}
	if err != nil {
		return err
	}

	launcher, log := control.ByHand, slog.New(slog.NewTextHandler(os.Stderr, nil))
	file := &logFile{}
	if opts.Detached {
		launcher, log = control.ByStart, slog.New(slog.NewTextHandler(file, nil))
	} else if underSystemd() {
		launcher = control.BySystemd
	}
	d, err := open(opts.Dir, settings, cfg, launcher, log)
	if err != nil {
		return err
	}
	if !opts.Paused {
		if err := d.resume(p); err != nil {
			d.abandon()
			return err
		}
	}
	if opts.Detached {
		file.detach(d.dir)
	}
	d.serve(ctx)
	return d.finish()
}

// daemon is a collector and a store at work. One goroutine runs its methods;
// only [daemon.handle] is called from others. The collector drains its rings on
// a goroutine of its own, so a slow disk delays only flushes.
type daemon struct {
	dir      *sessiondir.Dir
	launcher control.Launcher
	started  time.Time
	log      *slog.Logger
	settings Settings
	config   config

	writer     *store.Writer
	images     *images.Cache
	maintainer *maintainer
	server     *control.Server
	systemd    systemd
	footprint  footprint

	collector *collector.Collector // nil while paused
	plan      plan                 // of the latest collector, as is sampling
	sampling  collector.Status

	flushed                time.Time
	storeErr               error // of the latest attempt to write
	throttled, lostRecords uint64
	// storedBefore is a segment's number. Every image that the cache counts as used
	// before that segment has its samples in closed ones.
	storedBefore uint64
	closedEarly  time.Time // when a segment was last closed for the image cache's sake

	report   atomic.Pointer[control.Report]
	requests chan request
	// seals asks for the open segment to be sealed. The answer is the number of the next.
	seals chan chan uint64
	// finished is closed once finishErr is set and the report is final.
	finished  chan struct{}
	finishErr error
}

// open takes the session directory. Nothing is sampled or answered yet.
func open(path string, settings Settings, cfg config, launcher control.Launcher, log *slog.Logger) (*daemon, error) {
	path, err := sessiondir.Abs(path)
	if err != nil {
		return nil, err
	}
	dir, err := sessiondir.Create(path)
	if err != nil {
		return nil, explainDir(path, err)
	}
	now := time.Now()
	d := &daemon{
		dir:       dir,
		launcher:  launcher,
		started:   now,
		flushed:   now,
		log:       log,
		settings:  settings,
		config:    cfg,
		footprint: footprint{lasting: launcher != control.ByRecord},
		systemd:   systemd{enabled: launcher == control.BySystemd, log: log},
		requests:  make(chan request),
		seals:     make(chan chan uint64),
		finished:  make(chan struct{}),
	}
	if err := d.openStore(); err != nil {
		d.abandon()
		return nil, explainDir(path, err)
	}
	return d, nil
}

func (d *daemon) openStore() (err error) {
	cfg := d.config
	d.writer, err = newWriter(d.dir, store.Options{
		Group:     cfg.group,
		MaxSize:   cfg.maxSize,
		MaxAge:    cfg.maxAge,
		Recording: d.launcher == control.ByRecord,
		Log:       d.log,
	})
	if err != nil {
		return err
	}
	d.storedBefore = d.writer.Segment()
	access := sessiondir.Access{Group: cfg.group}
	d.images, err = images.New(d.dir, images.Options{
		MaxSize: cfg.imageCacheSize,
		Access:  access,
		Segment: d.storedBefore,
		Log:     d.log,
	})
	if err != nil {
		return err
	}
	if !d.writer.FoundUnsealed() {
		d.images.Release(d.storedBefore)
	}
	policy := store.Policy{MaxSize: cfg.maxSize, MaxAge: cfg.maxAge}
	d.maintainer = newMaintainer(d.dir, policy, d.images.Release, d.log)
	d.server, err = control.Listen(d.dir, access)
	return err
}

func newWriter(dir *sessiondir.Dir, opts store.Options) (*store.Writer, error) {
	writer, err := store.NewWriter(dir, opts)
	if errors.Is(err, store.ErrLocked) {
		return nil, fmt.Errorf("%w %s: see 'oprof status', or choose another with --session-dir", ErrBusy, dir.Name())
	}
	return writer, err
}

// abandon undoes as much of open and resume as was done, when the start has failed.
func (d *daemon) abandon() {
	if d.collector != nil {
		d.collector.Stop()
	}
	if d.server != nil {
		d.server.Close()
	}
	if d.images != nil {
		d.images.Close()
	}
	if d.writer != nil {
		_ = d.writer.Close() // nothing was written, and the caller has an error to tell
	}
	d.dir.Close()
}

func (d *daemon) resume(p plan) error {
	p.Cache, p.Log = d.images, d.log
	if p.Waiting != nil && d.launcher == control.ByRecord {
		p.Waiting = &live.Thorough
	}
	c, err := collector.Start(p.Config)
	if err != nil {
		return err
	}
	d.collector, d.plan, d.sampling = c, p, c.Status()
	d.footprint.fit(d.sampling.Events)
	d.log.Info("sampling", "event", d.sampling.Events[0].Name, "unwinder", d.sampling.Unwinder,
		"settings", d.settings.effective().String())
	return nil
}

// pause ends sampling and writes what is left.
func (d *daemon) pause() error {
	if d.collector == nil {
		return d.flush()
	}
	d.sampling = d.collector.Status()
	batch := d.collector.Stop()
	d.collector = nil
	return d.write(batch)
}

// flush returns nil once every sample taken so far is on disk.
func (d *daemon) flush() error { return d.flushBy((*collector.Collector).Flush) }

func (d *daemon) flushBy(take func(*collector.Collector) *sample.Batch) error {
	if d.collector == nil {
		return d.write(nil)
	}
	batch := take(d.collector)
	d.sampling = d.collector.Status()
	return d.write(batch)
}

// write stores the backlog and the batch, which may be nil.
func (d *daemon) write(batch *sample.Batch) error {
	var sampled []sample.Image
	if batch != nil {
		sampled = batch.Images
		for _, slice := range batch.Slices {
			for _, ledger := range slice.Ledgers {
				if batch.Events[ledger.Event].Measure == sample.WaitTime {
					continue
				}
				d.throttled += ledger.Throttled
				d.lostRecords += ledger.LostRecords
			}
		}
	}
	hadBacklog := d.storeErr != nil
	d.storeErr = d.writer.Append(batch)
	d.flushed = time.Now()
	if hadBacklog && d.storeErr == nil {
		d.writer.CloseSegment() // the images of the backlog count for an earlier segment
	}
	d.advanceImages()
	d.images.Use(sampled)

	// Sealing lets the image cache close files and evict.
	const earlyCloseInterval = time.Minute
	pressure := d.images.Pressure(sampled)
	if pressure == images.Urgent || pressure == images.Some && time.Since(d.closedEarly) >= earlyCloseInterval {
		d.closedEarly = time.Now()
		d.writer.CloseSegment()
	}
	return d.storeErr
}

// advanceImages tells the image cache which segment samples go to, unless some
// wait for the disk.
func (d *daemon) advanceImages() {
	if d.storeErr == nil {
		d.storedBefore = d.writer.Segment()
		d.images.Advance(d.storedBefore)
	}
}

func (d *daemon) maintain() {
	d.advanceImages()
	d.maintainer.request(d.storedBefore)
}

// checkInterval is how often the daemon looks at its directory.
const checkInterval = 5 * time.Second

// serve flushes, maintains and answers until a shutdown, the end of ctx or the
// removal of the directory.
func (d *daemon) serve(ctx context.Context) {
	d.publish()
	d.server.Serve(d.handle)
	d.systemd.ready()
	if d.launcher != control.ByRecord || d.writer.FoundUnsealed() {
		d.maintain() // for what a crash left
	}
	heartbeat := d.systemd.heartbeat()
	flush := time.NewTimer(d.config.flushInterval)
	retention := time.Tick(d.config.retentionInterval())
	check := time.Tick(checkInterval)
	for {
		var full <-chan struct{}
		if d.collector != nil {
			full = d.collector.Full()
		}
		// The errors of flushes that nobody asked for show in the status.
		select {
		case <-ctx.Done():
			return
		case <-flush.C:
			if d.writer.Removed() {
				return
			}
			flush.Reset(d.config.flushInterval)
			_ = d.flush()
			d.footprint.trim()
		case <-full:
			_ = d.flush()
		case <-retention:
			d.maintain()
		case <-check:
			if d.writer.Removed() {
				return
			}
			if err := d.server.Restore(); err != nil {
				d.log.Warn("the control socket is gone", "error", err)
			}
			if d.images.Pressure(nil) == images.Urgent {
				_ = d.flush()
			}
		case next := <-d.seals:
			d.writer.CloseSegment()
			d.writer.Closed()
			d.maintain()
			next <- d.storedBefore
		case <-heartbeat:
			d.systemd.alive()
			continue
		case r := <-d.requests:
			if r.Action == control.ActionShutdown {
				return
			}
			reply, err := d.carryOut(r.Request)
			if reply.Changed {
				flush.Reset(d.config.flushInterval)
			}
			reply.Report = *d.publish()
			r.answer <- answer{reply, err}
		}
		if d.writer.Closed() {
			d.maintain()
		}
		d.publish()
	}
}
