package bpf

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// mapShared maps the small arrays for good. The tables are mapped only while
// one is written, so that they do not count as this process's memory as well.
func (u *Unwinder) mapShared() error {
	epoch, err := mapArray[uint64](u, u.shared["epoch"])
	if err != nil {
		return err
	}
	u.epoch = &epoch[0]
	u.directory, err = mapArray[[ways]uint64](u, u.shared["directory"])
	if err != nil {
		return err
	}
	u.mappings, err = mapArray[mappingEntry](u, u.shared["mappings"])
	if err != nil {
		return err
	}
	u.freeMappings, u.processes = newPool(uint32(len(u.mappings))), map[uint32]published{}
	u.freeCells, u.tables = newPool(u.shared["tables"].MaxEntries()), map[TableRef]span{}
	return nil
}

func mapArray[T any](u *Unwinder, m *ebpf.Map) ([]T, error) {
	view, _, err := mapBytes(m.FD(), 0, int(m.MaxEntries()*m.ValueSize()))
	if err != nil {
		return nil, fmt.Errorf("cannot map the BPF unwinder's memory: %w", err)
	}
	u.views = append(u.views, view)
	return unsafe.Slice((*T)(unsafe.Pointer(&view[0])), m.MaxEntries()), nil
}

// mapBytes maps the pages that hold part of an array, and returns both them and the part.
func mapBytes(fd, offset, size int) (view, part []byte, err error) {
	skip := offset % os.Getpagesize()
	view, err = unix.Mmap(fd, int64(offset-skip), skip+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, err
	}
	return view, view[skip:], nil
}

// invalidate makes walks that are under way distrust what they read. It comes
// after the last reference to some memory is removed, and before its reuse.
func (u *Unwinder) invalidate() { atomic.AddUint64(u.epoch, 1) }
