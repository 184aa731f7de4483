package text

import (
	"bufio"
	"cmp"
	"io"
	"strconv"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// FoldedOptions adjusts [Folded].
type FoldedOptions struct {
	Series    int  // the event, as an index into the profile's Series
	NoInlines bool // leave out inlined functions
	Weights   bool // give events, such as nanoseconds, in place of samples
}

// Folded writes one line for each stack, as flame graph tools read them: the
// thread's name, then the functions from the outermost in, joined by semicolons,
// then a space and the weighted samples, or for waiting and wall time the
// microseconds. A semicolon in a name becomes a colon.
func Folded(w io.Writer, p *query.Profile, o FoldedOptions) error {
	g := graph.New(p, graph.Options{Granularity: graph.ByName, Inlines: !o.NoInlines, GroupBy: threadName})
	number := p.Series[o.Series].WeightedSamples()
	if o.Weights {
		number = func(weight uint64) uint64 { return weight }
	} else if p.Series[o.Series].Measure.HasWaiting() {
		number = func(weight uint64) uint64 { return (weight + 500) / 1000 }
	}
	out := bufio.NewWriterSize(w, 64<<10)
	var line []byte
	for stack := range g.Stacks(o.Series) {
		line = appendFrame(line[:0], stack.Group.Name)
		for _, f := range stack.Functions {
			line = appendFrame(append(line, ';'), f.Name)
		}
		line = strconv.AppendUint(append(line, ' '), number(stack.Value.Weight), 10)
		line = append(line, '\n')
		if _, err := out.Write(line); err != nil {
			return err
		}
	}
	return out.Flush()
}

func appendFrame(line []byte, name string) []byte {
	if strings.IndexByte(name, ';') >= 0 {
		name = strings.ReplaceAll(name, ";", ":")
	}
	return append(line, name...)
}

func threadName(t *sample.Task) string { return cmp.Or(printable.Text(t.Comm), sample.UnknownPath) }
