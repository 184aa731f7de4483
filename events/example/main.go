// Example counts events over a block of code that writes to 1,000 fresh pages.
// Name the events as arguments:
//
//	go run ./events/example instructions:u instructions:k page-faults
package main

import (
	"fmt"
	"log"
	"os"

	"golang.org/x/sys/unix"

	"oprof/events"
)

func main() {
	log.SetFlags(0)
	specs := os.Args[1:]
	if len(specs) == 0 {
		specs = []string{"page-faults", "task-clock"}
	}
	var counted []events.Event
	for _, spec := range specs {
		e, err := events.Parse(spec, events.Options{})
		if err != nil {
			log.Fatal(err)
		}
		counted = append(counted, e)
	}

	pageSize := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 1000*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		log.Fatal(err)
	}
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // It fails only where there are none.

	readings, err := events.Count(func() {
		for i := 0; i < len(memory); i += pageSize {
			memory[i] = 1
		}
	}, counted...)
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range readings {
		fmt.Printf("%12d  %s\n", r.Count, r.Name)
	}
}
