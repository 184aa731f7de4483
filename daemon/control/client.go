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
)

// How long the callers that merely want to be up to date wait for a daemon
// that is frozen or whose disk hangs.
const (
	statusPatience = 10 * time.Second
	dumpPatience   = 30 * time.Second
)

// ErrHungUp means that the daemon went away between request and reply.
var ErrHungUp = errors.New("the daemon exited before it answered")

// Status asks the daemon of a session directory how it is doing. Its owner,
// root and the members of its --group may ask.
func Status(dir string) (*Report, error) {
	reply, err := call(dir, Request{Action: ActionStatus}, statusPatience)
	if errors.Is(err, ErrHungUp) {
		err = noDaemon(dir)
	}
	if err != nil {
		return nil, err
	}
	return &reply.Report, nil
}

// Dump returns once every sample taken before the call is on disk, or with an
// error after half a minute. For anyone but the daemon's owner and root the
// error matches [fs.ErrPermission].
func Dump(dir string) error {
	_, err := call(dir, Request{Action: ActionDump}, dumpPatience)
	return err
}

// Call sends a request and waits for as long as it takes. A shutdown returns
// once the daemon's process has ended, even if the last dump failed.
func Call(dir string, req Request) (*Reply, error) { return call(dir, req, 0) }

func call(dir string, req Request, patience time.Duration) (*Reply, error) {
	conn, err := dial(dir)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if patience > 0 {
		_ = conn.SetDeadline(time.Now().Add(patience)) // fails only once closed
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
		return nil, fmt.Errorf("the daemon in %s has not answered for %v: its process may be stopped, or its disk may hang", dir, patience)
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

// watchExit returns a function that waits for the process at the other end.
func watchExit(conn *net.UnixConn) (await, release func()) {
	if peer, err := credentials(conn); err == nil {
		if fd, err := unix.PidfdOpen(int(peer.Pid), 0); err == nil {
			return func() {
				for {
					if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); err != unix.EINTR {
						return
					}
				}
			}, func() { unix.Close(fd) }
		}
	}
	// The daemon is in another PID namespace. It leaves this connection for
	// the kernel to close.
	return func() { _, _ = io.Copy(io.Discard, conn) }, func() {}
}

// denial is a refusal for want of privilege.
type denial string

func (d denial) Error() string      { return string(d) }
func (denial) Is(target error) bool { return target == fs.ErrPermission }

func noDaemon(dir string) error { return fmt.Errorf("%w in %s", ErrNoDaemon, dir) }

func dial(dir string) (*net.UnixConn, error) {
	var conn *net.UnixConn
	err := withAddress(dir, func(addr *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, addr)
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ENOTDIR):
		return nil, noDaemon(dir)
	case errors.Is(err, fs.ErrPermission):
		return nil, denial("permission denied: " + dir + " belongs to another user; use sudo, or --session-dir for a directory of your own")
	case err != nil:
		return nil, fmt.Errorf("reaching the daemon in %s: %w", dir, err)
	}
	return conn, nil
}

// withAddress calls use with an address of dir's socket that is short however
// long dir is: the kernel allows 108 bytes.
func withAddress(dir string, use func(*net.UnixAddr) error) error {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", fd, SocketName)})
}
