package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
	"oprof/store/internal/part"
	"oprof/store/internal/segment"
)

// Options configures a [Writer].
type Options struct {
	Group *int // the ID of a group that may read; nil for the owner alone
	Log   *slog.Logger
	// MaxSize and MaxAge repeat the [Policy], so that the open segment, which
	// retention cannot touch, stays a small share of it.
	MaxSize int64
	MaxAge  time.Duration
}

// The open segment is closed at whichever of these it reaches first. They
// bound what a report on the present must merge, and what sealing must hold.
const (
	maxSegmentBytes   = 16 << 20
	minSegmentBytes   = 64 << 10
	maxSegmentCommits = 4096
	maxSegmentSpan    = time.Hour
)

func openSegmentBytes(maxSize int64) int64 {
	if maxSize <= 0 {
		return maxSegmentBytes
	}
	return min(max(maxSize/16, minSegmentBytes), maxSegmentBytes)
}

// Writer appends to session [Current]. Its methods are called from one
// goroutine at a time.
type Writer struct {
	root     *os.Root
	lock     *os.File // also holds the last segment number given out
	access   access
	log      *slog.Logger
	maxBytes int64
	maxSpan  int64 // seconds

	number   uint64 // of the open segment, or else of the next one
	reserved bool   // number is in the lock file
	open     *openLog
	closed   bool
	backlog  backlog
	totals   Totals
	images   *ImageCache
}

// openLog is the segment being appended to.
type openLog struct {
	*segment.Appender
	file            *os.File
	slices, commits uint64
	start           int64 // of its first part
}

// OpenWriter takes a session directory for writing, and makes it if need be.
// It fails with [ErrLocked] if another writer has it.
func OpenWriter(dir string, opts Options) (*Writer, error) {
	// Folders above it are not private, or a group could not reach it.
	err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o755)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	w := &Writer{
		root: root, access: access{opts.Group}, log: orSilent(opts.Log),
		maxBytes: openSegmentBytes(opts.MaxSize), maxSpan: int64(maxSegmentSpan / time.Second),
	}
	if opts.MaxAge > 0 {
		w.maxSpan = min(w.maxSpan, max(int64(opts.MaxAge/4/time.Second), 1))
	}
	if w.lock, err = lock(root, writerLock, unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	if err == nil {
		if err = w.prepare(); err != nil {
			_ = unlock(w.lock) // err says more
		}
	}
	if err != nil {
		root.Close()
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return w, nil
}

func orSilent(log *slog.Logger) *slog.Logger { return cmp.Or(log, slog.New(slog.DiscardHandler)) }

const numberDigits = 16

func (w *Writer) prepare() error {
	// A full disk is no reason not to start: commits try again.
	if err := w.access.mkdir(w.root, currentDir); err != nil && !diskFull(err) {
		return err
	}
	if err := errors.Join(w.access.admit(w.root), w.access.applyAll(w.root)); err != nil {
		return err
	}
	entries, err := readDir(w.root, sessionsDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The time only helps a cursor to outlive the whole directory.
	last := uint64(max(time.Now().Unix(), 0))
	var text [numberDigits]byte
	if _, err := w.lock.ReadAt(text[:], 0); err == nil {
		if n, err := strconv.ParseUint(string(text[:]), 10, 64); err == nil && n < maxNumber/2 {
			last = max(last, n)
		}
	}
	for _, name := range sessionNames(entries) {
		if l, _ := list(w.root, path.Join(sessionsDir, name)); len(l.segments) > 0 { // another user's may be unreadable
			last = max(last, l.segments[len(l.segments)-1].last)
		}
	}
	if w.number = last + 1; w.number > maxNumber/2 {
		return fmt.Errorf("a segment has the impossible number %d; move it away", last)
	}
	return nil
}

func diskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// bootedAt returns when the machine booted, by the wall clock as it now stands.
var bootedAt = func() int64 {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) // present since Linux 2.6.39
	return time.Now().Add(-time.Duration(up.Nano())).Unix()
}

// Append stores a batch, which it does not keep. If it returns nil, the batch
// and all before it are on disk. Otherwise they wait in a bounded backlog for
// a later call, and what does not fit there is counted as [sample.LostDisk].
// With a nil batch it only retries.
func (w *Writer) Append(b *sample.Batch) error {
	if b == nil || len(b.Slices) == 0 {
		return w.flush()
	}
	ordered := *b
	ordered.Slices = slices.SortedStableFunc(slices.Values(b.Slices), byStart)
	p, err := part.Encode(&ordered, bootedAt())
	samples := w.count(b)
	if err != nil {
		w.totals.Lost[sample.LostCorrupt] += samples
		return err
	}
	w.backlog.push(p)
	err = w.flush()
	if w.backlog.overflow(p, &ordered) {
		w.totals.Lost[sample.LostDisk] += samples
	}
	if w.images != nil && w.images.used(b.Images) {
		w.closeSegment()
	}
	return err
}

func byStart(a, b sample.Slice) int { return cmp.Compare(a.Start, b.Start) }

// count adds a batch's ledgers to the totals, and returns its samples.
func (w *Writer) count(b *sample.Batch) (samples uint64) {
	for _, s := range b.Slices {
		for i := range s.Counts {
			samples += s.Counts[i].Samples
		}
		for _, l := range s.Ledgers {
			w.totals.Taken += l.Taken
			w.totals.Filtered += l.Filtered
			for cause, n := range l.Lost {
				w.totals.Lost[cause] += n
			}
		}
	}
	return samples
}

// flush commits the backlog, oldest first.
func (w *Writer) flush() error {
	for p := w.backlog.first(); p != nil; p = w.backlog.first() {
		stored, err := w.commit(p)
		if stored {
			w.backlog.pop()
			w.totals.Stored += p.Samples
		}
		if err != nil {
			err = fmt.Errorf("writing to %s: %w", w.root.Name(), err)
			if w.totals.LastError == nil {
				w.log.Warn("cannot store samples; holding them in memory", "error", err)
			}
			w.totals.LastError = err
			return err
		}
	}
	if w.totals.LastError != nil {
		w.log.Info("storing samples again")
		w.totals.LastError = nil
	}
	return nil
}

// commit writes one part. A commit can fail and yet be in the file, when the
// last sync is what failed; writing it again would count it twice.
func (w *Writer) commit(p *part.Part) (stored bool, err error) {
	if w.open != nil && !w.fits(p) {
		w.closeSegment()
	}
	if w.open == nil {
		if err := w.startSegment(p.Start); err != nil {
			return false, err
		}
	}
	if err := failpoint("commit"); err != nil {
		return false, err
	}
	extent := p.Extent
	extent.First = w.number<<indexBits | w.open.slices
	extent.Last = extent.First + p.Last - p.First
	if err = w.open.Commit(extent.Key(), p.Values); err == nil {
		err = failpoint("committed")
	}
	if err != nil {
		stored = slices.ContainsFunc(segment.Read(w.open.file).Records, func(r *segment.Record) bool { return r.Key == extent.Key() })
		if !stored && w.open.commits == 0 {
			w.dropSegment()
		}
		w.closeSegment()
		return stored, err
	}
	w.open.slices += p.Last - p.First + 1
	w.open.commits++
	if info, err := w.open.file.Stat(); err != nil || info.Size() >= w.maxBytes || w.open.commits == maxSegmentCommits {
		w.closeSegment()
	}
	return true, nil
}

// fits reports whether p belongs in the open segment.
func (w *Writer) fits(p *part.Part) bool {
	info, err := w.open.file.Stat()
	return err == nil && statOf(info).Nlink > 0 && // someone may have removed it
		max(p.Start-w.open.start, w.open.start-p.Start) < w.maxSpan &&
		w.open.slices+part.MaxSlices < 1<<indexBits
}

const openingName = currentDir + "/.opening"

// startSegment makes the next segment. The file gets its name only once it is
// valid and locked, which tells Maintain to leave it alone.
func (w *Writer) startSegment(start int64) error {
	if !w.reserved {
		if _, err := w.lock.WriteAt(fmt.Appendf(nil, "%0*d\n", numberDigits, w.number), 0); err != nil {
			return err
		}
		if err := w.lock.Sync(); err != nil {
			return err
		}
		w.reserved = true
	}
	if err := w.access.mkdir(w.root, currentDir); err != nil {
		return err
	}
	f, err := w.access.create(w.root, openingName)
	if err != nil {
		return err
	}
	appender, err := segment.Create(f, segment.EachCommit)
	if err != nil {
		_ = w.root.Remove(openingName) // the next attempt removes it too
		return err
	}
	w.open = &openLog{Appender: appender, file: f, start: start}
	if err = failpoint("start"); err == nil {
		err = w.root.Rename(openingName, w.openName())
	}
	if err == nil {
		err = syncDir(w.root, currentDir)
	}
	if err != nil {
		w.dropSegment()
	}
	return err
}

func (w *Writer) openName() string { return path.Join(currentDir, segmentID{first: w.number}.name()) }

// dropSegment gives up an open segment that holds nothing.
func (w *Writer) dropSegment() {
	_ = w.root.Remove(w.openName()) // Maintain removes an empty segment too
	closed := w.closed
	w.closeSegment()
	w.closed = closed
}

func (w *Writer) closeSegment() {
	if w.open == nil {
		return
	}
	if err := w.open.Close(); err != nil {
		w.log.Warn("closing a segment", "error", err)
	}
	w.open, w.closed, w.reserved = nil, true, false
	w.number++
	if w.images != nil {
		w.images.advance(w.number)
	}
}

// Closed reports whether a segment has been closed since the last call, which
// gives [Maintain] work.
func (w *Writer) Closed() bool {
	closed := w.closed
	w.closed = false
	return closed
}

// Totals returns the account of everything appended since OpenWriter.
func (w *Writer) Totals() Totals {
	totals := w.totals
	totals.Backlog = w.backlog.samples()
	return totals
}

// Save renames the current session, and goes on into an empty one. It fails,
// changing nothing, if the name is taken, the session is empty, or the backlog
// cannot be written.
func (w *Writer) Save(name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	if _, err := w.root.Lstat(path.Join(sessionsDir, name)); err == nil || name == Current {
		return fmt.Errorf("%q: %w; choose another name, or remove it with 'oprof-report delete'", name, ErrExists)
	}
	if empty, err := w.settle(); err != nil {
		return err
	} else if empty {
		return fmt.Errorf("%w, so there is nothing to save", ErrEmpty)
	}
	return w.renameCurrent(name)
}

// Rotate makes the current session the previous one, unless it is empty.
func (w *Writer) Rotate() error {
	if empty, err := w.settle(); empty || err != nil {
		return err
	}
	if err := discard(w.root, Previous); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return w.renameCurrent(Previous)
}

// settle puts all of the current session in closed segments.
func (w *Writer) settle() (empty bool, err error) {
	if err := w.flush(); err != nil {
		return false, err
	}
	w.closeSegment()
	l, err := list(w.root, currentDir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return len(l.segments) == 0, err
}

func (w *Writer) renameCurrent(name string) error {
	if err := failpoint("save"); err != nil {
		return err
	}
	if err := w.root.Rename(currentDir, path.Join(sessionsDir, name)); err != nil {
		return err
	}
	w.renewCurrent()
	return syncDir(w.root, sessionsDir)
}

func (w *Writer) renewCurrent() {
	if failpoint("renew") == nil {
		_ = w.access.mkdir(w.root, currentDir) // the next commit tries again, and reports
	}
}

// Reset erases the current session. The backlog goes with it, and counts as
// [sample.LostDisk] in the totals.
func (w *Writer) Reset() error {
	w.closeSegment()
	if err := discard(w.root, Current); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	w.totals.Lost[sample.LostDisk] += w.backlog.samples()
	w.backlog, w.totals.LastError = backlog{}, nil
	w.renewCurrent()
	return nil
}

// Close writes the backlog if it can, finishes copying images, and releases
// the directory. Run [Maintain] afterwards to seal the last segment.
func (w *Writer) Close() error {
	if w.lock == nil {
		return nil
	}
	err := w.flush()
	if w.images != nil {
		w.images.close()
	}
	w.closeSegment()
	err = errors.Join(err, unlock(w.lock), w.root.Close())
	w.lock = nil
	return err
}
