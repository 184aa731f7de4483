package hotspot

import (
	"hash/fnv"
	"path"
	"regexp"
	"strings"
	"unicode/utf16"
	"unique"
)

// maxSymbol bounds a name that is read, and maxLineTable a method's table.
const maxSymbol, maxLineTable = 4096, 32 << 10

// function is a method by its content, and is the same in every process.
type function struct {
	name, file string
	hash       uint64 // of name and signature
	firstLine  int32
}

// method is a Method of one process.
type method struct {
	function unique.Handle[function]
	lines    []lineStart
	stamp    uint32 // as the BPF program computes it
}

// lineStart is an entry of a line table.
type lineStart struct{ bci, line int32 }

// line returns 0 if it is not known.
func (m *method) line(bci int32) int32 {
	best := lineStart{bci: -1}
	for _, entry := range m.lines {
		if entry.bci == max(bci, 0) {
			return entry.line
		}
		if best.bci <= entry.bci && entry.bci < bci {
			best = entry
		}
	}
	return best.line
}

// stream decodes HotSpot's UNSIGNED5 numbers. From version 20 on no byte of them is 0.
type stream struct {
	data     []byte
	excluded uint32
	short    bool // the data ended too soon
}

func (l *layout) stream(data []byte) *stream {
	if l.version >= 20 {
		return &stream{data: data, excluded: 1}
	}
	return &stream{data: data}
}

func (s *stream) byte() byte {
	if len(s.data) == 0 {
		s.short = true
		return 0
	}
	b := s.data[0]
	s.data = s.data[1:]
	return b
}

func (s *stream) unsigned() (sum uint32) {
	const firstHigh = 192
	for i := range 5 {
		b := s.byte()
		sum += (uint32(b) - s.excluded) << (6 * i)
		if b < firstHigh {
			break
		}
	}
	return sum
}

func (s *stream) signed() int32 {
	n := s.unsigned()
	return int32(n>>1) ^ -int32(n&1)
}

// lineTable returns nil for a table that does not end.
func (s *stream) lineTable() (lines []lineStart) {
	var at lineStart
	for b := s.byte(); b != 0; b = s.byte() {
		if b == 0xff {
			at.bci += s.signed()
			at.line += s.signed()
		} else {
			at.bci += int32(b >> 3)
			at.line += int32(b & 7)
		}
		lines = append(lines, at)
	}
	if s.short {
		return nil
	}
	return lines
}

// reader reads one batch of frames, on a worker.
type reader struct {
	*layout
	*memory
	methods map[uint64]*method
}

func (r *reader) symbol(address uint64) string {
	length := r.u16(address + uint64(r.SymbolLength))
	return decodeName(r.bytes(address+uint64(r.SymbolBody), int(min(length, maxSymbol))))
}

// decodeName turns Java's modified UTF-8, which holds UTF-16, into UTF-8.
func decodeName(data []byte) string {
	units := make([]uint16, 0, len(data))
	for len(data) > 0 {
		unit, size := uint16(data[0]), 1
		if unit >= 0xe0 && len(data) >= 3 {
			unit, size = unit<<12|uint16(data[1]&0x3f)<<6|uint16(data[2]&0x3f), 3
		} else if unit >= 0xc0 && len(data) >= 2 {
			unit, size = unit&0x1f<<6|uint16(data[1]&0x3f), 2
		}
		units, data = append(units, unit), data[size:]
	}
	return string(utf16.Decode(units))
}

// The JVM tells generated classes apart by an address or a count, which differs in each run.
var (
	hiddenSuffix = regexp.MustCompile(`[+/]0x[0-9a-f]{8,16}$`)
	lambdaSuffix = regexp.MustCompile(`(\$\$Lambda)\$\d+$`)
)

func newFunction(class, name, signature, source string, lines []lineStart) function {
	class = lambdaSuffix.ReplaceAllString(hiddenSuffix.ReplaceAllString(class, ""), "$1")
	f := function{name: strings.ReplaceAll(class, "/", ".") + "." + name}
	if source != "" {
		f.file = path.Join(path.Dir(class), path.Base(source))
	}
	for _, entry := range lines {
		if f.firstLine == 0 || entry.line < f.firstLine {
			f.firstLine = entry.line
		}
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(f.name + "\x00" + signature))
	f.hash = hash.Sum64()
	return f
}

// readMethod returns nil, and sets failed, if there is no Method at the address.
func (r *reader) readMethod(address uint64) *method {
	if m := r.methods[address]; m != nil {
		return m
	}
	constant := r.u64(address + uint64(r.ConstMethod))
	pool := r.u64(constant + uint64(r.Constants))
	holder := r.u64(pool + uint64(r.PoolHolder))
	entry := func(index uint64) uint64 { return r.u64(pool + uint64(r.PoolSize) + 8*index) }
	nameIndex := r.u16(constant + uint64(r.NameIndex))
	nameSymbol, classSymbol := entry(nameIndex), r.u64(holder+uint64(r.ClassName))
	class, name, signature := r.symbol(classSymbol), r.symbol(nameSymbol), r.symbol(entry(r.u16(constant+r.signature)))
	if r.failed || class == "" || name == "" || !strings.HasPrefix(signature, "(") {
		r.failed = true
		return nil
	}

	m := &method{}
	const hasLineTable = 1
	words, codeSize := r.u32(constant+uint64(r.TotalSize)), r.u16(constant+uint64(r.CodeSize))
	if start := uint64(r.ConstMethodSize) + codeSize; r.u8(constant+r.flags)&hasLineTable != 0 && start < 8*words {
		m.lines = r.stream(r.some(constant+start, int(min(8*words-start, maxLineTable)))).lineTable()
	}
	source, sourceOwner := "", pool
	if r.version == 11 {
		sourceOwner = holder
	}
	if index := r.u16(sourceOwner + r.sourceFile); index != 0 {
		source = r.symbol(entry(index))
	}
	if address-r.Shared >= r.SharedSize {
		hash := mix(mix(constant, codeSize<<16|nameIndex), words)
		m.stamp = uint32(r.mixSymbol(r.mixSymbol(hash, nameSymbol), classSymbol)) & stampMask
	}
	if r.failed {
		return nil
	}
	m.function = unique.Make(newFunction(class, name, signature, source, m.lines))
	r.methods[address] = m
	const keepingCosts = 16 // times as much as reading
	r.left -= keepingCosts * (8*len(m.lines) + 2*len(class) + len(name) + len(source))
	return m
}

// mix and mixSymbol are those of the BPF program.
func mix(hash, word uint64) uint64 {
	hash = (hash ^ word) * 0x9e3779b97f4a7c15
	return hash ^ hash>>32
}

func (r *reader) mixSymbol(hash, symbol uint64) uint64 {
	hash = mix(hash, symbol)
	if symbol-r.Shared < r.SharedSize {
		return hash
	}
	head, tail := r.u64(symbol)&r.SymbolMask, uint64(0)
	if length := r.u16(symbol + uint64(r.SymbolLength)); length >= 8 {
		tail = r.u64(symbol + uint64(r.SymbolBody) + length - 8)
	}
	return mix(mix(hash, head), tail)
}
