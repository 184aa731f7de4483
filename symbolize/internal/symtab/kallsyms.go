package symtab

import (
	"bytes"
	"debug/elf"
	"io"
	"slices"

	"oprof/internal/kallsyms"
)

// maxKernelFunction bounds how far a symbol reaches, as kallsyms gives no
// sizes. Beyond it lies code that the text does not list.
const maxKernelFunction = 1 << 20

// Kallsyms is [Find] for text in the form of /proc/kallsyms, in any order.
// An address belongs to the last symbol before it, provided that the symbol is
// a function and that owns accepts its module: "" or a name in brackets.
func Kallsyms(addresses []uint64, text io.Reader, owns func(module []byte) bool) ([]Symbol, error) {
	type candidate struct {
		Symbol
		function bool
	}
	nearest := make([]candidate, len(addresses))
	i := 0
	for s, err := range kallsyms.All(text) {
		if err != nil {
			return nil, err
		}
		// The text mostly ascends, so the last position usually still fits.
		if i < len(addresses) && addresses[i] < s.Address || i > 0 && addresses[i-1] >= s.Address {
			i, _ = slices.BinarySearch(addresses, s.Address)
		}
		if i == len(addresses) || s.Address < nearest[i].Start || addresses[i]-s.Address >= maxKernelFunction {
			continue
		}
		if s.Name[0] == '$' || s.Name[0] == '.' {
			continue
		}
		next := candidate{
			Symbol:   Symbol{Name: s.Name, Start: s.Address, binding: elf.STB_GLOBAL},
			function: s.IsText() && owns(s.Module) && !isEnd(s.Name),
		}
		if s.Type == 't' {
			next.binding = elf.STB_LOCAL
		}
		best := &nearest[i]
		if s.Address > best.Start || next.function && (!best.function || prefer(next.Symbol, best.Symbol) < 0) {
			next.Name = append(best.Name[:0], s.Name...)
			*best = next
		}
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
