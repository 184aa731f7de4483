package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
)

// bbolt's own reader follows page numbers and lengths unchecked, so a damaged
// file can make it fault, loop, or overflow its stack, and it takes a lock
// that would stall the writer. This file reads the same pages with bounds.

const (
	logPageSize    = 4096
	sealedPageSize = 1024
	maxPageSize    = 64 << 10

	pageHeaderSize   = 16 // id, flags, count, overflow
	elementSize      = 16
	bucketHeaderSize = 16 // root page, sequence
	metaSize         = 64

	branchFlag = 1
	leafFlag   = 2
	boltMagic  = 0xED0CDAED

	maxDepth   = 12
	maxKeySize = 1 << 10
	// MaxValueSize is the largest value that can be read back.
	MaxValueSize = 256 << 20
)

var le = binary.LittleEndian

// meta is one of the two pages at the start of a file that bbolt writes in
// turn, each describing the file as of one transaction.
type meta struct {
	pageSize    int64
	root        uint64
	pages       uint64
	transaction uint64
}

func readMeta(r io.ReaderAt, offset int64) (meta, bool) {
	var b [metaSize]byte
	if _, err := r.ReadAt(b[:], offset+pageHeaderSize); err != nil {
		return meta{}, false
	}
	sum := fnv.New64a()
	sum.Write(b[:56])
	m := meta{
		pageSize:    int64(le.Uint32(b[8:])),
		root:        le.Uint64(b[16:]),
		pages:       le.Uint64(b[40:]),
		transaction: le.Uint64(b[48:]),
	}
	return m, le.Uint32(b[:]) == boltMagic && le.Uint64(b[56:]) == sum.Sum64() &&
		m.pageSize >= sealedPageSize && m.pageSize <= maxPageSize && m.pages < 1<<40
}

// latestMeta returns the newer valid meta page, and how many are valid.
func latestMeta(r io.ReaderAt) (latest meta, valid int) {
	sizes := []int64{logPageSize, sealedPageSize}
	if first, ok := readMeta(r, 0); ok {
		latest, valid, sizes = first, 1, []int64{first.pageSize}
	}
	for _, size := range sizes {
		if second, ok := readMeta(r, size); ok {
			if valid == 0 || second.transaction > latest.transaction {
				latest = second
			}
			return latest, valid + 1
		}
	}
	return latest, valid
}

// node is a page of a B+tree, with the overflow pages that follow it.
type node struct {
	leaf  bool
	count int
	head  []byte // its first bytes, the table of elements included
	r     io.ReaderAt
	start int64 // in the file
	size  int64
}

func (m *meta) node(r io.ReaderAt, id uint64) (*node, error) {
	if id < 2 || id >= m.pages {
		return nil, fmt.Errorf("page %d is out of range", id)
	}
	n := &node{head: make([]byte, m.pageSize), r: r, start: int64(id) * m.pageSize}
	if _, err := r.ReadAt(n.head, n.start); err != nil {
		return nil, fmt.Errorf("page %d: %w", id, truncated(err))
	}
	pages := 1 + uint64(le.Uint32(n.head[12:]))
	n.size = int64(pages) * m.pageSize
	if le.Uint64(n.head) != id || id+pages > m.pages || !n.parse() {
		return nil, fmt.Errorf("page %d has a bad header", id)
	}
	return n, nil
}

// bucket returns the root of a bucket, given its value in the parent.
func (m *meta) bucket(r io.ReaderAt, value []byte) (*node, error) {
	if len(value) < bucketHeaderSize {
		return nil, errors.New("a bucket has no header")
	}
	if root := le.Uint64(value); root != 0 {
		return m.node(r, root)
	}
	inline := &node{head: value[bucketHeaderSize:], size: int64(len(value) - bucketHeaderSize)}
	if inline.size < pageHeaderSize || !inline.parse() || !inline.leaf {
		return nil, errors.New("an inline bucket has a bad header")
	}
	return inline, nil
}

func (n *node) parse() bool {
	flags := le.Uint16(n.head[8:])
	n.leaf, n.count = flags == leafFlag, int(le.Uint16(n.head[10:]))
	return (n.leaf || flags == branchFlag && n.count > 0) && pageHeaderSize+n.count*elementSize <= len(n.head)
}

func (n *node) element(i int) (fields []byte, offset int64) {
	at := pageHeaderSize + i*elementSize
	return n.head[at : at+elementSize], int64(at)
}

func (n *node) key(i int) ([]byte, error) {
	e, at := n.element(i)
	if n.leaf {
		e = e[4:] // past the flags
	}
	return n.bytes(at+int64(le.Uint32(e)), int64(le.Uint32(e[4:])), maxKeySize)
}

func (n *node) value(i int, limit int64) ([]byte, error) {
	e, at := n.element(i)
	return n.bytes(at+int64(le.Uint32(e[4:]))+int64(le.Uint32(e[8:])), int64(le.Uint32(e[12:])), limit)
}

func (n *node) child(i int) uint64 {
	e, _ := n.element(i)
	return le.Uint64(e[8:])
}

func (n *node) bytes(offset, size, limit int64) ([]byte, error) {
	if size > limit || offset+size > n.size {
		return nil, errors.New("an element reaches outside its page")
	}
	if offset+size <= int64(len(n.head)) {
		return n.head[offset : offset+size], nil
	}
	// The last byte proves the length before it is allocated.
	if _, err := n.r.ReadAt(make([]byte, 1), n.start+offset+size-1); err != nil {
		return nil, truncated(err)
	}
	b := make([]byte, size)
	_, err := n.r.ReadAt(b, n.start+offset)
	return b, truncated(err)
}

func truncated(err error) error {
	if errors.Is(err, io.EOF) {
		return errors.New("the file is cut short")
	}
	return err
}
