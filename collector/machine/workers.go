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
	// backgroundTurn is how long a background job may study a file with no other beside it.
	backgroundTurn = time.Second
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
	turn      *Job // the background job that last began to study a file, while it does
	turnBegun time.Time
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

// deferrable reports whether s is slow work that no CPU sample waits for.
func (s step) deferrable() bool { return s.lane.Stage == Studying && s.job.background.Load() }

// rank orders the steps: by stage, and within one the background last.
func (s step) rank() int {
	if s.job.background.Load() {
		return 2*int(s.lane.Stage) + 1
	}
	return 2 * int(s.lane.Stage)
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

// next returns the index of the oldest step of the lowest rank that may begin, or -1.
func (w *Workers) next() int {
	best, taken := -1, w.turn != nil && time.Since(w.turnBegun) < backgroundTurn
	for i, s := range w.waiting {
		mayBegin := w.running[s.lane] < workersPerLane && (!taken || !s.deferrable())
		if mayBegin && (best < 0 || s.rank() < w.waiting[best].rank()) {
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
		if s.deferrable() {
			w.turn, w.turnBegun = s.job, w.lastTaken
		}

		w.mu.Unlock()
		s.run()
		w.mu.Lock()

		if w.turn == s.job {
			w.turn = nil
		}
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
