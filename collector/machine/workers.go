package machine

import (
	"slices"
	"sync"
	"time"
)

const (
	workersPerLane = 3
	// maxWorkers bounds the threads that hung lanes can hold.
	maxWorkers = 256
	// slowJob is how long jobs wait behind a running one before another worker
	// starts. Most jobs take microseconds, and one worker is cheapest.
	slowJob = 20 * time.Millisecond
)

// Workers run jobs on goroutines that exist only while there is work.
type Workers struct {
	wake func()

	mu        sync.Mutex
	waiting   []step
	finished  []*Job
	workers   int
	running   map[Lane]int
	lastTaken time.Time
	urgent    bool
	closed    bool
}

// step is the part of a job that a worker does at one go.
type step struct {
	lane Lane
	run  func()
	job  *Job
	last bool
}

// NewWorkers returns workers that call wake when they have urgent answers.
func NewWorkers(wake func()) *Workers { return &Workers{wake: wake, running: map[Lane]int{}} }

// Start adds jobs, and starts a worker if one is needed. urgent says whether the
// answers of all jobs in flight are worth a wake-up.
func (w *Workers) Start(jobs []*Job, urgent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.urgent = urgent
	for _, j := range jobs {
		w.waiting = append(w.waiting, step{j.Lane, j.work, j, j.read == nil})
	}
	if w.next() >= 0 && (w.workers == 0 || w.workers < maxWorkers && time.Since(w.lastTaken) >= slowJob) {
		w.workers++
		w.lastTaken = time.Now()
		go w.work()
	}
}

// next returns the index of the oldest step whose lane has a worker to spare, or
// -1. Earlier stages come first.
func (w *Workers) next() int {
	best := -1
	for i, s := range w.waiting {
		if (best < 0 || s.lane.Stage < w.waiting[best].lane.Stage) && w.running[s.lane] < workersPerLane {
			best = i
		}
	}
	return best
}

func (w *Workers) work() {
	w.mu.Lock()
	for i := w.next(); i >= 0; i = w.next() {
		s := w.waiting[i]
		w.waiting = slices.Delete(w.waiting, i, i+1)
		w.running[s.lane]++
		w.lastTaken = time.Now()

		w.mu.Unlock()
		s.run()
		w.mu.Lock()

		w.running[s.lane]--
		if w.running[s.lane] == 0 {
			delete(w.running, s.lane)
		}
		switch {
		case w.closed:
		case s.last:
			w.finished = append(w.finished, s.job)
		default:
			s.lane.Stage++
			w.waiting = append(w.waiting, step{s.lane, s.job.read, s.job, true})
		}
	}
	w.workers--
	urgent := w.urgent
	w.mu.Unlock()
	if urgent {
		w.wake()
	}
}

// Urgent reports whether [Workers.Finished] should be called without delay.
func (w *Workers) Urgent() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.urgent && len(w.finished) > 0
}

// Finished returns the jobs that have been run since the last call.
func (w *Workers) Finished() []*Job {
	w.mu.Lock()
	defer w.mu.Unlock()
	jobs := w.finished
	w.finished = nil
	return jobs
}

// Close drops the jobs that have not begun, and the answers of those that have.
// The garbage collector closes any files in them.
func (w *Workers) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed, w.waiting, w.finished = true, nil, nil
}
