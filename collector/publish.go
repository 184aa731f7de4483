package collector

import (
	"oprof/collector/bpf"
	"oprof/collector/internal/process"
	"oprof/collector/unwind"
)

// This file keeps the kernel's unwinder supplied. It is told only of processes
// that have been sampled and of files that have been verified. For anything
// else it asks for a stack copy, and that copy brings the news here.

// offerToKernel notes that the kernel's unwinder could not walk a stack of program.
func (p *pipeline) offerToKernel(program *process.Program) {
	if p.tables.kernel != nil && program.PID > 0 && !program.Exited() {
		notesOf(program) // so that it is withdrawn when it goes
		p.tables.published[program], p.tables.changed = true, true
	}
}

// republish notes that program's mappings have changed.
func (p *pipeline) republish(program *process.Program) {
	if _, ok := p.tables.published[program]; ok {
		p.offerToKernel(program)
	}
}

func (p *pipeline) withdraw(program *process.Program) {
	if _, ok := p.tables.published[program]; ok {
		delete(p.tables.published, program)
		p.tables.kernel.RemoveProcess(uint32(program.PID))
	}
}

func (p *pipeline) withdrawAll() {
	for program := range p.tables.published {
		p.withdraw(program)
	}
}

// publish brings the kernel's unwinder up to date.
func (p *pipeline) publish() {
	t := &p.tables
	if !t.changed {
		return
	}
	t.changed = false
	for program, changed := range t.published {
		if !changed {
			continue
		}
		if program.Doubtful || program.Exited() {
			p.withdraw(program)
			continue
		}
		t.mappings = t.mappings[:0]
		for i := range program.Space.Mappings {
			if m, ok := p.kernelMapping(&program.Space.Mappings[i]); ok {
				t.mappings = append(t.mappings, m)
			}
		}
		t.published[program] = false
		if !t.kernel.SetProcess(uint32(program.PID), program.Space.Serial, p.now, t.mappings) {
			p.withdraw(program)
		}
	}
}

// kernelMapping describes m for the kernel's unwinder, if it can walk through it.
func (p *pipeline) kernelMapping(m *process.Mapping) (_ bpf.Mapping, ok bool) {
	described := bpf.Mapping{Start: m.Start, End: m.End, Offset: m.Offset, Kind: unwind.Anonymous}
	if m.Backing == process.Anonymous {
		return described, true
	}
	switch f := p.files.known(m); {
	case f == nil || f.check.answered == 0 && f != p.files.foreignVDSO:
		return described, false
	case f.isJIT():
		return described, true
	case f.code == nil:
		return described, false
	case f.code.untabled: // such as a 32-bit file; a copy would show no more
		described.Kind = unwind.Untabled
		return described, true
	case !f.verified(m, p.now) || f.code.table == nil || !p.install(f.code):
		return described, false
	default:
		described.Kind, described.Table = unwind.Tabled, f.code.ref
		return described, true
	}
}

// install puts c's table in the kernel, in the place of idle ones if need be.
func (p *pipeline) install(c *code) bool {
	t := &p.tables
	c.used = p.now
	for !c.installed && t.kernel.Fits(c.table) {
		if c.ref, c.installed = t.kernel.AddTable(c.table); c.installed {
			break
		}
		idle := t.leastUsed(func(c *code) bool { return c.installed })
		if idle == nil || idle.used+trustFor > p.now {
			return false
		}
		p.uninstall(idle)
	}
	return c.installed
}

// uninstall takes c's table out of the kernel, which then asks for copies of
// the stacks that need it.
func (p *pipeline) uninstall(c *code) {
	if c.installed {
		p.tables.kernel.RemoveTable(c.ref)
		c.installed = false
	}
}
