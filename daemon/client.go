package daemon

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"oprof/daemon/control"
	"oprof/store"
	"oprof/store/sessiondir"
)

// ExitBusy is oprofd's exit code for [ErrBusy] when it is detached.
const ExitBusy = 75

// lockTimeout is how long a directory may stay locked by a process that does
// not answer: a daemon between its lock and its socket, or a save without one.
// It also outlasts the service's RestartSec.
const lockTimeout = 15 * time.Second

// callOr sends a request or, if there is no daemon, does without. When another
// process takes the directory in between, it asks again.
func callOr(dir string, req control.Request, without func() (*control.Reply, error)) (*control.Reply, error) {
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(50 * time.Millisecond) {
		reply, err := control.Call(dir, req)
		// A start can be repeated safely; a save or a reset may have happened.
		if errors.Is(err, control.ErrNoDaemon) || errors.Is(err, control.ErrHungUp) && req.Action == control.ActionStart {
			reply, err = without()
		}
		passing := errors.Is(err, ErrBusy) || errors.Is(err, errServiceStarting)
		if !passing || time.Now().After(deadline) {
			return reply, err
		}
	}
}

// Start makes the directory's daemon sample, launching it if there is none.
// given overrides the saved settings or, on a daemon that is there already, the
// ones that it has. The reply's Before is [control.Stopped] after a launch.
func Start(dir string, given Settings) (*control.Reply, error) {
	req := control.Request{Action: control.ActionStart, Settings: given.effective()}
	return callOr(dir, req, func() (*control.Reply, error) { return launchDaemon(dir, given) })
}

// StartPaused launches a paused daemon, unless there is one.
func StartPaused(dir string) (*control.Reply, error) {
	req := control.Request{Action: control.ActionStatus}
	return callOr(dir, req, func() (*control.Reply, error) { return launchDaemon(dir, nil, "--paused") })
}

func launchDaemon(dir string, given Settings, flags ...string) (*control.Reply, error) {
	if serviceIsStarting(dir) {
		return nil, errServiceStarting
	}
	program, err := findDaemon()
	if err != nil {
		return nil, err
	}
	dir, err = sessiondir.Abs(dir)
	if err != nil {
		return nil, err
	}
	args := slices.Concat([]string{"--detached", "--session-dir=" + dir}, given.effective().spell("--%s=%s"), flags)
	cmd := exec.Command(program, args...)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// The daemon must not hold the caller's pipes and locks for weeks. Kernels
	// before 5.11 cannot do this.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	pipe, err := cmd.StderrPipe()
	if err == nil {
		defer pipe.Close()
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("launching the daemon: %w", err)
	}
	said, _ := io.ReadAll(pipe) // Wait tells of a failure
	if !strings.HasSuffix(string(said), readyLine) {
		return nil, launchFailure(cmd, string(said))
	}
	go cmd.Wait() //nolint:errcheck // only reaps, should the caller outlive the daemon
	report, err := control.Status(dir)
	if err != nil {
		return nil, fmt.Errorf("the daemon started, but: %w; see %s", err, filepath.Join(dir, sessiondir.Log))
	}
	return &control.Reply{Before: control.Stopped, Report: *report}, nil
}

// launchFailure returns the daemon's own reason for not starting.
func launchFailure(cmd *exec.Cmd, said string) error {
	err := cmd.Wait()
	reason := strings.TrimPrefix(strings.TrimSpace(said), "oprofd: ")
	switch {
	case cmd.ProcessState.ExitCode() == ExitBusy:
		return fmt.Errorf("%w%s", ErrBusy, strings.TrimPrefix(reason, ErrBusy.Error()))
	case reason != "":
		return errors.New(reason)
	}
	return fmt.Errorf("%s exited with no message (%v)", cmd.Path, err)
}

func findDaemon() (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "oprofd")); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath("oprofd")
	if err != nil {
		return "", errors.New("oprofd is neither beside oprof nor on PATH; install them together")
	}
	return path, nil
}

// Save renames the session "current", with or without a daemon.
func Save(dir, name string) (*control.Reply, error) {
	req := control.Request{Action: control.ActionSave, Name: name}
	return callOrWrite(dir, req, func(w *store.Writer) (bool, error) { return save(w, name) })
}

func save(w *store.Writer, name string) (empty bool, err error) {
	err = w.Save(name)
	if errors.Is(err, store.ErrEmpty) {
		return true, nil
	}
	return false, err
}

// Reset erases the session "current", with or without a daemon.
func Reset(dir string) (*control.Reply, error) {
	req := control.Request{Action: control.ActionReset}
	return callOrWrite(dir, req, func(w *store.Writer) (bool, error) { return false, w.Reset() })
}

// storeChange does what a request asks for, and reports whether the session was empty.
type storeChange func(*store.Writer) (empty bool, err error)

// callOrWrite sends a request or, without a daemon, changes the store itself.
func callOrWrite(path string, req control.Request, change storeChange) (*control.Reply, error) {
	return callOr(path, req, func() (*control.Reply, error) {
		reply := &control.Reply{Before: control.Stopped, Report: control.Report{State: control.Stopped}}
		dir, err := sessiondir.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			reply.Empty = true
			return reply, nil
		}
		if err != nil {
			return nil, explainDir(path, err)
		}
		defer dir.Close()
		w, err := newWriter(dir, store.Options{Group: dir.Access().Group})
		if err != nil {
			return nil, explainDir(path, err)
		}
		reply.Empty, err = change(w)
		return reply, errors.Join(err, w.Close())
	})
}
