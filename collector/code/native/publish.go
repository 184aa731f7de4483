package native

import (
	"oprof/collector/bpf"
	"oprof/collector/code"
	"oprof/collector/perf"
	"oprof/collector/process"
	"oprof/collector/record"
	"oprof/collector/unwind"
)

// publisher keeps the BPF unwinder supplied with mappings and tables. It tells
// only of processes that have been sampled and of files that have been verified.
// For anything else the BPF program takes a stack copy, and walking that copy
// has its process published. No copy leads through a JVM's frames, so all of a
// JVM's files are read as soon as it is known.
type publisher struct {
	env    *code.Env
	tables *tables

	published map[int32]*process.Process // by PID
	dirty     map[int32]bool             // those to be published anew
	rewrites  uint64                     // the files' count when all were last withdrawn
	mappings  []bpf.Mapping              // reused
}

func newPublisher(env *code.Env, tables *tables) *publisher {
	return &publisher{env: env, tables: tables, published: map[int32]*process.Process{}, dirty: map[int32]bool{}}
}

// offer notes that the BPF program could not walk a stack of p.
func (pub *publisher) offer(p *process.Process) {
	if pub.env.BPF == nil || p.PID <= 0 || p.Exited() {
		return
	}
	pub.published[p.PID], pub.dirty[p.PID] = p, true
}

// prepare has a JVM published before its first sample, and reports whether all its files have been read.
func (pub *publisher) prepare(p *process.Process) bool {
	if _, ok := pub.codeCache(p); !ok {
		return true
	}
	pub.offer(p)
	return !pub.readAhead(p)
}

func (pub *publisher) codeCache(p *process.Process) (bpf.Mapping, bool) {
	if pub.env.CodeCache == nil {
		return bpf.Mapping{}, false
	}
	return pub.env.CodeCache(p)
}

// readAhead has the files of a JVM read, and reports whether any is yet to be.
func (pub *publisher) readAhead(p *process.Process) (pending bool) {
	if _, ok := pub.codeCache(p); !ok {
		return false
	}
	files, now := pub.env.Files, pub.env.Queue.Now()
	for i := range p.Space.Mappings {
		m := &p.Space.Mappings[i]
		if !files.Touched(m) {
			files.At(p.Thread(p.PID), m, now)
		}
		if view := files.Peek(m, now); view.Content == nil || files.Reading(view.Content) {
			pending = pending || files.Busy(m, view.Content)
		}
	}
	return pending
}

func (pub *publisher) apply(r any) {
	switch r := r.(type) {
	case perf.Mmap:
		if pub.published[r.PID] != nil {
			pub.dirty[r.PID] = true
		}
	case record.Gap:
		pub.withdrawAll()
	}
}

func (pub *publisher) withdrawAll() {
	for _, p := range pub.published {
		pub.withdraw(p)
	}
}

func (pub *publisher) withdraw(p *process.Process) {
	if pub.published[p.PID] == p {
		delete(pub.published, p.PID)
		delete(pub.dirty, p.PID)
		pub.env.BPF.RemoveProcess(uint32(p.PID))
	}
}

// publish brings the BPF unwinder up to date.
func (pub *publisher) publish() {
	if pub.env.BPF == nil {
		return
	}
	// On arm64 signal handlers return through the vDSO, and a copy taken for
	// want of its table could not follow them off their own stacks.
	pub.env.Files.LoadVDSO()
	if n := pub.env.Files.Rewrites(); n != pub.rewrites {
		pub.rewrites = n
		pub.withdrawAll() // some may have been published with the old bytes' table
	}
	for pid := range pub.dirty {
		if p := pub.published[pid]; p.Stale || p.Exited() || !pub.set(p) {
			pub.withdraw(p)
		} else if !pub.readAhead(p) {
			delete(pub.dirty, pid)
		}
	}
}

// set publishes the mappings that the BPF program can walk through.
func (pub *publisher) set(p *process.Process) bool {
	now := pub.env.Queue.Now()
	pub.mappings = pub.mappings[:0]
	cache, ok := pub.codeCache(p)
	if ok {
		pub.mappings = append(pub.mappings, cache)
	}
	for i := range p.Space.Mappings {
		m := &p.Space.Mappings[i]
		if m.Start < cache.End && cache.Start < m.End {
			continue
		}
		view := pub.env.Files.Peek(m, now)
		described := bpf.Mapping{Start: m.Start, End: m.End, Offset: view.Source.FileOffset(m.Start)}
		switch t := pub.tables.byContent[view.Content]; {
		case view.Anonymous:
			described.Kind = pub.env.Anonymous(p.Thread(p.PID), m)
		case t != nil && t.failed: // such as a 32-bit file; a copy would show no more
			described.Kind = unwind.Untabled
		case t != nil && t.rules != nil && pub.tables.install(t):
			described.Kind, described.Table = unwind.Tabled, t.ref
		default:
			continue
		}
		pub.mappings = append(pub.mappings, described)
	}
	return pub.env.BPF.SetProcess(uint32(p.PID), p.Space.Serial, now, pub.mappings)
}
