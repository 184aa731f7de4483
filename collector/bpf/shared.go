package bpf

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The words of the map "counters"; see program/shared.h.
const (
	epoch, firstRing                    = 0, 1
	issued, drained, chained, ringWords = 0, 1, 2, 3
)

// mapShared maps the small arrays for good. The tables are mapped only while
// one is written, so that they do not count as this process's memory as well.
func (u *Unwinder) mapShared() (err error) {
	if u.counters, err = mapArray[uint64](u, "counters"); err != nil {
		return err
	}
	if u.chains, err = mapArray[chain](u, "chains"); err != nil {
		return err
	}
	if u.directory, err = mapArray[[ways]uint64](u, "directory"); err != nil {
		return err
	}
	if u.mappings, err = mapArray[mappingEntry](u, "mappings"); err != nil {
		return err
	}
	u.freeMappings, u.processes = newPool(uint32(len(u.mappings))), map[uint32]published{}
	u.freeCells, u.tables = newPool(u.objects.Maps["tables"].MaxEntries()), map[TableRef]span{}
	return nil
}

func mapArray[T any](u *Unwinder, name string) ([]T, error) {
	m := u.objects.Maps[name]
	view, _, err := mapBytes(m.FD(), 0, int(m.MaxEntries()*m.ValueSize()))
	if err != nil {
		return nil, err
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
func (u *Unwinder) invalidate() { atomic.AddUint64(&u.counters[epoch], 1) }

// budget relates one ring's count of copies to the collector's.
type budget struct {
	// unseen is the number of copies that the collector will never count:
	// those that found the ring full, or were in an earlier ring.
	unseen uint64
	// overdue is the number issued by the last report, and so gone by the next.
	overdue uint64
}

func (u *Unwinder) ringCounter(ring, word int) *uint64 {
	return &u.counters[firstRing+ring*ringWords+word]
}

func (u *Unwinder) resetBudget(ring int) {
	count := atomic.LoadUint64(u.ringCounter(ring, issued))
	u.budgets[ring].overdue = count
	atomic.StoreUint64(u.ringCounter(ring, drained), count)
}

// CopiesDrained reports how many stack copies have been taken from a ring so
// far. While Config.CopiesPerRing are outstanding, the program emits the frames
// it has, cut for want of budget. Call it after every drain, whether or not it
// found a copy: that is how copies lost to a full ring leave the budget.
func (u *Unwinder) CopiesDrained(event, cpu int, total uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	ring := event*u.cpus + cpu
	if ring >= len(u.budgets) {
		return
	}
	b, count := &u.budgets[ring], atomic.LoadUint64(u.ringCounter(ring, issued))
	gone := min(max(total+b.unseen, b.overdue), count)
	b.unseen, b.overdue = gone-total, count
	atomic.StoreUint64(u.ringCounter(ring, drained), gone)
}
