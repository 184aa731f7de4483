package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const settingsFile = "settings.conf"

// Saved returns the settings that [Setup] saved in a session directory.
func Saved(dir string) (Settings, error) {
	path := filepath.Join(dir, settingsFile)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Settings{}, nil
	}
	if err != nil {
		return nil, explainDir(dir, err)
	}
	defer f.Close()
	s, err := readSettings(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; correct the file, or empty it with 'oprof setup --clear'", path, err)
	}
	return s, nil
}

// Setup saves settings as a session directory's defaults: beside those saved
// before or, with replace, in their place. A running daemon keeps its own.
func Setup(dir string, given Settings, replace bool) (Settings, error) {
	// Checking first spares the creation of a directory for a mistake.
	if _, err := merge(dir, given, replace); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o755); err != nil {
		return nil, explainDir(dir, err)
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, explainDir(dir, err)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "settings.lock"), os.O_CREATE|os.O_RDWR|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, explainDir(dir, err)
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	s, err := merge(dir, given, replace)
	if err != nil {
		return nil, err
	}
	return s, explainDir(dir, renameio.WriteFile(filepath.Join(dir, settingsFile), []byte(s.fileText()), 0o644, renameio.WithTempDir(dir)))
}

// merge returns the settings that hold once given ones override the saved ones,
// having checked that their events exist.
func merge(dir string, given Settings, replace bool) (s Settings, err error) {
	var c config
	if s = given; replace {
		c, err = s.config(daemonFrequency)
	} else {
		s, c, err = load(dir, given, daemonFrequency)
	}
	if err == nil {
		_, _, err = c.parseEvents()
	}
	return s, err
}

// load overrides a directory's saved settings with given ones.
func load(dir string, given Settings, frequency uint64) (Settings, config, error) {
	saved, err := Saved(dir)
	if err != nil {
		return nil, config{}, err
	}
	s := saved.with(given)
	c, err := s.config(frequency)
	return s, c, err
}

// explainDir adds the cure to a failure to use a session directory.
func explainDir(dir string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; use sudo, or --session-dir for a directory of your own", err)
	case errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.EROFS):
		return fmt.Errorf("%s cannot hold sessions (%w); name a writable directory with --session-dir", dir, err)
	}
	return err
}
