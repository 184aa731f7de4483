package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// paceCollector lets garbage grow by as much as a collection must scan, and not by
// as much as is live. A large report is mostly arrays without pointers, which cost
// nothing to collect, so the default would double its memory and save no time.
// It does nothing if GOGC or GOMEMLIMIT is set.
func paceCollector() {
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	const (
		leastGarbage = 48 << 20
		leastHeap    = 4 << 20 // the runtime's own, which it scales by the percentage
	)
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(heap)
	live, scanned := max(heap[0].Value.Uint64(), leastHeap), heap[1].Value.Uint64()
	garbage := max(scanned, leastGarbage)
	debug.SetGCPercent(int(max(100*garbage/live, 1)))
	// Should this be called late, the percentage would be far too high for a heap that has grown.
	debug.SetMemoryLimit(int64(live + 3*garbage))
	runtime.AddCleanup(new(*int), func(struct{}) { paceCollector() }, struct{}{}) // after the next collection
}
