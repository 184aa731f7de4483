package push

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"oprof/store"
)

const maxCursorBytes = 1 << 20

// cursorFile is a position in the store that outlives the process. One process
// holds it at a time.
type cursorFile struct {
	at   store.Cursor
	path string
	lock *os.File
}

// openCursor opens the file at path, or else the one for this store and
// destination. It writes the file at once, so that a push which could not
// record its progress sends nothing.
func openCursor(path, dir, destination string) (_ *cursorFile, err error) {
	if path == "" {
		if path, err = defaultCursor(dir, destination); err != nil {
			return nil, err
		}
	}
	c := &cursorFile{path: path}
	if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
		c.lock, err = os.OpenFile(path+".lock", os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot keep the cursor: %w; name a file that you can write with --cursor", err)
	}
	if unix.Flock(int(c.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == unix.EWOULDBLOCK {
		err = fmt.Errorf("another push is using the cursor %s; stop it, or give this one its own with --cursor", path)
	} else if err = c.load(); err == nil {
		err = c.save()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// defaultCursor lies in the session directory, with which it then moves and
// goes, if that is the user's own. Others only read the directory.
func defaultCursor(dir, destination string) (string, error) {
	name := func(key string) string { return fmt.Sprintf("%.8x.cursor", sha256.Sum256([]byte(key))) }
	info, err := os.Stat(dir)
	if err != nil {
		return "", err
	}
	if int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() && unix.Access(dir, unix.W_OK) == nil {
		return filepath.Join(dir, "push", name(destination)), nil
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return "", err
	}
	state := os.Getenv("XDG_STATE_HOME")
	home, err := os.UserHomeDir()
	if state == "" && err != nil {
		return "", fmt.Errorf("cannot keep the cursor: %w; name a file for it with --cursor", err)
	}
	return filepath.Join(cmp.Or(state, filepath.Join(home, ".local", "state")), "oprof", name(dir+"\x00"+destination)), nil
}

func (c *cursorFile) load() error {
	f, err := os.Open(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxCursorBytes))
	if err != nil {
		return fmt.Errorf("cannot read the cursor: %w", err)
	}
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF"))); len(text) > 0 && c.at.UnmarshalText(text) != nil {
		return fmt.Errorf("%s is not a cursor; remove it to send everything again, perhaps with --since", c.path)
	}
	return nil
}

func (c *cursorFile) save() error {
	text, err := c.at.MarshalText()
	if err == nil {
		err = renameio.WriteFile(c.path, append(text, '\n'), 0o600, renameio.WithTempDir(filepath.Dir(c.path)))
	}
	if err == nil {
		err = syncDir(filepath.Dir(c.path))
	}
	if err != nil {
		return fmt.Errorf("cannot save the cursor: %w", err)
	}
	return nil
}

// syncDir makes a rename survive a power cut.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (c *cursorFile) close() { _ = c.lock.Close() } // it holds no data
