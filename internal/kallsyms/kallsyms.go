// Package kallsyms reads text in the form of /proc/kallsyms, a line at a time
// and without allocating for each line.
package kallsyms

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
)

// Path is where the running kernel lists its symbols.
const Path = "/proc/kallsyms"

const (
	// maxText is the most that is read. A distribution's kernel has 5 to 20 MiB.
	maxText = 256 << 20
	// maxLine is far above KSYM_NAME_LEN and a module's name.
	maxLine = 64 << 10
	// maxFunctionsAtZero is how many functions at address 0 prove that the
	// addresses are hidden. An exception vector may really lie there.
	maxFunctionsAtZero = 16
)

// ErrHidden says that the kernel printed every address as 0, as it does under
// kernel.kptr_restrict and to a reader without CAP_SYSLOG.
var ErrHidden = errors.New("the kernel hides its addresses")

// Symbol is one line. Name and Module are valid until the next line is read.
type Symbol struct {
	Address uint64
	Type    byte // as nm(1) prints it
	Name    []byte
	Module  []byte // with its brackets, as in "[ext4]"; empty for the kernel proper
}

// IsText reports whether the symbol marks code.
func (s Symbol) IsText() bool {
	return s.Type == 't' || s.Type == 'T' || s.Type == 'w' || s.Type == 'W'
}

// All yields the symbols in r whose address is not 0, in the order of the text.
// The kernel's own ascend; those of modules do not. It yields at least once,
// and an error only as its last value.
func All(r io.Reader) iter.Seq2[Symbol, error] {
	return func(yield func(Symbol, error) bool) {
		if err := scan(r, yield); err != nil {
			yield(Symbol{}, err)
		}
	}
}

// Check returns nil if r shows the addresses of functions, and [ErrHidden] if
// it hides them. It reads only as far as the first functions.
func Check(r io.Reader) error {
	for symbol, err := range All(r) {
		if err != nil || symbol.IsText() {
			return err
		}
	}
	return errors.New("it lists no functions")
}

func scan(r io.Reader, yield func(Symbol, error) bool) error {
	limited := &io.LimitedReader{R: r, N: maxText + 1}
	lines := bufio.NewScanner(limited)
	lines.Buffer(make([]byte, maxLine), maxLine)
	empty, visible, functionsAtZero := true, false, 0
	for number := 1; lines.Scan(); number++ {
		if limited.N == 0 {
			return fmt.Errorf("it is larger than %d MiB", maxText>>20)
		}
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		symbol, ok := parse(line)
		if !ok {
			return fmt.Errorf("line %d is not an address, a type and a name", number)
		}
		empty = false
		switch {
		case symbol.Address != 0:
			visible = true
			if !yield(symbol, nil) {
				return nil
			}
		case symbol.IsText() && !visible:
			functionsAtZero++
			if functionsAtZero == maxFunctionsAtZero {
				return ErrHidden
			}
		}
	}
	switch {
	case lines.Err() != nil:
		return lines.Err()
	case empty:
		return errors.New("it lists no symbols")
	case !visible:
		return ErrHidden
	}
	return nil
}

// parseAddress is quick for the 16 digits of a 64-bit kernel, which has 150,000 symbols.
func parseAddress(digits []byte) (uint64, error) {
	var address [8]byte
	if len(digits) != hex.EncodedLen(len(address)) {
		return strconv.ParseUint(string(digits), 16, 64)
	}
	_, err := hex.Decode(address[:], digits)
	return binary.BigEndian.Uint64(address[:]), err
}

func parse(line []byte) (Symbol, bool) {
	digits, rest, _ := bytes.Cut(line, []byte(" "))
	address, err := parseAddress(digits)
	if err != nil || len(rest) < 3 || rest[1] != ' ' {
		return Symbol{}, false
	}
	name, module, _ := bytes.Cut(rest[2:], []byte("\t"))
	return Symbol{Address: address, Type: rest[0], Name: name, Module: module}, len(name) > 0
}
