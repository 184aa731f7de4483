package machine

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAHungLaneHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := make(chan struct{})
		defer close(hang)
		var queue Queue
		for range 1000 {
			queue.Do(Lane{Device: 1}, func() { <-hang })
		}
		queue.Do(Lane{Device: 2}, func() {})

		workers := NewWorkers(func() {})
		defer workers.Close()
		for range workersPerLane + 1 {
			workers.Start(queue.Take(), true)
			time.Sleep(slowJob) // on the test's own clock
		}
		if done := workers.Finished(); len(done) != 1 || done[0].Lane.Device != 2 {
			t.Errorf("finished: %+v", done)
		}
	})
}

func TestBackgroundJobsGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const each = 200 * time.Millisecond
		var (
			queue    Queue
			requests [30]Request
		)
		queue.Advance(1)
		queue.Background = true
		for i := range requests {
			study := func() int { time.Sleep(each); return 0 }
			Ask(&queue, &requests[i], Lane{Device: uint64(i), Stage: Studying}, study, func(int) {})
		}
		queue.Background = false
		workers := NewWorkers(func() {})
		run := func(d time.Duration) {
			for range d / slowJob {
				workers.Start(queue.Take(), true)
				time.Sleep(slowJob)
			}
			for _, j := range workers.Finished() {
				queue.Answer(j)
			}
		}
		run(each + each/2)
		if requests[0].InFlight() || !requests[1].InFlight() {
			t.Error("background jobs did not run one at a time")
		}
		queue.Advance(2 * Timeout)
		if !queue.Pending(&requests[29]) {
			t.Error("a sample does not wait for a job that was long in the background")
		}
		run(each + 2*slowJob)
		if requests[29].InFlight() || !requests[3].InFlight() {
			t.Error("the job that a sample waits for did not go first")
		}
		workers.Close()
		time.Sleep(each)
	})
}

func TestFilesAreFoundWhileOthersAreRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := make(chan struct{})
		defer close(slow)
		var (
			queue    Queue
			requests [30]Request
			found    atomic.Int32
		)
		workers := NewWorkers(func() {})
		defer workers.Close()
		for i := range requests {
			AskToRead(&queue, &requests[i], Lane{Device: 1},
				func() int32 { return found.Add(1) }, func(int32) struct{} { return <-slow }, func(struct{}) {})
			workers.Start(queue.Take(), true)
			time.Sleep(slowJob)
		}
		if n := found.Load(); int(n) != len(requests) {
			t.Errorf("%d of %d files were found", n, len(requests))
		}
	})
}
