package perfmap

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"oprof/internal/jitmap"
)

// The jitdump format, as the kernel's jitdump-specification.txt gives it.
const (
	dumpMagic      = 0x4A695444
	dumpHeaderSize = 40
	dumpArchClock  = 1 // flag: time stamps are the CPU's counter, not CLOCK_MONOTONIC

	recordHeaderSize = 16
	codeLoad         = 0
	codeLoadSize     = 56 // before the name
	codeMove         = 1
	codeMoveSize     = 64

	// maxMovable bounds the names remembered for functions that may move.
	maxMovable = 1 << 15
	// maxSkipped bounds the records in one poll that announce nothing.
	maxSkipped = 1 << 20
)

type dumpParser struct {
	archClock bool
	names     map[uint64]string // by code index
}

// parse reads whole records, after the file's header if first is set, and
// returns how many bytes they took.
func (p *dumpParser) parse(r *io.SectionReader, first bool) (functions []announcement, n int64, err error) {
	order := binary.NativeEndian
	buffer := make([]byte, codeMoveSize+jitmap.MaxName)
	read := func() []byte {
		got, _ := r.ReadAt(buffer, n) // what cannot be read counts as not yet written
		return buffer[:got]
	}
	if first {
		header := read()
		if len(header) < dumpHeaderSize {
			return nil, 0, nil
		}
		if order.Uint32(header) != dumpMagic || order.Uint32(header[8:]) < dumpHeaderSize {
			return nil, 0, errors.New("it is not a jitdump file")
		}
		*p = dumpParser{archClock: order.Uint64(header[32:])&dumpArchClock != 0, names: map[uint64]string{}}
		n = int64(order.Uint32(header[8:]))
	}
	for records := 0; len(functions) < maxPoll; records++ {
		record := read()
		if len(record) < recordHeaderSize {
			break
		}
		size := int64(order.Uint32(record[4:]))
		if size < recordHeaderSize || records > maxSkipped {
			return functions, n, errors.New("its records are malformed")
		}
		if n+size > r.Size() {
			break
		}
		n += size
		record = record[:min(size, int64(len(record)))]

		var a announcement
		switch kind := order.Uint32(record); {
		case kind == codeLoad && len(record) > codeLoadSize:
			name, _, _ := bytes.Cut(record[codeLoadSize:], []byte{0})
			a.Symbol = jitmap.Symbol{Start: order.Uint64(record[32:]), Size: order.Uint64(record[40:]), Name: jitmap.CleanName(name)}
			if p.names != nil && len(p.names) < maxMovable {
				p.names[order.Uint64(record[48:])] = a.Name
			}
		case kind == codeMove && len(record) >= codeMoveSize:
			a.Symbol = jitmap.Symbol{Start: order.Uint64(record[40:]), Size: order.Uint64(record[48:]), Name: p.names[order.Uint64(record[56:])]}
			if a.Name == "" {
				a.Name = "[moved function]" // it still hides what was there before
			}
		}
		if !p.archClock {
			a.earliest, a.latest = order.Uint64(record[8:]), order.Uint64(record[8:])
		}
		if a.Valid() {
			functions = append(functions, a)
		}
	}
	return functions, n, nil
}
