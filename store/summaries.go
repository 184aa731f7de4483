package store

import (
	"errors"
	"slices"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// periods returns the slices of each period of the part's summaries.
func (p *partScan) periods() (periods [][]*part.Slice) {
	for s := range p.slices {
		if n := len(periods); n == 0 || p.PeriodOf(s) != p.PeriodOf(periods[n-1][0]) {
			periods = append(periods, nil)
		}
		periods[len(periods)-1] = append(periods[len(periods)-1], s)
	}
	return periods
}

// wholePeriods returns the slices of each period, but nil for one that is cut by
// the window or by a step. It returns nil if they all are.
func (x *extraction) wholePeriods() [][]*part.Slice {
	periods := x.part.periods()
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
	periods := x.wholePeriods()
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

// addSummary hands over the whole periods from the summary by function, unless it
// has pooled tasks that the query tells apart. What is damaged is left to the part.
func (x *extraction) addSummary() error {
	periods := x.wholePeriods()
	if periods == nil {
		return nil
	}
	summary, wanted, err := x.part.openSummary()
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
		for _, period := range periods {
			x.enterPeriod(period)
		}
		x.setTotals(wanted)
		return nil
	}
	x.tally = summary.NewTally()
	isWhole := func(s part.Slice) bool { return periods[s.Position] != nil }
	for _, b := range blocks {
		if slices.ContainsFunc(b.Slices, isWhole) && !x.stopped {
			err = errors.Join(err, x.tally.Add(b, wanted, func(s *part.Slice) bool { return x.enterPeriod(periods[s.Position]) }))
		}
	}
	return err
}

// summaryBlocks loads a summary's tables, and returns its blocks. A slice's position is its period.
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
	if err := summary.LoadStacks(); err != nil {
		return nil, err
	}
	return blocks, summary.LoadTotals()
}

// openSummary returns the summary, with its tasks as the query wants them told, and
// which of them are selected. It returns nil if the programs that went into one differ in either.
func (p *partScan) openSummary() (summary *part.Reader, wanted []bool, err error) {
	summary, taskOf, err := p.Summary()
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
