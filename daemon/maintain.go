package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// upkeepInterval is how often retention is applied while no segment closes.
func (c config) upkeepInterval() time.Duration {
	return min(max(c.maxAge/4, time.Second), 30*time.Minute)
}

// How long the naming of one image may take. In the background the child gets
// little of a busy machine; at the end somebody is waiting.
const (
	backgroundPatience = 30 * time.Minute
	finalPatience      = 2 * time.Minute
)

const (
	maxAttempts = 16  // of one run
	maxHeavy    = 256 // images remembered as too much for the child
)

// maintainer runs store.Maintain in a child process, one at a time. Sealing
// reads the symbols and DWARF of files that any user can craft, so it is kept
// out of the daemon: there it can run out of memory without harm.
type maintainer struct {
	dir     string
	program string
	log     *slog.Logger
	pending chan config
	cancel  context.CancelFunc
	stopped chan struct{} // nil until the first request
	heavy   []string      // see [job]
	lastErr atomic.Pointer[error]
}

func newMaintainer(dir string, log *slog.Logger) *maintainer {
	return &maintainer{dir: dir, program: "/proc/self/exe", log: log, pending: make(chan config, 1)}
}

// request asks for a run in the background, and never waits.
func (m *maintainer) request(c config) {
	select {
	case <-m.pending:
	default:
	}
	m.pending <- c
	if m.stopped != nil {
		return
	}
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(context.Background())
	m.stopped = make(chan struct{})
	go func() {
		defer close(m.stopped)
		for {
			select {
			case <-ctx.Done():
				return
			case c := <-m.pending:
				m.run(ctx, c, true)
			}
		}
	}()
}

// finish replaces any run in the background with one at ordinary priority, and
// waits for it.
func (m *maintainer) finish(c config) {
	if m.stopped != nil {
		m.cancel()
		<-m.stopped
	}
	m.run(context.Background(), c, false)
}

// failure returns the error of the latest run.
func (m *maintainer) failure() error {
	if err := m.lastErr.Load(); err != nil {
		return *err
	}
	return nil
}

// run maintains the store. When an image kills the child, the next attempt
// reads only its symbols; if that kills it too, store.Maintain soon skips it.
func (m *maintainer) run(ctx context.Context, c config, background bool) {
	for attempt := 1; ; attempt++ {
		culprit, err := m.runChild(ctx, job{Dir: m.dir, MaxSize: c.maxSize, MaxAge: c.maxAge, Heavy: m.heavy}, background)
		if ctx.Err() != nil {
			return
		}
		if err == nil || culprit.Key == "" || attempt == maxAttempts {
			if err != nil {
				m.log.Error("sealing and retention failed", "error", err)
			}
			m.lastErr.Store(&err)
			return
		}
		m.heavy = append(m.heavy[max(len(m.heavy)-maxHeavy, 0):], culprit.Key)
		m.log.Warn("an image is beyond the limits of sealing, which will keep less of its names", "image", culprit.Path, "error", err)
	}
}

// runChild runs one child. If it dies while naming an image, that is returned.
func (m *maintainer) runChild(ctx context.Context, j job, background bool) (naming news, err error) {
	// The parent-death signal comes when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	ctx, kill := context.WithCancel(ctx)
	defer kill()
	order, err := json.Marshal(j)
	if err != nil {
		return news{}, err
	}
	var crash firstLine
	cmd := exec.CommandContext(ctx, m.program)
	cmd.Args = []string{childName, j.Dir}
	cmd.Stdin, cmd.Stderr = bytes.NewReader(order), &crash
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return news{}, err
	}
	patience := finalPatience
	if background {
		patience = backgroundPatience
		lowerPriority(cmd.Process.Pid)
	}
	stuck := time.AfterFunc(math.MaxInt64, kill) // set while an image is being named
	defer stuck.Stop()

	for decoder := json.NewDecoder(out); ; {
		var n news
		if decoder.Decode(&n) != nil {
			_, _ = io.Copy(io.Discard, out) // Wait tells what went wrong
			break
		}
		switch {
		case n.Failure != "":
			err = errors.New(n.Failure)
		case n.Message != "":
			m.log.Log(ctx, n.Level, n.Message)
		case n.Key != "":
			naming = n
			stuck.Reset(patience)
		default:
			naming = news{}
			stuck.Stop()
		}
	}
	if died := cmd.Wait(); err == nil && died != nil {
		return naming, errors.New(strings.TrimSpace(fmt.Sprintf("%s: %v %s", childName, died, crash.text)))
	}
	return news{}, err
}

// lowerPriority puts every thread of a process group last in line for the CPU
// and the disk. Where that is forbidden the work is done all the same.
func lowerPriority(group int) {
	const whoGroup, bestEffortLowest = 2, 2<<13 | 7 // of ioprio_set(2)
	_ = unix.Setpriority(unix.PRIO_PGRP, group, 19)
	_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, whoGroup, uintptr(group), bestEffortLowest)
}

// firstLine keeps the start of a crash's trace, which says what happened.
type firstLine struct{ text []byte }

func (f *firstLine) Write(p []byte) (int, error) {
	if f.text == nil {
		line, _, _ := bytes.Cut(p, []byte("\n"))
		f.text = bytes.Clone(line[:min(len(line), 200)])
	}
	return len(p), nil
}
