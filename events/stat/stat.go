// Package stat counts events for a command, running processes or the machine,
// and lays out the result for "oprof stat" and ocount.
package stat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events"
	"oprof/internal/launch"
)

// Config says what to count. With a Command and another target, the command
// only sets how long.
type Config struct {
	Groups  []events.Group
	Command []string
	PIDs    []int // processes, with their threads and whatever they start
	TIDs    []int // single threads
	Machine bool
	CPUs    []int // nil: all

	PerCPU, PerThread bool
	Interval          time.Duration // 0: one report, at the end
	Intervals         int           // end after this many; 0: no limit
	Duration          time.Duration // end after this long; 0: no limit
}

// Defaults returns the events that are counted when none is named, and says why
// any of the usual ones are missing.
func Defaults(r *events.Resolver) (groups []events.Group, missing string, err error) {
	groups, err = r.ParseList("task-clock,context-switches,cpu-migrations,page-faults," +
		"cycles,instructions,branches,branch-misses")
	var absent []string
	groups = slices.DeleteFunc(groups, func(g events.Group) bool {
		if g[0].Kind != events.Core || g[0].Probe() == nil {
			return false
		}
		absent = append(absent, g[0].Name)
		return true
	})
	if absent != nil {
		missing = strings.Join(absent, ", ") + " cannot be counted here; 'oprof events' lists what can"
		if m := r.Machine(); len(m.Cores()) == 0 {
			missing = "no hardware events: " + m.Absence().Cause
		}
	}
	return groups, missing, err
}

// Run counts until the command or the processes end, the time is up or a signal
// says so, and gives emit each report. It returns the command's exit code. A
// command that outlasts the time is sent SIGTERM, and that is no failure.
func Run(cfg Config, emit func(*Report) error) (exitCode int, err error) {
	signals, stop := launch.Signals()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	target, ended, err := cfg.attach(ctx)
	if err != nil {
		return 0, err
	}
	var command *launch.Command
	if cfg.Command != nil {
		if command, err = launch.Hold(cfg.Command); err != nil {
			return 0, err
		}
		ended = command.Done()
		if target.Threads == nil && !cfg.Machine {
			target.Threads, target.AtExec = []int{command.PID()}, true
		}
	}
	set, err := events.OpenCounters(cfg.Groups, target)
	if err == nil {
		defer set.Close()
		err = set.Enable()
	}
	if err != nil {
		if command != nil {
			command.Abandon()
		}
		return 0, err
	}
	began := time.Now()
	if command == nil {
		return 0, cfg.watch(set, began, ended, signals, nil, emit)
	}
	if err := command.Release(); err != nil {
		return 0, err
	}
	err = cfg.watch(set, began, ended, signals, command, emit)
	select {
	case <-command.Done():
		return command.ExitCode(), err
	default:
	}
	for sig := os.Signal(unix.SIGTERM); ; {
		command.Forward(sig)
		select {
		case sig = <-signals:
		case <-command.Done():
			return 0, err
		}
	}
}

// attach returns the target, and a channel that is closed once all of its
// processes and threads have ended.
func (cfg *Config) attach(ctx context.Context) (events.Target, <-chan struct{}, error) {
	target := events.Target{Threads: slices.Clone(cfg.TIDs), CPUs: cfg.CPUs, PerCPU: cfg.PerCPU, Inherit: cfg.TIDs == nil}
	var exits []<-chan struct{}
	for _, id := range slices.Concat(cfg.PIDs, cfg.TIDs) {
		exited, err := launch.Exited(ctx, id)
		if err != nil {
			return target, nil, err
		}
		exits = append(exits, exited)
	}
	for _, pid := range cfg.PIDs {
		tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return target, nil, fmt.Errorf("cannot list the threads of process %d: %w", pid, err)
		}
		for _, task := range tasks {
			if tid, err := strconv.Atoi(task.Name()); err == nil {
				target.Threads = append(target.Threads, tid)
			}
		}
	}
	if exits == nil {
		return target, nil, nil
	}
	if target.Threads == nil {
		return target, nil, errors.New("the process has ended")
	}
	slices.Sort(target.Threads)
	target.Threads = slices.Compact(target.Threads)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for _, exited := range exits {
			select {
			case <-exited:
			case <-ctx.Done():
			}
		}
	}()
	return target, ended, nil
}

func (cfg *Config) watch(set *events.Counters, began time.Time, ended <-chan struct{}, signals <-chan os.Signal,
	command *launch.Command, emit func(*Report) error) error {
	var timeUp <-chan time.Time
	if cfg.Duration > 0 {
		timeUp = time.After(cfg.Duration)
	}
	ticks := time.Tick(cfg.Interval) // nil for an interval of 0
	for since, reports := began, 1; ; {
		last := true
		select {
		case <-ticks:
			last = reports == cfg.Intervals || cfg.Duration > 0 && time.Since(began) >= cfg.Duration
		case <-ended:
		case <-timeUp:
		case sig := <-signals:
			if command != nil {
				command.Forward(sig)
			}
			if command != nil || sig == unix.SIGUSR1 || sig == unix.SIGUSR2 {
				continue
			}
		}
		totals, err := set.Read()
		if err != nil {
			return err
		}
		now := time.Now()
		if err := emit(cfg.report(totals, now.Sub(began), now.Sub(since))); err != nil || last {
			return err
		}
		since, reports = now, reports+1
	}
}

// subject says what is counted.
func (cfg *Config) subject() string {
	list := func(noun string, ids []int) string { return noun + " " + strings.Trim(fmt.Sprint(ids), "[]") }
	var who, where string
	switch {
	case cfg.PIDs != nil:
		who = list("process", cfg.PIDs)
	case cfg.TIDs != nil:
		who = list("thread", cfg.TIDs)
	case !cfg.Machine:
		who = strings.Join(cfg.Command, " ")
	}
	if cfg.CPUs != nil {
		where = " on CPU " + perf.FormatCPUList(cfg.CPUs)
	}
	return cmp.Or(who, "the whole machine") + where
}
