// Oracle prints what the Go runtime says of 10,000 random addresses in its own
// code: on each line a file offset, then each frame's function, file, line and
// start line, all separated by tabs.
package main

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"strings"
)

// codeMapping returns the mapping that holds this function.
func codeMapping() (start, end, offset uintptr) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		panic(err)
	}
	pc, _, _, _ := runtime.Caller(0)
	for line := range strings.Lines(string(maps)) {
		if _, err := fmt.Sscanf(line, "%x-%x r-xp %x", &start, &end, &offset); err == nil && start <= pc && pc < end {
			return start, end, offset
		}
	}
	panic("no mapping holds the code")
}

func main() {
	out := bufio.NewWriter(os.Stdout)
	defer out.Flush()
	start, end, offset := codeMapping()
	random := rand.New(rand.NewPCG(1, 2))
	for printed := 0; printed < 10000; {
		pc := start + uintptr(random.Uint64N(uint64(end-start)))
		// The runtime takes return addresses, and expands inlined calls only
		// when another address follows.
		frames := runtime.CallersFrames([]uintptr{pc + 1, 0})
		frame, _ := frames.Next()
		if frame.PC != pc || frame.Line == 0 {
			continue // padding, or C
		}
		fmt.Fprint(out, pc-start+offset)
		for ; frame.PC != 0; frame, _ = frames.Next() {
			fmt.Fprintf(out, "\t%s\t%s\t%d\t%d", frame.Function, frame.File, frame.Line, reflect.ValueOf(frame).FieldByName("startLine").Int())
		}
		fmt.Fprintln(out)
		printed++
	}
}
