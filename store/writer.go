package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
	"oprof/store/internal/part"
	"oprof/store/internal/segment"
	"oprof/store/sessiondir"
)

// Options configures a [Writer].
type Options struct {
	Group *int // the ID of a group that may read; nil for the owner alone
	Log   *slog.Logger
	// Recording says that the samples are a single profile, which a later one may
	// displace, and not a daemon's history.
	Recording bool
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
	dir       *sessiondir.Dir
	ownsDir   bool
	lock      *sessiondir.Lock // also holds the last segment number given out
	access    sessiondir.Access
	recording bool
	log       *slog.Logger
	maxBytes  int64
	maxSpan   int64 // seconds
	booted    int64 // the last reading of bootedAt

	number    uint64 // of the open segment, or else of the next one
	reserved  bool   // number is in the lock file
	open      *openSegmentFile
	closed    bool
	backlog   backlog
	totals    Totals
	inherited bool // earlier writers left segments unsealed
}

// openSegmentFile is the segment being appended to.
type openSegmentFile struct {
	*segment.Appender
	file            *os.File
	slices, commits uint64
	start           int64 // of its first part
}

// OpenWriter is [NewWriter] for a path, where it makes the directory if need be.
func OpenWriter(path string, opts Options) (*Writer, error) {
	dir, err := sessiondir.Create(path)
	if err != nil {
		return nil, err
	}
	w, err := NewWriter(dir, opts)
	if err != nil {
		dir.Close()
		return nil, err
	}
	w.ownsDir = true
	return w, nil
}

// NewWriter takes a session directory for writing. It fails with [ErrLocked] if
// another writer has it.
func NewWriter(dir *sessiondir.Dir, opts Options) (*Writer, error) {
	lock, err := dir.Lock(sessiondir.WriterLock, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir.Name(), err)
	}
	w := &Writer{
		dir:       dir,
		lock:      lock,
		access:    sessiondir.Access{Group: opts.Group},
		recording: opts.Recording,
		log:       orSilent(opts.Log),
		maxBytes:  openSegmentBytes(opts.MaxSize),
		maxSpan:   int64(maxSegmentSpan / time.Second),
		booted:    bootedAt(),
	}
	if opts.MaxAge > 0 {
		w.maxSpan = min(w.maxSpan, max(int64(opts.MaxAge/4/time.Second), 1))
	}
	if err := w.prepare(); err != nil {
		lock.Unlock()
		return nil, fmt.Errorf("%s: %w", dir.Name(), err)
	}
	return w, nil
}

func orSilent(log *slog.Logger) *slog.Logger { return cmp.Or(log, slog.New(slog.DiscardHandler)) }

const numberDigits = 16

func (w *Writer) prepare() error {
	// A full disk is no reason not to start: commits try again.
	if err := w.access.Mkdir(w.dir.Root, currentDir); err != nil && !sessiondir.IsDiskFull(err) {
		return err
	}
	if err := errors.Join(w.access.Admit(w.dir), applyAccess(w.dir.Root, w.access)); err != nil {
		return err
	}
	entries, err := sessiondir.ReadDir(w.dir.Root, sessionsDir)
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
		l, _ := list(w.dir.Root, path.Join(sessionsDir, name)) // another user's may be unreadable
		for _, id := range l.segments {
			last = max(last, id.last)
			w.inherited = w.inherited || !id.sealed()
		}
	}
	w.number = last + 1
	if w.number > maxNumber/2 {
		return fmt.Errorf("a segment has the impossible number %d; move it away", last)
	}
	return nil
}

// bootTimeOf returns the boot time by the clock that dated the last slice of a
// batch. Just after a step that may be the clock as it was before.
func (w *Writer) bootTimeOf(last *sample.Slice) int64 {
	before := w.booted
	w.booted = bootedAt()
	if !stepped(before, w.booted) {
		return w.booted
	}
	uptime := time.Now().Unix() - w.booted
	return last.Start + last.Width - uptime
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
	p, err := part.Encode(&ordered, w.bootTimeOf(&ordered.Slices[len(ordered.Slices)-1]))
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
	return err
}

func byStart(a, b sample.Slice) int { return cmp.Compare(a.Start, b.Start) }

// count adds a batch's ledgers to the totals, and returns its samples. Waiting is in neither.
func (w *Writer) count(b *sample.Batch) (samples uint64) {
	for _, s := range b.Slices {
		for i := range s.Counts {
			if c := &s.Counts[i]; b.Events[c.Event].Measure != sample.WaitTime {
				samples += c.Samples
			}
		}
		for _, l := range s.Ledgers {
			if b.Events[l.Event].Measure == sample.WaitTime {
				continue
			}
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
			err = fmt.Errorf("writing to %s: %w", w.dir.Name(), err)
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
		w.CloseSegment()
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
	err = w.open.Commit(extent.Key(), p.Values)
	if err == nil {
		err = failpoint("committed")
	}
	if err != nil {
		isThis := func(r *segment.Record) bool { return r.Key == extent.Key() }
		stored = slices.ContainsFunc(segment.Read(w.open.file).Records, isThis)
		if !stored && w.open.commits == 0 {
			w.dropSegment()
		}
		w.CloseSegment()
		return stored, err
	}
	w.open.slices += p.Last - p.First + 1
	w.open.commits++
	if info, err := w.open.file.Stat(); err != nil || info.Size() >= w.maxBytes || w.open.commits == maxSegmentCommits {
		w.CloseSegment()
	}
	return true, nil
}

// fits reports whether p belongs in the open segment.
func (w *Writer) fits(p *part.Part) bool {
	info, err := w.open.file.Stat()
	return err == nil && sessiondir.Stat(info).Nlink > 0 && // someone may have removed it
		max(p.Start-w.open.start, w.open.start-p.Start) < w.maxSpan &&
		w.open.slices+part.MaxSlices < 1<<indexBits
}

const openingPath = currentDir + "/" + openingName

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
	if err := w.access.Mkdir(w.dir.Root, currentDir); err != nil {
		return err
	}
	if err := w.markSession(); err != nil {
		return err
	}
	f, err := w.access.Create(w.dir.Root, openingPath)
	if err != nil {
		return err
	}
	appender, err := segment.Create(f, segment.EachCommit)
	if err != nil {
		_ = w.dir.Remove(openingPath) // the next attempt removes it too
		return err
	}
	w.open = &openSegmentFile{Appender: appender, file: f, start: start}
	err = failpoint("start")
	if err == nil {
		err = w.dir.Rename(openingPath, w.openName())
	}
	if err == nil {
		err = sessiondir.SyncDir(w.dir.Root, currentDir)
	}
	if err != nil {
		w.dropSegment()
	}
	return err
}

func (w *Writer) openName() string { return path.Join(currentDir, segmentID{first: w.number}.name()) }

// dropSegment gives up an open segment that holds nothing.
func (w *Writer) dropSegment() {
	_ = w.dir.Remove(w.openName()) // Maintain removes an empty segment too
	closed := w.closed
	w.CloseSegment()
	w.closed = closed
}

// CloseSegment closes the open segment, if there is one, so that it can be sealed.
func (w *Writer) CloseSegment() {
	if w.open == nil {
		return
	}
	if err := w.open.Close(); err != nil {
		w.log.Warn("closing a segment", "error", err)
	}
	w.open, w.closed, w.reserved = nil, true, false
	w.number++
}

// Closed reports whether a segment has been closed since the last call, which
// gives [Maintain] work.
func (w *Writer) Closed() bool {
	closed := w.closed
	w.closed = false
	return closed
}

// Segment returns the number of the segment that samples go to. All with lower
// numbers are closed.
func (w *Writer) Segment() uint64 { return w.number }

// FoundUnsealed reports whether earlier writers had left segments to be sealed.
func (w *Writer) FoundUnsealed() bool { return w.inherited }

// Totals returns the account of everything appended since OpenWriter.
func (w *Writer) Totals() Totals {
	totals := w.totals
	totals.Backlog = w.backlog.samples()
	return totals
}

// dropBacklog counts what waits for the disk as lost.
func (w *Writer) dropBacklog() {
	w.totals.Lost[sample.LostDisk] += w.backlog.samples()
	w.backlog = backlog{}
}

// Removed reports whether the directory, or the lock in it, has been removed.
// Nothing then keeps another writer out, and this one should close.
func (w *Writer) Removed() bool { return w.lock.Removed() }

// Close writes the backlog, or else counts it as lost, and releases the
// directory. Run [Maintain] afterwards to seal the last segment.
func (w *Writer) Close() error {
	if w.lock == nil {
		return nil
	}
	err := w.flush()
	w.Abandon(nil)
	return err
}

// Abandon releases the directory without writing. The backlog, and a last batch
// that may be nil, count as lost.
func (w *Writer) Abandon(last *sample.Batch) {
	if last != nil {
		samples := w.count(last)
		w.totals.Lost[sample.LostDisk] += samples
	}
	w.dropBacklog()
	w.CloseSegment()
	w.lock.Unlock()
	w.lock = nil
	if w.ownsDir {
		w.dir.Close()
	}
}
