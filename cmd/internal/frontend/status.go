package frontend

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"oprof/cmd/internal/cli"
	"oprof/daemon"
	"oprof/daemon/control"
)

// Status reports the absence of a daemon as a state, not an error.
func Status(dir string) (*control.Report, error) {
	report, err := control.Status(dir)
	if errors.Is(err, control.ErrNoDaemon) {
		return &control.Report{State: control.Stopped, SessionDir: dir, Events: []control.Event{}}, nil
	}
	return report, err
}

// SayStarted tells what a start did, and what is now sampled.
func SayStarted(reply *control.Reply) {
	r := &reply.Report
	who := fmt.Sprintf("The daemon (pid %d)", r.PID)
	if r.Launcher == control.BySystemd {
		who = fmt.Sprintf("The daemon that systemd runs (pid %d)", r.PID)
	}
	switch {
	case reply.Before == control.Stopped:
		cli.Sayf("%s has started in %s.", who, r.SessionDir)
	case reply.Changed:
		cli.Sayf("%s has taken the new settings, until it exits.", who)
	case reply.Before == control.Paused:
		cli.Sayf("%s has resumed.", who)
	default:
		cli.Sayf("%s is already running.", who)
	}
	saySampling(r)
	WarnOfStatus(r)
}

func saySampling(r *control.Report) {
	cli.Sayf("Sampling %s.", DescribeEvents(r))
	cli.Sayf("  Unwinder: %s", DescribeUnwinder(r))
	if r.WaitingReason != "" {
		cli.Sayf("  Waiting:  %s", DescribeWaiting(r))
	}
	if len(r.Settings) > 0 {
		cli.Sayf("  Settings: %s", daemon.Settings(r.Settings))
	}
}

// SaySystemd tells how to undo a stop or a shutdown of systemd's daemon.
func SaySystemd(r *control.Report) {
	switch {
	case r.Launcher != control.BySystemd:
	case r.State == control.Paused:
		cli.Sayf("systemd runs this daemon: it stays paused until 'oprof start' or a restart of the service.")
	case r.State == control.Stopped:
		cli.Sayf("systemd ran this daemon: bring it back with 'systemctl start oprofd'.")
	}
}

// WarnOfStatus prints the warnings in a daemon's report.
func WarnOfStatus(r *control.Report) {
	for _, warning := range r.Warnings {
		cli.Warnf("%s", warning)
	}
	if r.StoreError != "" {
		cli.Warnf("the daemon cannot write, and keeps trying: %s", r.StoreError)
	}
}

// WarnOfRestart says so if a running daemon will not see settings that were just saved.
func WarnOfRestart(dir string) {
	if r, err := control.Status(dir); err == nil && r.Launcher != control.ByRecord {
		restart := "oprof shutdown; oprof start"
		if r.Launcher == control.BySystemd {
			restart = "systemctl restart oprofd"
		}
		cli.Warnf("the daemon (pid %d) keeps its present settings until a restart: %s", r.PID, restart)
	}
}

// DescribeUnwinder names the unwinder and why it was chosen.
func DescribeUnwinder(r *control.Report) string {
	return strings.TrimSuffix(r.Unwinder+"; "+r.UnwinderReason, "; ")
}

// DescribeWaiting says whether waiting is recorded, or why not.
func DescribeWaiting(r *control.Report) string {
	if r.Waiting && r.WaitingReason != "" {
		return "recorded from /proc, without kernel frames, runtimes' frames or brief threads; " + r.WaitingReason
	}
	if r.Waiting {
		return "recorded, as event:wait"
	}
	return strings.TrimSuffix("not recorded; "+r.WaitingReason, "; ")
}

// DescribeEvents lists the events with their rates.
func DescribeEvents(r *control.Report) string {
	var parts []string
	for _, e := range r.Events {
		switch {
		case e.Counted:
			parts = append(parts, e.Name+" counted")
		case e.Frequency != 0:
			parts = append(parts, fmt.Sprintf("%s at %d Hz", e.Name, e.Frequency))
		default:
			parts = append(parts, fmt.Sprintf("%s every %d", e.Name, e.Period))
		}
	}
	return strings.Join(parts, ", ")
}

// DescribeSamples accounts for the samples taken.
func DescribeSamples(r *control.Report) string {
	s := r.Samples
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(r.Losses)) {
		if n := r.Losses[cause]; n > 0 {
			causes = append(causes, fmt.Sprintf("%s %d", cause, n))
		}
	}
	text := fmt.Sprintf("%d taken, %d stored, %d filtered, %d lost", s.Taken, s.Stored, s.Filtered, s.Lost)
	if len(causes) > 0 {
		text += " (" + strings.Join(causes, ", ") + ")"
	}
	if s.Backlog > 0 {
		text += fmt.Sprintf(", %d waiting for the disk", s.Backlog)
	}
	return text
}
