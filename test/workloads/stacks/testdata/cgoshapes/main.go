// Cgoshapes spends CPU time in C called from Go, and in Go called from that C.
// Its arguments are milliseconds, then "cgo" or "wait" any number of times.
package main

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
#include <time.h>
void c_middle(void);
*/
import "C"

import (
	"os"
	"strconv"
)

var sink int

//go:noinline
func spin() {
	for i := range 300000 {
		sink += i
	}
}

// Its frame makes a new goroutine's stack move while C holds pointers into it.
//
//go:noinline
func grow() {
	var pad [20000]byte
	spin()
	sink += int(pad[sink&0xfff])
}

//export goCallback
func goCallback() { grow() }

//go:noinline
func callC(done chan<- bool) {
	for range 10 {
		C.c_middle()
	}
	done <- true
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[1])
	done := make(chan bool)
	for _, name := range os.Args[2:] {
		if name == "wait" {
			os.Stdout.WriteString("\n")
			os.Stdin.Read(make([]byte, 1))
			continue
		}
		for end := C.clock() + C.clock_t(milliseconds)*C.CLOCKS_PER_SEC/1000; C.clock() < end; {
			go callC(done)
			<-done
		}
	}
}
