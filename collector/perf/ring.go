package perf

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Ring is the reading end of one perf ring.
type Ring struct {
	mapping []byte
	meta    *unix.PerfEventMmapPage
	words   []uint64
	// Positions in words, never wrapped. Records up to head are complete.
	head, tail uint64
}

// Map maps a ring of size bytes, a power of two and at least a page, for a
// perf event.
func Map(fd, size int) (*Ring, error) {
	page := os.Getpagesize()
	mapping, err := unix.Mmap(fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return &Ring{
		mapping: mapping,
		meta:    (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapping[0])),
		words:   unsafe.Slice((*uint64)(unsafe.Pointer(&mapping[page])), size/8),
	}, nil
}

// Close unmaps the ring.
func (r *Ring) Close() error {
	if r.mapping == nil {
		return nil
	}
	return unix.Munmap(r.mapping)
}

// Size returns the ring's capacity in bytes.
func (r *Ring) Size() int { return 8 * len(r.words) }

// Refresh makes the records written so far readable, and returns how many
// bytes have not been released.
func (r *Ring) Refresh() int {
	r.head = atomic.LoadUint64(&r.meta.Data_head) / 8
	return int(8*r.head - r.meta.Data_tail)
}

// Release gives the space of the records read back to the kernel. They must
// not be used afterwards.
func (r *Ring) Release() { atomic.StoreUint64(&r.meta.Data_tail, 8*r.tail) }

// Discard skips all readable records.
func (r *Ring) Discard() { r.tail = r.head }

// Empty reports whether all readable records have been read.
func (r *Ring) Empty() bool { return r.tail == r.head }

func (r *Ring) word(i uint64) uint64 { return r.words[(r.tail+i)&uint64(len(r.words)-1)] }

// Peek returns the time of the next record of a ring that is not empty. A
// record too short to have one is due at once.
func (r *Ring) Peek() uint64 {
	header := r.word(0)
	n := header >> 51
	switch {
	case n < 1+trailerWords || n > r.head-r.tail:
		return 0
	case uint32(header) == unix.PERF_RECORD_SAMPLE:
		return r.word(sampleTimeWord)
	}
	return r.word(n - 2)
}

// Scratch has room for the largest record.
type Scratch [1 << 13]uint64

// Next returns the next record of a ring that is not empty: in place, unless
// it wraps around the ring's end and is put together in scratch. If its size
// is impossible, Next discards all that is readable and returns nil.
func (r *Ring) Next(scratch *Scratch) Record {
	n := r.word(0) >> 51
	if n == 0 || n > r.head-r.tail {
		r.Discard()
		return nil
	}
	start := r.tail & uint64(len(r.words)-1)
	r.tail += n
	if start+n <= uint64(len(r.words)) {
		return r.words[start : start+n]
	}
	copied := copy(scratch[:], r.words[start:])
	copy(scratch[copied:n], r.words)
	return scratch[:n]
}

// InMemory returns a ring of size bytes that [Ring.Write] fills in the
// kernel's place, for replaying records.
func InMemory(size int) *Ring {
	return &Ring{meta: new(unix.PerfEventMmapPage), words: make([]uint64, size/8)}
}

// Write appends a record to an in-memory ring, if there is room.
func (r *Ring) Write(rec Record) bool {
	head := r.meta.Data_head / 8
	if head+uint64(len(rec))-r.meta.Data_tail/8 > uint64(len(r.words)) {
		return false
	}
	copied := copy(r.words[head&uint64(len(r.words)-1):], rec)
	copy(r.words, rec[copied:])
	r.meta.Data_head += 8 * uint64(len(rec))
	return true
}
