package opreport

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"oprof/internal/sample"
	"oprof/report/query"
)

// maxClasses bounds the pairs of columns in one report.
const maxClasses = 1024

// class is what one pair of columns counts: an event, and perhaps one CPU,
// process or thread.
type class struct {
	series        int
	cpu, pid, tid int32
}

type classes struct {
	profile             *query.Profile
	byCPU, byPID, byTID bool
	list                []class
	index               map[class]int // nil when a class is just an event
}

func classify(p *query.Profile, o *Options) (*classes, error) {
	c := &classes{profile: p, byCPU: o.separates("cpu"), byPID: o.separates("tgid"), byTID: o.separates("tid")}
	if !c.byCPU && !c.byPID && !c.byTID {
		for i := range p.Series {
			c.list = append(c.list, class{series: i})
		}
		return c, nil
	}
	c.index = map[class]int{}
	for count := range p.Counts {
		c.index[c.classOf(count)] = 0
	}
	if len(c.index) > maxClasses {
		return nil, fmt.Errorf("--separate would make %d pairs of columns, over the limit of %d: select fewer with cpu:, tgid:, tid: or comm:", len(c.index), maxClasses) //nolint:staticcheck // tags end in a colon
	}
	c.list = slices.SortedFunc(maps.Keys(c.index), func(a, b class) int {
		return cmp.Or(cmp.Compare(a.series, b.series), cmp.Compare(a.pid, b.pid), cmp.Compare(a.tid, b.tid), cmp.Compare(a.cpu, b.cpu))
	})
	for i, class := range c.list {
		c.index[class] = i
	}
	return c, nil
}

func (c *classes) classOf(count *sample.Count) class {
	task := &c.profile.Tasks[count.Task]
	class := class{series: c.profile.SeriesOf(count.Event)}
	if c.byCPU {
		class.cpu = count.CPU
	}
	if c.byPID {
		class.pid = task.PID
	}
	if c.byTID {
		class.tid = task.TID
	}
	return class
}

// of returns the column of a count.
func (c *classes) of(count *sample.Count) int {
	if c.index == nil {
		return c.profile.SeriesOf(count.Event)
	}
	return c.index[c.classOf(count)]
}

// title names a class in few letters.
func (c *classes) title(class class) string {
	series := &c.profile.Series[class.series]
	if c.index == nil {
		return series.Name + ":" + strconv.FormatUint(series.Period(), 10)
	}
	var parts []string
	add := func(shown bool, tag string, n int32) {
		if shown && n == sample.Dropped {
			parts = append(parts, tag+":unknown")
		} else if shown {
			parts = append(parts, tag+":"+strconv.Itoa(int(n)))
		}
	}
	add(c.byPID, "tgid", class.pid)
	add(c.byTID, "tid", class.tid)
	add(c.byCPU, "cpu", class.cpu)
	if len(c.profile.Series) > 1 {
		parts = append(parts, series.Name)
	}
	return strings.Join(parts, " ")
}

// legend names the columns, where the header's events do not.
func (c *classes) legend() []string {
	if c.index == nil {
		return nil
	}
	var lines []string
	for _, class := range c.list {
		lines = append(lines, "Samples of "+c.title(class))
	}
	return lines
}

// Amount is a number of samples and the events that they stand for.
// Percentages and order go by weight, as in pprof and perf: when the kernel
// adjusts the period to keep a frequency, samples differ in worth.
type Amount struct{ Samples, Weight uint64 }

// Amounts holds one amount for each class.
type Amounts []Amount

func (c *classes) amounts() Amounts { return make(Amounts, len(c.list)) }

// Add adds a count to one class.
func (a Amounts) Add(column int, count *sample.Count) {
	a[column].Samples += count.Samples
	a[column].Weight += count.Weight
}

// AddAll adds b to a, class by class.
func (a Amounts) AddAll(b Amounts) {
	for i := range b {
		a[i].Samples += b[i].Samples
		a[i].Weight += b[i].Weight
	}
}

// HeavierFirst orders by the first class in which a and b differ.
func HeavierFirst(a, b Amounts) int {
	return slices.CompareFunc(b, a, func(x, y Amount) int {
		return cmp.Or(cmp.Compare(x.Weight, y.Weight), cmp.Compare(x.Samples, y.Samples))
	})
}

// PercentOf returns a's part of total, by weight.
func (a Amount) PercentOf(total Amount) float64 {
	if total.Weight == 0 {
		return 0
	}
	return 100 * float64(a.Weight) / float64(total.Weight)
}

// Reaches reports whether any class has at least the given percentage of its total.
func (a Amounts) Reaches(percent float64, total Amounts) bool {
	for i := range a {
		if a[i].PercentOf(total[i]) >= percent {
			return true
		}
	}
	return false
}

// Percent spells a percentage in seven columns, as OProfile does.
func Percent(p float64) string {
	switch {
	case p == 0:
		return "      0"
	case p > 0 && p <= 0.001:
		return fmt.Sprintf("%7.1e", p)
	case p >= 99.99995:
		return fmt.Sprintf("%7.3f", p)
	}
	return fmt.Sprintf("%7.4f", p)
}
