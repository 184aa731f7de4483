package events_test

import (
	"fmt"
	"log"
	"os"

	"oprof/events"
)

// The output is not checked, since counting needs leave to use perf events.
// "go run ./events/example" is a whole program.
func ExampleCount() {
	inKernel, err := events.Parse("instructions:k", events.Options{})
	if err != nil {
		log.Fatal(err)
	}
	readings, err := events.Count(func() { _, _ = os.ReadFile("/etc/hostname") }, inKernel)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("reading the file took", readings[0].Count, "instructions in the kernel")
}

func ExampleParse() {
	e, err := events.Parse("L2_LD:500:m_state:0:1", events.Options{CPUType: "i386/ppro"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: config %#x, period %d\n", e.Name, e.Sources[0].Attr.Config, e.Period)
	// Output: L2_LD: config 0x829, period 500
}
