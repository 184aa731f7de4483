package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"oprof/daemon/control"
	"oprof/internal/launch"
	"oprof/store"
)

// Recording describes a single profile, taken without a daemon. It covers the
// whole machine if All is set, else PID if that is set, else Command. It ends
// with Command; without one, at a signal or with PID.
type Recording struct {
	Dir      string
	Settings Settings // they override the saved ones
	All      bool
	PID      int
	Command  []string
	// Duration, unless zero, ends the recording and terminates Command.
	Duration time.Duration
	// Append adds to the session "current", which otherwise becomes "previous".
	// Without it, a session that a daemon has written to is refused.
	Append bool
	// Started is called once sampling is on, and Warn for what goes wrong later.
	Started func(*control.Report)
	Warn    func(message string)
}

// Record takes a profile and seals it. It returns the final figures and the
// exit code of the command. Until sampling is on and the command runs, the
// earlier sessions are left as they were.
func Record(r Recording) (report *control.Report, exitCode int, err error) {
	settings, cfg, err := load(r.Dir, r.Settings, recordFrequency)
	if err != nil {
		return nil, 0, err
	}
	p, err := cfg.plan()
	if err != nil {
		return nil, 0, err
	}
	ctx, end := context.WithCancel(context.Background())
	defer end()
	var exited <-chan struct{}
	p.PID = r.PID
	if r.PID != 0 {
		exited, err = launch.Exited(ctx, r.PID)
		if err != nil {
			return nil, 0, err
		}
	}
	signals, stopSignals := launch.Signals()
	defer stopSignals()
	// A reader of standard error that goes away must not cost the profile.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)

	d, command, err := r.begin(settings, cfg, p)
	if err != nil {
		return nil, 0, err
	}
	code := make(chan int, 1)
	go func() {
		code <- r.await(command, exited, signals, end)
		end()
	}()
	d.serve(ctx)
	err = d.finish()
	if len(r.Command) == 0 {
		return d.report.Load(), 0, err // await may not know that the directory has gone
	}
	return d.report.Load(), <-code, err
}

// begin starts sampling and the command, if there is one.
func (r Recording) begin(settings Settings, cfg config, p plan) (d *daemon, command *launch.Command, err error) {
	if len(r.Command) > 0 {
		command, err = launch.Hold(r.Command)
		if err != nil {
			return nil, nil, err
		}
		if !r.All && r.PID == 0 {
			p.PID, p.AtExec = command.PID(), true
		}
	}
	d, err = r.startSampling(settings, cfg, p)
	if err != nil {
		if command != nil {
			command.Abandon()
		}
		return nil, nil, err
	}
	r.Started(d.publish())
	if command != nil {
		if err := command.Release(); err != nil {
			d.abandon()
			return nil, nil, err
		}
	}
	if !r.Append {
		keptAs, err := d.writer.Rotate()
		if err != nil {
			r.Warn(fmt.Sprintf("the earlier profile could not become session previous, so this one adds to it: %v", err))
		} else if keptAs != "" {
			r.Warn(fmt.Sprintf("session previous may hold a daemon's history, so it is kept as session %s; "+
				"'oprof-report delete %[1]s' removes it", keptAs))
		}
	}
	return d, command, nil
}

func (r Recording) startSampling(settings Settings, cfg config, p plan) (*daemon, error) {
	d, err := open(r.Dir, settings, cfg, control.ByRecord, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	if d.writer.HoldsHistory() {
		d.maintainer.policy = store.Policy{} // the daemon's limits may be wider
		if !r.Append {
			d.abandon()
			return nil, fmt.Errorf("in %s, %w, which a recording would displace; record elsewhere with --session-dir, "+
				"add to it with --append, or first put it aside with 'oprof save NAME'", r.Dir, store.ErrHistory)
		}
	}
	if err := d.resume(p); err != nil {
		d.abandon()
		return nil, err
	}
	return d, nil
}

// await calls end when the recording is over. It returns the command's exit
// code, or 0 if there was none or the duration cut it short.
func (r Recording) await(command *launch.Command, exited <-chan struct{}, signals <-chan os.Signal, end func()) int {
	var over <-chan time.Time
	if r.Duration > 0 {
		over = time.After(r.Duration)
	}
	if command == nil {
		select {
		case <-exited:
		case <-over:
		case <-signals:
		}
		return 0
	}
	for terminated := false; ; {
		select {
		case sig := <-signals:
			command.Forward(sig)
		case <-exited:
			exited = nil
			end()
		case <-over:
			end()
			command.Forward(unix.SIGTERM)
			terminated = true
		case <-command.Done():
			if code := command.ExitCode(); !terminated || code != 128+int(unix.SIGTERM) {
				return code
			}
			return 0
		}
	}
}
