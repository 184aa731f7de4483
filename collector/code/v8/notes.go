package v8

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"iter"
	"net/url"
	"runtime"
	"strings"
	"unicode/utf16"

	"oprof/collector/bpf"
)

// maxNoteBytes bounds each of the two generations of notes. The TypeScript
// compiler's take about 3 MiB.
const maxNoteBytes = 4 << 20

type function struct {
	name   string
	hash   uint64 // of name
	start  int32  // in the script's source
	script *script
}

// builtin stands for any inlined function that has no script, and is left out.
var builtin = &function{}

// compiled is a function with the tables of its bytecode or its optimized code, if any.
type compiled struct {
	function  *function
	table     positionTable
	maglev    *maglevTable // in place of table
	exits     uint32       // where the deoptimization exits of optimized code begin
	inlinings []byte
	inlined   []*function // nil for one that could not be read
}

type generation struct {
	code    map[uint64]*compiled
	scripts map[uint64]*script
}

// notes holds what the BPF program has sent. When it is full it begins a new
// generation, and keeps the old for the samples that are on their way.
type notes struct {
	current, previous generation
	bytes             int
	parts             map[uint64][]byte // of Maglev's code, until its last note comes
}

// renew reports whether a new generation has begun, so that all notes are needed again.
func (n *notes) renew() bool {
	if n.bytes <= maxNoteBytes {
		return false
	}
	n.current, n.previous, n.bytes, n.parts = generation{}, n.current, 0, nil
	return true
}

func (n *notes) find(id uint64) *compiled { return cmp.Or(n.current.code[id], n.previous.code[id]) }

func (n *notes) function(id uint64) *function {
	if c := n.find(id); c != nil {
		return c.function
	}
	return nil
}

func (n *notes) add(id uint64, c *compiled, size int) {
	if n.current.code == nil {
		n.current.code = map[uint64]*compiled{}
	}
	n.current.code[id] = c
	n.bytes += 192 + size
}

func (n *notes) addFunction(note *bpf.FunctionNote) {
	if n.current.code[note.ID] != nil {
		return // each ring brings its own
	}
	s := cmp.Or(n.current.scripts[note.ScriptKey], n.previous.scripts[note.ScriptKey])
	if s == nil {
		s = &script{name: scriptName(decodePieces(note.File)), address: note.Script, id: note.ScriptID, kind: note.ScriptType}
	}
	if n.current.scripts[note.ScriptKey] == nil {
		n.bytes += 192 + len(s.name) + s.lines.size()
	}
	if n.current.scripts == nil {
		n.current.scripts = map[uint64]*script{}
	}
	n.current.scripts[note.ScriptKey] = s

	f := &function{name: cmp.Or(decodePieces(note.Name), "(anonymous)"), start: note.Start, script: s}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(f.name))
	f.hash = hash.Sum64()
	n.add(note.ID, &compiled{function: f}, len(f.name))
}

// addMaglevPart takes each part once, though several rings may be bringing the same code.
func (n *notes) addMaglevPart(note *bpf.MaglevNote) {
	if n.current.code[note.ID] != nil || note.Offset != uint64(len(n.parts[note.ID])) {
		return
	}
	if n.parts == nil {
		n.parts = map[uint64][]byte{}
	}
	n.parts[note.ID] = append(n.parts[note.ID], note.Bytes...)
	n.bytes += len(note.Bytes)
}

func (n *notes) addPositions(note *bpf.PositionsNote) {
	if n.current.code[note.ID] != nil {
		return
	}
	parts := n.parts[note.ID]
	delete(n.parts, note.ID)
	n.bytes -= len(parts)
	c := &compiled{
		function: n.function(note.Function), inlinings: bytes.Clone(note.Inlinings),
		table: positionTable{bytes.Clone(note.Positions), note.Truncated}, exits: note.Exits,
	}
	if note.MaglevSize != 0 {
		c.maglev = readMaglev(note, parts, runtime.GOARCH == "arm64")
	}
	for ids := note.Inlined; len(ids) >= 8; ids = ids[8:] {
		f := builtin
		if id := binary.LittleEndian.Uint64(ids); id != 0 {
			f = n.function(id)
		}
		c.inlined = append(c.inlined, f)
	}
	n.add(note.ID, c, len(note.Inlinings)+len(note.Positions)+len(note.Inlined)+c.maglev.size())
}

// locate returns the position of an instruction. Unless that is exact, the code of
// further inlined functions may be running there.
func (c *compiled) locate(instruction int32) (at position, exact bool) {
	switch {
	case instruction < 0:
		return 0, instruction != unknownInlining
	case c.maglev != nil:
		at, exact = c.maglev.at(uint32(instruction), c.inlinings)
	case c.exits == 0 || uint32(instruction)+1 < c.exits:
		// A frame whose code has been deoptimized returns to an exit, which has no position.
		at = c.table.at(instruction)
		exact = at != 0 || !c.table.truncated
	}
	return at, exact || len(c.inlinings) == 0
}

// unknownInlining is the instruction of code that has inlined functions but no note
// that says where, and the position of whatever may have been inlined there.
const unknownInlining = -2

// calls yields the functions that run at an instruction, innermost first, each with
// its position in its script or -1. A function that is not known is nil. If the frame
// has called JavaScript, and inlined functions may be missing, unknownInlining comes first.
func (n *notes) calls(id uint64, instruction int32, isCaller bool) iter.Seq2[*function, int32] {
	return func(yield func(*function, int32) bool) {
		c := n.find(id)
		if c == nil {
			yield(nil, -1)
			return
		}
		at, exact := c.locate(instruction)
		if isCaller && !exact && !yield(nil, unknownInlining) {
			return
		}
		count := len(c.inlinings) / inliningSize
		for steps := 0; at.inlining() >= 0; steps++ {
			if at.inlining() >= count || steps == count { // the table is malformed
				if yield(nil, -1) {
					yield(c.function, -1)
				}
				return
			}
			caller, number := inliningAt(c.inlinings, at.inlining())
			f := c.function
			if number != -1 { // which stands for the function itself
				f = nil
			}
			if 0 <= number && int(number) < len(c.inlined) {
				f = c.inlined[number]
			}
			if f != builtin && !yield(f, at.offset()) {
				return
			}
			at = caller
		}
		yield(c.function, at.offset())
	}
}

// decodePieces turns the text of a [bpf.FunctionNote] into UTF-8.
func decodePieces(data []byte) string {
	const wide = 1 << 15
	var units []uint16
	for len(data) >= 2 {
		header := binary.LittleEndian.Uint16(data)
		piece := data[2:min(len(data), 2+int(header&^wide))]
		data = data[2+len(piece):]
		for ; header&wide != 0 && len(piece) >= 2; piece = piece[2:] {
			units = append(units, binary.LittleEndian.Uint16(piece))
		}
		for ; header&wide == 0 && len(piece) >= 1; piece = piece[1:] {
			units = append(units, uint16(piece[0]))
		}
	}
	return string(utf16.Decode(units))
}

// scriptName gives a module the path that it would have as a plain script.
func scriptName(name string) string {
	switch {
	case name == "":
		return "[eval]"
	case strings.HasPrefix(name, "data:"): // the URL is the source text
		return "[data URL]"
	case strings.HasPrefix(name, "file://"):
		if u, err := url.Parse(name); err == nil {
			return u.Path
		}
	}
	return name
}
