package hotspot

import (
	"bytes"
	"encoding/binary"
	"io"
)

const (
	pageSize = 4096
	maxPages = 512
	// budget bounds the work of one request, in bytes read or copied.
	budget = 256 << 20
)

// memory reads a JVM by pages, since its structures lie close together. What
// cannot be read is zeros, and is noted in failed.
type memory struct {
	from   io.ReaderAt
	pages  map[uint64][]byte
	left   int // of the budget
	failed bool
}

func newMemory(from io.ReaderAt) *memory {
	return &memory{from: from, pages: map[uint64][]byte{}, left: budget}
}

// forget has later reads see the process as it is then.
func (m *memory) forget() { clear(m.pages) }

func (m *memory) page(start uint64) []byte {
	page, ok := m.pages[start]
	if ok {
		return page
	}
	if len(m.pages) == maxPages {
		m.forget()
	}
	m.left -= pageSize
	page = make([]byte, pageSize)
	n, _ := m.from.ReadAt(page, int64(start)) // the count tells
	m.pages[start] = page[:max(n, 0)]
	return m.pages[start]
}

// some returns up to limit bytes, as far as they can be read.
func (m *memory) some(address uint64, limit int) []byte {
	var data []byte
	for len(data) < limit && m.left > 0 {
		at := address + uint64(len(data))
		page := m.page(at - at%pageSize)
		if int(at%pageSize) >= len(page) {
			break
		}
		page = page[at%pageSize:]
		data = append(data, page[:min(len(page), limit-len(data))]...)
	}
	m.left -= len(data)
	return data
}

func (m *memory) bytes(address uint64, size int) []byte {
	data := m.some(address, size)
	if len(data) < size {
		m.failed = true
		return make([]byte, size)
	}
	return data
}

func (m *memory) u8(address uint64) uint64 { return uint64(m.bytes(address, 1)[0]) }

func (m *memory) u16(address uint64) uint64 {
	return uint64(binary.LittleEndian.Uint16(m.bytes(address, 2)))
}

func (m *memory) u32(address uint64) uint64 {
	return uint64(binary.LittleEndian.Uint32(m.bytes(address, 4)))
}

func (m *memory) u64(address uint64) uint64 { return binary.LittleEndian.Uint64(m.bytes(address, 8)) }

// text returns a C string, or "" if it is unreadable or longer than any of the JVM's own names.
func (m *memory) text(address uint64) string {
	const limit = 128
	text, _, ended := bytes.Cut(m.some(address, limit), []byte{0})
	if !ended {
		return ""
	}
	return string(text)
}
