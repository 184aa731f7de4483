// Package sessiondir opens session directories, and is the one place that
// decides whose a directory is:
//
//   - oprof writes only to a directory that no other user can change, reached by
//     no symbolic link that another user can change.
//   - That directory is empty, or is a store already.
//   - Settings count only if no other user can change a directory above it
//     either, since that user could put one store in another's place.
//   - All work goes through the descriptor that was checked, so that moving the
//     directory, or putting another at its path, changes nothing.
package sessiondir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"oprof/internal/safefile"
)

// The entries of a session directory.
const (
	Sessions     = "sessions"
	Images       = "images"
	Held         = "held"
	Damaged      = "damaged"
	Settings     = "settings.conf"
	Log          = "oprofd.log"
	Socket       = "control.sock"
	SealingState = "sealing.json"
	WriterLock   = "writer.lock"
	MaintainLock = "maintain.lock"
	SettingsLock = "settings.lock"
)

// ErrRefused matches the errors for a directory that breaks the package's rules.
var ErrRefused = errors.New("choose another directory with --session-dir")

// Dir is an open session directory that has passed the checks.
type Dir struct {
	*os.Root
	// exposure says which directory above this one another user can change.
	exposure error
}

// Open opens a session directory that exists.
func Open(path string) (*Dir, error) { return open(path, false) }

// Create is [Open], but makes the directory and those above it if need be.
func Create(path string) (*Dir, error) { return open(path, true) }

func open(path string, create bool) (*Dir, error) {
	w := walk{trusted: trustedUsers(), create: create}
	found, err := w.resolve(path)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{Root: root, exposure: w.exposure}
	if err := d.check(found); err != nil {
		root.Close()
		return nil, err
	}
	return d, nil
}

func (d *Dir) check(found *node) error {
	info, err := d.Stat(".")
	if err != nil {
		return err
	}
	if !os.SameFile(info, found.info) {
		return fmt.Errorf("%s was replaced while it was being opened; try again", d.Name())
	}
	// A user may have made any of these before the directory became ours.
	trusted := trustedUsers()
	for _, name := range []string{".", Sessions, Sessions + "/current", Images} {
		entry, err := d.node(name)
		if err != nil {
			continue // absent; or whatever uses it will fail and say why
		}
		err = trusted.soleControl(entry)
		entry.Close()
		if err != nil {
			return fmt.Errorf("%w, so what oprof keeps there could be read or replaced; %w", err, ErrRefused)
		}
	}
	return d.checkContent()
}

func (d *Dir) node(name string) (*node, error) {
	return newNode(d.OpenFile(name, unix.O_PATH, 0))
}

// segmentName matches the names that the store gives to segments, whose numbers
// start from the Unix time.
var segmentName = regexp.MustCompile(`^\d{9,}(-\d+-\d+)?\.db$`)

// checkContent refuses a directory that holds other things and is no store.
func (d *Dir) checkContent() error {
	entries, err := ReadDir(d.Root, ".")
	if err != nil {
		return err
	}
	harmless := []string{"lost+found", "push", Settings, Log, Socket, MaintainLock}
	for _, entry := range entries {
		if slices.Contains(harmless, entry.Name()) {
			continue
		}
		if entry.IsDir() && entry.Name() == Sessions {
			if sessions, _ := ReadDir(d.Root, Sessions); len(sessions) == 0 {
				continue // made by hand, to copy a session into
			}
		}
		if d.isStore() {
			return nil
		}
		return fmt.Errorf("%s is no oprof store, and holds other things, such as %q; %w", d.Name(), entry.Name(), ErrRefused)
	}
	return nil
}

// isStore reports whether the directory has a lock file of oprof's, which is the
// first thing that any version makes, or a session that was copied into it.
func (d *Dir) isStore() bool {
	const maxLockSize = 17 // a segment's number
	for _, name := range []string{WriterLock, SettingsLock} {
		info, err := d.Lstat(name)
		if err == nil && info.Mode().IsRegular() && info.Size() <= maxLockSize {
			return true
		}
	}
	sessions, _ := ReadDir(d.Root, Sessions) // what cannot be listed proves nothing
	return slices.ContainsFunc(sessions, func(session fs.DirEntry) bool {
		files, _ := ReadDir(d.Root, path.Join(Sessions, session.Name()))
		return slices.ContainsFunc(files, func(f fs.DirEntry) bool { return segmentName.MatchString(f.Name()) })
	})
}

// allowsSettings returns an error unless the directory may hold settings.
func (d *Dir) allowsSettings() error {
	if d.exposure == nil {
		return nil
	}
	return fmt.Errorf("%s may hold no settings, since it could be swapped for another: %w; "+
		"give them as flags and run 'oprof setup --clear', or %w", d.Name(), d.exposure, ErrRefused)
}

// OpenSettings opens the settings file, unless another user could have chosen it.
func (d *Dir) OpenSettings() (*os.File, error) {
	file, err := newNode(safefile.OpenIn(d.Root, Settings, os.O_RDONLY))
	if err != nil {
		return nil, err
	}
	err = trustedUsers().soleControl(file)
	if err != nil {
		err = fmt.Errorf("%w, so it is not obeyed; remove it, or %w", err, ErrRefused)
	} else {
		err = d.allowsSettings()
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file.File, nil
}

// WriteSettings replaces the settings file. The caller holds [SettingsLock].
func (d *Dir) WriteSettings(text string) error {
	const draft = "." + Settings
	if err := d.allowsSettings(); err != nil {
		return err
	}
	f, err := Access{}.Create(d.Root, draft)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	if err := errors.Join(err, f.Chmod(0o644), f.Sync(), f.Close()); err != nil {
		return errors.Join(err, d.Remove(draft))
	}
	if err := d.Rename(draft, Settings); err != nil {
		return err
	}
	return SyncDir(d.Root, ".")
}

// RemoveSettings removes the settings file, if there is one.
func (d *Dir) RemoveSettings() error {
	if err := d.Remove(Settings); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return SyncDir(d.Root, ".")
}

// Reach returns an O_PATH descriptor for a directory that may be anybody's, to
// talk to its daemon. Of other users' links it follows only those of the
// directory's owner, so that nobody can redirect a command to root's daemon.
func Reach(path string) (*os.File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	w := walk{trusted: append(trustedUsers(), Stat(info).Uid)}
	found, err := w.resolve(path)
	if err != nil {
		return nil, err
	}
	if !os.SameFile(info, found.info) {
		found.Close()
		return nil, fmt.Errorf("%s was replaced while it was being opened; try again", path)
	}
	return found.File, nil
}

// Abs returns an absolute path. Unlike filepath.Abs it ignores $PWD, which may
// hold links that the caller never named, and leaves ".." for the kernel.
func Abs(path string) (string, error) {
	if strings.HasPrefix(path, "/") {
		return path, nil
	}
	wd, err := syscall.Getwd()
	return strings.TrimSuffix(wd, "/") + "/" + strings.TrimPrefix(path, "./"), err
}
