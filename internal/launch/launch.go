// Package launch runs the command that "oprof record" or "oprof stat" observes,
// and waits for processes that they attach to.
package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// holderName is argv[0] of this executable while it stands in for a command.
// The other arguments are the gate's descriptor, the path and the command.
const holderName = "oprof-hold"

// IsHolder reports whether [Hold] started this process. Go cannot run code between
// fork and exec, so the child is this executable again, and a program that calls
// Hold must then call [RunHolder].
func IsHolder(args []string) bool { return len(args) >= 4 && args[0] == holderName }

// RunHolder waits to be released, and executes the command. It returns an exit
// code only if it does not. Call it from an init function: only those are sure to
// run on the main thread, which the parent's events are attached to.
func RunHolder(args []string) int {
	fd, _ := strconv.Atoi(args[1])
	syscall.CloseOnExec(fd)
	gate := os.NewFile(uintptr(fd), "gate")
	_, _ = gate.Write([]byte{0}) // if the parent has gone, the read fails too
	if _, err := gate.Read(make([]byte, 1)); err == nil {
		fmt.Fprint(gate, syscall.Exec(args[2], args[3:], os.Environ()))
	}
	return 1
}

// Command is a child process with this one's descriptors and environment.
type Command struct {
	name string
	cmd  *exec.Cmd
	gate *os.File
	done chan struct{}
}

// Hold creates the process of a command and keeps it from executing, so that
// events can be attached first. The caller then releases or abandons it.
func Hold(argv []string) (*Command, error) {
	path, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // like a shell, honour "." in PATH
		if errors.Is(err, exec.ErrNotFound) {
			return nil, fmt.Errorf("cannot run %s: it is not on PATH (for a file here, write ./%[1]s)", argv[0])
		}
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			err = errno
		}
		return nil, fmt.Errorf("cannot run %s: %w", argv[0], err)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", argv[0], err)
	}
	// The child's end is inherited under its own number: ExtraFiles would
	// overwrite descriptors meant for the command, such as make's job server.
	unix.CloseOnExec(pair[0])
	c := &Command{
		name: argv[0],
		gate: os.NewFile(uintptr(pair[0]), "gate"),
		done: make(chan struct{}),
		cmd: &exec.Cmd{
			Path:  "/proc/self/exe",
			Args:  append([]string{holderName, strconv.Itoa(pair[1]), path}, argv...),
			Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		},
	}
	err = c.cmd.Start()
	unix.Close(pair[1])
	if err != nil {
		c.gate.Close()
		return nil, fmt.Errorf("cannot run %s: %w", argv[0], err)
	}
	go func() {
		_ = c.cmd.Wait() // ExitCode tells
		close(c.done)
	}()
	// Start returns while the kernel is still in the stand-in's own exec, which
	// would set off events meant for the command's. So it says when it is there.
	if _, err := c.gate.Read(make([]byte, 1)); err != nil {
		c.Abandon()
		return nil, c.interrupted()
	}
	return c, nil
}

func (c *Command) interrupted() error {
	return fmt.Errorf("%s was interrupted before it began (%s)", c.name, c.cmd.ProcessState)
}

// PID returns the command's process ID.
func (c *Command) PID() int { return c.cmd.Process.Pid }

// Release lets the command execute, and returns once it has or could not.
func (c *Command) Release() error {
	defer c.gate.Close()
	var reason []byte
	_, err := c.gate.Write([]byte{0})
	if err == nil {
		reason, err = io.ReadAll(c.gate)
	}
	switch {
	case err != nil:
		<-c.done
		return c.interrupted()
	case len(reason) > 0:
		<-c.done
		return fmt.Errorf("cannot run %s: %s (is it a program for this machine, or a script whose #! line names one?)",
			c.name, reason)
	}
	return nil
}

// Abandon ends a command that was never released.
func (c *Command) Abandon() {
	c.gate.Close()
	<-c.done
}

// Done is closed once the process has ended.
func (c *Command) Done() <-chan struct{} { return c.done }

// ExitCode waits for the process and returns its exit code as a shell would:
// 128 plus the signal's number if one ended it.
func (c *Command) ExitCode() int {
	<-c.done
	if status := c.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return c.cmd.ProcessState.ExitCode()
}

// Signals catches the signals that belong to the command, until stop is
// called. A hang-up that is ignored, as under nohup, stays ignored.
func Signals() (signals <-chan os.Signal, stop func()) {
	caught := make(chan os.Signal, 8)
	signal.Notify(caught, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
	if !signal.Ignored(unix.SIGHUP) {
		signal.Notify(caught, unix.SIGHUP)
	}
	return caught, func() { signal.Stop(caught) }
}

// Forward passes a signal on to the command, unless the terminal has sent it
// there already: many programs take a second Ctrl-C as "skip the clean-up".
func (c *Command) Forward(sig os.Signal) {
	if sig == unix.SIGINT || sig == unix.SIGQUIT {
		if self, err := stat(os.Getpid()); err == nil && self.TPGID == os.Getpid() {
			return
		}
	}
	_ = c.cmd.Process.Signal(sig) // fails only once it has ended
}

func stat(pid int) (procfs.ProcStat, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return proc.Stat()
}

// Exited returns a channel that is closed once the last thread of any process,
// not only a child, has ended. It stops watching when ctx is done.
func Exited(ctx context.Context, pid int) (<-chan struct{}, error) {
	first, err := stat(pid)
	ended := func() bool {
		now, err := stat(pid)
		return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) ||
			err == nil && (now.State == "Z" && now.NumThreads <= 1 || now.Starttime != first.Starttime)
	}
	if err != nil || ended() {
		return nil, fmt.Errorf("there is no process %d", pid)
	}
	exited := make(chan struct{})
	go func() {
		for sleepOn(ctx, pid, ended); !ended(); {
			select {
			case <-ctx.Done():
				return
			case <-time.After(200 * time.Millisecond):
			}
		}
		close(exited)
	}()
	return exited, nil
}

// sleepOn waits for a process's end at no cost, where the kernel has pidfds that
// can be polled (Linux 5.10). Elsewhere it returns at once.
func sleepOn(ctx context.Context, pid int, ended func() bool) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return
	}
	process := os.NewFile(uintptr(fd), "pidfd")
	defer process.Close()
	defer context.AfterFunc(ctx, func() { process.Close() })()
	if raw, err := process.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { return ended() }) // the caller looks again
	}
}
