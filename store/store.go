// Package store keeps profiles on disk: sessions of bbolt segments, and their
// retention. docs/internals/store.md gives the format.
//
// One [Writer] appends to session [Current]. [Maintain] seals, merges, rolls
// up and expires segments beside it, and any number of [Store] values read,
// from any process. None of them waits for another.
package store

import (
	"errors"
	"fmt"
	"time"

	"oprof/internal/sample"
)

// The sessions that have a meaning of their own.
const (
	Current  = "current"  // the one that is written to
	Previous = "previous" // what Current was before [Writer.Rotate]
)

// Errors to match with [errors.Is]. A folder or an image that is not there
// gives fs.ErrNotExist, and one that may not be read fs.ErrPermission.
var (
	ErrLocked    = errors.New("another oprof is writing to this session directory")
	ErrNoSession = errors.New("no such session")
	ErrExists    = errors.New("the session already exists")
	ErrEmpty     = errors.New("the current session is empty")
	ErrHistory   = errors.New("the current session is a daemon's history")
	ErrTooNew    = errors.New("written by a newer oprof")
)

// Session describes what one session holds.
type Session struct {
	Name       string
	Start, End time.Time // zero if it holds nothing
	Bytes      int64
	Samples    uint64         // stored, of all events
	Idle       uint64         // how many of Samples are the idle loop's
	Lost       uint64         // taken and not stored, for any cause but a filter
	Events     []sample.Event // in order of first use
	Waiting    bool           // was recorded; it is not among Events
	Host       sample.Host    // the latest
	Segments   int
	Unsealed   int       // how many of Segments still need the image cache for names
	Problems   []Problem // as far as listing shows them; [Store.Check] reads everything
}

// Problem is a segment that could not be read, in whole or in part.
type Problem struct {
	Path string
	Err  error // matches [ErrTooNew] or fs.ErrPermission unless the file is damaged
}

func (p Problem) Error() string { return fmt.Sprintf("%s: %v", p.Path, p.Err) }

// Unwrap returns the cause.
func (p Problem) Unwrap() error { return p.Err }

// Detail is a set of the things that a count can be told apart by, beyond its
// event, program, thread name and cgroup.
type Detail uint8

// The kinds of detail. Rolled-up data has Stacks only.
const (
	Stacks  Detail = 1 << iota
	Threads        // PID, TID and Started
	CPUs
)

// Query selects samples and says how finely they are wanted.
type Query struct {
	Session string // empty for [Current], or for the session of an archive
	// Sessions, if set, takes the place of Session in a scan. It chooses among
	// the sessions that exist, and is asked again if they change meanwhile.
	Sessions func(existing []string) ([]string, error)
	// Slices that overlap [Since, Until) count. A zero time is no bound.
	Since, Until time.Time
	// Step merges slices into buckets of this width, in whole seconds and
	// aligned to the epoch. A stored slice that is wider keeps its own start
	// and width. With 0, each batch has one slice that spans its data.
	Step time.Duration
	// Probe, if set, keeps only the slices that begin within so long of a step's start.
	Probe time.Duration
	// Keep is the detail wanted. The rest is dropped and merged, which is what
	// makes long windows fast. With none, only summaries are read.
	Keep Detail
	// Coarse, if set, lets stacks come from summaries, in batches that are
	// [sample.Batch.Coarse]. It returns what must be told of a task: those batches
	// have only its results. It is called from several goroutines.
	Coarse func(*sample.Task) sample.Task
	// Merging says that the caller adds all batches up anyway, and does little else for each.
	// Large flushes then come one by one.
	Merging bool
	// Tasks and CPUs filter the counts; nil lets all through. Ledgers are not
	// filtered. Tasks sees PIDs only if Need or Keep has Threads, and is called
	// from several goroutines.
	Tasks func(*sample.Task) bool
	CPUs  []int
	// Need is the detail that the filters rely on; a list of CPUs implies its
	// own. Data that has lost it is left out, and listed in [Result.Gone].
	Need Detail
	// NoArguments leaves command lines out of an archive.
	NoArguments bool
}

// Result says what a scan covered and what it could not.
type Result struct {
	Start, End time.Time     // the span of the slices that counted; zero if none did
	Observed   time.Duration // the whole seconds of that span in which any event was sampled
	Width      time.Duration // of the widest stored slice that counted
	Overhang   bool          // a rolled-up slice that counted reaches outside the window
	RolledUp   []Stretch     // counted, but without PID, TID or CPU
	Gone       []Stretch     // left out for want of Query.Need
	Problems   []Problem     // segments skipped, in whole or in part
}

// Stretch is the time from Start until End.
type Stretch struct{ Start, End time.Time }

// NameFunc returns a name for each offset in an image. stored is nil, or holds
// the names that the offsets have so far.
type NameFunc func(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name

// Policy bounds session [Current]. Saved sessions are neither counted, rolled
// up nor removed.
type Policy struct {
	MaxSize int64         // bytes; 0 for no limit
	MaxAge  time.Duration // of time that the machine was up; 0 for no limit
	Now     time.Time     // zero for the present
}

// CheckResult is what [Store.Check] found.
type CheckResult struct {
	Sessions, Segments int
	Samples            uint64    // that can be read
	Problems           []Problem // that remain
	Repairs            []Repair
}

// Repair is a damaged segment that was replaced by what could be read of it.
type Repair struct {
	Problem
	Kept     uint64 // samples
	SetAside string // where the damaged file is now
}

// Totals accounts for the samples given to a [Writer]:
// Taken = Stored + Filtered + Lost + Backlog.
type Totals struct {
	Taken, Stored, Filtered uint64
	Lost                    [sample.Losses]uint64
	Backlog                 uint64 // samples waiting for the disk
	LastError               error  // why they wait; nil once a write succeeds
}
