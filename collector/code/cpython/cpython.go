// Package cpython is the kind of code that CPython interprets.
//
// The BPF program walks the interpreter's frames during the sample, since they
// lie on the heap and are gone a moment later; see bpf/program/python.h. This
// package tells it which programs are interpreters, and turns each frame's code
// and instruction into a function, a file and a line.
package cpython

import (
	"slices"

	"oprof/collector/bpf"
	"oprof/collector/code"
	"oprof/collector/files"
	"oprof/collector/process"
	"oprof/collector/record"
	"oprof/internal/sample"
)

// Kind implements [code.Kind], [code.Interpreter] and [files.Reader].
type Kind struct {
	code.Base
	env *code.Env
	// examined holds every file that has been looked at, and interpreters those
	// that hold one.
	examined     map[*files.Content]bool
	interpreters map[*files.Content]*interpreter
	processes    map[*process.Process]*attached
	functions    functions
}

// attached is what is known of a process that may run an interpreter.
type attached struct {
	// mapping holds its interpreter's code, and is nil if it has none. That is as
	// of these versions of its address space and of the files.
	mapping      *process.Mapping
	interpreter  *interpreter
	space, files uint64
	// announced is when the BPF program was last told of its program.
	announced uint64
	arenas    map[uint64]*arena // by start
}

// New returns the kind.
func New(env *code.Env) code.Kind {
	k := &Kind{
		env:          env,
		examined:     map[*files.Content]bool{},
		interpreters: map[*files.Content]*interpreter{},
		processes:    map[*process.Process]*attached{},
	}
	if env.TableBudget > 0 {
		env.Files.Register(k)
		env.Anonymous = k.anonymousCode
	}
	return k
}

// Wants implements [files.Reader].
func (k *Kind) Wants(c *files.Content) bool { return !k.examined[c] }

// Read implements [files.Reader].
func (k *Kind) Read(c *files.Content, f *files.Opened) func() {
	found := recognize(f.File)
	// If this is the executable, its frames need not wait for its unwind table.
	if found != nil && found.layout.Minor != 0 && k.env.BPF != nil {
		k.env.BPF.SetPython(f.Mapped.File.Value().Inode, found.layout)
	}
	return func() {
		k.examined[c] = true
		if found != nil {
			k.interpreters[c] = found
			for _, a := range k.processes {
				a.space = 0
			}
		}
	}
}

// Forget implements [files.Reader].
func (k *Kind) Forget(c *files.Content) {
	delete(k.examined, c)
	delete(k.interpreters, c)
}

// attach returns what is known of a process's interpreter.
func (k *Kind) attach(p *process.Process) *attached {
	a := k.processes[p]
	if a == nil {
		a = &attached{}
		k.processes[p] = a
	}
	if a.mapping != nil || a.space == p.Space.Version && a.files == k.env.Files.Version() {
		return a
	}
	a.space, a.files = p.Space.Version, k.env.Files.Version()
	for _, m := range p.Space.Mappings {
		view := k.env.Files.Peek(&m, k.env.Queue.Now())
		if found := k.interpreters[view.Content]; found != nil {
			source := *view.Source
			a.mapping, a.interpreter = &source, found
		}
	}
	return a
}

// Detach implements [code.Kind].
func (k *Kind) Detach(p *process.Process) { delete(k.processes, p) }

// Apply implements [code.Kind].
func (k *Kind) Apply(record any) {
	if note, ok := record.(*bpf.CodeNote); ok && k.functions.add(note) {
		k.env.BPF.ResendNotes()
	}
}

// Resolve implements [code.Kind]. It leaves the interpreter's native frames to
// the next kind, but learns from them.
func (k *Kind) Resolve(s *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	switch {
	case f.Language == sample.Python:
		return k.functions.resolve(f.ID, f.Instruction, out)
	case len(k.interpreters) == 0 || f.Kernel:
		return code.Declined
	}
	insidePython := out.Has(sample.Python)
	if found := k.interpreters[f.Content]; found != nil {
		k.announce(s.Thread.Process, found)
		if insidePython {
			out.Uncounted = append(out.Uncounted, len(out.Frames))
		}
	}
	// A trampoline of -X perf stands for a function that is there already.
	if f.Anonymous && insidePython && k.isArena(s.Thread, f.Mapping) {
		return code.Resolved
	}
	return code.Declined
}

// announce tells the BPF program of p's executable, whose other and later
// processes then have Python frames from their first sample on.
func (k *Kind) announce(p *process.Process, found *interpreter) {
	if k.env.BPF == nil || found.layout.Minor == 0 {
		return
	}
	a, now := k.attach(p), k.env.Queue.Now()
	if a.announced+files.CheckEvery < now {
		a.announced = now
		k.env.BPF.SetPython(p.Inode, found.layout)
	}
}

// Mark implements [code.Interpreter]. Python 3.9 keeps nothing on the C stack
// that its frames lead to, but runs each in a call of its own.
func (k *Kind) Mark(s *code.Sample, user []uint64, runtime *record.Runtime) bool {
	frames, sps := runtime.Frames, runtime.SPs
	if runtime.Language != sample.Python || frames[0].Marker != 0 || frames[len(frames)-1].Marker != 0 {
		return true
	}
	a := k.attach(s.Thread.Process)
	if a.mapping == nil {
		return s.Overdue || !k.awaitsFiles(s, user)
	}
	if a.interpreter.layout.Minor == 9 {
		markCalls(frames, a.evaluations(user, sps, len(frames)))
	}
	return true
}

// awaitsFiles reports whether some file of a stack is still being looked at.
func (k *Kind) awaitsFiles(s *code.Sample, user []uint64) (pending bool) {
	for _, address := range user {
		if m := s.Space.At(address, s.Time); m != nil {
			view := k.env.Files.At(s.Thread, m, s.Time)
			pending = pending || view.Pending || view.Content != nil && k.env.Files.Reading(view.Content)
		}
	}
	return pending
}

// evaluations returns the stack pointers of the calls of _PyEval_EvalFrameDefault,
// of which there should be want.
func (a *attached) evaluations(user []uint64, sps []uint32, want int) []uint32 {
	var sure, likely []uint32
	var size uint32
	inInterpreter := func(i int) bool { return a.mapping.Start <= user[i] && user[i] < a.mapping.End }
	for i := len(sps) - 2; i >= 0; i-- {
		switch {
		case !inInterpreter(i):
		case a.interpreter.evaluates(a.mapping.FileOffset(user[i])):
			sure, likely = append(sure, sps[i]), append(likely, sps[i])
			size = max(size, sps[i+1]-sps[i])
		case sps[i+1]-sps[i] == size:
			// The compiler moves the function's unlikely parts elsewhere, under no
			// exported name. A frame in those has the same size.
			likely = append(likely, sps[i])
		}
	}
	if len(sure) < want {
		sure = likely
	}
	slices.Reverse(sure)
	return sure
}

// markCalls pairs frames with calls, both innermost first. If there is one call
// too many, the innermost has not linked its frame yet.
func markCalls(frames []record.RuntimeFrame, calls []uint32) {
	calls = calls[max(0, len(calls)-len(frames)):]
	for i, sp := range calls {
		frames[i].Marker = sp | 1
	}
}
