package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"oprof/daemon/control"
	"oprof/internal/sample"
	"oprof/internal/version"
)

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
		State:          d.state(),
		PID:            os.Getpid(),
		SessionDir:     filepath.Clean(d.dir.Name()),
		Version:        version.Number,
		Launcher:       d.launcher,
		Started:        d.started,
		Flushed:        d.flushed,
		Settings:       d.settings.effective(),
		Unwinder:       d.sampling.Unwinder,
		UnwinderReason: d.sampling.UnwinderReason,
		Events:         []control.Event{},
		Samples: control.Samples{
			Taken:    totals.Taken,
			Stored:   totals.Stored,
			Filtered: totals.Filtered,
			Backlog:  totals.Backlog,
		},
		Losses:      map[string]uint64{},
		Throttled:   d.throttled,
		LostRecords: d.lostRecords,
	}
	r.Waiting = d.sampling.Waiting
	if d.sampling.NoWaitingBPF != nil {
		r.WaitingReason = d.sampling.NoWaitingBPF.Error()
	}
	for _, e := range d.sampling.Events {
		r.Events = append(r.Events, control.Event{
			Name: e.Name, Period: e.Period, Frequency: e.Frequency, Counted: e.Counted,
			Precise: e.Precise, Unwinder: e.Unwinder,
		})
	}
	for cause, n := range totals.Lost {
		r.Losses[sample.Loss(cause).String()] = n
		r.Samples.Lost += n
	}
	if d.storeErr != nil {
		r.StoreError = d.storeErr.Error()
	}
	r.Warnings = slices.Concat(d.plan.warnings, d.sampling.Warnings, d.images.Warnings(), d.maintainer.warnings())
	if d.throttled > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("the kernel throttled sampling %d times: "+
			"lower the rate, or raise kernel.perf_event_max_sample_rate", d.throttled))
	}
	d.report.Store(r)
	return r
}
