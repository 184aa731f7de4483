package graph

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"oprof/internal/sample"
	"oprof/internal/testenv/property"
	"oprof/report/query"
	"oprof/symbolize"
)

// stack is some samples of a program. Its frames come outermost first, and each
// is a string of one-letter functions: the enclosing one, then those inlined.
type stack struct {
	program         string
	frames          []string
	samples, weight uint64
}

// namedProfiles returns a function that makes profiles of stacks.
func namedProfiles(t *testing.T) func(...stack) *query.Profile {
	source, err := query.Open(t.TempDir(), symbolize.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { source.Close() })
	return func(stacks ...stack) *query.Profile {
		b := sample.NewBuilder(sample.Host{})
		b.Event(sample.Event{Name: "cycles", Frequency: 100})
		b.Names = map[sample.Frame]sample.Name{}
		image := b.Image(sample.Image{Key: "0123456789abcdef", Path: "/no/such/lib"})
		offsets := map[string]uint64{}
		slice := sample.Slice{Start: 1, Width: 1}
		for _, s := range stacks {
			id := sample.NoStack
			for _, letters := range s.frames {
				if offsets[letters] == 0 {
					offsets[letters] = uint64(1 + len(offsets))
				}
				frame := sample.Frame{Image: image, Offset: offsets[letters]}
				var lines []sample.Line
				for _, function := range slices.Backward(strings.Split(letters, "")) {
					lines = append(lines, sample.Line{Function: function, File: "f.c"})
				}
				b.Names[frame] = sample.Name{Address: frame.Offset, Lines: lines}
				id = b.Push(id, frame)
			}
			task := b.Task(sample.Task{Exe: s.program})
			slice.Counts = append(slice.Counts, sample.Count{Samples: s.samples, Weight: s.weight, Task: task, Stack: id})
		}
		b.Slices = []sample.Slice{slice}
		return source.Named(&b.Batch)
	}
}

// The definitions, on a stack written as one letter for each function: self is
// its last letter, a total is a letter in it, and an edge is a pair in it.
func TestGraphFollowsItsDefinitions(t *testing.T) {
	profileOf := namedProfiles(t)
	stacks := rapid.Custom(func(t *rapid.T) stack {
		return stack{
			program: rapid.SampledFrom([]string{"/p", "/q"}).Draw(t, "program"),
			frames:  rapid.SliceOfN(rapid.StringMatching("[abc]{1,3}"), 1, 6).Draw(t, "frames"),
			samples: 1,
			weight:  rapid.Uint64Range(1, 1000).Draw(t, "weight"),
		}
	})
	property.Check(t, func(t *rapid.T) {
		all, inlines := rapid.SliceOfN(stacks, 1, 12).Draw(t, "stacks"), rapid.Bool().Draw(t, "inlines")
		want, got := map[[3]string]uint64{}, map[[3]string]uint64{}
		for _, s := range all {
			var path string
			for _, frame := range s.frames {
				if !inlines {
					frame = frame[:1]
				}
				path += frame
			}
			want[[3]string{s.program, "self", path[len(path)-1:]}] += s.weight
			want[[3]string{s.program, "tree", path}] += s.weight
			want[[3]string{s.program, "stack", path}] += s.weight
			upwards := []byte(path)
			slices.Reverse(upwards)
			want[[3]string{s.program, "up", string(upwards)}] += s.weight
			if at := strings.Index(path, "b"); at >= 0 {
				want[[3]string{s.program, "from b", path[at:]}] += s.weight
			}
			for _, part := range strings.Fields("a b c aa ab ac ba bb bc ca cb cc") {
				if strings.Contains(path, part) {
					want[[3]string{s.program, "holds", part}] += s.weight
				}
				if strings.Contains(path, part) && len(part) == 1 {
					want[[3]string{s.program, "total", part}] += s.weight
				}
			}
		}

		g := New(profileOf(all...), Options{Inlines: inlines, GroupBy: query.Program, Calls: true})
		for _, n := range g.Nodes {
			got[[3]string{n.Group.Name, "self", n.Name}] += n.Self[0].Weight
			got[[3]string{n.Group.Name, "holds", n.Name}] += n.Total[0].Weight
			callers := g.Callers([]Key{n.Key}, 0, func(group *Group) bool { return group == n.Group })
			for _, e := range n.Callers {
				got[[3]string{n.Group.Name, "holds", e.Caller.Name + n.Name}] += e.Values[0].Weight
				if callers[e.Caller.Key].Total != e.Values[0] {
					t.Fatalf("Callers gives %v for the edge %v", callers[e.Caller.Key].Total, e.Values[0])
				}
			}
		}
		var walk func(kind, path string, c *Call)
		walk = func(kind, path string, c *Call) {
			got[[3]string{c.Group.Name, kind, path}] += c.Self.Weight
			sum := c.Self.Weight
			for _, child := range c.Children {
				sum += child.Total.Weight
				walk(kind, path+child.Function.Name, child)
			}
			if sum != c.Total.Weight {
				t.Fatalf("%s %s has the total %d, and its parts %d", kind, path, c.Total.Weight, sum)
			}
		}
		totals := New(g.Profile, Options{Inlines: inlines, GroupBy: query.Program, Totals: true})
		for _, n := range totals.Nodes {
			got[[3]string{n.Group.Name, "total", n.Name}] += n.Total[0].Weight
		}
		for kind, o := range map[string]TreeOptions{
			"tree": {}, "up": {BottomUp: true}, "from b": {Focus: func(f *Function) bool { return f.Name == "b" }},
		} {
			for _, group := range totals.Tree(o).Children {
				walk(kind, "", group)
			}
		}
		for s := range totals.Stacks(0) {
			var path string
			for _, f := range s.Functions {
				path += f.Name
			}
			got[[3]string{s.Group.Name, "stack", path}] = s.Value.Weight
		}
		maps.DeleteFunc(got, func(_ [3]string, weight uint64) bool { return weight == 0 })
		if !maps.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestTreesArePrunedAndCompared(t *testing.T) {
	profileOf := namedProfiles(t)
	of := func(path string, weight uint64) stack { return stack{"/p", strings.Split(path, ""), 1, weight} }
	g := New(profileOf(of("mab", 60), of("mac", 30), of("md", 9), of("me", 1)), Options{})
	base := New(profileOf(of("mf", 5), of("mab", 5)), Options{})
	var spell func(*Call) string
	spell = func(c *Call) (text string) {
		for _, child := range c.Children {
			text += fmt.Sprintf("%s%d/%d(%s)", child.Function.Name, child.BaseTotal.Weight, child.Total.Weight, spell(child))
		}
		return text + strings.Repeat("+", c.Omitted)
	}
	for want, o := range map[string]TreeOptions{
		"m0/100(a0/90(b0/60()c0/30())d0/9()+)": {Threshold: 5},
		"m0/100(a0/90(b0/60()+)++)":            {Limit: 3},
		"m0/90(a0/90(b0/60()c0/30()))":         {Under: []string{"m", "a"}},
		"m10/100(a5/90(b5/60()+)f5/0()++)":     {Base: base, Threshold: 40},
	} {
		if got := spell(g.Tree(o)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestShortLabelsTellFunctionsApart(t *testing.T) {
	want := map[string]string{
		"ns::only<int>(long)":               "ns::only",
		"ns::f(int)":                        "ns::f(int)",
		"ns::f(std::vector<int> const&)":    "ns::f(vector const&)",
		"V<ns::A>::at(long)":                "V<A>::at",
		"V<ns::B>::at(long)":                "V<B>::at",
		"g(std::set<int>)":                  "g(set)",
		"g(std::set<long>)":                 "g(set) #2",
		"<a::T as core::fmt::Debug>::fmt":   "<T as Debug>::fmt",
		"<a::T as core::fmt::Display>::fmt": "<T as Display>::fmt",
	}
	var functions []*Function
	for name := range want {
		functions = append(functions, &Function{Key: Key{Name: name}, compiled: true})
	}
	ShortenLabels(functions)
	for _, f := range functions {
		if f.Label != want[f.Name] {
			t.Errorf("%s has the label %s", f.Name, f.Label)
		}
	}
}

func TestHeavierAddsTheColumnsOfOneEventOnly(t *testing.T) {
	g := &Graph{series: []int{0, 0, 1}}
	values := func(a, b, c uint64) Values { return Values{{1, a}, {1, b}, {1, c}} }
	heaviestFirst := []Values{values(0, 9, 0), values(5, 0, 2), values(2, 3, 1), values(0, 0, 100)}
	for i := range len(heaviestFirst) - 1 {
		if a, b := heaviestFirst[i], heaviestFirst[i+1]; g.Heavier(a, b) >= 0 || g.Heavier(b, a) <= 0 {
			t.Errorf("%v is not heavier than %v", a, b)
		}
	}
}

func TestAFloodOfShortPeriodsAddsNoCertainty(t *testing.T) {
	profileOf := namedProfiles(t)
	const period = 1_000_000
	graphOf := func(samples uint64) *Graph {
		return New(profileOf(
			stack{"/p", []string{"a"}, samples, samples * period},
			stack{"/p", []string{"b"}, 100_000, 100_000},
		), Options{})
	}
	for after, want := range map[uint64]bool{120: true, 200: false} {
		base, changed := graphOf(100), graphOf(after)
		change := Diff(base, changed)["a"]
		if got := Compare(base, changed, Pair{}, query.ByTotal).WithinNoise(change); got != want {
			t.Errorf("from 100 samples to %d: within noise is %v", after, got)
		}
	}
}
