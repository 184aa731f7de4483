package symtab

import (
	"bufio"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
)

const (
	// maxKallsyms is the most kallsyms text that is read. A distribution's
	// kernel has 5 to 20 MiB.
	maxKallsyms = 256 << 20

	// maxKernelFunction bounds how far a symbol reaches, as kallsyms gives no
	// sizes. Beyond it lies code that the text does not list.
	maxKernelFunction = 1 << 20
)

// ErrHidden says that every address in kallsyms text is zero.
var ErrHidden = errors.New("the kernel hid its addresses")

// Kallsyms is [Find] for text in the form of /proc/kallsyms, in any order.
// An address belongs to the last symbol before it, provided that the symbol is
// a function and that owns accepts its module: "" or a name in brackets.
func Kallsyms(addresses []uint64, text io.Reader, owns func(module []byte) bool) ([]Symbol, error) {
	type candidate struct {
		Symbol
		function bool
	}
	nearest := make([]candidate, len(addresses))
	limited := &io.LimitedReader{R: text, N: maxKallsyms + 1}
	lines := bufio.NewScanner(limited)
	lines.Buffer(make([]byte, maxName), maxName)
	symbols, visible, i := 0, false, 0
	for number := 1; lines.Scan(); number++ {
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		digits, rest, _ := bytes.Cut(line, []byte(" "))
		start, err := strconv.ParseUint(string(digits), 16, 64)
		if err != nil || len(rest) < 3 || rest[1] != ' ' {
			return nil, fmt.Errorf("line %d is not an address, a type and a name", number)
		}
		symbols++
		if start == 0 {
			continue
		}
		visible = true
		// The text mostly ascends, so the last position usually still fits.
		if i < len(addresses) && addresses[i] < start || i > 0 && addresses[i-1] >= start {
			i, _ = slices.BinarySearch(addresses, start)
		}
		if i == len(addresses) || start < nearest[i].Start || addresses[i]-start >= maxKernelFunction {
			continue
		}
		name, module, _ := bytes.Cut(rest[2:], []byte("\t"))
		if len(name) == 0 || name[0] == '$' || name[0] == '.' {
			continue
		}
		next := candidate{Symbol: Symbol{Name: name, Start: start, binding: elf.STB_GLOBAL}}
		switch rest[0] {
		case 't':
			next.binding = elf.STB_LOCAL
			fallthrough
		case 'T', 'W', 'w':
			next.function = owns(module) && !isEnd(name)
		}
		if best := &nearest[i]; start > best.Start || next.function && (!best.function || prefer(next.Symbol, best.Symbol) < 0) {
			next.Name = append(best.Name[:0], name...)
			*best = next
		}
	}
	switch {
	case lines.Err() != nil:
		return nil, lines.Err()
	case limited.N == 0:
		return nil, fmt.Errorf("it is larger than %d MiB", maxKallsyms>>20)
	case symbols == 0:
		return nil, errors.New("it lists no symbols")
	case !visible:
		return nil, ErrHidden
	}
	found := make([]Symbol, len(addresses))
	var last candidate
	for i, address := range addresses {
		if nearest[i].Start != 0 {
			last = nearest[i]
		}
		if last.function && address-last.Start < maxKernelFunction {
			found[i] = last.Symbol
		}
	}
	return found, nil
}

// isEnd says whether the kernel's linker script ends a run of code with name.
func isEnd(name []byte) bool {
	return string(name) == "_etext" || string(name) == "_einittext" || bytes.HasSuffix(name, []byte("_text_end"))
}

// isBoundary says whether name is a linker script's mark, which shares its
// address with the first function of a run of code.
func isBoundary(name []byte) bool {
	switch string(name) {
	case "_text", "_stext", "_sinittext":
		return true
	}
	return isEnd(name) || bytes.HasSuffix(name, []byte("_text_start"))
}
