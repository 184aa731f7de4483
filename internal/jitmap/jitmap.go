// Package jitmap is the log of the functions that a JIT compiler announced.
//
// A log is perf map text, "START SIZE name" in hex, one function a line in
// the order of announcement. A compiler may put several functions at one
// address in turn, so a frame's offset holds the address in its low 48 bits
// and, above them, which of the lines covering that address was in force.
package jitmap

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
)

const (
	addressBits = 48
	// Unsure is the turn of a sample that cannot be placed before or after a
	// change at its address. It has no name.
	Unsure = 1<<(64-addressBits) - 1

	// MaxName is the longest name kept; longer ones are shortened.
	MaxName = 1024
	// MaxLine is the longest line read.
	MaxLine = 64 << 10
	// MaxLogBytes bounds the log of one process.
	MaxLogBytes = 256 << 20
	// MaxSpans bounds an index: a function takes one span for each 4 KiB page
	// it touches.
	MaxSpans = 1 << 20

	// maxPerPage bounds the functions that have touched one page, and so the
	// time of a look-up.
	maxPerPage = 2048

	maxSize  = 64 << 20
	pageBits = 12
)

// Offset returns the frame offset for an address in a given turn.
func Offset(address uint64, turn int) uint64 {
	if address>>addressBits != 0 || turn > Unsure {
		turn = Unsure
	}
	return uint64(turn)<<addressBits | Address(address)
}

// Address returns the address in a frame offset.
func Address(offset uint64) uint64 { return offset & (1<<addressBits - 1) }

// Symbol is one compiled function.
type Symbol struct {
	Start, Size uint64
	Name        string
}

// Valid reports whether s is named and has a plausible extent.
func (s Symbol) Valid() bool {
	return s.Name != "" && s.Size > 0 && s.Size <= maxSize && s.Start>>addressBits == 0
}

// ParseLine reads one line of a perf map.
func ParseLine(line []byte) (Symbol, bool) {
	var numbers [2]uint64
	for i := range numbers {
		line = bytes.TrimLeft(line, " \t\ufeff")
		end := bytes.IndexAny(line, " \t")
		if end < 0 {
			return Symbol{}, false
		}
		n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(string(line[:end])), "0x"), 16, 64)
		if err != nil {
			return Symbol{}, false
		}
		numbers[i], line = n, line[end:]
	}
	s := Symbol{Start: numbers[0], Size: numbers[1], Name: CleanName(line)}
	return s, s.Valid()
}

// CleanName makes a function's name fit on one line of a log.
func CleanName(name []byte) string {
	name = bytes.TrimSpace(name)
	name = bytes.TrimSpace(name[:min(len(name), MaxName)])
	return strings.ReplaceAll(string(name), "\n", " ")
}

// AppendLine appends s to a log.
func AppendLine(log []byte, s Symbol) []byte {
	return fmt.Appendf(log, "%x %x %s\n", s.Start, s.Size, s.Name)
}

// Index finds the functions that have covered an address. Each carries a T.
type Index[T any] struct {
	functions []function[T]
	pages     map[uint64][]int32
	spans     int
}

type function[T any] struct {
	start, size uint64
	value       T
}

// Add appends a function with a valid extent. It returns false, and adds
// nothing, once the index is full.
func (x *Index[T]) Add(start, size uint64, value T) bool {
	first, last := start>>pageBits, (start+size-1)>>pageBits
	if x.spans+int(last-first+1) > MaxSpans {
		return false
	}
	for page := first; page <= last; page++ {
		if len(x.pages[page]) == maxPerPage {
			return false
		}
	}
	if x.pages == nil {
		x.pages = map[uint64][]int32{}
	}
	for page := first; page <= last; page++ {
		x.pages[page] = append(x.pages[page], int32(len(x.functions)))
		x.spans++
	}
	x.functions = append(x.functions, function[T]{start, size, value})
	return true
}

// Spans returns how much of [MaxSpans] is used.
func (x *Index[T]) Spans() int { return x.spans }

// Turns yields the functions that have covered address, oldest first.
func (x *Index[T]) Turns(address uint64) iter.Seq2[int, *T] {
	return func(yield func(int, *T) bool) {
		turn := 0
		for _, i := range x.pages[address>>pageBits] {
			if f := &x.functions[i]; address-f.start < f.size {
				if !yield(turn, &f.value) {
					return
				}
				turn++
			}
		}
	}
}

// Log is a log that has been read back.
type Log struct{ index Index[Symbol] }

// Read reads a log. It refuses a damaged one, since a missing line would give
// later turns the wrong name. An unfinished last line is ignored.
func Read(r io.Reader) (*Log, error) {
	log := &Log{}
	lines := bufio.NewReaderSize(io.LimitReader(r, MaxLogBytes), MaxLine)
	for n := 1; ; n++ {
		line, err := lines.ReadSlice('\n')
		if err == io.EOF {
			return log, nil
		}
		if err != nil {
			return nil, fmt.Errorf("JIT log, line %d: %w", n, err)
		}
		s, ok := ParseLine(line)
		if !ok {
			return nil, fmt.Errorf("JIT log, line %d: not START SIZE NAME", n)
		}
		if !log.index.Add(s.Start, s.Size, s) {
			return nil, fmt.Errorf("JIT log, line %d: more functions than can be followed", n)
		}
	}
}

// Lookup returns the function that a frame offset stands for.
func (l *Log) Lookup(offset uint64) (sym Symbol, ok bool) {
	if want := int(offset >> addressBits); want != Unsure {
		for turn, s := range l.index.Turns(Address(offset)) {
			if turn == want {
				return *s, true
			}
		}
	}
	return Symbol{}, false
}
