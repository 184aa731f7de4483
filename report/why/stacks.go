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
	functions   []function    // the first is the root's, and means nothing
	layers      []query.Layer // of the functions
	functionOf  map[function]int32
	tree        *query.Tree // whose sites are functions
	isOutermost []bool
}

type function struct {
	name                string
	named, lost, kernel bool
}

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
	return &calls{
		functions: make([]function, 1), layers: make([]query.Layer, 1), functionOf: map[function]int32{}, tree: query.NewTree(),
	}
}

func (t *calls) function(f function, p *query.Profile, at *query.Site) int32 {
	id, ok := t.functionOf[f]
	if !ok {
		id = int32(len(t.functions))
		t.functionOf[f], t.functions, t.layers = id, append(t.functions, f), append(t.layers, p.Layer(at))
	}
	return id
}

func (t *calls) size() int32 { return int32(len(t.tree.Stacks)) }

func (t *calls) caller(node int32) int32 { return int32(t.tree.Stacks[node].Parent) }

func (t *calls) called(node int32) int32 { return int32(t.tree.Stacks[node].Site) }

// read adds the samples that some sources have in a time. stepOf numbers the steps.
// All the sources run, or all wait.
func (t *calls) read(
	rd *query.Reader, sel query.Selection, into map[*source]*stacks, step, probe time.Duration,
	stepOf func(time.Time) int,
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
	return rd.Steps(sel, step, probe, func(p *query.Profile) error {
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
	const used = -1
	// A batch has the stacks of counts that were filtered out, too.
	nodes, cut = make([]int32, len(p.Stacks)), make([]bool, len(p.Stacks))
	for c := range p.Counts {
		nodes[c.Stack] = used
	}
	sites := make([]struct{ start, end int32 }, len(p.Sites)) // in functions
	for id := len(p.Stacks) - 1; id > 0; id-- {
		if s := p.Stacks[id]; nodes[id] == used {
			nodes[s.Parent], sites[s.Site].end = used, used
		}
	}
	var functions []query.SiteID // outermost first; a marker has none
	for id := range sites {
		site, start := &p.Sites[id], len(functions)
		if sites[id].end == used && site.Frame.Kind != sample.Marker {
			for _, line := range slices.Backward(site.Lines) {
				named := site.Named && !strings.Contains(line.Function, "+0x")
				f := function{line.Function, named, site.Lost(), site.Frame.Kind == sample.Kernel}
				functions = append(functions, query.SiteID(t.function(f, p, site)))
			}
		}
		sites[id].start, sites[id].end = int32(start), int32(len(functions))
	}
	nodes[sample.NoStack] = 0
	for id, s := range p.Stacks {
		if nodes[id] != used {
			continue
		}
		own, node := functions[sites[s.Site].start:sites[s.Site].end], sample.StackID(nodes[s.Parent])
		for _, f := range own {
			node = t.tree.Add(query.Stack{Parent: node, Site: f})
		}
		nodes[id], cut[id] = int32(node), cut[s.Parent]
		if len(own) == 0 {
			nodes[id], cut[id] = 0, true
		}
	}
	cut[sample.NoStack] = true
	return nodes, cut
}

// outermost returns, for each node, whether none of its callers is in the same function.
func (t *calls) outermost() []bool {
	if len(t.isOutermost) == int(t.size()) {
		return t.isOutermost
	}
	firstCallee, sibling := make([]int32, t.size()), make([]int32, t.size())
	for id := t.size() - 1; id > 0; id-- {
		sibling[id], firstCallee[t.caller(id)] = firstCallee[t.caller(id)], id
	}
	t.isOutermost = make([]bool, t.size())
	entered := make([]bool, len(t.functions))
	for id := firstCallee[0]; id != 0; {
		t.isOutermost[id], entered[t.called(id)] = !entered[t.called(id)], true
		next := firstCallee[id]
		for ; next == 0 && id != 0; id = t.caller(id) {
			entered[t.called(id)], next = !t.isOutermost[id], sibling[id]
		}
		id = next
	}
	return t.isOutermost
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
	totals := make([]float32, t.size())
	for _, c := range s.counts {
		totals[c.node] += c.amount
	}
	byFunction := make([]float32, len(t.functions))
	for id := t.size() - 1; id > 0; id-- {
		totals[t.caller(id)] += totals[id]
		byFunction[t.called(id)] += totals[id]
	}
	result := shares{all: make([]float64, steps), byFunction: map[int32][]float64{}}
	rows := make([][]float64, len(t.functions))
	for f, total := range byFunction {
		if total > leastShare*(whole+cut) {
			rows[f] = make([]float64, steps)
			result.byFunction[int32(f)] = rows[f]
		}
	}

	// A recursion counts once, at its outermost call. counted leads from a node to the nearest
	// call that counts, which may be itself.
	counted := make([]int32, t.size())
	var calls []int32
	for id, outermost := range t.outermost() {
		counted[id] = counted[t.caller(int32(id))]
		if outermost && totals[id] > 0 && rows[t.called(int32(id))] != nil {
			counted[id], calls = int32(id), append(calls, int32(id))
		}
	}
	amounts := make([]float64, t.size()) // of one step
	for i, c := range s.counts {
		if !c.cut || whole <= cut {
			result.all[c.step] += float64(c.amount)
			amounts[counted[c.node]] += float64(c.amount)
		}
		if i+1 < len(s.counts) && s.counts[i+1].step == c.step {
			continue
		}
		for _, id := range slices.Backward(calls) {
			if amounts[id] != 0 {
				rows[t.called(id)][c.step] += amounts[id]
				amounts[counted[t.caller(id)]] += amounts[id]
				amounts[id] = 0
			}
		}
	}
	return result
}

// gains returns for each node the sum of the amounts at and below it, each weighed by its step.
func (t *calls) gains(s *stacks, weight func(step int32) float64) []float64 {
	gains := make([]float64, t.size())
	for _, c := range s.counts {
		if c.node != 0 {
			gains[c.node] += float64(c.amount) * weight(c.step)
		}
	}
	for id := t.size() - 1; id > 0; id-- {
		gains[t.caller(id)] += gains[id]
	}
	return gains
}

// alike reports whether at least half the time of two sources is in the same stacks.
func (t *calls) alike(a, b *stacks) bool {
	shares := func(s *stacks) []float64 {
		own := make([]float64, t.size())
		for _, c := range s.counts {
			own[c.node] += float64(c.amount)
		}
		return own
	}
	ofA, ofB := shares(a), shares(b)
	allA, allB, common := sum(ofA), sum(ofB), 0.0
	for id := int32(1); id < t.size(); id++ {
		common += min(ratio(ofA[id], allA), ratio(ofB[id], allB))
	}
	return common >= 0.5
}

// descend goes down from a node for as long as one callee holds much of its gain.
func (t *calls) descend(node int32, gains []float64) int32 {
	const much = 0.45
	best := make([]int32, t.size())
	for id := int32(1); id < t.size(); id++ {
		if caller := t.caller(id); gains[id] > 0 && (best[caller] == 0 || gains[id] > gains[best[caller]]) {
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

// path returns the names of the calls that lead to a node, from where the program's own begin,
// and the index of the innermost one in the highest layer.
func (t *calls) path(node int32, withKernel bool) (names []string, telling int) {
	var path []int32
	for ; node != 0; node = t.caller(node) {
		path = append(path, t.called(node))
	}
	slices.Reverse(path)
	isEntry := func(name string) bool { return slices.Contains(entries, name) || strings.HasPrefix(name, "libc.so.6+") }
	for len(path) > 1 && isEntry(t.functions[path[0]].name) {
		path = path[1:]
	}
	var highest query.Layer
	for i, id := range path {
		f := t.functions[id]
		if f.kernel && !withKernel && i > 0 {
			break
		}
		if i == 0 || f.name != names[len(names)-1] {
			names = append(names, f.name)
		}
		if t.layers[id] >= highest {
			highest, telling = t.layers[id], len(names)-1
		}
	}
	return names, telling
}
