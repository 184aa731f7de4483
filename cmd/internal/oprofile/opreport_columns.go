package oprofile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// maxColumns bounds what --separate may ask for.
const maxColumns = 1024

// column is what one count and its percentage are of: an event, and with
// --separate one CPU, process or thread. OProfile calls it a profile class.
type column struct {
	series        int
	cpu, pid, tid int32
}

type columns struct {
	profile             *query.Profile
	byCPU, byPID, byTID bool
	list                []column
	index               map[column]int // nil when a column is just an event
}

func (o *Opreport) columnsOf(p *query.Profile) (*columns, error) {
	c := &columns{profile: p, byCPU: o.separates("cpu"), byPID: o.separates("tgid"), byTID: o.separates("tid")}
	if !c.byCPU && !c.byPID && !c.byTID {
		for i := range p.Series {
			c.list = append(c.list, column{series: i})
		}
		return c, nil
	}
	c.index = map[column]int{}
	for count := range p.Counts {
		c.index[c.of(count)] = 0
	}
	if len(c.index) > maxColumns {
		return nil, fmt.Errorf("--separate would make %d pairs of columns, over the limit of %d: "+
			"use cpu:, tgid:, tid: or comm: to select fewer", len(c.index), maxColumns)
	}
	c.list = slices.SortedFunc(maps.Keys(c.index), func(a, b column) int {
		return cmp.Or(cmp.Compare(a.series, b.series),
			cmp.Compare(a.pid, b.pid), cmp.Compare(a.tid, b.tid), cmp.Compare(a.cpu, b.cpu))
	})
	for i, column := range c.list {
		c.index[column] = i
	}
	return c, nil
}

func (c *columns) of(count *sample.Count) column {
	task := &c.profile.Tasks[count.Task]
	column := column{series: c.profile.SeriesOf(count.Event)}
	if c.byCPU {
		column.cpu = count.CPU
	}
	if c.byPID {
		column.pid = task.PID
	}
	if c.byTID {
		column.tid = task.TID
	}
	return column
}

func (c *columns) forGraph() *graph.Columns {
	if c.index == nil {
		return nil
	}
	split := &graph.Columns{Of: func(count *sample.Count) int { return c.index[c.of(count)] }}
	for _, column := range c.list {
		split.Series = append(split.Series, column.series)
	}
	return split
}

// title names a column in few letters.
func (c *columns) title(column column) string {
	series := &c.profile.Series[column.series]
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
	add(c.byPID, "tgid", column.pid)
	add(c.byTID, "tid", column.tid)
	add(c.byCPU, "cpu", column.cpu)
	if len(c.profile.Series) > 1 {
		parts = append(parts, series.Name)
	}
	return strings.Join(parts, " ")
}

// legend names the columns, where the header's events do not.
func (c *columns) legend() []string {
	if c.index == nil {
		return nil
	}
	var lines []string
	for _, column := range c.list {
		lines = append(lines, "Samples of "+c.title(column))
	}
	return lines
}
