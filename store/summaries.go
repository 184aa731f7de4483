package store

import (
	"errors"
	"slices"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// periods returns the slices of each period of a summary. The sums by thread have those of [part.Functions].
func (p *partScan) periods(of part.Summary) (periods [][]*part.Slice) {
	for s := range p.slices {
		if n := len(periods); n == 0 || of == part.Waits || p.PeriodOf(s) != p.PeriodOf(periods[n-1][0]) {
			periods = append(periods, nil)
		}
		periods[len(periods)-1] = append(periods[len(periods)-1], s)
	}
	return periods
}

// wholePeriods returns the slices of each period, but nil for one that is cut by
// the window or by a step. It returns nil if they all are.
func (x *extraction) wholePeriods(of part.Summary) [][]*part.Slice {
	periods := x.part.periods(of)
	some := false
	for i, period := range periods {
		start, width := bucket(period[0], x.step)
		first := []sample.Slice{{Start: start, Width: width}}
		if slices.ContainsFunc(period, func(s *part.Slice) bool { return !x.takes(s) || !joinsLast(first, s, x.step) }) {
			periods[i] = nil
		} else {
			some = true
		}
	}
	if !some {
		return nil
	}
	return periods
}

func (x *extraction) enterPeriod(period []*part.Slice) bool {
	for _, s := range period {
		x.enter(s)
		x.summed[s] = true
	}
	return period != nil
}

var errPeriods = errors.New("a summary has other periods than its part")

func (x *extraction) addThreadSums() error {
	periods := x.wholePeriods(part.Functions)
	if periods == nil {
		return nil
	}
	sums, err := x.part.ThreadSums()
	if err != nil {
		return err
	}
	if len(sums) != len(periods) {
		return errPeriods
	}
	for i, period := range periods {
		if x.enterPeriod(period) {
			x.add(sums[i])
		}
	}
	return nil
}

// smallestSummary returns the summary by function that has all the wanted tasks, and the least else.
func (p *partScan) smallestSummary() part.Summary {
	if !p.HasWaits {
		return part.Functions
	}
	for id := range p.Programs {
		if (p.wanted == nil || p.wanted[id]) && !p.Tasks[id].Waits() {
			return part.Functions
		}
	}
	return part.Waits
}

// addSummary hands over the whole periods from a summary by function, unless it
// has pooled tasks that the query tells apart. What is damaged is left to the part.
func (x *extraction) addSummary() error {
	which := x.part.smallestSummary()
	periods := x.wholePeriods(which)
	if periods == nil {
		return nil
	}
	summary, wanted, err := x.part.openSummary(which)
	if summary == nil {
		return err
	}
	blocks, err := summaryBlocks(summary, len(periods))
	if err != nil {
		return err
	}
	x.from = summary
	defer func() {
		x.emit()
		x.from, x.tally = x.part.Reader, nil
	}()
	if x.part.totalsSuffice(x.step) {
		return x.addTotals(wanted)
	}
	if x.tally, err = summary.NewTally(); err != nil {
		return err
	}
	isWhole := func(s part.Slice) bool { return periods[s.Position] != nil }
	for _, b := range blocks {
		if slices.ContainsFunc(b.Slices, isWhole) && !x.stopped {
			err = errors.Join(err, x.tally.Add(b, wanted, func(s *part.Slice) bool { return x.enterPeriod(periods[s.Position]) }))
		}
	}
	return err
}

// summaryBlocks loads a summary's stacks, and returns its blocks. A slice's position is its period.
func summaryBlocks(summary *part.Reader, periods int) ([]part.Block, error) {
	blocks, err := summary.Blocks()
	if err != nil {
		return nil, err
	}
	next := uint64(0)
	for _, b := range blocks {
		for i := range b.Slices {
			if b.Slices[i].Position != next {
				return nil, errPeriods
			}
			next++
		}
	}
	if next != uint64(periods) {
		return nil, errPeriods
	}
	return blocks, summary.LoadStacks()
}

// openSummary returns the summary, with its tasks as the query wants them told, and
// which of them are selected. It returns nil if the programs that went into one differ in either.
func (p *partScan) openSummary(which part.Summary) (summary *part.Reader, wanted []bool, err error) {
	summary, taskOf, err := p.Summary(which)
	if err != nil {
		return nil, nil, err
	}
	wanted = make([]bool, len(summary.Tasks))
	seen := make([]bool, len(summary.Tasks))
	for program, id := range taskOf {
		var told sample.Task
		selected := p.wanted == nil || p.wanted[program]
		if selected {
			told = p.sel.coarse(&p.Tasks[program])
		}
		if seen[id] && (selected != wanted[id] || told != summary.Tasks[id]) {
			return nil, nil, nil
		}
		seen[id], wanted[id], summary.Tasks[id] = true, selected, told
	}
	if slices.Contains(seen, false) {
		return nil, nil, nil // a later version has told them apart by something new
	}
	return summary, wanted, nil
}
