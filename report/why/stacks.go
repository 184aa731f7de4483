package why

import (
	"slices"
	"strings"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/query"
)

// calls is a tree of calls by function, shared by the stacks of some sources.
type calls struct {
	functions  []function
	functionOf map[function]int32
	nodes      []call // a caller precedes its callees; the first is the root
	nodeOf     map[call]int32
}

type function struct {
	name          string
	named, kernel bool
}

type call struct{ caller, function int32 }

// stacks is one source's samples in a tree of calls.
type stacks struct {
	counts []count
}

type count struct {
	node, step int32
	amount     float32
	cut        bool
}

func newCalls() *calls {
	return &calls{functionOf: map[function]int32{}, nodes: []call{{function: -1}}, nodeOf: map[call]int32{}}
}

func (t *calls) function(f function) int32 {
	id, ok := t.functionOf[f]
	if !ok {
		id = int32(len(t.functions))
		t.functionOf[f], t.functions = id, append(t.functions, f)
	}
	return id
}

func (t *calls) push(c call) int32 {
	id, ok := t.nodeOf[c]
	if !ok {
		id = int32(len(t.nodes))
		t.nodeOf[c], t.nodes = id, append(t.nodes, c)
	}
	return id
}

// read adds the samples that some sources have in a time. stepOf numbers the steps.
// All the sources run, or all wait.
func (t *calls) read(
	rd *query.Reader, sel query.Selection, into map[*source]*stacks, step time.Duration, stepOf func(time.Time) int,
) error {
	byKey := map[sourceKey]*stacks{}
	var sources []*source
	for s, own := range into {
		byKey[s.sourceKey], sources = own, append(sources, s)
	}
	if len(sources) == 0 {
		return nil
	}
	event := sources[0].event
	if sources[0].runs() {
		sel, _ = running(sel)
	} else {
		sel, _ = waiting(sel)
	}
	sel, err := narrowed(sel, sources)
	if err != nil {
		return err
	}
	sel.Coarse, sel.GroupBy = true, nil
	scale := scaleOf(event)
	return rd.Steps(sel, step, func(p *query.Profile) error {
		ofTask := make([]*stacks, len(p.Tasks))
		for i := range p.Tasks {
			ofTask[i] = byKey[sourceKey{printable.Text(query.BaseName(query.Program(&p.Tasks[i]))), p.Tasks[i].Wait.Kind}]
		}
		series := slices.IndexFunc(p.Series, func(s query.Series) bool { return s.Name == event.Name })
		nodes, cut := t.add(p)
		for i := range p.Slices {
			step := int32(stepOf(p.Slices[i].Time()))
			for _, c := range p.Slices[i].Counts {
				if own := ofTask[c.Task]; own != nil && p.SeriesOf(c.Event) == series {
					own.counts = append(own.counts, count{nodes[c.Stack], step, float32(float64(c.Weight) * scale), cut[c.Stack]})
				}
			}
		}
		return nil
	})
}

// add returns the node of each of a profile's stacks, and whether the stack is cut.
func (t *calls) add(p *query.Profile) (nodes []int32, cut []bool) {
	used := make([]bool, len(p.Stacks)) // a batch has the stacks of counts that were filtered out, too
	for c := range p.Counts {
		for id := c.Stack; id != sample.NoStack && !used[id]; id = p.Stacks[id].Parent {
			used[id] = true
		}
	}
	functions := make([][]int32, len(p.Sites)) // outermost first
	nodes, cut = make([]int32, len(p.Stacks)), make([]bool, len(p.Stacks))
	cut[sample.NoStack] = true
	for id := 1; id < len(p.Stacks); id++ {
		if !used[id] {
			continue
		}
		at, parent := p.Leaf(sample.StackID(id)), p.Stacks[id].Parent
		site := &p.Sites[at]
		if site.Frame.Kind == sample.Marker {
			cut[id] = true
			continue
		}
		if functions[at] == nil {
			for _, line := range slices.Backward(site.Lines) {
				named := site.Named && !strings.Contains(line.Function, "+0x")
				functions[at] = append(functions[at], t.function(function{line.Function, named, site.Frame.Kind == sample.Kernel}))
			}
		}
		node := nodes[parent]
		for _, f := range functions[at] {
			node = t.push(call{node, f})
		}
		nodes[id], cut[id] = node, parent != sample.NoStack && cut[parent]
	}
	return nodes, cut
}

// shares is one source's amounts in each step: in all, and with each function on the stack.
type shares struct {
	all        []float64
	byFunction map[int32][]float64
}

// shares leaves out cut stacks unless they are the rule. They lack their callers, and
// are common just while a program's unwind tables are being made.
func (t *calls) shares(s *stacks, steps int) shares {
	var whole, cut float32
	for _, c := range s.counts {
		if c.cut {
			cut += c.amount
		} else {
			whole += c.amount
		}
	}
	// Only a function with a fair part of all the time can gain a share that matters.
	const leastShare = 0.002
	totals := make([]float32, len(t.nodes))
	for _, c := range s.counts {
		totals[c.node] += c.amount
	}
	byFunction := make([]float32, len(t.functions))
	for id := len(t.nodes) - 1; id > 0; id-- {
		totals[t.nodes[id].caller] += totals[id]
		byFunction[t.nodes[id].function] += totals[id]
	}
	result := shares{all: make([]float64, steps), byFunction: map[int32][]float64{}}
	rows := make([][]float64, len(t.functions))
	for f, total := range byFunction {
		if total > leastShare*(whole+cut) {
			rows[f] = make([]float64, steps)
			result.byFunction[int32(f)] = rows[f]
		}
	}
	counted := make([]int, len(t.functions)) // by which count, plus one; a recursion counts once
	for i, c := range s.counts {
		if c.cut && whole > cut {
			continue
		}
		result.all[c.step] += float64(c.amount)
		for id := c.node; id != 0; id = t.nodes[id].caller {
			if f := t.nodes[id].function; rows[f] != nil && counted[f] != i+1 {
				counted[f] = i + 1
				rows[f][c.step] += float64(c.amount)
			}
		}
	}
	return result
}

// gains returns for each node the sum of the amounts at and below it, each weighed by its step.
func (t *calls) gains(s *stacks, weight func(step int32) float64) []float64 {
	gains := make([]float64, len(t.nodes))
	for _, c := range s.counts {
		if c.node != 0 {
			gains[c.node] += float64(c.amount) * weight(c.step)
		}
	}
	for id := len(t.nodes) - 1; id > 0; id-- {
		gains[t.nodes[id].caller] += gains[id]
	}
	return gains
}

// alike reports whether at least half the time of two sources is in the same stacks.
func (t *calls) alike(a, b *stacks) bool {
	shares := func(s *stacks) []float64 {
		own := make([]float64, len(t.nodes))
		for _, c := range s.counts {
			own[c.node] += float64(c.amount)
		}
		return own
	}
	ofA, ofB := shares(a), shares(b)
	allA, allB, common := sum(ofA), sum(ofB), 0.0
	for id := 1; id < len(t.nodes); id++ {
		common += min(ratio(ofA[id], allA), ratio(ofB[id], allB))
	}
	return common >= 0.5
}

// descend goes down from a node for as long as one callee holds much of its gain.
func (t *calls) descend(node int32, gains []float64) int32 {
	const much = 0.45
	best := make([]int32, len(t.nodes))
	for id := int32(1); int(id) < len(t.nodes); id++ {
		if caller := t.nodes[id].caller; gains[id] > 0 && (best[caller] == 0 || gains[id] > gains[best[caller]]) {
			best[caller] = id
		}
	}
	if node == 0 {
		node = best[0]
	}
	for whole := gains[node]; node != 0 && best[node] != 0 && gains[best[node]] >= much*whole; {
		node = best[node]
	}
	return node
}

// entries are the functions through which every thread begins.
var entries = []string{
	"_start", "__libc_start_main", "__libc_start_main_impl", "__libc_start_call_main", "clone", "clone3", "__clone",
	"__clone3", "start_thread", "runtime.goexit", "runtime.main", "ret_from_fork_asm", "ret_from_fork", "kthread",
}

// path returns the names of the calls that lead to a node, from where the program's own begin.
func (t *calls) path(node int32, withKernel bool) (names []string) {
	var path []function
	for ; node != 0; node = t.nodes[node].caller {
		path = append(path, t.functions[t.nodes[node].function])
	}
	slices.Reverse(path)
	for len(path) > 1 && (slices.Contains(entries, path[0].name) || strings.HasPrefix(path[0].name, "libc.so.6+")) {
		path = path[1:]
	}
	for i, f := range path {
		if f.kernel && !withKernel && i > 0 {
			break
		}
		names = append(names, f.name)
	}
	return slices.Compact(names)
}
