package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"oprof/store/sessiondir"
)

const (
	sessionsDir = sessiondir.Sessions
	currentDir  = sessionsDir + "/" + Current
	// trashPrefix starts the name of a session that is being erased.
	trashPrefix = ".trash-"
)

// The files of a session beside its segments. Readers ignore them.
const (
	openingName   = ".opening"   // a segment that the writer is making
	rewritingName = ".rewriting" // one that is being merged, rolled up or repaired
	namingPrefix  = ".naming-"   // one that is being given names
	// These two are empty, and say who wrote the session.
	daemonMark    = ".daemon"    // a daemon wrote some of it
	recordingMark = ".recording" // recordings wrote all of it
)

// failpoint is called between the steps of every change on disk. Tests
// replace it, to fail or die there.
var failpoint = func(step string) error { return nil }

// checkName returns an error unless name can be a session's.
func checkName(name string) error {
	const maxLength = 200
	if name == "" || name[0] == '.' || len(name) > maxLength || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, func(r rune) bool { return r == '/' || unicode.IsControl(r) }) {
		return fmt.Errorf("%q cannot name a session: use 1 to %d bytes of text, with no slash and no dot in front",
			name, maxLength)
	}
	return nil
}

// ownFiles returns the paths of the files that oprof made in a session.
func ownFiles(root *os.Root, dir string) []string {
	entries, _ := sessiondir.ReadDir(root, dir) // absent, or another user's
	var paths []string
	for _, entry := range entries {
		name := entry.Name()
		_, isSegment := parseName(name)
		if isSegment || strings.HasPrefix(name, namingPrefix) ||
			slices.Contains([]string{openingName, rewritingName, daemonMark, recordingMark}, name) {
			paths = append(paths, path.Join(dir, name))
		}
	}
	return paths
}

func exists(root *os.Root, elem ...string) bool {
	_, err := root.Lstat(path.Join(elem...))
	return err == nil
}

// applyAccess brings the sessions in line with a group that has been given or
// taken away since they were written.
func applyAccess(root *os.Root, access sessiondir.Access) error {
	errs := []error{access.Apply(root, sessionsDir)}
	entries, _ := sessiondir.ReadDir(root, sessionsDir) // absent on a full disk
	for _, session := range sessionNames(entries) {
		dir := path.Join(sessionsDir, session)
		names := ownFiles(root, dir)
		if len(names) > 0 || session == Current {
			names = append(names, dir)
		}
		for _, name := range names {
			errs = append(errs, access.Apply(root, name))
		}
	}
	return errors.Join(errs...)
}

// discard removes a session in one step, by renaming it, and then erases it.
func discard(root *os.Root, session string) error {
	trash := path.Join(sessionsDir, trashPrefix+strconv.FormatInt(time.Now().UnixNano(), 36))
	if err := failpoint("discard"); err != nil {
		return err
	}
	if err := root.Rename(path.Join(sessionsDir, session), trash); err != nil {
		return err
	}
	if err := sessiondir.SyncDir(root, sessionsDir); err != nil {
		return err
	}
	if failpoint("discarded") == nil {
		emptyTrash(root)
	}
	return nil
}

// emptyTrash erases discarded sessions, but for files that oprof did not make.
// What fails is tried again next time.
func emptyTrash(root *os.Root) {
	entries, _ := sessiondir.ReadDir(root, sessionsDir)
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), trashPrefix) {
			dir := path.Join(sessionsDir, entry.Name())
			for _, name := range append(ownFiles(root, dir), dir) {
				_ = root.Remove(name)
			}
		}
	}
}

func errTaken(session string) error {
	return fmt.Errorf("%q: %w; choose another name, or remove it with 'oprof-report delete'", session, ErrExists)
}

// Save renames the current session, and goes on into an empty one. It fails,
// changing nothing, if the name is taken, the session is empty, or the backlog
// cannot be written.
func (w *Writer) Save(name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	if name == Current || exists(w.dir.Root, sessionsDir, name) {
		return errTaken(name)
	}
	if empty, err := w.closeSession(); err != nil {
		return err
	} else if empty {
		return fmt.Errorf("%w, so there is nothing to save", ErrEmpty)
	}
	return w.renameCurrent(name)
}

// Rotate makes the current session the previous one, unless it is empty. It
// fails with [ErrHistory] if a daemon wrote to it. It erases the previous session
// only if that is known to be a recording; otherwise it returns the name under
// which it has kept it.
func (w *Writer) Rotate() (keptAs string, err error) {
	if empty, err := w.closeSession(); empty || err != nil {
		return "", err
	}
	if w.HoldsHistory() {
		return "", ErrHistory
	}
	previous := path.Join(sessionsDir, Previous)
	switch {
	case exists(w.dir.Root, previous, recordingMark):
		err = discard(w.dir.Root, Previous)
	case exists(w.dir.Root, previous):
		for n := 1; keptAs == "" || exists(w.dir.Root, sessionsDir, keptAs); n++ {
			keptAs = fmt.Sprintf("%s-%d", Previous, n)
		}
		err = w.dir.Rename(previous, path.Join(sessionsDir, keptAs))
	}
	if err != nil {
		return "", err
	}
	return keptAs, w.renameCurrent(Previous)
}

// HoldsHistory reports whether a daemon has written to the current session.
func (w *Writer) HoldsHistory() bool {
	root := w.dir.Root
	if l, _ := list(root, currentDir); len(l.segments) == 0 || exists(root, currentDir, recordingMark) {
		return false
	}
	if exists(root, currentDir, daemonMark) || exists(root, sessiondir.Log) {
		return true
	}
	// A session need not be marked. It is then a daemon's if it covers whole
	// CPUs, or was sampled at a daemon's default rate.
	const daemonFrequency = 99
	current, err := w.describeCurrent()
	for _, e := range current.Events {
		if e.Frequency == daemonFrequency {
			return true
		}
	}
	return err != nil || current.Idle > 0
}

func (w *Writer) describeCurrent() (Session, error) {
	var current Session
	session, err := w.dir.OpenRoot(currentDir)
	if err != nil {
		return current, err
	}
	defer session.Close()
	snap, err := takeSnapshot(session)
	defer snap.close()
	for _, seg := range snap {
		current.add(seg)
	}
	return current, err
}

// markSession records who writes to the current session, before a new segment.
func (w *Writer) markSession() error {
	mark, other := daemonMark, recordingMark
	if w.recording {
		if l, err := list(w.dir.Root, currentDir); err != nil || len(l.segments) > 0 {
			return err // it is adding to a session, whose mark stands
		}
		mark, other = recordingMark, daemonMark
	}
	if err := w.dir.Remove(path.Join(currentDir, other)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if exists(w.dir.Root, currentDir, mark) {
		return nil
	}
	f, err := w.access.Create(w.dir.Root, path.Join(currentDir, mark))
	if err != nil {
		return err
	}
	return f.Close()
}

// closeSession puts all of the current session in closed segments.
func (w *Writer) closeSession() (empty bool, err error) {
	if err := w.flush(); err != nil {
		return false, err
	}
	w.CloseSegment()
	l, err := list(w.dir.Root, currentDir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return len(l.segments) == 0, err
}

func (w *Writer) renameCurrent(name string) error {
	if err := failpoint("save"); err != nil {
		return err
	}
	if err := w.dir.Rename(currentDir, path.Join(sessionsDir, name)); err != nil {
		return err
	}
	w.renewCurrent()
	return sessiondir.SyncDir(w.dir.Root, sessionsDir)
}

func (w *Writer) renewCurrent() {
	if failpoint("renew") == nil {
		_ = w.access.Mkdir(w.dir.Root, currentDir) // the next commit tries again, and reports
	}
}

// Reset erases the current session. The backlog goes with it, and counts as
// lost to the disk in the totals.
func (w *Writer) Reset() error {
	w.CloseSegment()
	if err := discard(w.dir.Root, Current); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	w.dropBacklog()
	w.totals.LastError = nil
	w.renewCurrent()
	return nil
}
