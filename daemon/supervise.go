package daemon

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"oprof/store/sessiondir"
)

// childLimits says how a child is run.
type childLimits struct {
	lowPriority bool
	perImage    time.Duration // the longest that it may work on one image
	stall       time.Duration // the longest that it may stay blocked on one
}

var (
	// In the background the child gets little of a busy machine.
	backgroundLimits = childLimits{lowPriority: true, perImage: 30 * time.Minute, stall: 10 * time.Second}
	// At the end somebody is waiting.
	finalLimits = childLimits{perImage: time.Minute, stall: 3 * time.Second}
)

const (
	watchInterval = 250 * time.Millisecond
	// An image that takes this long, or this much memory, may take the daemon down
	// with the child, so its key is written to disk.
	suspectTime   = 2 * time.Second
	suspectMemory = 96 << 20
	// reapTimeout bounds the wait for a child that has been killed. One that has a
	// thread in a request to a FUSE server lasts until the server answers.
	reapTimeout = 500 * time.Millisecond
)

var errStalled = errors.New("it is blocked, probably on a file system that does not answer")

// child is one run of the sealing child.
type child struct {
	pid      chan int // once it has started
	messages chan message
	ended    chan struct{}
	err      error // set before ended is closed
	kill     context.CancelFunc
}

// startChild starts a child without waiting: even execve can block, since closing
// the child's copy of a descriptor for a file on FUSE sends FUSE_FLUSH.
func (m *maintainer) startChild(j job) *child {
	ctx, kill := context.WithCancel(context.Background())
	c := &child{pid: make(chan int, 1), messages: make(chan message), ended: make(chan struct{}), kill: kill}
	go func() {
		// The parent-death signal comes when the starting thread ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		c.err = c.run(ctx, m.program, m.dir, j)
		close(c.ended)
	}()
	return c
}

func (c *child) run(ctx context.Context, program string, dir *sessiondir.Dir, j job) error {
	input, err := json.Marshal(j)
	if err != nil {
		return err
	}
	cwd, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer cwd.Close()
	var crash firstLine
	cmd := exec.CommandContext(ctx, program)
	cmd.Args = []string{ChildName, dir.Name()} // the path is only for ps to show
	cmd.Dir = sessiondir.ProcPath(cwd)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &crash
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	c.pid <- cmd.Process.Pid
	for decoder := json.NewDecoder(out); ; {
		var m message
		if decoder.Decode(&m) != nil {
			out.Close() // Wait tells what went wrong
			break
		}
		select {
		case c.messages <- m:
		case <-ctx.Done():
		}
	}
	if err := cmd.Wait(); err != nil {
		return errors.New(strings.TrimSpace(fmt.Sprintf("%s: %v %s", ChildName, err, crash.text)))
	}
	return nil
}

// runChild runs a child to its end, or kills it when it passes a limit. If it
// fails while naming an image, that is returned.
func (m *maintainer) runChild(ctx context.Context, j job, limits childLimits) (image message, err error) {
	if stuck := m.stuckStarting.Load(); stuck != nil && !stuck.hasEnded() {
		return message{}, fmt.Errorf("%s cannot start: %w", ChildName, errStalled)
	}
	c := m.startChild(j)
	defer c.stop()
	if !j.RetainOnly {
		defer m.failures.setNaming(message{})
	}
	watch := time.NewTicker(watchInterval)
	defer watch.Stop()
	var (
		progress   = progressWatch{since: time.Now()}
		started    bool
		imageSince time.Time
	)
	for {
		select {
		case <-ctx.Done():
			return message{}, ctx.Err()
		case <-c.ended:
			return image, cmp.Or(err, c.err)
		case progress.pid = <-c.pid:
			if limits.lowPriority {
				lowerPriority(progress.pid)
			}
		case msg := <-c.messages:
			started, progress.since = true, time.Now()
			switch {
			case msg.Error != "":
				err = errors.New(msg.Error)
			case msg.Log != "":
				m.log.Log(ctx, msg.Level, msg.Log, msg.Attrs...)
			case msg.Key != "":
				image, imageSince = msg, time.Now()
			case image.Key != "":
				image = message{}
				m.failures.setNaming(image)
			}
		case <-watch.C:
			// Between images it may rightly wait, for the lock or for its own disk.
			blocked, stopped := progress.check()
			if blocked > limits.stall && (image.Key != "" || !started || stopped) {
				if !started {
					m.stuckStarting.Store(c)
				}
				return image, fmt.Errorf("%s: %w", ChildName, errStalled)
			}
			if image.Key == "" {
				continue
			}
			if time.Since(imageSince) > suspectTime || progress.resident > suspectMemory {
				m.failures.setNaming(image)
			}
			if time.Since(imageSince) > limits.perImage {
				return image, fmt.Errorf("%s took more than %v", ChildName, limits.perImage)
			}
		}
	}
}

func (c *child) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *child) stop() {
	c.kill()
	select {
	case <-c.ended:
	case <-time.After(reapTimeout):
	}
}

// progressWatch tells a process that is blocked from one that is short of CPU.
type progressWatch struct {
	pid      int // 0 until it has started
	mark     [2]uint64
	since    time.Time // when it last showed progress
	resident int       // bytes
}

// check returns for how long the process has made no progress, and whether it is
// stopped by a signal.
//
// A thread that stays in one uninterruptible sleep counts as blocked whatever the
// others do, since the runtime may spin while it waits to preempt that thread.
func (w *progressWatch) check() (blocked time.Duration, stopped bool) {
	threads, _ := procfs.AllThreads(w.pid) // none if it has not started, or has ended
	var ticks, sleeper, switches uint64
	running := false
	for _, thread := range threads {
		stat, err := thread.Stat()
		if err != nil {
			continue
		}
		w.resident = stat.ResidentMemory()
		ticks += uint64(stat.UTime + stat.STime)
		running = running || stat.State == "R"
		stopped = stopped || stat.State == "T"
		if stat.State == "D" && sleeper == 0 {
			status, _ := thread.NewStatus() // the next check sees that it has ended
			sleeper, switches = uint64(thread.PID), status.VoluntaryCtxtSwitches
		}
	}
	mark := [2]uint64{sleeper, switches}
	if sleeper == 0 {
		mark[1] = ticks
	}
	if mark != w.mark || running && sleeper == 0 {
		w.mark, w.since = mark, time.Now()
	}
	return time.Since(w.since), stopped
}

// lowerPriority puts every thread of a process group last in line for the CPU
// and the disk. Where that is forbidden the work is done all the same.
func lowerPriority(group int) {
	const whoGroup, bestEffortLowest = 2, 2<<13 | 7 // IOPRIO_WHO_PGRP; IOPRIO_CLASS_BE, level 7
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
