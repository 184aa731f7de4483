package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// process tells apart the processes that have had one PID.
type process struct {
	boot    string
	pid     int32
	started uint64
}

func processOf(b *sample.Batch, t *sample.Task) process {
	return process{b.Host.BootID, t.PID, t.Started}
}

// is allows for the two readings of a start time: /proc gives it in clock
// ticks, taken a little before PERF_RECORD_FORK.
func (p process) is(o process) bool {
	const slack = uint64(20 * time.Millisecond)
	return p.boot == o.boot && p.pid == o.pid && max(p.started, o.started)-min(p.started, o.started) <= slack
}

// idReuse finds the PIDs, or TIDs, that stand for more than one process.
type idReuse struct {
	byTID  bool
	trees  []int // if set, only their roots matter
	owners map[int32][]*idOwner
}

// idOwner is a process that has had an ID.
type idOwner struct {
	process
	samples map[string]uint64 // by program, as it may have run several
}

func newIDReuse(sel *Selection) *idReuse {
	return &idReuse{byTID: len(sel.TIDs) > 0, trees: sel.Trees, owners: map[int32][]*idOwner{}}
}

// add takes a batch with threads. A nil idReuse looks for nothing.
func (r *idReuse) add(b *sample.Batch) {
	if r == nil {
		return
	}
	samples := make([]uint64, len(b.Tasks))
	for i := range b.Slices {
		for _, c := range b.Slices[i].Counts {
			samples[c.Task] += c.Samples
		}
	}
	for i := range b.Tasks {
		task := &b.Tasks[i]
		p, id := processOf(b, task), task.PID
		if len(r.trees) > 0 {
			p.pid, p.started, _ = treeRoot(r.trees, task)
			id = p.pid
		} else if r.byTID {
			id = task.TID
		}
		if samples[i] > 0 && p.started != 0 && task.PID != sample.Dropped {
			r.owner(p, id).samples[Program(task)] += samples[i]
		}
	}
}

func (r *idReuse) owner(p process, id int32) *idOwner {
	for _, owner := range r.owners[id] {
		if owner.is(p) {
			return owner
		}
	}
	owner := &idOwner{p, map[string]uint64{}}
	r.owners[id] = append(r.owners[id], owner)
	return owner
}

func (r *idReuse) notes() []string {
	const mostIDs = 3
	if r == nil {
		return nil
	}
	kind := "PID"
	if r.byTID && len(r.trees) == 0 {
		kind = "TID"
	}
	reused := slices.DeleteFunc(slices.Sorted(maps.Keys(r.owners)), func(id int32) bool { return len(r.owners[id]) < 2 })
	var notes []string
	for _, id := range reused[:min(len(reused), mostIDs)] {
		owners := r.owners[id]
		notes = append(notes, fmt.Sprintf("%s %d was reused, and the samples of %d processes are added together: %s; "+
			"tell them apart with exe:, or with --since and --until", kind, id, len(owners), describeOwners(owners)))
	}
	if more := len(reused) - mostIDs; more > 0 {
		notes = append(notes, fmt.Sprintf("%d more %ss were reused", more, kind))
	}
	return notes
}

func describeOwners(owners []*idOwner) string {
	const most = 5
	slices.SortStableFunc(owners, func(a, b *idOwner) int {
		if a.boot != b.boot {
			return 0
		}
		return cmp.Compare(a.started, b.started)
	})
	var parts []string
	for _, owner := range owners[:min(len(owners), most)] {
		var samples uint64
		for _, n := range owner.samples {
			samples += n
		}
		program := printable.Text(largestFirst(owner.samples)[0])
		parts = append(parts, fmt.Sprintf("%s (%s samples)", program, Number(samples)))
	}
	if len(owners) > most {
		parts = append(parts, "and others")
	}
	return strings.Join(parts, ", ")
}
