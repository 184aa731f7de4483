package daemon

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"time"

	"oprof/collector"
	"oprof/daemon/control"
)

// request is a client's message on its way to the daemon's goroutine.
type request struct {
	control.Request
	answer chan answer
}

type answer struct {
	reply control.Reply
	err   error
}

// A status that is older than statusAge is brought up to date by a flush, if
// that takes no longer than statusTimeout.
const (
	statusAge     = time.Second
	statusTimeout = 2 * time.Second
)

// handle is the [control.Handler]. Requests take effect one at a time.
func (d *daemon) handle(req control.Request, mayControl bool) (control.Reply, error) {
	known := d.report.Load()
	r := request{req, make(chan answer, 1)}
	var timeout <-chan time.Time
	switch {
	case req.Action == control.ActionStatus:
		if !mayControl || known.State != control.Running || time.Since(known.Flushed) < statusAge {
			return control.Reply{Before: known.State, Report: *known}, nil
		}
		timeout = time.After(statusTimeout)
	case d.launcher == control.ByRecord && req.Action != control.ActionDump:
		return control.Reply{}, fmt.Errorf("oprof record (pid %d) is writing to %s: "+
			"wait for it, interrupt it, or choose another --session-dir", os.Getpid(), d.dir.Name())
	}
	for queue := d.requests; ; queue = nil {
		select {
		case queue <- r:
		case a := <-r.answer:
			if a.err == nil && promisesNames(req) {
				a.err = d.keepNames()
			}
			return a.reply, a.err
		case <-timeout:
			return control.Reply{Before: known.State, Report: *d.report.Load()}, nil
		case <-d.finished:
			if len(r.answer) > 0 {
				continue
			}
			return control.Reply{Before: known.State, Report: *d.report.Load()}, d.finishErr
		}
	}
}

func (d *daemon) carryOut(req control.Request) (reply control.Reply, err error) {
	reply.Before = d.state()
	take := (*collector.Collector).Flush
	if promisesNames(req) {
		take = (*collector.Collector).FlushWithImages
	}
	switch req.Action {
	case control.ActionStatus:
		_ = d.flush() // the status holds the error
	case control.ActionStart:
		reply.Changed, err = d.start(req.Settings)
	case control.ActionStop:
		d.log.Info("pausing")
		err = d.pause()
		if err != nil {
			err = fmt.Errorf("sampling has stopped, but not everything is on disk: %w", d.explainBacklog(err))
		}
	case control.ActionDump:
		err = d.explainBacklog(d.flushBy(take))
	case control.ActionSave:
		err = d.explainBacklog(d.flushBy(take))
		if err == nil {
			reply.Empty, err = save(d.writer, req.Name)
		}
	case control.ActionReset:
		// Through the writer, so that the totals still add up. Reset is the
		// way out of a full disk, so it goes on after an error.
		_ = d.flush()
		err = d.writer.Reset()
		if err == nil {
			d.log.Info("erased the current session")
			_ = d.write(nil)
		}
	default:
		err = fmt.Errorf("this daemon does not know the request %q; restart it after an upgrade", req.Action)
	}
	return reply, err
}

// explainBacklog adds to a failure to write what becomes of the samples.
func (d *daemon) explainBacklog(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; %d samples wait in memory, and are written as soon as that is fixed",
		err, d.writer.Totals().Backlog)
}

// start resumes sampling with given on top of the daemon's settings. If they do
// not work, it carries on as before.
func (d *daemon) start(given Settings) (changed bool, err error) {
	settings := d.settings.with(given)
	cfg, err := settings.config(daemonFrequency)
	if err != nil {
		return false, err
	}
	if !reflect.DeepEqual(cfg.group, d.config.group) || cfg.imageCacheSize != d.config.imageCacheSize ||
		cfg.maxSize != d.config.maxSize || cfg.maxAge != d.config.maxAge {
		return false, errors.New("--max-size, --max-age, --image-cache-size and --group cannot change " +
			"while the daemon runs: shut it down first")
	}
	changed = !reflect.DeepEqual(cfg, d.config)
	running := d.collector != nil
	if running && !changed {
		return false, nil
	}
	p, err := cfg.plan()
	if err != nil {
		return false, err
	}
	_ = d.pause() // a failure to write shows in the status
	before := d.settings
	d.settings = settings
	if err := d.resume(p); err != nil {
		d.settings = before
		if !running {
			return false, err
		}
		if again := d.resume(d.plan); again != nil {
			return false, fmt.Errorf("%w\nThe daemon is now paused, as its earlier settings fail too: %w", err, again)
		}
		return false, fmt.Errorf("%w\nThe daemon goes on with its earlier settings", err)
	}
	d.config = cfg
	return changed, nil
}
