package bpf

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"oprof/collector/unwind"
)

// cellSize is that of an element of the map "tables".
const cellSize = 16

// TableRef names a table in the kernel. The zero value names none, and none is
// used twice.
type TableRef uint64

type tableStore struct {
	freeCells pool
	tables    map[TableRef]span
	lastTable TableRef
}

func cells(t *unwind.Table) int { return (t.EncodedSize() + cellSize - 1) / cellSize }

// Fits reports whether AddTable would succeed with every other table removed.
func (u *Unwinder) Fits(t *unwind.Table) bool {
	return cells(t) <= int(u.shared["tables"].MaxEntries())
}

// AddTable copies a table into the kernel, or reports that there is no room.
func (u *Unwinder) AddTable(t *unwind.Table) (TableRef, bool) {
	return u.addCells(t.EncodedSize(), func(dst []byte) { t.Encode(dst) })
}

func (u *Unwinder) addCells(size int, encode func([]byte)) (TableRef, bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	place, ok := u.freeCells.take((size + cellSize - 1) / cellSize)
	if !ok {
		return 0, false
	}
	view, part, err := mapBytes(u.shared["tables"].FD(), int(place.start)*cellSize, size)
	if err != nil {
		u.freeCells.give(place)
		return 0, false
	}
	encode(part)
	_ = unix.Munmap(view) // fails only for a range that is not mapped
	u.lastTable++
	u.tables[u.lastTable] = place
	return u.lastTable, true
}

// RemoveTable frees a table's room. Published mappings that use it become Pending.
func (u *Unwinder) RemoveTable(ref TableRef) {
	u.mu.Lock()
	defer u.mu.Unlock()
	place, ok := u.tables[ref]
	if !ok {
		return
	}
	for _, p := range u.processes {
		for i := range p.size - 1 {
			m := &u.mappings[p.start+1+i]
			if m.table == place.start && (m.kind == uint32(unwind.Tabled) || m.kind == uint32(unwind.HotSpot)) {
				atomic.StoreUint32(&m.kind, uint32(unwind.Pending))
			}
		}
	}
	u.invalidate()
	delete(u.tables, ref)
	u.freeCells.give(place)
}
