package files

import (
	"bytes"
	"io"

	"oprof/collector/machine"
	"oprof/collector/process"
)

// maxMoved bounds the mappings that are remembered to hold moved text, or not to.
const maxMoved = 1 << 12

// movedText is what is known of memory that took a file mapping's place. Some
// programs copy their own text to huge pages at its old address. It is then named
// and unwound as the file's, once a worker has found the bytes to be the same.
type movedText struct {
	compare machine.Request
	content *Content // nil if the bytes differ
	used    uint64
}

// movedAt returns the view of m as a copy of m.Under, or false if it is none.
func (s *Set) movedAt(thread *process.Thread, m *process.Mapping, t uint64) (View, bool) {
	moved := s.moved[m.Under]
	if moved == nil {
		if len(s.moved) == maxMoved {
			clear(s.moved) // they are compared again
		}
		moved = &movedText{}
		s.moved[m.Under] = moved
	}
	moved.used = s.queue.Now()
	if moved.compare.AsOf() != 0 {
		if moved.content == nil {
			return View{}, false
		}
		// The copy keeps its bytes whatever happens to the file, but the readers
		// and the image cache may need that again.
		pending := s.At(thread, m.Under, t).Pending
		return View{Source: m.Under, Content: moved.content, Pending: pending, Lasting: true}, true
	}

	original := s.At(thread, m.Under, t)
	if f := s.known(m.Under); original.Content != nil && !original.Pending {
		owner := thread.Process
		c := comparison{
			machine: s.machine, stamp: f.stamp, start: max(m.Start, m.Under.Start), end: min(m.End, m.Under.End),
			original: machine.Mapped{Mapping: *m.Under, PID: owner.PID, TID: thread.TID, ParentPID: owner.ParentPID},
		}
		machine.Ask(s.queue, &moved.compare, machine.Lane{PID: owner.PID}, c.run, func(same bool) {
			if same {
				moved.content = original.Content
			}
		})
	}
	pending := original.Pending || s.queue.Pending(&moved.compare)
	return View{Source: m, Anonymous: m.Backing == process.Anonymous, Pending: true}, pending
}

// comparison asks whether a process's memory holds a file's bytes.
type comparison struct {
	machine    machine.Machine
	original   machine.Mapped
	stamp      machine.Stamp // the file's, when it was identified
	start, end uint64
}

func (c comparison) run() bool {
	file, err := c.machine.MappedFile(c.original, c.stamp)
	if err != nil {
		return false
	}
	defer file.Close()
	memory, err := c.machine.Memory(c.original.PID, c.original.TID)
	if err != nil {
		return false
	}
	defer memory.Close()

	const chunk = 64 << 10
	want, got := make([]byte, chunk), make([]byte, chunk)
	for address := c.start; address < c.end; address += chunk {
		n, err := file.ReadAt(want[:min(chunk, c.end-address)], int64(c.original.FileOffset(address)))
		if n == 0 && address == c.start || err != nil && err != io.EOF {
			return false
		}
		if read, _ := memory.ReadAt(got[:n], int64(address)); !bytes.Equal(got[:read], want[:n]) {
			return false
		}
		if err == io.EOF {
			break
		}
	}
	return (&source{File: file, stamp: c.stamp}).failure() == nil
}
