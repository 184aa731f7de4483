// Profiles writes Go's own profiles of some work into the working directory.
package main

import (
	"context"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"syscall"
	"time"
)

var (
	kept [][]byte
	sum  int
	lock sync.Mutex
)

func square(n int) int { return n * n } // inlined

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano())
}

func work(context.Context) {
	for n := 1; cpuTime() < 150*time.Millisecond; n++ {
		lock.Lock()
		for i := range 200_000 {
			sum += square(i)
		}
		kept = append(kept[:len(kept)%64], make([]byte, 1<<(10+n%6)))
		runtime.Gosched()
		lock.Unlock()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func create(name string) *os.File {
	f, err := os.Create(name + ".pb.gz")
	check(err)
	return f
}

func main() {
	runtime.MemProfileRate = 4096
	runtime.SetMutexProfileFraction(1)
	check(pprof.StartCPUProfile(create("cpu")))
	var workers sync.WaitGroup
	for _, tenant := range []string{"north", "south"} {
		workers.Go(func() { pprof.Do(context.Background(), pprof.Labels("tenant", tenant), work) })
	}
	workers.Wait()
	pprof.StopCPUProfile()
	runtime.GC()
	for _, name := range []string{"heap", "allocs", "mutex", "goroutine"} {
		check(pprof.Lookup(name).WriteTo(create(name), 0))
	}
}
