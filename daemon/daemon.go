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
	"path/filepath"
	"sync/atomic"
	"time"

	"oprof/collector"
	"oprof/daemon/control"
	"oprof/internal/sample"
	"oprof/internal/version"
	"oprof/store"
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
// with everything written and sealed.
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
	file := &logFile{path: filepath.Join(opts.Dir, logName)}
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
		file.detach()
	}
	d.serve(ctx)
	return d.finish()
}

// daemon is a collector and a store at work. One goroutine runs its methods;
// only [daemon.handle] is called from others. The collector drains its rings on
// a goroutine of its own, so a slow disk delays only flushes.
type daemon struct {
	dir      string
	launcher control.Launcher
	started  time.Time
	log      *slog.Logger
	settings Settings
	config   config

	writer     *store.Writer
	images     *store.ImageCache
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

	report   atomic.Pointer[control.Report]
	requests chan request
	// finished is closed once finishErr is set and the report is final.
	finished  chan struct{}
	finishErr error
}

// open takes the session directory. Nothing is sampled or answered yet.
func open(dir string, settings Settings, cfg config, launcher control.Launcher, log *slog.Logger) (*daemon, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	writer, err := openWriter(dir, cfg, log)
	if err != nil {
		return nil, err
	}
	server, err := control.Listen(dir, cfg.group)
	if err != nil {
		return nil, errors.Join(explainDir(dir, err), writer.Close())
	}
	now := time.Now()
	return &daemon{
		dir: dir, launcher: launcher, started: now, flushed: now, log: log, settings: settings, config: cfg,
		writer: writer, images: writer.Images(cfg.imageCacheSize), server: server,
		maintainer: newMaintainer(dir, log),
		footprint:  footprint{lasting: launcher != control.ByRecord},
		systemd:    systemd{enabled: launcher == control.BySystemd, log: log},
		requests:   make(chan request), finished: make(chan struct{}),
	}, nil
}

func openWriter(dir string, cfg config, log *slog.Logger) (*store.Writer, error) {
	writer, err := store.OpenWriter(dir, store.Options{Group: cfg.group, MaxSize: cfg.maxSize, MaxAge: cfg.maxAge, Log: log})
	if errors.Is(err, store.ErrLocked) {
		return nil, fmt.Errorf("%w %s: see 'oprof status', or choose another with --session-dir", ErrBusy, dir)
	}
	return writer, explainDir(dir, err)
}

// abandon undoes open, and resume, when the start has failed.
func (d *daemon) abandon() {
	if d.collector != nil {
		d.collector.Stop()
	}
	d.server.Close()
	_ = d.writer.Close() // nothing was written, and the caller has an error to tell
}

func (d *daemon) resume(p plan) error {
	p.Cache, p.Log = d.images, d.log
	c, err := collector.Start(p.Config)
	if err != nil {
		return err
	}
	d.collector, d.plan, d.sampling = c, p, c.Status()
	d.footprint.fit(d.sampling.Events)
	d.log.Info("sampling", "event", d.sampling.Events[0].Name, "unwinder", d.sampling.Unwinder, "settings", d.settings.effective().String())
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
func (d *daemon) flush() error {
	if d.collector == nil {
		return d.write(nil)
	}
	batch := d.collector.Flush()
	d.sampling = d.collector.Status()
	return d.write(batch)
}

// write stores the backlog and the batch, which may be nil.
func (d *daemon) write(batch *sample.Batch) error {
	if batch != nil {
		for _, slice := range batch.Slices {
			for _, ledger := range slice.Ledgers {
				d.throttled += ledger.Throttled
				d.lostRecords += ledger.LostRecords
			}
		}
	}
	d.storeErr, d.flushed = d.writer.Append(batch), time.Now()
	return d.storeErr
}

// serve flushes, maintains and answers until a shutdown or the end of ctx.
func (d *daemon) serve(ctx context.Context) {
	d.publish()
	d.server.Serve(d.handle)
	d.systemd.ready()
	if d.launcher != control.ByRecord {
		d.maintainer.request(d.config) // for what a crash left unsealed
	}
	heartbeat := d.systemd.heartbeat()
	flush, upkeep := time.NewTimer(d.config.flushInterval), time.Tick(d.config.upkeepInterval())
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
			flush.Reset(d.config.flushInterval)
			_ = d.flush()
			d.footprint.trim()
		case <-full:
			_ = d.flush()
		case <-upkeep:
			d.maintainer.request(d.config)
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
			d.maintainer.request(d.config)
		}
		d.publish()
	}
}

// finish writes and seals everything and gives up the directory.
func (d *daemon) finish() error {
	defer d.systemd.stopping()()
	err := d.pause()
	d.publish()
	if closeErr := d.writer.Close(); err == nil {
		err = closeErr
	} else {
		totals := d.writer.Totals()
		err = fmt.Errorf("%w; %d of %d samples are lost", err, totals.Taken-totals.Stored-totals.Filtered, totals.Taken)
	}
	d.maintainer.finish(d.config)

	report := *d.publish()
	report.State = control.Stopped
	d.report.Store(&report)
	d.finishErr = err
	close(d.finished)
	d.server.Close()
	d.log.Info("stopped", "taken", report.Samples.Taken, "stored", report.Samples.Stored, "lost", report.Samples.Lost)
	return err
}

func (d *daemon) state() control.State {
	if d.collector == nil {
		return control.Paused
	}
	return control.Running
}

// publish updates the status. It is kept ready so that it can be had while the
// disk hangs.
func (d *daemon) publish() *control.Report {
	totals := d.writer.Totals()
	r := &control.Report{
		State: d.state(), PID: os.Getpid(), SessionDir: d.dir, Version: version.Number, Launcher: d.launcher,
		Started: d.started, Flushed: d.flushed, Settings: d.settings.effective(),
		Unwinder: d.sampling.Unwinder, UnwinderReason: d.sampling.UnwinderReason,
		Events:    []control.Event{},
		Samples:   control.Samples{Taken: totals.Taken, Stored: totals.Stored, Filtered: totals.Filtered, Backlog: totals.Backlog},
		Losses:    map[string]uint64{},
		Throttled: d.throttled, LostRecords: d.lostRecords,
	}
	for _, e := range d.sampling.Events {
		r.Events = append(r.Events, control.Event{
			Name: e.Name, Period: e.Period, Frequency: e.Frequency, Counted: e.Counted, Precise: e.Precise, Unwinder: e.Unwinder,
		})
	}
	for cause, n := range totals.Lost {
		r.Losses[sample.Loss(cause).String()] = n
		r.Samples.Lost += n
	}
	if d.storeErr != nil {
		r.StoreError = d.storeErr.Error()
	}
	r.Warnings = append(append(r.Warnings, d.plan.warnings...), d.sampling.Warnings...)
	if d.throttled > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("the kernel throttled sampling %d times: lower the rate, or raise kernel.perf_event_max_sample_rate", d.throttled))
	}
	if err := d.maintainer.failure(); err != nil {
		r.Warnings = append(r.Warnings, "sealing and retention failed, and are tried again later; the samples are safe: "+err.Error())
	}
	d.report.Store(r)
	return r
}
