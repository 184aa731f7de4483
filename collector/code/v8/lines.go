package v8

import (
	"encoding/binary"
	"io"
	"slices"
	"time"

	"oprof/collector/code"
	"oprof/collector/machine"
)

const (
	maxSource = 64 << 20 // characters
	maxLines  = 1 << 19
	maxPieces = 1 << 12 // of a source that was made by concatenation

	// A process may have 4 Mi characters of source read each second, and save up for a minute.
	timePerCharacter = uint64(time.Second) >> 22
	timePerScript    = uint64(10 * time.Millisecond)
	savings          = uint64(time.Minute)
)

// script is a Script object. V8 knows positions in its source, but seldom its
// lines, so those are counted once. The source itself is not kept.
type script struct {
	name    string
	address uint64 // tagged
	id      int32
	kind    uint16 // its instance type

	asked bool
	read  machine.Request
	lines *lines // nil if they could not be counted
}

type lines struct {
	first  int32   // the number of the first
	starts []int32 // the positions of the others
	length int32   // how far they were counted
}

func (l *lines) size() int {
	if l == nil {
		return 0
	}
	return 4 * len(l.starts)
}

// at returns the line of a position, or 0 if it is not known.
func (l *lines) at(position int32) int32 {
	if l == nil || position < 0 || position > l.length {
		return 0
	}
	before, _ := slices.BinarySearch(l.starts, position+1)
	return max(l.first+int32(before), 0)
}

func (k *Kind) askForLines(s *code.Sample, sc *script) {
	a, now := k.attach(s.Thread.Process), k.env.Queue.Now()
	sc.asked = true
	if a.paidUntil > now+savings {
		return
	}
	a.paidUntil, k.lastScript = max(a.paidUntil, now)+timePerScript, now
	host, pid, tid := k.env.Machine, s.Thread.Process.PID, s.Thread.TID
	address, id, kind := sc.address, sc.id, sc.kind
	read := func() *lines {
		memory, err := host.Memory(pid, tid)
		if err != nil {
			memory, err = host.Memory(pid, pid) // a worker thread may have ended
		}
		if err != nil {
			return nil
		}
		defer memory.Close()
		return heap{memory}.countLines(address, id, kind)
	}
	machine.Ask(k.env.Queue, &sc.read, machine.Lane{PID: pid}, read, func(l *lines) {
		sc.lines = l
		if l != nil {
			a.paidUntil += uint64(l.length) * timePerCharacter
			k.notes.bytes += l.size()
		}
	})
}

// Offsets in objects, and the bits of a string's instance type.
const (
	scriptSource, scriptLineOffset, scriptID = 8, 24, 64
	stringFirst, stringSecond                = 16, 24

	sequential, cons, external, sliced, thin = 0, 1, 2, 3, 5
	oneByte, uncached, firstNonstring        = 8, 16, 128
)

// heap reads V8's objects, by their tagged addresses.
type heap struct{ memory io.ReaderAt }

// word gives 0 for what cannot be read.
func (h heap) word(object, offset uint64) uint64 {
	var data [8]byte
	if _, err := h.memory.ReadAt(data[:], int64(object-1+offset)); err != nil {
		return 0
	}
	return binary.LittleEndian.Uint64(data[:])
}

// upper returns the upper half of a word, which is where a small integer is.
func (h heap) upper(object, offset uint64) int32 { return int32(h.word(object, offset) >> 32) }

func (h heap) typeOf(object uint64) uint16 {
	if m := h.word(object, 0); object&1 != 0 && m&1 != 0 {
		return uint16(h.upper(m, 8))
	}
	return 0xffff
}

// countLines returns nil if the script is no longer at that address, or if it or
// its source moves meanwhile.
func (h heap) countLines(script uint64, id int32, kind uint16) *lines {
	source := h.word(script, scriptSource)
	intact := func() bool {
		return h.typeOf(script) == kind && h.upper(script, scriptID) == id &&
			h.word(script, scriptSource) == source && h.typeOf(source) < firstNonstring
	}
	length := h.upper(source, 8)
	if !intact() || length < 0 || length > maxSource {
		return nil
	}
	c := counter{lines: lines{first: 1 + h.upper(script, scriptLineOffset)}, buffer: make([]byte, min(2*length, 64<<10))}
	pending := []uint64{source}
	for steps := 0; len(pending) > 0; steps++ {
		piece := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		switch t := h.typeOf(piece); {
		case t >= firstNonstring || steps > maxPieces:
			return nil
		case t&7 == cons:
			pending = append(pending, h.word(piece, stringSecond), h.word(piece, stringFirst))
		case t&7 == thin:
			pending = append(pending, h.word(piece, stringFirst))
		case !c.addPiece(h, piece, length-c.length):
			return nil
		}
	}
	if !intact() || c.length != length {
		return nil
	}
	if len(c.starts) == maxLines {
		c.length = c.starts[maxLines-1]
	}
	return &lines{c.first, slices.Clone(c.starts), c.length}
}

// counter finds the lines of a source that comes in pieces.
type counter struct {
	lines
	buffer []byte
	last   uint16
}

// addPiece counts a flat string of at most limit characters, and reports whether it could.
func (c *counter) addPiece(h heap, piece uint64, limit int32) bool {
	length, t, skip := h.upper(piece, 8), h.typeOf(piece), int32(0)
	if t&7 == sliced {
		skip, piece = h.upper(piece, stringSecond), h.word(piece, stringFirst)
		t = h.typeOf(piece)
	}
	data, width := piece-1+stringFirst, 2
	switch {
	case t >= firstNonstring || t&uncached != 0 || length < 0 || length > limit:
		return false
	case t&7 == external:
		data = h.word(piece, stringSecond)
	case t&7 != sequential:
		return false
	}
	if t&oneByte != 0 {
		width = 1
	}
	at := int64(data) + int64(skip)*int64(width)
	for left := int(length) * width; left > 0; {
		chunk := c.buffer[:min(left, len(c.buffer))]
		if _, err := h.memory.ReadAt(chunk, at); err != nil {
			return false
		}
		at, left = at+int64(len(chunk)), left-len(chunk)
		c.addCharacters(chunk, width)
	}
	return true
}

func (c *counter) addCharacters(text []byte, width int) {
	for i := 0; i+width <= len(text); i += width {
		unit := uint16(text[i])
		if width == 2 {
			unit |= uint16(text[i+1]) << 8
		}
		c.length++
		ends := unit == '\n' || unit == '\r' || unit == '\u2028' || unit == '\u2029'
		switch {
		case !ends || len(c.starts) == maxLines:
		case unit == '\n' && c.last == '\r':
			c.starts[len(c.starts)-1]++
		default:
			c.starts = append(c.starts, c.length)
		}
		c.last = unit
	}
}
