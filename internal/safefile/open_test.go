package safefile

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyRegularFilesAreOpened(t *testing.T) {
	dir := t.TempDir()
	file, fifo, link := filepath.Join(dir, "file"), filepath.Join(dir, "fifo"), filepath.Join(dir, "link")
	err := errors.Join(os.WriteFile(file, []byte("12345"), 0o600), unix.Mkfifo(fifo, 0o600), os.Symlink("file", link))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		path  string
		limit int64
		want  error
	}{
		{file, 5, nil},
		{link, 5, nil},
		{file, 4, ErrTooLarge},
		{"/proc/self/maps", 4, ErrTooLarge}, // stat says that it is empty
		{fifo, 5, ErrNotRegular},
		{dir, 5, ErrNotRegular},
		{"/dev/zero", 5, ErrNotRegular},
		{file + "x", 5, os.ErrNotExist},
	} {
		data, err := ReadFile(c.path, c.limit)
		if !errors.Is(err, c.want) || err == nil && string(data) != "12345" {
			t.Errorf("ReadFile(%s, %d) = %q, %v; want error %v", c.path, c.limit, data, err, c.want)
		}
	}

	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	for name, want := range map[string]error{"file": nil, "fifo": ErrNotRegular, "link": ErrNotRegular} {
		f, err := OpenIn(root, name, os.O_RDWR)
		if !errors.Is(err, want) {
			t.Errorf("OpenIn(%s): %v, want %v", name, err, want)
		}
		f.Close()
	}
}

func TestLeaseDoesNotBlock(t *testing.T) {
	holder, err := os.Create(filepath.Join(t.TempDir(), "leased"))
	if err != nil {
		t.Fatal(err)
	}
	defer holder.Close()
	signal.Ignore(unix.SIGIO)
	if _, err := unix.FcntlInt(holder.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		t.Skipf("this file system has no leases: %v", err)
	}
	if _, err := Open(holder.Name()); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Errorf("got %v, want EWOULDBLOCK", err)
	}
}
