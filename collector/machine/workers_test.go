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
