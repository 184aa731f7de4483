package bpf

import (
	"cmp"
	"slices"
	"sync/atomic"
	"unsafe"

	"oprof/collector/unwind"
)

const (
	buckets, ways = 2048, 8
	// maxMappings is what the program's search reaches, and the kernel's
	// default limit for a process.
	maxMappings = 1 << 16
)

// Mapping is a stretch of a process's executable memory.
type Mapping struct {
	Start, End, Offset uint64
	Table              TableRef // for Tabled and HotSpot code
	Kind               unwind.CodeKind
	Witness            Witness // optional
}

// Witness is a word of a process's memory that no other run of a program has at that address.
type Witness struct {
	Address uint64
	Value   uint32
}

// processHeader and mappingEntry are the two kinds of element in the map
// "mappings"; see program/shared.h.
type processHeader struct {
	asOf                      uint64
	serial, generation, count uint32
	witnessValue              uint32
	witness                   uint64
}

type mappingEntry struct {
	start, end, offset uint64
	table, kind        uint32
}

// published is where a process's header and mappings are, and the slot of the
// directory that leads to them.
type published struct {
	span
	slot *uint64
}

type processStore struct {
	directory    [][ways]uint64
	mappings     []mappingEntry
	freeMappings pool
	processes    map[uint32]published
	lastSerial   uint32
}

// SetProcess publishes a process's mappings as they stood at the monotonic time
// asOf. The program ignores them if it first saw the process, or its present
// program, later than that: so publish in answer to a stack copy, with a time no
// earlier than the copy's, or give one mapping a witness. Samples that used them
// carry generation.
//
// The program hands over to a stack copy at Pending code, at a table that has
// been removed, and outside every mapping. If there is no room, SetProcess
// returns false and the process is unknown again.
func (u *Unwinder) SetProcess(pid, generation uint32, asOf uint64, maps []Mapping) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	slot := u.slotFor(pid)
	if slot == nil || len(maps) > maxMappings {
		u.withdraw(pid)
		return false
	}
	place, ok := u.freeMappings.take(1 + len(maps))
	if !ok {
		u.withdraw(pid)
		return false
	}
	u.lastSerial++
	header := (*processHeader)(unsafe.Pointer(&u.mappings[place.start]))
	*header = processHeader{asOf: asOf, serial: u.lastSerial, generation: generation, count: uint32(len(maps))}
	entries := u.mappings[place.start+1:][:len(maps)]
	for i, m := range maps {
		if m.Witness.Address != 0 {
			header.witness, header.witnessValue = m.Witness.Address, m.Witness.Value
		}
		table, ok := u.tables[m.Table]
		if m.Kind == unwind.HotSpot && m.Table == 0 {
			table.start = noJVM
		} else if !ok && (m.Kind == unwind.Tabled || m.Kind == unwind.HotSpot) {
			m.Kind = unwind.Pending
		}
		entries[i] = mappingEntry{m.Start, m.End, m.Offset, table.start, uint32(m.Kind)}
	}
	slices.SortFunc(entries, func(a, b mappingEntry) int { return cmp.Compare(a.start, b.start) })

	atomic.StoreUint64(slot, uint64(pid)<<32|uint64(place.start))
	if old, ok := u.processes[pid]; ok {
		u.invalidate()
		u.freeMappings.give(old.span)
	}
	u.processes[pid] = published{place, slot}
	return true
}

// slotFor returns the process's slot of the directory, a free one, or nil.
func (u *Unwinder) slotFor(pid uint32) *uint64 {
	if p, ok := u.processes[pid]; ok {
		return p.slot
	}
	if pid == 0 || u.directory == nil {
		return nil
	}
	bucket := &u.directory[pid%buckets]
	if way := slices.Index(bucket[:], 0); way >= 0 {
		return &bucket[way]
	}
	return nil
}

// RemoveProcess frees a process's room. Its samples become stack copies again.
func (u *Unwinder) RemoveProcess(pid uint32) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.withdraw(pid)
}

func (u *Unwinder) withdraw(pid uint32) {
	if p, ok := u.processes[pid]; ok {
		atomic.StoreUint64(p.slot, 0)
		u.invalidate()
		u.freeMappings.give(p.span)
		delete(u.processes, pid)
	}
}
