// Package v8 is the kind of code that V8 runs: the JavaScript of Node.
//
// The BPF program reads the functions of a stack during the sample, since they
// are heap objects and may move a moment later; see bpf/program/v8.h. This
// package tells it which programs have V8, and turns each frame's code and
// instruction into functions, scripts and lines.
package v8

import (
	"time"

	"oprof/collector/bpf"
	"oprof/collector/code"
	"oprof/collector/files"
	"oprof/collector/process"
	"oprof/internal/sample"
)

// Kind implements [code.Kind] and [files.Reader].
type Kind struct {
	code.Base
	env *code.Env
	// examined holds every file that has been looked at, and layouts those that
	// hold a known version.
	examined  map[*files.Content]bool
	layouts   map[*files.Content]bpf.V8Layout
	processes map[*process.Process]*attached
	notes     notes
	// lastScript is when a script's lines were last asked for.
	lastScript uint64
}

// attached is what is known of a process that has V8.
type attached struct {
	announced uint64 // when the BPF program was last told of its program
	// paidUntil is when the source that has been read is within the allowance again.
	paidUntil uint64
}

// New returns the kind.
func New(env *code.Env) code.Kind {
	k := &Kind{
		env:       env,
		examined:  map[*files.Content]bool{},
		layouts:   map[*files.Content]bpf.V8Layout{},
		processes: map[*process.Process]*attached{},
	}
	if env.BPF != nil {
		env.Files.Register(k)
	}
	return k
}

// Wants implements [files.Reader].
func (k *Kind) Wants(c *files.Content) bool { return !k.examined[c] }

// Read implements [files.Reader].
func (k *Kind) Read(c *files.Content, f *files.Opened) func() {
	layout, known := recognize(f.File)
	if known {
		// The process's functions need not wait for this file's unwind table.
		if snapshot, err := k.env.Machine.Process(f.Mapped.PID); err == nil {
			for _, m := range snapshot.Mappings {
				if process.WithoutDeleted(m.Path) == snapshot.Exe {
					k.env.BPF.SetV8(m.Inode, layout)
				}
			}
		}
	}
	return func() {
		k.examined[c] = true
		if known {
			k.layouts[c] = layout
		}
	}
}

// Forget implements [files.Reader].
func (k *Kind) Forget(c *files.Content) {
	delete(k.examined, c)
	delete(k.layouts, c)
}

func (k *Kind) attach(p *process.Process) *attached {
	if k.processes[p] == nil {
		k.processes[p] = &attached{}
	}
	return k.processes[p]
}

// Detach implements [code.Kind].
func (k *Kind) Detach(p *process.Process) { delete(k.processes, p) }

// Apply implements [code.Kind].
func (k *Kind) Apply(record any) {
	switch note := record.(type) {
	case *bpf.FunctionNote:
		k.notes.addFunction(note)
	case *bpf.MaglevNote:
		k.notes.addMaglevPart(note)
	case *bpf.PositionsNote:
		k.notes.addPositions(note)
	}
}

// EndRound implements [code.Kind]. While scripts are being loaded the rounds come
// soon, because their lines can be counted only as long as their process lives.
func (k *Kind) EndRound() bool {
	const loading = uint64(2 * time.Second)
	if k.notes.renew() && k.env.BPF != nil {
		k.env.BPF.ResendV8Notes()
	}
	return k.lastScript != 0 && k.env.Queue.Now() < k.lastScript+loading
}

// Resolve implements [code.Kind]. It leaves V8's native frames to the next kind,
// but learns from them.
func (k *Kind) Resolve(s *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	if f.Language == sample.JavaScript {
		return k.resolveFunctions(s, f, out)
	}
	if layout, ok := k.layouts[f.Content]; ok {
		p, now := s.Thread.Process, k.env.Queue.Now()
		if a := k.attach(p); a.announced == 0 || a.announced+files.CheckEvery < now {
			a.announced = now
			k.env.BPF.SetV8(p.Inode, layout)
		}
	}
	return code.Declined
}

var (
	unreadImage = sample.Image{Kind: sample.JavaScript, Path: "[javascript]"}
	unreadLine  = sample.Line{Function: "[unread JavaScript function]"}
	inlinedLine = sample.Line{Function: "[perhaps inlined functions]"}
)

// resolveFunctions adds a frame's function, after any that were inlined where it runs.
func (k *Kind) resolveFunctions(s *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	const lineBits = 22
	result := code.Resolved
	for function, position := range k.notes.calls(f.ID, f.Instruction, out.Has(sample.JavaScript)) {
		if position == unknownInlining {
			out.AddNamed(unreadImage, 1, inlinedLine)
			continue
		}
		if function == nil {
			out.AddNamed(unreadImage, 0, unreadLine)
			result = max(result, code.Volatile)
			continue
		}
		if !function.script.asked {
			k.askForLines(s, function.script)
		}
		if function.script.read.InFlight() {
			result = max(result, code.Volatile)
		}
		if k.env.Awaits(s, &function.script.read) {
			result = code.Wait
			continue
		}
		line := sample.Line{Function: function.name, File: function.script.name}
		line.StartLine = function.script.lines.at(function.start)
		line.Line = function.script.lines.at(max(position, function.start))
		identity := (function.hash ^ uint64(line.StartLine)) << lineBits
		image := sample.Image{Kind: sample.JavaScript, Path: line.File}
		out.AddNamed(image, identity<<1>>1|uint64(line.Line)%(1<<lineBits), line)
	}
	return result
}
