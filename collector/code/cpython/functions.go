package cpython

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"strconv"
	"strings"
	"unique"

	"oprof/collector/bpf"
	"oprof/collector/code"
	"oprof/internal/sample"
)

// maxFunctionBytes bounds each of the two generations of functions. A web
// framework's hot code takes a few hundred KiB.
const maxFunctionBytes = 4 << 20

// function is a code object, by its content. All processes share it.
type function struct {
	name      string
	file      unique.Handle[string]
	hash      uint64 // of name and firstLine
	firstLine int32
	minor     uint8
	lines     []byte
}

// functions holds what the BPF program has sent. When it is full it begins a new
// generation, and keeps the old for the samples that are on their way.
type functions struct {
	current, previous map[uint64]*function
	bytes             int
}

// add reports whether a new generation has begun, so that all notes are needed again.
func (fs *functions) add(note *bpf.CodeNote) (renewed bool) {
	if fs.current[note.ID] != nil {
		return false // each ring brings its own
	}
	renewed = fs.bytes > maxFunctionBytes
	if renewed || fs.current == nil {
		fs.current, fs.previous, fs.bytes = map[uint64]*function{}, fs.current, 0
	}
	f := &function{
		name: decodeText(note.Name), file: unique.Make(decodeText(note.File)),
		firstLine: note.FirstLine, minor: note.Minor, lines: bytes.Clone(note.Lines),
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(f.name + "\x00" + strconv.Itoa(int(f.firstLine))))
	f.hash = hash.Sum64()
	fs.current[note.ID] = f
	fs.bytes += 128 + len(f.name) + len(note.File.Bytes) + len(f.lines)
	return renewed
}

// decodeText turns a string's code points into UTF-8.
func decodeText(t bpf.Text) string {
	var text strings.Builder
	var point [4]byte
	width := min(max(int(t.Width), 1), len(point))
	for rest := t.Bytes; len(rest) >= width; rest = rest[width:] {
		copy(point[:], rest[:width])
		// A byte of a path that is not UTF-8 is held as a lone surrogate.
		if r := binary.LittleEndian.Uint32(point[:]); 0xdc80 <= r && r <= 0xdcff {
			text.WriteByte(byte(r))
		} else {
			text.WriteRune(rune(r))
		}
	}
	return text.String()
}

var (
	unreadImage = sample.Image{Kind: sample.Python, Path: "[python]"}
	unreadLine  = sample.Line{Function: "[unread Python function]"}
)

func (fs *functions) resolve(id uint64, instruction int32, out *code.Stack) code.Result {
	f := fs.current[id]
	if f == nil {
		f = fs.previous[id]
	}
	if f == nil {
		out.AddNamed(unreadImage, 0, unreadLine)
		return code.Volatile
	}
	file := f.file.Value()
	// From 3.13 on, the call of a class is a shim with this name and file.
	if f.name == "__init__" && file == "__init__" {
		return code.Resolved
	}
	const lineBits = 22
	line := lineOf(f.minor, f.lines, f.firstLine, instruction)
	if line>>lineBits != 0 {
		line = 0
	}
	out.AddNamed(sample.Image{Kind: sample.Python, Path: file}, f.hash>>(lineBits+1)<<lineBits|uint64(line),
		sample.Line{Function: f.name, File: file, Line: line, StartLine: f.firstLine})
	return code.Resolved
}
