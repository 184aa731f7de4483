package query

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// Group is the samples that agree under some keys. It has a value for each.
type Group []Value

// Name returns the values in full. It is the same in every profile, so it pairs the rows of two.
func (g Group) Name() string { return g.join(func(v *Value) string { return v.Name }) }

// Label returns the values in short.
func (g Group) Label() string { return g.join(func(v *Value) string { return v.Label }) }

func (g Group) join(text func(*Value) string) string {
	words := make([]string, len(g))
	for i := range g {
		words[i] = text(&g[i])
	}
	return strings.Join(words, " ")
}

// Fields returns the group as the fields of a JSON row: each key's value under
// the key's own name, and for a process also pid, program and arguments.
func (g Group) Fields() map[string]any {
	fields := map[string]any{}
	for _, v := range g {
		fields[string(v.Key)] = v.Name
		if v.PID > 0 {
			fields["pid"] = v.PID
		}
		if _, set := fields["program"]; !set && v.Program != "" {
			fields["program"] = v.Program
		}
		if v.Arguments != "" {
			fields["arguments"] = v.Arguments
		}
	}
	return fields
}

// GroupBy returns the profile's groups, and the index there of each of its
// counts. The profile must have been loaded with those keys in its selection.
func (p *Profile) GroupBy(keys Keys) (groups []Group, of func(*sample.Count) int) {
	g := newGrouper(keys.orProgram())
	of = g.bind(p.Batch, func(id sample.StackID) sample.Frame { return p.Sites[p.Leaf(id)].Frame })
	for c := range p.Counts {
		of(c)
	}
	return g.list(), of
}

// grouper numbers the groups that it meets in any number of batches.
type grouper struct {
	keys      Keys
	values    []Value
	valueOf   map[rawValue]int32
	processes map[int32][]*processValue
	groups    []valueList
	groupOf   map[valueList]int
}

type rawValue struct {
	key  Key
	name string
}

// valueList holds an index into grouper.values for each key. There is room for all keys and one again.
type valueList [14]int32

// processValue is a process, which is named by the program that it ran the most.
type processValue struct {
	process
	value   int32
	weights map[command]uint64
}

type command struct{ program, arguments string }

func newGrouper(keys Keys) *grouper {
	return &grouper{
		keys: keys, valueOf: map[rawValue]int32{}, processes: map[int32][]*processValue{}, groupOf: map[valueList]int{},
	}
}

// bind returns the function that gives the group of each count of b. leaf gives
// the innermost frame of a stack that has one.
func (g *grouper) bind(b *sample.Batch, leaf func(sample.StackID) sample.Frame) func(*sample.Count) int {
	if g.keys.Has(ByProcess) {
		g.weighCommands(b)
	}
	type cell struct {
		task       sample.TaskID
		image, cpu int32
	}
	byImage, byCPU := g.keys.Has(ByImage), g.keys.Has(ByCPU)
	ofTask := make([]int, len(b.Tasks)) // plus one
	ofCell := map[cell]int{}
	return func(c *sample.Count) int {
		if !byImage && !byCPU {
			if ofTask[c.Task] == 0 {
				ofTask[c.Task] = g.group(b, c, noImage) + 1
			}
			return ofTask[c.Task] - 1
		}
		at := cell{task: c.Task, image: noImage}
		if byImage && c.Stack != sample.NoStack && leaf(c.Stack).Kind != sample.Marker {
			at.image = int32(leaf(c.Stack).Image)
		}
		if byCPU {
			at.cpu = c.CPU
		}
		group, ok := ofCell[at]
		if !ok {
			group = g.group(b, c, at.image)
			ofCell[at] = group
		}
		return group
	}
}

const noImage = -1

func (g *grouper) group(b *sample.Batch, c *sample.Count, image int32) int {
	var values valueList
	task := &b.Tasks[c.Task]
	for i, key := range g.keys {
		switch key {
		case ByProcess:
			values[i] = g.process(b, task).value
		case ByImage:
			values[i] = g.value(key, imagePathOf(b, image))
		case ByCPU:
			name := Unknown
			if c.CPU != sample.Dropped {
				name = strconv.Itoa(int(c.CPU))
			}
			values[i] = g.value(key, name)
		default:
			values[i] = g.value(key, taskName(key, task))
		}
	}
	group, ok := g.groupOf[values]
	if !ok {
		group = len(g.groups)
		g.groupOf[values], g.groups = group, append(g.groups, values)
	}
	return group
}

func imagePathOf(b *sample.Batch, image int32) string {
	if image == noImage {
		return Unknown
	}
	return b.Images[image].Path
}

func (g *grouper) value(key Key, name string) int32 {
	index, ok := g.valueOf[rawValue{key, name}]
	if !ok {
		index = int32(len(g.values))
		g.valueOf[rawValue{key, name}], g.values = index, append(g.values, newValue(key, name))
	}
	return index
}

// process returns a task's process. Where there is no PID, each program stands for one.
func (g *grouper) process(b *sample.Batch, t *sample.Task) *processValue {
	id := processOf(b, t)
	if t.PID <= 0 {
		id = process{boot: Program(t)}
	}
	bucket := id.pid
	if bucket == 0 {
		bucket = -1 - g.value(ByProgram, id.boot)
	}
	for _, known := range g.processes[bucket] {
		if known.is(id) {
			return known
		}
	}
	p := &processValue{process: id, value: int32(len(g.values)), weights: map[command]uint64{}}
	g.values = append(g.values, Value{})
	g.processes[bucket] = append(g.processes[bucket], p)
	return p
}

func (g *grouper) weighCommands(b *sample.Batch) {
	weights := make([]uint64, len(b.Tasks))
	for i := range b.Slices {
		for _, c := range b.Slices[i].Counts {
			weights[c.Task] += max(c.Weight, 1)
		}
	}
	for i, weight := range weights {
		if t := &b.Tasks[i]; weight > 0 {
			g.process(b, t).weights[command{Program(t), t.Arguments}] += weight
		}
	}
}

func (p *processValue) describe() Value {
	var busiest command
	for c, weight := range p.weights {
		order := cmp.Or(cmp.Compare(weight, p.weights[busiest]), cmp.Compare(busiest.program, c.program),
			cmp.Compare(busiest.arguments, c.arguments))
		if order > 0 {
			busiest = c
		}
	}
	v := newValue(ByProgram, busiest.program)
	v.Key, v.Program = ByProcess, v.Name
	if p.pid == 0 {
		return v
	}
	pid := strconv.Itoa(int(p.pid))
	v.PID, v.Arguments = p.pid, commandLine(busiest.arguments)
	v.Name, v.Label, v.Selector = pid+" "+v.Name, pid+" "+v.Label, "pid:"+pid
	if _, rest, ok := strings.Cut(busiest.arguments, "\x00"); ok {
		v.Label += " " + commandLine(rest)
	} else if strings.Contains(busiest.arguments, " ") {
		v.Label = pid + " " + v.Arguments // a title that the process gave itself
	}
	return v
}

func commandLine(arguments string) string {
	return printable.Text(strings.ReplaceAll(arguments, "\x00", " "))
}

// list returns the groups so far, by number.
func (g *grouper) list() []Group {
	for _, bucket := range g.processes {
		for _, p := range bucket {
			g.values[p.value] = p.describe()
		}
	}
	groups := make([]Group, len(g.groups))
	for i, values := range g.groups {
		groups[i] = make(Group, len(g.keys))
		for k := range g.keys {
			groups[i][k] = g.values[values[k]]
		}
	}
	return groups
}

// rankGroups returns the use of each group that has samples in a series, busiest
// first. The Task of each of p's counts is a group.
func rankGroups(p *Profile, series int, groups []Group) []Use {
	uses := make([]Use, len(groups))
	for c := range p.Counts {
		if p.seriesOf[c.Event] == series {
			use := &uses[c.Task]
			*use = Use{int(c.Task), use.Samples + c.Samples, use.Weight + c.Weight}
		}
	}
	uses = slices.DeleteFunc(uses, func(use Use) bool { return use.Samples == 0 })
	slices.SortStableFunc(uses, func(a, b Use) int {
		if a.Weight != b.Weight {
			return cmp.Compare(b.Weight, a.Weight)
		}
		return slices.CompareFunc(groups[a.Program], groups[b.Program], func(a, b Value) int {
			return cmp.Compare(a.Name, b.Name)
		})
	})
	return uses
}
