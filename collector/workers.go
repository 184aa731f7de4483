package collector

import (
	"sync"
	"time"
)

const (
	maxWorkers = 8
	// stuckAfter is how long jobs wait behind a slow one before another worker
	// starts. Most jobs take microseconds, and one worker is cheapest.
	stuckAfter = uint64(20 * time.Millisecond)
)

// job runs on a worker and may block. It must touch no state of the pipeline;
// the function that it returns, if any, runs on the draining goroutine.
type job func() (apply func())

// workers run jobs on goroutines that exist only while there is work.
type workers struct {
	wake func()
	// fresh and outstanding belong to the draining goroutine.
	fresh       []job
	outstanding int

	mu       sync.Mutex
	queue    []job
	answers  []func()
	running  int
	progress bool   // a job was taken since the last dispatch
	stalled  uint64 // since when none has been
	awaited  bool   // the answers are worth a wake-up
	closed   bool
}

// submit adds a job, to be started by the next dispatch.
func (w *workers) submit(j job) {
	w.fresh = append(w.fresh, j)
	w.outstanding++
}

// busy reports whether any answer is still to be collected.
func (w *workers) busy() bool { return w.outstanding > 0 }

// dispatch starts the submitted jobs.
func (w *workers) dispatch(now uint64, awaited bool) {
	if !w.busy() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.awaited = awaited
	if w.progress || len(w.queue) == 0 {
		w.progress, w.stalled = false, now
	}
	w.queue = append(w.queue, w.fresh...)
	clear(w.fresh)
	w.fresh = w.fresh[:0]
	if len(w.queue) > 0 && (w.running == 0 || w.running < maxWorkers && now-w.stalled >= stuckAfter) {
		w.running++
		go w.work()
	}
}

func (w *workers) work() {
	w.mu.Lock()
	for len(w.queue) > 0 {
		next := w.queue[0]
		w.queue[0], w.queue, w.progress = nil, w.queue[1:], true
		w.mu.Unlock()
		apply := next()
		w.mu.Lock()
		if !w.closed { // else files in the answer are closed when it is collected as garbage
			w.answers = append(w.answers, apply)
		}
	}
	w.running--
	awaited := w.awaited
	w.mu.Unlock()
	if awaited {
		w.wake()
	}
}

// awaitedAnswers reports whether collect should be called without delay.
func (w *workers) awaitedAnswers() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.awaited && len(w.answers) > 0
}

// hurry, called by a job, makes its answer worth a wake-up.
func (w *workers) hurry() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.awaited = true
}

// collect returns the answers of the jobs that have ended.
func (w *workers) collect() []func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	answers := w.answers
	w.answers = nil
	w.outstanding -= len(answers)
	return answers
}

// close drops the jobs that have not begun.
func (w *workers) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed, w.queue = true, nil
}
