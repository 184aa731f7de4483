package dwarf

import (
	"errors"
	"path"
	"slices"
)

// maxFiles bounds the files, and the folders, of one line table.
const maxFiles = 1 << 20

var errLines = errors.New("a line table is malformed")

// lines is a unit's line table.
type lines struct {
	unit    *unit
	folders []value
	files   []sourceFile

	program            cursor
	instructionSize    uint64
	lineBase           int64
	lineRange, special uint8 // special is the first special opcode
	operands           []byte
}

type sourceFile struct {
	name   value
	folder uint64
	path   string // once it has been asked for
}

// open reads the header of u's table, and reuses the memory of the last one.
func (l *lines) open(u *unit) error {
	*l = lines{unit: u, folders: l.folders[:0], files: l.files[:0]}
	if u.root[lineTable].form == 0 {
		return nil
	}
	c, offsetSize := u.line.piece(u.root[lineTable].n)
	version := c.Uint(2)
	e := encoding{uint8(version), u.addressSize, offsetSize}
	if version < 2 || version > 5 || !u.work.spend(len(c.Data)-c.Pos) {
		return errLines
	}
	if version >= 5 {
		c.Skip(2) // the sizes of an address and a segment
	}
	headerSize := c.Uint(offsetSize)
	program := c
	program.Skip(headerSize)
	l.instructionSize = uint64(c.Byte())
	if version >= 4 {
		c.Skip(1) // operations per instruction, for VLIW machines
	}
	c.Skip(1) // default_is_stmt
	l.lineBase, l.lineRange, l.special = int64(int8(c.Byte())), c.Byte(), c.Byte()
	l.operands = c.Rest()
	c.Skip(uint64(l.special) - 1)

	if version >= 5 {
		readNames(&c, e, func(f sourceFile) { l.folders = append(l.folders, f.name) })
		readNames(&c, e, func(f sourceFile) { l.files = append(l.files, f) })
	} else {
		// Both lists count from one, and end with an empty string.
		l.folders, l.files = append(l.folders, value{}), append(l.files, sourceFile{})
		for at := c.Pos; len(c.string()) > 0 && len(l.folders) < maxFiles; at = c.Pos {
			l.folders = append(l.folders, value{formString, uint64(at)})
		}
		for at := c.Pos; len(c.string()) > 0 && len(l.files) < maxFiles; at = c.Pos {
			l.files = append(l.files, sourceFile{name: value{formString, uint64(at)}, folder: c.ULEB()})
			c.ULEB() // the time of modification
			c.ULEB() // the size
		}
	}
	if c.Failed || program.Failed || l.lineRange == 0 || len(l.folders) >= maxFiles || len(l.files) >= maxFiles {
		return errLines
	}
	l.program = program
	return nil
}

// readNames reads a DWARF 5 list of folders or files.
func readNames(c *cursor, e encoding, add func(sourceFile)) {
	const contentPath, contentFolder, maxFields = 1, 2, 16
	type column struct {
		content uint64
		form    form
	}
	columns := make([]column, c.Byte())
	for i := range columns {
		columns[i] = column{c.ULEB(), form(c.ULEB())}
	}
	count := c.ULEB()
	if count > min(maxFiles, uint64(len(c.Data)-c.Pos)) || len(columns) > maxFields {
		c.Fail()
		return
	}
	for range count {
		var f sourceFile
		for _, col := range columns {
			switch v := e.read(c, col.form); col.content {
			case contentPath:
				f.name = v
			case contentFolder:
				f.folder = v.n
			}
		}
		add(f)
	}
}

// path returns the path of file i, or "".
func (l *lines) path(i uint64) string {
	if i >= uint64(len(l.files)) {
		return ""
	}
	f, u := &l.files[i], l.unit
	if f.path != "" {
		return f.path
	}
	full := string(u.text(f.name, &u.line))
	if full == "" {
		return ""
	}
	var folder []byte
	if f.folder < uint64(len(l.folders)) {
		folder = u.text(l.folders[f.folder], &u.line)
	}
	if !path.IsAbs(full) {
		full = path.Join(string(folder), full)
	}
	// In DWARF 5, folder 0 is itself the folder of the compilation.
	if !path.IsAbs(full) && (f.folder != 0 || len(folder) == 0) {
		full = path.Join(string(u.text(u.root[compDir], &u.info)), full)
	}
	if u.work.spend(16 * len(full)) {
		f.path = path.Clean(full)
	}
	return f.path
}

// position is a row of a line table.
type position struct {
	file  uint64
	line  int32
	known bool
}

// The opcodes that change the address, the file or the line.
const (
	opExtended       = 0
	opCopy           = 1
	opAdvancePC      = 2
	opAdvanceLine    = 3
	opSetFile        = 4
	opConstAddPC     = 8
	opFixedAdvancePC = 9

	opEndSequence = 1
	opSetAddress  = 2
)

// locate runs the table's program once, and sets the position of each of the
// ascending addresses: that of the last row at or before it.
func (l *lines) locate(addresses []uint64, positions []position) error {
	c := l.program
	address, file, line := uint64(0), uint64(1), int64(1)
	var last position // the previous row of this sequence
	next := 0         // the first address at or after that row
	for c.More() {
		row, end := false, false
		switch op := c.Byte(); {
		case op >= l.special:
			op -= l.special
			address += uint64(op/l.lineRange) * l.instructionSize
			line += l.lineBase + int64(op%l.lineRange)
			row = true
		case op == opExtended:
			size := c.ULEB()
			operand := c
			c.Skip(size)
			if size == 0 {
				return errLines
			}
			switch operand.Byte() {
			case opEndSequence:
				row, end = true, true
			case opSetAddress:
				address = operand.Uint(uint8(min(size-1, 8)))
			}
		case op == opCopy:
			row = true
		case op == opAdvancePC:
			address += c.ULEB() * l.instructionSize
		case op == opAdvanceLine:
			line += c.SLEB()
		case op == opSetFile:
			file = c.ULEB()
		case op == opConstAddPC:
			address += uint64((255-l.special)/l.lineRange) * l.instructionSize
		case op == opFixedAdvancePC:
			address += c.Uint(2)
		default:
			for range l.operands[op-1] {
				c.ULEB()
			}
		}
		if !row {
			continue
		}
		if !last.known {
			next, _ = slices.BinarySearch(addresses, address)
			if address < l.unit.firstCode {
				next = len(addresses) // discarded code
			}
		}
		for ; next < len(addresses) && addresses[next] < address; next++ {
			if !l.unit.work.spend(1) {
				return errLines
			}
			if !positions[next].known {
				positions[next] = last
			}
		}
		last = position{file, lineNumber(uint64(line)), !end}
		if end {
			address, file, line = 0, 1, 1
		}
	}
	if c.Failed {
		return errLines
	}
	return nil
}
