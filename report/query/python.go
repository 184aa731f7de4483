package query

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"oprof/internal/sample"
)

// dispatch matches the functions of CPython that only lead from one call to the next.
var dispatch = regexp.MustCompile(`^(` + strings.Join([]string{
	`_?PyEval_(Eval\w+|Vector)`, `_TAIL_CALL_\w+`, `_?PyFunction_Vectorcall`, `_?PyVectorcall_Call`,
	`_?PyObject_(Vectorcall\w*|Call\w*|FastCall\w*|MakeTpCall)`, `_Py_\w*Call\w*_StackRef\w*`, `object_vacall`,
	`(cfunction|method)_(vectorcall\w*|call)`, `vectorcall_\w+`, `slot_tp_(call|init)`, `type_call`,
	`call_function`, `do_call_core`, `function_code_fastcall`,
	`gen_(send_ex2?|iternext|send)`, `_?PyGen_(Send|am_send)`, `run_eval_code_obj`, `run_mod`,
}, "|") + `)(\.[\w.]+)?$`)

const evalFunction = "_PyEval_EvalFrameDefault"

func (p *Profile) hasPython() bool {
	return slices.ContainsFunc(p.Images, func(img sample.Image) bool { return img.Kind == sample.Python })
}

// hideDispatch takes the interpreter's dispatch frames out of the stacks that have
// Python frames, by giving each node a new parent. A leaf always stays.
//
// Dispatch frames are those that the expression names, and in a stripped
// interpreter the nameless ones that lead to a Python function.
func (p *Profile) hideDispatch() {
	if !p.hasPython() {
		return
	}
	kind := func(id sample.StackID) sample.Kind { return p.Sites[p.Stacks[id].Site].Frame.Kind }
	interpreters := make([]bool, len(p.Images))
	for id := range p.Sites {
		if site := &p.Sites[id]; site.Frame.Kind == sample.Native && strings.HasPrefix(site.function(), evalFunction) {
			interpreters[site.Frame.Image] = true
		}
	}
	named := make([]bool, len(p.Sites))
	for id := range p.Sites {
		site := &p.Sites[id]
		named[id] = site.Frame.Kind == sample.Native && interpreters[site.Frame.Image] && dispatch.MatchString(site.function())
	}
	hidden := func(id sample.StackID, nameless bool) bool {
		site := &p.Sites[p.Stacks[id].Site]
		if site.Frame.Kind != sample.Native || !interpreters[site.Frame.Image] {
			return false
		}
		return named[p.Stacks[id].Site] || nameless && (!site.Named || site.Quality() == sample.HasBounds)
	}

	// A stack's parent comes before it, so what lies above it is settled.
	underPython := make([]bool, len(p.Stacks))
	for id := sample.StackID(1); int(id) < len(p.Stacks); id++ {
		parent, isPython := p.Stacks[id].Parent, kind(id) == sample.Python
		underPython[id] = isPython || underPython[parent]
		for underPython[id] && hidden(parent, isPython) {
			parent = p.Stacks[parent].Parent
		}
		p.Stacks[id].Parent = parent
	}
}

// pythonNotes says why samples in an interpreter have no Python frames.
func (p *Profile) pythonNotes(hasCallers bool) []string {
	isEval, isPython := make([]bool, len(p.Sites)), make([]bool, len(p.Sites))
	for id := range p.Sites {
		isEval[id], isPython[id] = p.Sites[id].function() == evalFunction, p.Sites[id].Frame.Kind == sample.Python
	}
	if !slices.Contains(isEval, true) {
		return nil
	}
	inEval, inPython := make([]bool, len(p.Stacks)), make([]bool, len(p.Stacks))
	for id := 1; id < len(p.Stacks); id++ {
		site, parent := p.Stacks[id].Site, p.Stacks[id].Parent
		inEval[id] = inEval[parent] || isEval[site]
		inPython[id] = inPython[parent] || isPython[site]
	}
	// The interpreter is the leaf while it enters or leaves a function, so only callers can show what is missing.
	unknown := !hasCallers && p.hasPython()
	var total, withoutBPF, withBPF uint64
	for c := range p.Counts {
		total += c.Samples
		switch {
		case !inEval[c.Stack] || inPython[c.Stack]:
		case p.Events[c.Event].Unwinder != "bpf":
			withoutBPF += c.Samples
		case !unknown:
			withBPF += c.Samples
		}
	}
	const lack = "%s of samples show Python's interpreter but not its functions: "
	var notes []string
	if float64(withoutBPF) > (1-goodShare)*float64(total) {
		notes = append(notes, fmt.Sprintf(lack+"only the BPF unwinder can read them, and it was not in use. "+
			"'oprof doctor' says what it needs; without it, 'python -X perf' (3.12 and later) names them",
			percent(withoutBPF, total)))
	}
	if float64(withBPF) > (1-goodShare)*float64(total) {
		notes = append(notes, fmt.Sprintf(lack+"oprof reads those of CPython 3.9 to 3.14, from a moment after it first "+
			"samples that interpreter. With a later version, 'python -X perf' names them", percent(withBPF, total)))
	}
	return notes
}
