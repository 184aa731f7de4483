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
// It does nothing if GOGC is set.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	const (
		leastGarbage = 64 << 20
		leastHeap    = 4 << 20 // the runtime's own, which it scales by the percentage
	)
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(heap)
	live, scanned := max(heap[0].Value.Uint64(), leastHeap), heap[1].Value.Uint64()
	debug.SetGCPercent(int(max(100*max(scanned, leastGarbage)/live, 1)))
	runtime.AddCleanup(new(*int), func(struct{}) { paceCollector() }, struct{}{}) // after the next collection
}
