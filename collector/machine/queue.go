package machine

import (
	"sync/atomic"
	"time"
)

// Timeout is how long a sample may wait for an answer. After that it is counted
// with what is known.
const Timeout = uint64(10 * time.Second)

// Lane groups the requests that may hang together: those for the files of one
// device, or those about one process. A lane gets only a few workers, so it
// cannot starve the others. A lane with no device and no process is for requests
// that cannot hang.
type Lane struct {
	Device uint64
	PID    int32
	Stage  Stage
}

// Stage keeps slow work on a device's files from holding up what is more pressing.
type Stage uint8

// The stages, the most pressing first.
const (
	Finding     Stage = iota // a file may be gone in a moment
	Identifying              // samples have no names without it
	Studying                 // as for an unwind table, which can take seconds
)

// Request is a question that is put again and again, one at a time. Its zero
// value has never been asked.
type Request struct {
	asked, answered uint64
	// pressed is when it was asked, or when it ceased to be in the background.
	pressed uint64
	job     *Job
}

// InFlight reports whether an answer is still to come.
func (r *Request) InFlight() bool { return r.asked != 0 }

// AsOf returns when the last answered request was made, or 0. Its answer is at
// least as recent as that.
func (r *Request) AsOf() uint64 { return r.answered }

// Job is one request on its way to a worker and back.
type Job struct {
	Lane    Lane
	request *Request
	work    func()
	// read, unless nil, follows work. It takes its turn at the next stage.
	read  func()
	apply func()
	// background says that no CPU sample waits for it. Workers read it.
	background atomic.Bool
}

// Run does the part of the job that may block.
func (j *Job) Run() {
	j.work()
	if j.read != nil {
		j.read()
	}
}

// Queue holds the requests that have been made and not yet answered. It belongs
// to the resolver's goroutine, and has no clock but the records' times.
type Queue struct {
	// Background is set while requests are made for a thread that only waits. Its
	// stack will keep, whereas a running program's are cut until its tables are there.
	Background bool

	now   uint64
	fresh []*Job
	lanes map[Lane]laneState
	added map[*Job]uint64 // when, of each that is in flight
}

type laneState struct {
	inFlight int
	progress uint64 // when it last answered, or was first asked
}

// Now returns the time up to which records have been, or are being, read.
func (q *Queue) Now() uint64 { return q.now }

// Advance sets the time.
func (q *Queue) Advance(now uint64) { q.now = now }

// Ask has work run on a worker, and then apply with its result on the resolver's
// goroutine. work must touch none of the resolver's state. Ask does nothing if r
// is in flight, or if the lane has hung.
func Ask[T any](q *Queue, r *Request, lane Lane, work func() T, apply func(T)) {
	var result T
	q.ask(&Job{Lane: lane, request: r, work: func() { result = work() }, apply: func() { apply(result) }})
}

// AskToRead is [Ask] in two steps: find, which is quick, and then read with its result.
func AskToRead[F, T any](q *Queue, r *Request, lane Lane, find func() F, read func(F) T, apply func(T)) {
	var (
		found  F
		result T
	)
	q.ask(&Job{
		Lane: lane, request: r,
		work:  func() { found = find() },
		read:  func() { result = read(found) },
		apply: func() { apply(result) },
	})
}

func (q *Queue) ask(j *Job) {
	hung := q.lanes[j.Lane].inFlight >= workersPerLane && q.Silent(j.Lane, Timeout)
	if !j.request.InFlight() && !hung {
		j.request.asked, j.request.pressed, j.request.job = q.now, q.now, j
		q.add(j)
	}
}

// Do has work that gives no answer run on a worker.
func (q *Queue) Do(lane Lane, work func()) { q.add(&Job{Lane: lane, work: work}) }

func (q *Queue) add(j *Job) {
	state, ok := q.lanes[j.Lane]
	if !ok {
		state.progress = q.now
	}
	state.inFlight++
	if q.lanes == nil {
		q.lanes, q.added = map[Lane]laneState{}, map[*Job]uint64{}
	}
	q.lanes[j.Lane], q.added[j] = state, q.now
	j.background.Store(q.Background)
	q.fresh = append(q.fresh, j)
}

// Take returns the jobs that were added since the last call, for the workers.
func (q *Queue) Take() []*Job {
	jobs := q.fresh
	q.fresh = nil
	return jobs
}

// Answer applies the result of a job that has been run.
func (q *Queue) Answer(j *Job) {
	delete(q.added, j)
	if left := q.lanes[j.Lane].inFlight - 1; left > 0 {
		q.lanes[j.Lane] = laneState{inFlight: left, progress: q.now}
	} else {
		delete(q.lanes, j.Lane)
	}
	if r := j.request; r != nil {
		*r = Request{answered: r.asked}
		q.Background = j.background.Load() // for the requests that follow from it
		j.apply()
		q.Background = false
	}
}

// Pending reports whether r's answer is still worth waiting for. Unless the caller is
// in the background, that takes r out of it.
func (q *Queue) Pending(r *Request) bool {
	if r.InFlight() && !q.Background && r.job.background.Swap(false) {
		r.pressed = q.now
	}
	return r.InFlight() && q.now-r.pressed < Timeout
}

// Silent reports whether a lane has had requests in flight, and has answered
// none of them, for at least d nanoseconds.
func (q *Queue) Silent(lane Lane, d uint64) bool {
	state, ok := q.lanes[lane]
	return ok && lane != Lane{Stage: lane.Stage} && q.now-state.progress >= d
}

// Finished reports whether the jobs that were added up to time t have been run, or have had their [Timeout].
func (q *Queue) Finished(t uint64) bool {
	for _, added := range q.added {
		if added <= t && q.now-added < Timeout {
			return false
		}
	}
	return true
}

// Busy reports whether any answer is still to be expected.
func (q *Queue) Busy() bool {
	for lane := range q.lanes {
		if !q.Silent(lane, Timeout) {
			return true
		}
	}
	return false
}
