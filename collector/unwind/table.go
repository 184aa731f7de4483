// Package unwind turns a thread's registers and a copy of its stack into the
// addresses of its callers. [Compile] reduces a file's unwind data to a compact
// [Table], which [Walk] and the BPF program both follow; docs/internals/unwinding.md
// describes the method.
package unwind

import (
	"fmt"
	"slices"
	"unsafe"
)

const (
	pageBits = 16
	pageSize = 1 << pageBits

	// maxRows bounds a table at 64 MiB. The largest programs that people run
	// have a few million.
	maxRows = 16 << 20
	// maxRules is what a row's 16 bits can name. Code that needs further ones has none.
	maxRules = 1 << 16
	// maxColumnBytes bounds Table.columns. A C++ compiler has 10 KiB.
	maxColumnBytes = 1 << 20
	// maxOffset is the end of the part of a file that may hold code.
	maxOffset = 1 << 32

	chunkRows = 16 << 10
)

// Table holds the unwind rule for every file offset of one image's code. It is
// immutable.
type Table struct {
	// pages[i] is the first row of the i-th 64 KiB of the file; a last entry
	// ends the last page. Every page begins with a row.
	pages []uint32
	// A row has the low 16 bits of its first offset above the index of its rule.
	rows  []uint32
	rules []rule
	// columns holds what the fields of rules cannot say, as lists that rule.Rest
	// points to. A list is a count, then for each column its number, a length
	// and a DWARF expression that gives its value. Counts and lengths are bytes.
	columns []byte
	// derivedPages says which pages have a derived rule.
	derivedPages []bool
}

// The sizes of the four words that begin a table's encoding, and of a rule in it.
const headerSize, encodedRuleSize = 16, int(unsafe.Offsetof(rule{}.Rest))

// Size returns the number of bytes that the table holds.
func (t *Table) Size() int {
	return len(bytesOf(t.rules)) + len(bytesOf(t.pages)) + len(bytesOf(t.rows)) + len(t.columns)
}

// EncodedSize returns the number of bytes that Encode writes.
func (t *Table) EncodedSize() int {
	return headerSize + encodedRuleSize*len(t.rules) + len(bytesOf(t.pages)) + len(bytesOf(t.rows))
}

// Encode writes the table to dst as the BPF program reads it: the number of
// pages, the positions of the pages and of the rows in 32-bit words, a spare
// word, then the rules, the pages and the rows.
func (t *Table) Encode(dst []byte) {
	write := func(part []byte) { dst = dst[copy(dst[:len(part)], part):] }
	pagesAt := (headerSize + encodedRuleSize*len(t.rules)) / 4
	write(bytesOf([]uint32{uint32(len(t.pages) - 1), uint32(pagesAt), uint32(pagesAt + len(t.pages)), 0}))
	for i := range t.rules {
		write(bytesOf(t.rules[i : i+1])[:encodedRuleSize])
	}
	write(bytesOf(t.pages))
	write(bytesOf(t.rows))
}

func bytesOf[T uint32 | rule](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(s[0])))
}

// lookup returns the rule at a file offset.
func (t *Table) lookup(offset uint64) rule {
	page := offset >> pageBits
	if page >= uint64(len(t.pages)-1) {
		return rule{}
	}
	rows := t.rows[t.pages[page]:t.pages[page+1]]
	i, exact := slices.BinarySearch(rows, uint32(offset)<<16|0xffff)
	if !exact {
		i--
	}
	return t.rules[uint16(rows[i])]
}

// tableBuilder takes rules in order of offset.
type tableBuilder struct {
	pages []uint32
	// Rows gather in chunks, because growing one slice would leave several
	// times the table's size as garbage.
	chunks  [][]uint32
	count   int
	rules   []rule
	indexes map[rule]uint16
	recent  [256]uint16 // indexes, by a cheap hash
	columns []byte
	lists   map[string]uint32 // positions in columns
	current uint16            // the rule of the last row
	end     uint64            // of what has been added
	added   int
	err     error
}

func newTableBuilder() *tableBuilder {
	return &tableBuilder{
		rules: []rule{{}}, indexes: map[rule]uint16{{}: 0},
		columns: []byte{0}, lists: map[string]uint32{},
	}
}

// addColumns returns the position of a list of columns, or 0 if there is no room.
func (b *tableBuilder) addColumns(list []byte) uint32 {
	position, ok := b.lists[string(list)]
	// Columns make more rules differ, and must not use up their numbers.
	if !ok && len(b.columns)+len(list) <= maxColumnBytes && len(b.rules) < maxRules/2 {
		position = uint32(len(b.columns))
		b.columns = append(b.columns, list...)
		b.lists[string(list)] = position
	}
	return position
}

// add gives a rule to the offsets from start up to end that lie past all
// earlier ones. Offsets that it skips have no rule.
func (b *tableBuilder) add(start, end uint64, r rule) {
	b.added++
	if b.added > maxRows {
		b.err = fmt.Errorf("the unwind data has more than %d rows", maxRows)
	}
	start, end = max(start, b.end), min(end, maxOffset)
	if start >= end || b.err != nil {
		return
	}
	if start > b.end {
		b.extend(start, 0)
	}
	recent := &b.recent[uint8(r.CFA>>3*7+r.FP+int32(r.BX)*29+int32(r.Rest)*3)]
	if b.rules[*recent] != r {
		*recent = b.indexOf(r)
	}
	b.extend(end, *recent)
}

// indexOf returns a rule's index, or 0 if there is no room for it.
func (b *tableBuilder) indexOf(r rule) uint16 {
	index, ok := b.indexes[r]
	if !ok && len(b.rules) < maxRules {
		index = uint16(len(b.rules))
		b.rules = append(b.rules, r)
		b.indexes[r] = index
	}
	return index
}

func (b *tableBuilder) extend(end uint64, index uint16) {
	for b.end < end {
		newPage := b.end%pageSize == 0
		if newPage {
			b.pages = append(b.pages, uint32(b.count))
		}
		if newPage || index != b.current {
			if b.count%chunkRows == 0 {
				b.chunks = append(b.chunks, make([]uint32, 0, min(b.count+256, chunkRows)))
			}
			last := &b.chunks[len(b.chunks)-1]
			*last = append(*last, uint32(b.end)<<16|uint32(index))
			b.count, b.current = b.count+1, index
		}
		b.end = min(end, b.end|(pageSize-1)+1)
	}
}

func (b *tableBuilder) finish() *Table {
	b.extend((b.end+pageSize-1)&^(pageSize-1), 0)
	t := &Table{
		pages: append(b.pages, uint32(b.count)), rows: slices.Concat(b.chunks...),
		rules: slices.Clone(b.rules), columns: slices.Clone(b.columns),
	}
	t.findDerivedPages()
	return t
}
