// Package native is the kind of code that lies in ELF files. Its frames are
// offsets in those files, and are named later. It also keeps the files' unwind
// tables, walks stack copies with them, and supplies them to the BPF unwinder.
package native

import (
	"oprof/collector/code"
	"oprof/collector/process"
	"oprof/collector/record"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

// Kind implements [code.Kind] and [code.Unwinder].
type Kind struct {
	code.Base
	env    *code.Env
	tables *tables
	calls  *calls
	kernel *publisher
	holes  holes
	space  sampleSpace
}

// New returns the kind.
func New(env *code.Env) code.Kind {
	k := &Kind{env: env, tables: newTables(env), calls: newCalls(env)}
	k.kernel = newPublisher(env, k.tables)
	if env.TableBudget > 0 {
		env.Files.Register(k.tables)
		env.Files.Register(k.calls)
	}
	return k
}

// Resolve implements [code.Kind].
func (k *Kind) Resolve(_ *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	if f.Mapping == nil || f.Anonymous {
		return code.Declined
	}
	// Without a key, the frame is never named.
	image := sample.Image{Kind: sample.Native, Path: f.Source.Path()}
	if f.Content != nil {
		image.Key, image.BuildID = f.Content.Key, f.Content.BuildID
	}
	out.Add(image, f.Source.FileOffset(f.Address))
	return code.Resolved
}

// Apply implements [code.Kind].
func (k *Kind) Apply(record any) { k.kernel.apply(record) }

// Detach implements [code.Kind].
func (k *Kind) Detach(p *process.Process) { k.kernel.withdraw(p) }

// EndRound implements [code.Kind].
func (k *Kind) EndRound() bool {
	k.kernel.publish()
	return false
}

// Prepare implements [code.Preparer]. It must follow the kind that provides [code.Env.CodeCache].
func (k *Kind) Prepare(p *process.Process) bool { return k.kernel.prepare(p) }

// Unwind implements [code.Unwinder].
func (k *Kind) Unwind(dst []uint64, s *code.Sample, stack *record.StackCopy) ([]uint64, sample.Cut, bool) {
	k.space = sampleSpace{env: k.env, tables: k.tables, sample: s}
	addresses, cut, ok := unwind.Walk(dst, stack.Regs, stack.Stack, &k.space, k.env.Depth)
	if ok {
		k.kernel.offer(s.Thread.Process)
	}
	if ok && cut == sample.CutCopy {
		k.holes.fill(k.env, s, stack)
	}
	return addresses, cut, ok
}

// sampleSpace shows the walker the address space of one sample.
type sampleSpace struct {
	env    *code.Env
	tables *tables
	sample *code.Sample
	// The last mapping that had a table, which a caller mostly shares.
	tabled *process.Mapping
	rules  *unwind.Table
}

// Code implements [unwind.Space].
func (w *sampleSpace) Code(pc uint64) (*unwind.Table, uint64, unwind.CodeKind) {
	if m := w.tabled; m != nil && m.Start <= pc && pc < m.End {
		return w.rules, m.FileOffset(pc), unwind.Tabled
	}
	s := w.sample
	m := s.Space.At(pc, s.Time)
	if m == nil {
		return nil, 0, unwind.Unmapped
	}
	view := w.env.Files.At(s.Thread, m, s.Time)
	t := w.tables.byContent[view.Content]
	compiled := t != nil && t.rules != nil
	switch {
	case !s.Overdue && (view.Pending || !compiled && view.Content != nil && w.env.Files.Reading(view.Content)):
		return nil, 0, unwind.Pending
	case view.Anonymous:
		kind := w.env.Anonymous(s.Thread, m)
		if kind == unwind.Pending && s.Overdue {
			kind = unwind.Anonymous
		}
		return nil, 0, kind
	case !compiled:
		return nil, 0, unwind.Untabled
	}
	if view.Source == m {
		w.tabled, w.rules = m, t.rules
	}
	return t.rules, view.Source.FileOffset(pc), unwind.Tabled
}
