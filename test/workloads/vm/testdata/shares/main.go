// Shares is described by workloads.Shares.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

var sink uint32

// churn is inlined into its callers, which take the samples.
func churn() {
	x := sink
	for range 500_000 {
		x = x*1664525 + 1013904223
	}
	sink = x
}

//go:noinline
func sixty() { churn() }

//go:noinline
func thirty() { churn() }

//go:noinline
func ten() { churn() }

func cpuTime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
		log.Fatal(err)
	}
	return time.Duration(now.Nano())
}

// runUntil repeats work until a CPU time. It makes few system calls, because
// QEMU's overflow interrupts tend to land in them.
func runUntil(end time.Duration, work func()) {
	for left := end - cpuTime(); left > 0; left = end - cpuTime() {
		for from := time.Now(); time.Since(from) < left; {
			work()
		}
	}
}

func main() {
	runtime.LockOSThread()
	total, err := time.ParseDuration(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	// One stretch each: taking turns could fall into step with a fixed period.
	began := cpuTime()
	runUntil(began+total*6/10, sixty)
	runUntil(began+total*9/10, thirty)
	runUntil(began+total, ten)
	fmt.Println(int64(cpuTime() - began))
}
