// Goshapes spends CPU time under Go stacks of known shape. Its arguments are
// those of shapes.c: milliseconds, then shapes or "wait".
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

var (
	sink int
	kept [][]*int
)

//go:noinline
func spin() {
	for i := range 300000 {
		sink += i
	}
}

//go:noinline
func descend(frames int) {
	if frames > 1 {
		descend(frames - 1)
	} else {
		spin()
	}
}

//go:noinline
func plain() { descend(20) }

// The runtime prints a traceback on the thread's own stack, through systemstack.
//
//go:noinline
func switched() {
	var buffer [4096]byte
	for range 100 {
		sink += runtime.Stack(buffer[:], false)
	}
}

// The runtime calls the vDSO on the thread's own stack too.
//
//go:noinline
func clock() {
	for range 5000 {
		sink += time.Now().Nanosecond()
	}
}

//go:noinline
func garbage() {
	list := make([]*int, 2000)
	for i := range list {
		list[i] = new(int)
	}
	kept = append(kept[max(len(kept)-100, 0):], list)
}

// Each goroutine outgrows its first stack several times.
//
//go:noinline
func growth() {
	done := make(chan bool)
	go func() {
		widen(200)
		close(done)
	}()
	<-done
}

//go:noinline
func widen(frames int) {
	var pad [40]int
	pad[frames%len(pad)] = frames
	if frames > 1 {
		widen(frames - 1)
	}
	sink += pad[sink&1]
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	shapes := map[string]func(){"plain": plain, "switched": switched, "clock": clock, "garbage": garbage, "growth": growth}
	milliseconds, _ := strconv.Atoi(os.Args[1])
	for _, name := range os.Args[2:] {
		if name == "wait" {
			os.Stdout.WriteString("\n")
			os.Stdin.Read(make([]byte, 1))
			continue
		}
		for end := cpuTime() + time.Duration(milliseconds)*time.Millisecond; cpuTime() < end; {
			shapes[name]()
		}
	}
}
