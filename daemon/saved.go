package daemon

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	settingsFile    = "settings.conf"
	settingsHeading = "# Written by \"oprof setup\": one flag a line, as name = value.\n"
	maxSettingsFile = 1 << 20
)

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
		return nil, fmt.Errorf("%s: %w; mend the file, or empty it with 'oprof setup --clear'", path, err)
	}
	return s, nil
}

func readSettings(r io.Reader) (Settings, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSettingsFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxSettingsFile {
		return nil, fmt.Errorf("it is longer than %d bytes", maxSettingsFile)
	}
	s := Settings{}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, value, ok := strings.Cut(line, "=")
		if !ok {
			return nil, fmt.Errorf("line %d: %.80q is not of the form name = value", i+1, line)
		}
		name = strings.ToLower(strings.TrimPrefix(strings.TrimSpace(name), "--"))
		if err := s.Set(name, unquoted(strings.TrimSpace(value))); err != nil {
			return nil, fmt.Errorf("line %d: %.80q: %w", i+1, line, err)
		}
	}
	return s, nil
}

// fileText spells the settings for readSettings, which takes off one pair of
// quotes and knows no escapes.
func (s Settings) fileText() string {
	return settingsHeading + strings.Join(s.spell("%s = \"%s\"\n"), "")
}

func unquoted(value string) string {
	if last := len(value) - 1; last > 0 && value[0] == value[last] && (value[0] == '"' || value[0] == '\'') {
		return value[1:last]
	}
	return value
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
