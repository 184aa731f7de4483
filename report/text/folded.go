package text

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// FoldedOptions adjusts [Folded].
type FoldedOptions struct {
	Options
	Series  int        // the event, as an index into the profile's Series
	Keys    query.Keys // what each line begins with
	Weights bool       // give events, such as nanoseconds, in place of samples
}

// Folded writes one line for each stack, as flame graph tools read them: the
// keys' values, then the functions from the outermost in, joined by semicolons,
// then a space and the weighted samples, or for waiting and wall time the
// microseconds. A semicolon in a name becomes a colon.
func Folded(w io.Writer, p *query.Profile, o FoldedOptions) error {
	options := o.forGraph(o.Keys)
	options.Granularity = graph.ByName
	g := graph.New(p, options)
	if o.JSON {
		return foldedJSON(w, g, o.Series)
	}
	number := p.Series[o.Series].WeightedSamples()
	if o.Weights {
		number = func(weight uint64) uint64 { return weight }
	} else if p.Series[o.Series].Measure.HasWaiting() {
		number = func(weight uint64) uint64 { return (weight + 500) / 1000 }
	}
	out := bufio.NewWriterSize(w, 64<<10)
	imported := p.Imported()
	var line []byte
	for stack := range g.Stacks(o.Series) {
		line = line[:0]
		for _, v := range stack.Group.Values {
			if v.Label != sample.UnknownPath || !imported { // most such files know no threads
				line = appendFrame(line, v.Label)
			}
		}
		for _, f := range stack.Functions {
			line = appendFrame(line, f.Label)
		}
		line[len(line)-1] = ' '
		line = strconv.AppendUint(line, number(stack.Value.Weight), 10)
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
	return append(append(line, name...), ';')
}

// foldedJSON writes the rows one by one, since all of them may not fit in memory.
func foldedJSON(w io.Writer, g *graph.Graph, series int) error {
	head, err := json.Marshal(newDocument(g.Profile, series))
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	fmt.Fprintf(out, `%s,"rows":[`, head[:len(head)-1])
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	var names []string
	separator := "\n"
	for stack := range g.Stacks(series) {
		names = names[:0]
		for _, f := range stack.Functions {
			names = append(names, f.Label)
		}
		r := fields(stack.Group, nil)
		r["stack"], r["total"] = names, stack.Value.Weight
		fmt.Fprint(out, separator)
		separator = ","
		if err := encoder.Encode(r); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "]}")
	return out.Flush()
}
