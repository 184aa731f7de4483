package control

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"oprof/store/sessiondir"
)

func serve(t *testing.T, dir string, handle Handler) *Server {
	t.Helper()
	opened, err := sessiondir.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	s, err := Listen(opened, sessiondir.Access{})
	if err != nil {
		t.Fatal(err)
	}
	s.Serve(handle)
	t.Cleanup(s.Close)
	return s
}

func running(pid int) Handler {
	return func(Request, bool) (Reply, error) { return Reply{Report: Report{State: Running, PID: pid}}, nil }
}

func TestNoDaemon(t *testing.T) {
	stale := t.TempDir()
	serve(t, stale, running(1)).listener.Close()
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent"), stale} {
		if _, err := Status(dir); !errors.Is(err, ErrNoDaemon) {
			t.Errorf("%s: %v", dir, err)
		}
	}
}

func TestSuccessorKeepsItsSocket(t *testing.T) {
	dir := t.TempDir()
	first := serve(t, dir, running(1))
	serve(t, dir, running(2))
	first.Close()
	if r, err := Status(dir); err != nil || r.PID != 2 {
		t.Errorf("got %+v, %v", r, err)
	}
	if info, err := os.Stat(filepath.Join(dir, SocketName)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
}

func TestRemovedSocketIsRestored(t *testing.T) {
	dir := t.TempDir()
	s := serve(t, dir, running(1))
	if err := errors.Join(os.Remove(filepath.Join(dir, SocketName)), s.Restore()); err != nil {
		t.Fatal(err)
	}
	if _, err := Status(dir); err != nil {
		t.Error(err)
	}
}

func TestLinkToAnotherDaemonsSocketIsNotFollowed(t *testing.T) {
	theirs, dir := t.TempDir(), t.TempDir()
	serve(t, theirs, running(1))
	if err := os.Symlink(filepath.Join(theirs, SocketName), filepath.Join(dir, SocketName)); err != nil {
		t.Fatal(err)
	}
	if _, err := Status(dir); !errors.Is(err, ErrNoDaemon) {
		t.Errorf("got %v", err)
	}
}

func TestFailureReachesTheCaller(t *testing.T) {
	dir := t.TempDir()
	serve(t, dir, func(Request, bool) (Reply, error) { return Reply{}, errors.New("the disk is full") })
	if err := Dump(dir); err == nil || err.Error() != "the disk is full" {
		t.Errorf("got %v", err)
	}
}

func TestBadClientsHarmNoOther(t *testing.T) {
	dir := t.TempDir()
	serve(t, dir, running(1))
	silent, err := dial(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	for _, message := range []string{"dump\n", `{"name":"` + strings.Repeat("x", maxRequest)} {
		conn, err := dial(dir)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, message) // the server may stop reading
		var reply wireReply
		if err := json.NewDecoder(conn).Decode(&reply); err != nil || !strings.Contains(reply.Error, "JSON") {
			t.Errorf("%.20q gets %+v, %v", message, reply, err)
		}
		conn.Close()
	}
	if _, err := Status(dir); err != nil {
		t.Error(err)
	}
}
