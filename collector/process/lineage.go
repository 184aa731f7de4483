package process

import "oprof/internal/sample"

// Lineage is where a process came from. It does not change when the process is orphaned.
type Lineage struct {
	Ancestors sample.Ancestors
	// Parent is the program that the parent ran at the fork, or a kernel thread's name in brackets.
	Parent string
}

// Lineage returns p's. That of a process from a snapshot is traced when it is first
// needed, since its parent's snapshot may come after its own.
func (t *Table) Lineage(p *Process) Lineage {
	if p.traced || p.ParentPID <= 0 {
		return p.lineage
	}
	p.traced = true // first, as snapshots of reused PIDs can form a cycle
	if parent := t.processes[p.ParentPID]; parent != nil && parent.Started <= p.Started+startSlack {
		p.lineage = t.ofChild(parent)
	} else {
		p.lineage.Ancestors = p.lineage.Ancestors.With(p.ParentPID, 0)
	}
	return p.lineage
}

func (t *Table) ofChild(parent *Process) Lineage {
	if parent.children == "" {
		parent.children = t.Lineage(parent).Ancestors.With(parent.PID, parent.Started)
	}
	l := Lineage{Ancestors: parent.children, Parent: parent.Exe}
	if leader := parent.threads[parent.PID]; l.Parent == "" && !parent.Loading && leader != nil {
		l.Parent = "[" + leader.Comm + "]"
	}
	return l
}
