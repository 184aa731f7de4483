package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"oprof/store/sessiondir"
)

// How long the callers that merely want to be up to date wait for a daemon
// that is frozen or whose disk hangs.
const (
	statusTimeout = 10 * time.Second
	dumpTimeout   = 30 * time.Second
)

// exitTimeout bounds the wait for a daemon that has finished its work to be gone.
// A thread that is in a request to a FUSE server keeps a process from exiting
// until the server answers.
const exitTimeout = 5 * time.Second

// ErrHungUp means that the daemon went away between request and reply.
var ErrHungUp = errors.New("the daemon exited before it answered")

// Status asks the daemon of a session directory how it is doing. Its owner,
// root and the members of its --group may ask.
func Status(dir string) (*Report, error) {
	reply, err := call(dir, Request{Action: ActionStatus}, statusTimeout)
	if errors.Is(err, ErrHungUp) {
		err = noDaemon(dir)
	}
	if err != nil {
		return nil, err
	}
	return &reply.Report, nil
}

// Dump returns once every sample taken before the call can be read, or with an
// error after half a minute. For anyone but the daemon's owner and root the
// error matches [fs.ErrPermission].
func Dump(dir string) error {
	_, err := call(dir, Request{Action: ActionDump, ForReport: true}, dumpTimeout)
	return err
}

// Call sends a request and waits for as long as it takes. A shutdown returns
// once the daemon has given up the directory and, unless it is blocked in the
// kernel, has exited; even if the last dump failed.
func Call(dir string, req Request) (*Reply, error) { return call(dir, req, 0) }

func call(dir string, req Request, timeout time.Duration) (*Reply, error) {
	conn, err := dial(dir)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if timeout > 0 {
		_ = conn.SetDeadline(time.Now().Add(timeout)) // fails only once closed
	}
	awaitExit := func() {}
	if req.Action == ActionShutdown {
		var release func()
		awaitExit, release = watchExit(conn)
		defer release()
	}

	var reply wireReply
	// A daemon that turns the caller away may answer before it has read.
	_ = json.NewEncoder(conn).Encode(req)
	switch err := json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&reply); {
	case errors.Is(err, io.EOF), errors.Is(err, unix.ECONNRESET):
		awaitExit()
		return nil, ErrHungUp
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("the daemon in %s has not answered for %v: its process may be stopped, or its disk may hang",
			dir, timeout)
	case err != nil:
		return nil, fmt.Errorf("reading the daemon's answer: %w", err)
	case reply.Denied:
		return nil, denial(reply.Error)
	}
	if reply.Report.State == Stopped {
		if req.Action != ActionShutdown { // it came too late
			return nil, noDaemon(dir)
		}
		awaitExit()
	}
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return &reply.Reply, nil
}

// watchExit returns a function that waits for the process at the other end, for
// exitTimeout at most.
func watchExit(conn *net.UnixConn) (await, release func()) {
	fd := -1
	if peer, err := credentials(conn); err == nil {
		fd, _ = unix.PidfdOpen(int(peer.Pid), 0) // -1 on failure
	}
	if fd < 0 {
		// The daemon is in another PID namespace. It leaves this connection for
		// the kernel to close.
		return func() {
			_ = conn.SetDeadline(time.Now().Add(exitTimeout)) // fails only once closed
			_, _ = io.Copy(io.Discard, conn)
		}, func() {}
	}
	await = func() {
		for err := error(unix.EINTR); err == unix.EINTR; {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(exitTimeout.Milliseconds()))
		}
	}
	return await, func() { unix.Close(fd) }
}

// denial is a refusal for want of privilege.
type denial string

func (d denial) Error() string      { return string(d) }
func (denial) Is(target error) bool { return target == fs.ErrPermission }

func noDaemon(dir string) error { return fmt.Errorf("%w in %s", ErrNoDaemon, dir) }

func dial(dir string) (*net.UnixConn, error) {
	conn, err := connect(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ENOTDIR):
		return nil, noDaemon(dir)
	case errors.Is(err, sessiondir.ErrRefused):
		return nil, denial(err.Error())
	case errors.Is(err, fs.ErrPermission):
		return nil, denial("permission denied: " + dir + " belongs to another user; " +
			"use sudo, or --session-dir for a directory of your own")
	case err != nil:
		return nil, fmt.Errorf("reaching the daemon in %s: %w", dir, err)
	}
	return conn, nil
}

// connect reaches a directory's socket, which must not be a symbolic link, by an
// address that is short however long the path is.
func connect(path string) (*net.UnixConn, error) {
	dir, err := sessiondir.Reach(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	socket, err := os.OpenFile(sessiondir.ProcPath(dir)+"/"+SocketName, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if info, err := socket.Stat(); err != nil || info.Mode().Type() != fs.ModeSocket {
		return nil, fs.ErrNotExist
	}
	return net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: sessiondir.ProcPath(socket)})
}
