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

	"oprof/store/sessiondir"
)

const (
	// A client has this long to send its request, and to take the reply.
	clientTimeout = 5 * time.Second
	// Connections beyond these wait in the kernel's queue (the owner's and
	// root's) or are turned away (the group's, so that they cannot crowd out
	// the others).
	maxControllers = 64
	maxReaders     = 16
)

// Handler carries out a request and may be called concurrently. mayControl is
// false for a member of the group, who only ever asks for the status.
type Handler func(req Request, mayControl bool) (Reply, error)

// Server answers on a session directory's socket. Its methods are called from one
// goroutine.
type Server struct {
	dir      *sessiondir.Dir
	group    *int // whose members the socket's mode admits, if any
	socket   fs.FileInfo
	listener *net.UnixListener
	handle   Handler
	busy     sync.WaitGroup
	// A connection takes a slot in one of these while it is answered.
	controllers, readers chan struct{}

	mu sync.Mutex
	// lingering keeps the connections that asked for a shutdown from being
	// collected: their closing tells clients that the process has ended.
	lingering []*net.UnixConn
}

// Listen creates dir's socket, replacing a stale one; the caller holds the
// directory's lock. Members of the access's group may connect too. Clients wait
// until [Server.Serve] is called.
func Listen(dir *sessiondir.Dir, access sessiondir.Access) (*Server, error) {
	s := &Server{
		dir:         dir,
		group:       access.Group,
		controllers: make(chan struct{}, maxControllers),
		readers:     make(chan struct{}, maxReaders),
	}
	if err := s.listen(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Server) listen() error {
	err := s.bind()
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno // the rest names the address under /proc
	}
	if err != nil {
		return fmt.Errorf("creating the socket %s: %w", filepath.Join(s.dir.Name(), SocketName), err)
	}
	return nil
}

func (s *Server) bind() error {
	dir, err := s.dir.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	// An address has 108 bytes at most. This one fits however long the path is.
	address := sessiondir.ProcPath(dir) + "/" + SocketName
	if stale, err := os.Lstat(address); err == nil {
		if stale.Mode().Type() != fs.ModeSocket {
			return errors.New("something else has its name; move that away")
		}
		if err := os.Remove(address); err != nil {
			return err
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: address})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	mode := fs.FileMode(0o600)
	if s.group != nil {
		mode = 0o660
		err = os.Lchown(address, -1, *s.group)
	}
	if err == nil {
		err = os.Chmod(address, mode)
	}
	if err == nil {
		s.socket, err = os.Lstat(address)
	}
	if err != nil {
		return errors.Join(err, listener.Close(), os.Remove(address))
	}
	s.listener = listener
	return nil
}

// Restore makes the socket again if somebody has removed it.
func (s *Server) Restore() error {
	if _, err := s.dir.Lstat(SocketName); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	old := s.listener
	if err := s.listen(); err != nil {
		return err
	}
	old.Close()
	s.Serve(s.handle)
	return nil
}

// Serve starts answering requests, and returns at once.
func (s *Server) Serve(handle Handler) {
	s.handle = handle
	listener := s.listener
	s.busy.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil { // out of descriptors, for now
				time.Sleep(100 * time.Millisecond)
				continue
			}
			s.admit(conn, handle)
		}
	})
}

// admit starts answering a connection, or refuses it.
func (s *Server) admit(conn *net.UnixConn, handle Handler) {
	peer, err := credentials(conn)
	mayControl := err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
	slots := s.controllers
	switch {
	case mayControl:
	case s.group == nil:
		refuse(conn, wireReply{Denied: true, Error: "permission denied: the daemon belongs to another user; use sudo"})
		return
	case len(s.readers) == cap(s.readers):
		refuse(conn, wireReply{Error: "the daemon has too many clients; try again"})
		return
	default:
		slots = s.readers
	}
	slots <- struct{}{}
	s.busy.Go(func() {
		s.answer(conn, handle, mayControl)
		<-slots
	})
}

func (s *Server) answer(conn *net.UnixConn, handle Handler, mayControl bool) {
	var req Request
	_ = conn.SetReadDeadline(time.Now().Add(clientTimeout)) // fails only once closed
	if err := json.NewDecoder(io.LimitReader(conn, maxRequest)).Decode(&req); err != nil {
		refuse(conn, wireReply{Error: fmt.Sprintf("a request is one JSON object of at most %d bytes: %v", maxRequest, err)})
		return
	}
	if req.Action != ActionStatus && !mayControl {
		refuse(conn, wireReply{Denied: true, Error: "permission denied: the daemon's group may read its status " +
			"and reports, but only its owner and root may control it; use sudo"})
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
	_ = conn.SetWriteDeadline(time.Now().Add(clientTimeout))
	_ = json.NewEncoder(conn).Encode(reply)
}

// Close removes the socket, unless a successor has replaced it, and waits for
// the answers under way.
func (s *Server) Close() {
	if now, err := s.dir.Lstat(SocketName); err == nil && os.SameFile(now, s.socket) {
		_ = s.dir.Remove(SocketName) // the next daemon replaces it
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
