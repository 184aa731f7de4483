// Package top shows what a running daemon is sampling, live in a terminal.
//
// It is linked into oprof, whose start-up time counts in every record, so it
// imports nothing that works in init. That rules out lipgloss, which probes
// the terminal there.
package top

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"oprof/daemon/control"
	"oprof/internal/usage"
	"oprof/report/query"
)

// Config says what to watch.
type Config struct {
	Dir       string
	Selectors []string
	// Interval is the time between updates, each of which covers the last
	// Window, in whole seconds.
	Interval, Window time.Duration
	// Once prints one snapshot even on a terminal.
	Once bool
}

// The size of a snapshot. It is wide enough for most names.
const snapshotWidth, snapshotHeight = 120, 50

// Run takes over the terminal until the user quits. If standard input or output
// is not a terminal, it prints one snapshot instead.
func Run(ctx context.Context, cfg Config) error {
	sel, err := query.ParseSelection(cfg.Selectors, "", "", time.Now())
	if err != nil {
		return usage.Wrap(err)
	}
	if !sel.Live() || !sel.Since.IsZero() || !sel.Until.IsZero() {
		return usage.Errorf("top shows only the present; read other sessions and times with oprof-report")
	}
	w, err := newWatcher(cfg.Dir, sel, cfg.Window)
	if errors.Is(err, control.ErrNoDaemon) {
		return fmt.Errorf("%w; start one with 'oprof start'", err)
	} else if err != nil {
		return err
	}
	defer w.source.Close()

	onTerminal := term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
	if !cfg.Once && onTerminal && os.Getenv("TERM") != "dumb" {
		m := &model{read: w.read, showWaits: &w.showWaits, interval: cfg.Interval}
		_, err := tea.NewProgram(m, tea.WithContext(ctx), tea.WithFPS(20)).Run()
		if errors.Is(err, tea.ErrInterrupted) {
			return nil
		}
		return err
	}
	time.Sleep(time.Second) // to measure the CPUs, and for a new daemon to have a whole second
	r := w.read()
	if r.err != nil {
		return r.err
	}
	m := &model{width: snapshotWidth, height: snapshotHeight, snapshot: true, showWaits: &w.showWaits}
	m.take(r)
	var out strings.Builder
	for _, line := range m.lines() {
		out.WriteString(strings.TrimRight(ansi.Strip(line), " ") + "\n")
	}
	_, err = os.Stdout.WriteString(out.String())
	return err
}
