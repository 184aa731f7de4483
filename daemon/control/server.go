package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A client has this long to send its request, and to take the reply.
	clientPatience = 5 * time.Second
	// Connections beyond these wait in the kernel's queue (the owner's and
	// root's) or are turned away (the group's, so that they cannot crowd out
	// the others).
	maxControllers = 64
	maxReaders     = 16
)

// Handler carries out a request and may be called concurrently. mayControl is
// false for a member of the group, who only ever asks for the status.
type Handler func(req Request, mayControl bool) (Reply, error)

// Server answers on a session directory's socket.
type Server struct {
	path     string
	file     fs.FileInfo
	shared   bool // the socket's mode admits a group
	listener *net.UnixListener
	busy     sync.WaitGroup

	mu sync.Mutex
	// lingering keeps the connections that asked for a shutdown from being
	// collected: their closing tells clients that the process has ended.
	lingering []*net.UnixConn
}

// Listen creates dir's socket, replacing a stale one; the caller holds the
// directory's lock. Members of group, if it is not nil, may connect too.
// Clients wait until [Server.Serve] is called.
func Listen(dir string, group *int) (*Server, error) {
	s := &Server{path: filepath.Join(dir, SocketName), shared: group != nil}
	if err := os.Remove(s.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("removing the stale socket: %w", err)
	}
	err := withAddress(dir, func(addr *net.UnixAddr) (err error) {
		s.listener, err = net.ListenUnix("unix", addr)
		return err
	})
	if err != nil {
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			err = errno // the rest names the address under /proc
		}
		return nil, fmt.Errorf("creating the socket %s: %w", s.path, err)
	}
	s.listener.SetUnlinkOnClose(false)
	mode := fs.FileMode(0o600)
	if group != nil {
		mode, err = 0o660, os.Lchown(s.path, -1, *group)
	}
	if err == nil {
		err = os.Chmod(s.path, mode)
	}
	if err == nil {
		s.file, err = os.Lstat(s.path)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Serve starts answering requests, and returns at once.
func (s *Server) Serve(handle Handler) {
	controllers, readers := make(chan struct{}, maxControllers), make(chan struct{}, maxReaders)
	s.busy.Go(func() {
		for {
			conn, err := s.listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil { // out of descriptors, for now
				time.Sleep(100 * time.Millisecond)
				continue
			}
			peer, err := credentials(conn)
			mayControl := err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
			seats := controllers
			switch {
			case mayControl:
			case !s.shared:
				refuse(conn, wireReply{Denied: true, Error: "permission denied: the daemon belongs to another user; use sudo"})
				continue
			case len(readers) == cap(readers):
				refuse(conn, wireReply{Error: "the daemon has too many clients; try again"})
				continue
			default:
				seats = readers
			}
			seats <- struct{}{}
			s.busy.Go(func() {
				s.answer(conn, handle, mayControl)
				<-seats
			})
		}
	})
}

func (s *Server) answer(conn *net.UnixConn, handle Handler, mayControl bool) {
	var req Request
	_ = conn.SetReadDeadline(time.Now().Add(clientPatience)) // fails only once closed
	if err := json.NewDecoder(io.LimitReader(conn, maxRequest)).Decode(&req); err != nil {
		refuse(conn, wireReply{Error: fmt.Sprintf("a request is one JSON object of at most %d bytes: %v", maxRequest, err)})
		return
	}
	if req.Action != ActionStatus && !mayControl {
		refuse(conn, wireReply{Denied: true, Error: "permission denied: the daemon's group may read its status and reports, but only its owner and root may control it; use sudo"})
		return
	}
	reply, err := handle(req, mayControl)
	wire := wireReply{Reply: reply}
	if err != nil {
		wire.Error = err.Error()
	}
	send(conn, wire)
	if req.Action == ActionShutdown && reply.Report.State == Stopped {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lingering = append(s.lingering, conn)
		return
	}
	conn.Close()
}

func refuse(conn *net.UnixConn, reply wireReply) {
	send(conn, reply)
	conn.Close()
}

// send ignores errors: a client that has gone needs no answer.
func send(conn *net.UnixConn, reply wireReply) {
	_ = conn.SetWriteDeadline(time.Now().Add(clientPatience))
	_ = json.NewEncoder(conn).Encode(reply)
}

// Close removes the socket, unless a successor has replaced it, and waits for
// the answers under way.
func (s *Server) Close() {
	if now, err := os.Lstat(s.path); err == nil && os.SameFile(now, s.file) {
		os.Remove(s.path)
	}
	s.listener.Close()
	s.busy.Wait()
}

// credentials returns who is at the other end, as the kernel knows it.
func credentials(conn *net.UnixConn) (*unix.Ucred, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var peer *unix.Ucred
	var peerErr error
	err = raw.Control(func(fd uintptr) {
		peer, peerErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	return peer, errors.Join(err, peerErr)
}
