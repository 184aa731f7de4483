package perf

// Merge orders rings by the time of their next record. Its zero value is empty.
type Merge struct{ heap []cursor }

type cursor struct {
	time  uint64
	ring  *Ring
	index int
}

// Reset empties the merge.
func (m *Merge) Reset() { m.heap = m.heap[:0] }

// Add adds a ring unless it is empty. [Merge.First] will give index for it.
func (m *Merge) Add(r *Ring, index int) {
	if r.Empty() {
		return
	}
	m.heap = append(m.heap, cursor{r.Peek(), r, index})
	for i := len(m.heap) - 1; i > 0 && m.heap[i].time < m.heap[(i-1)/2].time; i = (i - 1) / 2 {
		m.heap[i], m.heap[(i-1)/2] = m.heap[(i-1)/2], m.heap[i]
	}
}

// First returns the ring with the oldest record and that record's time, if it
// is no later than until. After reading from the ring, call [Merge.Fix].
func (m *Merge) First(until uint64) (index int, time uint64, ok bool) {
	if len(m.heap) == 0 || m.heap[0].time > until {
		return 0, 0, false
	}
	return m.heap[0].index, m.heap[0].time, true
}

// Fix restores the order after records were read from the first ring.
func (m *Merge) Fix() {
	h := m.heap
	if h[0].ring.Empty() {
		h[0] = h[len(h)-1]
		h = h[:len(h)-1]
		m.heap = h
	} else {
		h[0].time = h[0].ring.Peek()
	}
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].time < h[child].time {
			child++
		}
		if h[i].time <= h[child].time {
			return
		}
		h[i], h[child] = h[child], h[i]
	}
}
