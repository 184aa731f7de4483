package push

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"oprof/internal/safefile"
	"oprof/store"
)

const maxCursorBytes = 16 << 20

// cursorFile is the progress of pushing to one destination. One process holds it
// at a time. Its first line is the position, and its second, if any, the history.
type cursorFile struct {
	position store.Cursor
	history
	path string
	lock *os.File
}

// history is what is known of the samples before the position.
type history struct {
	Until int64  `json:"until"` // where the last batch ended, in Unix seconds
	Gaps  []*gap `json:"gaps,omitempty"`
}

// openCursor writes the file at once, so that a push which could not record its
// progress sends nothing.
func openCursor(path string) (*cursorFile, error) {
	lock, err := createLock(path + ".lock")
	if err != nil {
		return nil, fmt.Errorf("cannot keep the cursor: %w; name a file that you can write with --cursor", err)
	}
	c := &cursorFile{path: path, lock: lock}
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == unix.EWOULDBLOCK {
		c.close()
		return nil, fmt.Errorf("another push is using the cursor %s; stop it, or give this one its own with --cursor", path)
	}
	err = c.load()
	if err == nil {
		err = c.save()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func createLock(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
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
	dir, err = filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	state := os.Getenv("XDG_STATE_HOME")
	home, err := os.UserHomeDir()
	if state == "" && err != nil {
		return "", fmt.Errorf("cannot keep the cursor: %w; name a file for it with --cursor", err)
	}
	state = cmp.Or(state, filepath.Join(home, ".local", "state"))
	return filepath.Join(state, "oprof", name(dir+"\x00"+destination)), nil
}

func (c *cursorFile) load() error {
	text, err := safefile.ReadFile(c.path, maxCursorBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot read the cursor: %w", err)
	}
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
	position, rest, _ := bytes.Cut(text, []byte("\n"))
	if len(position) > 0 {
		err = c.position.UnmarshalText(bytes.TrimSpace(position))
	}
	if err == nil && len(rest) > 0 {
		err = json.Unmarshal(rest, &c.history)
	}
	if err != nil || slices.Contains(c.Gaps, nil) {
		return fmt.Errorf("%s is not a cursor; remove it to send everything again, perhaps with --since", c.path)
	}
	return nil
}

func (c *cursorFile) save() error {
	position, _ := c.position.MarshalText() // never fails
	rest, err := json.Marshal(c.history)
	if err == nil {
		text := fmt.Appendf(nil, "%s\n%s\n", position, rest)
		err = renameio.WriteFile(c.path, text, 0o600, renameio.WithTempDir(filepath.Dir(c.path)))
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
