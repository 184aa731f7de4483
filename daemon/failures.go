package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"oprof/internal/safefile"
	"oprof/store/sessiondir"
)

const (
	// failureLife is how long an image is named less fully after a failure.
	failureLife = 24 * time.Hour
	maxFailures = 1024
	// maxFailuresFile allows for that many paths of PATH_MAX, all escaped.
	maxFailuresFile = 32 << 20
)

// imageFailure says how an image has ended sealing children.
type imageFailure struct {
	Path string
	Time time.Time // of the latest failure
	// Stalled says that a child blocked on one of the image's files. From then
	// on, only its copy in the cache is read.
	Stalled bool
	// After one death its DWARF is left alone, and after two the image is skipped.
	Deaths int
}

func (f imageFailure) skipped() bool { return f.Deaths >= 2 }

// failureList remembers images' failures, in a file that outlives the daemon.
type failureList struct {
	dir *sessiondir.Dir

	mu    sync.Mutex
	state struct {
		Images map[string]imageFailure // by key
		// Naming is the image that a child is at work on. If the next daemon finds
		// one, the image has taken the daemon down with the child.
		Naming message
	}
}

func loadFailures(dir *sessiondir.Dir) *failureList {
	l := &failureList{dir: dir}
	if f, err := safefile.OpenIn(dir.Root, sessiondir.SealingState, os.O_RDONLY); err == nil {
		text, _ := safefile.ReadAll(f, maxFailuresFile)
		_ = json.Unmarshal(text, &l.state) // what is lost is found out again
		f.Close()
	}
	if l.state.Images == nil {
		l.state.Images = map[string]imageFailure{}
	}
	if l.state.Naming.Key != "" {
		l.add(l.state.Naming, false)
	}
	return l
}

// setNaming notes the image that a child is at work on, or that there is none.
func (l *failureList) setNaming(image message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state.Naming.Key != image.Key {
		l.state.Naming = image
		l.save()
	}
}

// add notes that a child has died or stalled on an image.
func (l *failureList) add(image message, stalled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	failure := l.state.Images[image.Key]
	failure.Path, failure.Time = image.Path, time.Now()
	if stalled && !failure.Stalled {
		failure.Stalled = true
	} else {
		failure.Deaths++
	}
	l.state.Images[image.Key] = failure
	if len(l.state.Images) > maxFailures {
		byTime := func(a, b string) int { return l.state.Images[a].Time.Compare(l.state.Images[b].Time) }
		delete(l.state.Images, slices.MinFunc(slices.Collect(maps.Keys(l.state.Images)), byTime))
	}
	l.state.Naming = message{}
	l.save()
}

// save replaces the file. On a full disk the list lasts as long as the process.
func (l *failureList) save() {
	const draft = "." + sessiondir.SealingState
	if len(l.state.Images) == 0 && l.state.Naming.Key == "" {
		_ = l.dir.Remove(sessiondir.SealingState)
		return
	}
	f, err := sessiondir.Access{}.Create(l.dir.Root, draft)
	if err == nil && errors.Join(json.NewEncoder(f).Encode(l.state), f.Close()) == nil {
		_ = l.dir.Rename(draft, sessiondir.SealingState)
	}
}

// current returns the failures that still count.
func (l *failureList) current() map[string]imageFailure {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.state.Images, func(_ string, f imageFailure) bool { return time.Since(f.Time).Abs() > failureLife })
	return maps.Clone(l.state.Images)
}

// warnings returns at most one line, about the images that get no names at all.
func (l *failureList) warnings() []string {
	var paths []string
	for _, failure := range l.current() {
		if failure.skipped() {
			paths = append(paths, failure.Path)
		}
	}
	if len(paths) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("sealing skips %d images that have ended it twice, such as %s; "+
		"reports name them for as long as they have the files", len(paths), slices.Min(paths))}
}
