package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"oprof/internal/sample"
)

// Up to this many samples a second, the daemon runs Go code on one thread at a
// time: most of a quiet daemon's cost is waking threads, and a second processor
// has the scheduler wake one to look for work each time. Beyond it, draining
// must not queue behind the encoding of a flush. More than maxProcessors would
// only cost memory.
const (
	lightRate     = 2000
	maxProcessors = 4
)

// processorsFor returns the GOMAXPROCS that suits the events on so many CPUs.
func processorsFor(events []sample.Event, cpus int) int {
	var rate uint64
	for _, e := range events {
		if rate += e.Frequency * uint64(cpus); e.Period != 0 || rate > lightRate {
			return min(cpus, maxProcessors)
		}
	}
	return 1
}

// footprint tunes the Go runtime. The environment's GOMAXPROCS and GOGC
// override it.
type footprint struct {
	lasting bool   // the process is there all day, so memory counts for more than CPU
	trimmed uint64 // bytes held after the last trim
}

func (f *footprint) fit(events []sample.Event) {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(processorsFor(events, runtime.NumCPU()))
	}
	if f.lasting && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // the heap is mostly tables without pointers, cheap to collect
	}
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
	if held := heldBytes(); held > f.trimmed+max(slack, f.trimmed/4) {
		debug.FreeOSMemory()
		f.trimmed = heldBytes()
	} else {
		f.trimmed = min(f.trimmed, held)
	}
}

func heldBytes() uint64 {
	classes := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(classes)
	return classes[0].Value.Uint64() - classes[1].Value.Uint64()
}
