package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"oprof/internal/sample"
)

// processorsFor returns the GOMAXPROCS that suits the events on so many CPUs.
//
// Most of a quiet daemon's cost is the waking of threads, and with a second
// processor the scheduler wakes one more each time to look for work. But with
// one, draining queues behind table compiling and flushes for 10 ms apiece, which
// only slowly filling rings can bear. Otherwise draining needs a processor to
// itself, however few CPUs there are; more than a handful only cost memory. Go's
// collector puts a thread on every idle processor, and many of those on one CPU
// hold up draining for longer than a ring of stack copies lasts.
func processorsFor(events []sample.Event, cpus int) int {
	const lightFrequency, lightCPUs, handful = 200, 16, 6
	var frequency uint64
	for _, e := range events {
		frequency += e.Frequency
		if e.Period != 0 || frequency > lightFrequency || cpus > lightCPUs {
			return min(2*cpus, handful)
		}
	}
	return 1
}

// footprint tunes the Go runtime. The environment's GOMAXPROCS and GOGC
// override it.
type footprint struct {
	lasting bool   // the process is there all day, so memory counts for more than CPU
	trimmed uint64 // bytes held after the last trim
	trims   int    // since sampling began
}

func (f *footprint) fit(events []sample.Event) {
	slack, gcPercent := time.Millisecond, 300
	if f.lasting {
		slack, gcPercent = 2*time.Millisecond, 50
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(processorsFor(events, runtime.NumCPU()))
	}
	// While any goroutine runs, Go's monitor thread wakes every 20 µs, and hands the
	// processor to another thread at each slower system call. Timer slack slows it down.
	// A recorded command has been forked already, and so does not inherit it.
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(slack), 0) // it only saves time
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	f.trims = 0
	f.trim()
}

// trim gives back the garbage of a burst, such as the compiling of a large
// unwind table. A daemon that is then quiet allocates too little for the runtime
// to do so for minutes. The slack is above what steady work leaves, which
// therefore costs no extra collection.
func (f *footprint) trim() {
	const slack = 4 << 20
	if !f.lasting {
		return
	}
	f.trims++
	if f.trims == 2 { // after the first flush
		shedCode()
	}
	if held := heldBytes(); held > f.trimmed+max(slack, f.trimmed/4) {
		debug.FreeOSMemory()
		f.trimmed = heldBytes()
	} else {
		f.trimmed = min(f.trimmed, held)
	}
}

// shedCode gives back the pages of the program itself. Half of them, such as the BPF
// loader's, were needed only to start; the rest come back as they are used, without readahead.
func shedCode() {
	self, err := procfs.Self()
	if err != nil {
		return
	}
	mappings, _ := self.ProcMaps() // nothing is shed
	for _, m := range mappings {
		if m.Inode == mappings[0].Inode && !m.Perms.Write {
			for _, advice := range []uintptr{unix.MADV_RANDOM, unix.MADV_PAGEOUT} {
				_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, advice) // it is only advice
			}
		}
	}
}

func heldBytes() uint64 {
	classes := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(classes)
	return classes[0].Value.Uint64() - classes[1].Value.Uint64()
}
