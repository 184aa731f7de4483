// Namer names the addresses on its standard input in the ELF file that is its
// argument, and prints them as llvm-symbolizer does. It is what reports do to
// name frames, in a process of its own so that its memory can be measured.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"

	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/symbolize"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	symbolize.RunIfChild()
	f := must(elffile.Map(must(os.Open(os.Args[1]))))
	var offsets []uint64
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		offset, _ := f.Offset(must(strconv.ParseUint(lines.Text(), 0, 64)))
		offsets = append(offsets, offset)
	}
	namer := symbolize.New(nil, symbolize.Options{ImagePaths: os.Args[2:], Warn: func(warning string) { log.Fatal(warning) }})
	out := bufio.NewWriter(os.Stdout)
	defer out.Flush()
	for _, name := range namer.Name(sample.Image{Key: must(f.Key()), Path: os.Args[1]}, offsets, nil) {
		for _, l := range name.Lines {
			fmt.Fprintf(out, "%s\n%s:%d\n", l.Function, l.File, l.Line)
		}
		fmt.Fprintln(out)
	}
}
