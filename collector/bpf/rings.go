package bpf

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// ringStore holds what is kept for each CPU. A map's size is fixed when it is
// made, and a machine may have room for hundreds of CPUs that never come. So the
// program is loaded for those that are online, and once more, for half as many
// again, whenever they are outnumbered.
type ringStore struct {
	instances []*ebpf.Collection
	capacity  int            // of all instances, in CPUs
	spare     []ring         // for CPUs that have none yet
	byCPU     map[int][]ring // then by event
}

// ringCounts is an element of the map "rings"; see program/shared.h.
type ringCounts struct{ issued, drained, chained, extrasLost uint64 }

// ring is the program's side of one event's ring on one CPU.
type ring struct {
	chainsRead uint64
	// unseen is the number of copies that the collector will never count:
	// those that found the ring full, or were in an earlier ring.
	unseen uint64
	// overdue is the number of copies issued by the last call of
	// CopiesDrained, and so gone by the next.
	overdue uint64

	instance *ebpf.Collection
	number   uint32 // in that instance's maps
	counts   *ringCounts
	chains   []chain

	output uint64 // the ID of its PERF_COUNT_SW_BPF_OUTPUT event
	links  []int  // to the sampling events that share it
}

// addInstance loads the program for a number of CPUs more.
func (u *Unwinder) addInstance(cpus int) error {
	spec, err := specify(object, u.cfg, cpus)
	if err != nil {
		return err
	}
	outputs, err := createOutputs(spec, cpus*u.cfg.Events)
	if err != nil {
		return explain(err)
	}
	instance, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: u.shared, Cache: u.types})
	if err != nil {
		return errors.Join(explain(err), outputs.Close())
	}
	instance.Maps["outputs"] = outputs
	u.instances = append(u.instances, instance)

	counts, err := mapArray[ringCounts](u, instance.Maps["rings"])
	if err != nil {
		return err
	}
	chains, err := mapArray[chain](u, instance.Maps["chains"])
	if err != nil {
		return err
	}
	u.capacity += cpus
	for i := range counts {
		u.spare = append(u.spare, ring{
			instance: instance, number: uint32(i), counts: &counts[i], chains: chains[i*chainsPerRing:][:chainsPerRing],
		})
	}
	return nil
}

// ringOf returns an event's ring on a CPU, or nil if nothing was attached there.
func (u *Unwinder) ringOf(event, cpu int) *ring {
	if rings := u.byCPU[cpu]; event < len(rings) {
		return &rings[event]
	}
	return nil
}

// setOutput returns an event's ring on a CPU, with its output event.
func (u *Unwinder) setOutput(event, cpu, outputFD int) (*ring, error) {
	if u.byCPU[cpu] == nil {
		if len(u.spare) == 0 {
			if err := u.addInstance((u.capacity + 1) / 2); err != nil {
				return nil, err
			}
		}
		u.byCPU[cpu] = slices.Clone(u.spare[:u.cfg.Events])
		u.spare = u.spare[u.cfg.Events:]
	}
	r := u.ringOf(event, cpu)
	output, err := eventID(outputFD)
	if err != nil || output == r.output {
		return r, err
	}
	if err := errors.Join(r.detach(), r.instance.Maps["outputs"].Put(r.number, uint32(outputFD))); err != nil {
		return nil, fmt.Errorf("cannot give the BPF unwinder its ring: %w", err)
	}
	r.output = output
	atomic.StoreUint64(&r.counts.extrasLost, 0)
	r.overdue = atomic.LoadUint64(&r.counts.issued)
	atomic.StoreUint64(&r.counts.drained, r.overdue)
	return r, nil
}

// Attach runs the program on a sampling event of one CPU. outputFD is a
// PERF_COUNT_SW_BPF_OUTPUT event for all of the same CPU, even if the sampling
// event follows tasks. The events live on, even if their descriptors are closed,
// until Close, or until that event and CPU are given another output event.
// The kernel refuses tracepoints, and precise events without whole call chains.
func (u *Unwinder) Attach(event, cpu, samplingFD, outputFD int) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	r, err := u.setOutput(event, cpu, outputFD)
	if err != nil {
		return err
	}
	link, err := attach(r.instance.Programs["on_sample"], samplingFD, uint64(r.number)+1)
	if err != nil {
		return fmt.Errorf("the event does not take the BPF unwinder: %w", err)
	}
	r.links = append(r.links, link)
	return nil
}

func (r *ring) detach() (err error) {
	for _, fd := range r.links {
		err = errors.Join(err, unix.Close(fd))
	}
	r.output, r.links = 0, nil
	return err
}

// ExtrasLost returns how many of the records that a ring has lost were no samples.
func (u *Unwinder) ExtrasLost(event, cpu int) uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	if r := u.ringOf(event, cpu); r != nil {
		return atomic.LoadUint64(&r.counts.extrasLost)
	}
	return 0
}

// CopiesDrained reports how many stack copies have been taken from a ring so
// far. While Config.CopiesPerRing are outstanding, the program emits the frames
// it has, cut for want of budget. Call it after every drain, whether or not it
// found a copy: that is how copies lost to a full ring leave the budget.
func (u *Unwinder) CopiesDrained(event, cpu int, total uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	r := u.ringOf(event, cpu)
	if r == nil {
		return
	}
	issued := atomic.LoadUint64(&r.counts.issued)
	gone := min(max(total+r.unseen, r.overdue), issued)
	r.unseen, r.overdue = gone-total, issued
	atomic.StoreUint64(&r.counts.drained, gone)
}
