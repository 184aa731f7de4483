package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"oprof/store/sessiondir"
)

// Saved returns the settings that [Setup] saved in a session directory.
func Saved(path string) (Settings, error) {
	dir, err := sessiondir.Open(path)
	var f *os.File
	if err == nil {
		defer dir.Close()
		f, err = dir.OpenSettings()
	}
	if errors.Is(err, fs.ErrNotExist) {
		return Settings{}, nil
	}
	if err != nil {
		return nil, explainDir(path, err)
	}
	defer f.Close()
	s, err := readSettings(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; correct the file, or empty it with 'oprof setup --clear'", f.Name(), err)
	}
	return s, nil
}

// Setup saves settings as a session directory's defaults: beside those saved
// before or, with replace, in their place. A running daemon keeps its own.
func Setup(path string, given Settings, replace bool) (Settings, error) {
	// Checking first spares the creation of a directory for a mistake.
	if _, err := merge(path, given, replace); err != nil {
		return nil, err
	}
	dir, err := sessiondir.Create(path)
	if err != nil {
		return nil, explainDir(path, err)
	}
	defer dir.Close()
	lock, err := dir.Lock(sessiondir.SettingsLock, unix.LOCK_EX)
	if err != nil {
		return nil, explainDir(path, err)
	}
	defer lock.Unlock()
	s, err := merge(path, given, replace)
	if err != nil {
		return nil, err
	}
	if len(s) == 0 {
		return s, explainDir(path, dir.RemoveSettings())
	}
	return s, explainDir(path, dir.WriteSettings(s.fileText()))
}

// merge returns the settings that hold once given ones override the saved ones,
// having checked that their events exist.
func merge(dir string, given Settings, replace bool) (s Settings, err error) {
	var c config
	if replace {
		s = given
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

// explainDir adds the fix to a failure to use a session directory.
func explainDir(dir string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; use sudo, or --session-dir for a directory of your own", err)
	case errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.EROFS):
		return fmt.Errorf("%s cannot hold sessions (%w); name a writable directory with --session-dir", dir, err)
	}
	return err
}
