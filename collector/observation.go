package collector

import (
	"math"
	"slices"
	"time"

	"oprof/collector/internal/process"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

const (
	// holdLimit is how long a sample waits for a worker. After that it is
	// counted with what is known.
	holdLimit = uint64(10 * time.Second)
	// maxHeldBytes bounds the held samples, stack copies included.
	maxHeldBytes = 64 << 20

	// currentGeneration marks a stack that was not walked with published
	// mappings, which may be behind.
	currentGeneration = math.MaxUint32
)

// observation is one sample on its way to being counted.
type observation struct {
	time, weight, cgroup uint64
	heldSince            uint64
	second               *second
	thread               *process.Thread
	space                *process.Space

	// kernel holds return addresses after its first; user holds addresses
	// inside the calls.
	kernel, user []uint64
	leaf         uint64 // if not 0, takes the place of user[0]
	regs         unwind.Regs
	stack        []byte
	generation   uint32 // the Serial of the space that the stack was walked with

	cpu   int32
	event sample.EventID
	cut   sample.Cut

	unwalked bool // user is still to be made from regs and stack
	chained  bool // user is the kernel's frame-pointer chain
	doubted  bool // thread and space may be out of date
	unknown  bool // and could not be confirmed
	urgent   bool // it may wait no longer
}

// inquiry is a question that a worker answers again and again.
type inquiry struct {
	asked    uint64 // when the one in flight was put; 0 if none is
	answered uint64 // when the last answered one was put
}

// ask starts j unless the question is in flight. The answer holds as of now.
func (p *pipeline) ask(q *inquiry, j job) {
	if q.asked != 0 {
		return
	}
	q.asked = p.now
	p.workers.submit(func() func() {
		apply := j()
		return func() {
			q.answered, q.asked = q.asked, 0
			apply()
		}
	})
}

// waits reports whether o should wait for the answer to q.
func (p *pipeline) waits(o *observation, q *inquiry) bool {
	return !o.urgent && q.asked != 0 && p.now-q.asked < holdLimit
}

// settle counts o, or returns false if it must be held.
func (p *pipeline) settle(o *observation) bool {
	if o.doubted && !p.confirm(o) {
		return false
	}
	program := o.thread.Program
	if program.Loading && !program.Exited() && !o.urgent {
		return false // the program's path follows within microseconds
	}
	ledger := &o.second.Ledgers[o.event]
	if p.tally.size() > maxBatch {
		ledger.Lost[sample.LostMemory]++
		return true
	}
	if p.only != nil && !p.only[program.Exe] && !p.only[leafPath(o)] {
		ledger.Filtered++
		return true
	}
	task, ok := p.taskOf(o)
	if !ok {
		return false
	}
	if task.filtered {
		ledger.Filtered++
		return true
	}
	stack, ok := p.stackOf(o)
	if ok {
		p.tally.add(o, task.id, stack)
	}
	return ok
}

// userLeaf returns the mapping of o's innermost user frame, or nil.
func (o *observation) userLeaf() *process.Mapping {
	if len(o.user) > 0 {
		return mappingAt(o, o.user[0])
	}
	return mappingAt(o, o.regs.PC)
}

// leafPath returns the path of the image in which o struck.
func leafPath(o *observation) string {
	if len(o.kernel) > 0 {
		return sample.KernelPath
	}
	if m := o.userLeaf(); m != nil && m.Backing == process.FileBacked {
		return m.File.Value().Path
	}
	return ""
}

// confirm settles the doubt about o's process with a snapshot from /proc.
func (p *pipeline) confirm(o *observation) bool {
	const retryAfter = uint64(time.Second)
	program := o.thread.Program
	if program.Doubtful && !program.Gone {
		q := &notesOf(program).snapshot
		if q.answered == 0 || q.answered+retryAfter < o.time || q.answered <= p.doubted {
			pid := program.PID
			p.ask(q, func() func() {
				snapshot, err := process.Read(pid)
				return func() {
					if err == nil && !program.Gone {
						p.processes.Restore(snapshot)
					}
				}
			})
		}
		if p.waits(o, q) {
			return false
		}
	}
	o.doubted = false
	if program.Doubtful || o.time < program.Since {
		o.unknown, o.space = true, p.nobody.Program.Space
	} else {
		o.thread, o.space = program.Thread(o.thread.TID), program.Space.Freeze()
	}
	return true
}

func (o *observation) size() int { return 256 + len(o.stack) + 8*(len(o.kernel)+len(o.user)) }

// hold keeps a copy of o, which points into a ring, for a later try.
func (p *pipeline) hold(o *observation) {
	if p.heldBytes+o.size() > maxHeldBytes {
		o.urgent = true
		p.settle(o)
		return
	}
	kept := *o
	kept.heldSince = p.now
	kept.kernel, kept.user, kept.stack = slices.Clone(o.kernel), slices.Clone(o.user), slices.Clone(o.stack)
	kept.regs.Chain = slices.Clone(o.regs.Chain)
	kept.space.Freeze()
	p.held = append(p.held, &kept)
	p.heldBytes += kept.size()

	// Whatever it waits for, its own code is asked for at once: the process may
	// be about to end. A sample that may yet be filtered causes no copy.
	if m := o.userLeaf(); m != nil && !o.doubted && p.cgroups.only == "" {
		if m.Backing == process.Anonymous {
			p.jits.source(p, o)
		} else {
			p.fileAt(o, m)
		}
	}
}

func (p *pipeline) retryHeld() { p.release(p.now - min(p.now, holdLimit)) }

// release tries the held samples again. Those held since the given time or
// before may wait no longer.
func (p *pipeline) release(urgentUpTo uint64) {
	p.heldBytes = 0
	p.held = slices.DeleteFunc(p.held, func(o *observation) bool {
		o.urgent = o.heldSince <= urgentUpTo
		unwalked := o.unwalked
		if p.settle(o) {
			return true
		}
		if unwalked && !o.unwalked {
			o.user = slices.Clone(o.user) // it was in the pipeline's buffer
		}
		p.heldBytes += o.size()
		return false
	})
	if len(p.held) == 0 {
		p.held = nil
	}
}

func (p *pipeline) holdsUpTo(t uint64) bool {
	return slices.ContainsFunc(p.held, func(o *observation) bool { return o.heldSince <= t })
}
