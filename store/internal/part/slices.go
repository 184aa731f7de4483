package part

import (
	"time"

	"oprof/internal/sample"
)

// One value lists every slice with its ledgers and a summary: its samples by
// program and event. A timeline reads nothing else.

const (
	slicePosition = iota
	sliceStart
	sliceWidth
	sliceUnseen // the width less the seconds sampled
	sliceOpensBlock
	sliceSums
	sliceLedgers
	sumProgram
	sumEvent
	sumSamples
	sumWeight
	ledgerEvent
	ledgerTaken // less the samples in the summary
	ledgerFiltered
	ledgerLost // pairs of a cause plus one and a number, ended by 0
	ledgerThrottled
	ledgerLostRecords
	ledgerValue
	ledgerEnabled
	ledgerRunning
	ledgerUnsampled // the slice's width less Sampled, in milliseconds; absent if no ledger has Sampled
	sliceColumns
)

// MaxSlices is the most slices in one part.
const MaxSlices = 1 << 20

type sliceWriter struct {
	cols            [sliceColumns]column
	position, start uint64
	periods         []period
	n               int
	timed           bool // some ledger has Sampled
}

func samplesOf(sums []sample.Count, event sample.EventID) (total uint64) {
	for i := range sums {
		if sums[i].Event == event {
			total += sums[i].Samples
		}
	}
	return total
}

// put adds a slice, given its position within the part and its summary.
func (w *sliceWriter) put(s *Slice, position uint64, sums []sample.Count, opensBlock bool) {
	c := &w.cols
	w.n++
	c[slicePosition].delta(&w.position, position)
	c[sliceStart].delta(&w.start, uint64(s.Start))
	c[sliceWidth].int(s.Width)
	c[sliceUnseen].int(s.Width - s.Seconds)
	c[sliceOpensBlock].bool(opensBlock)
	c[sliceSums].uint(uint64(len(sums)))
	c[sliceLedgers].uint(uint64(len(s.Ledgers)))
	var program sample.TaskID
	for _, sum := range sums {
		c[sumProgram].uint(uint64(sum.Task - program))
		c[sumEvent].uint(uint64(sum.Event))
		c[sumSamples].uint(sum.Samples)
		w.periods[sum.Event].put(&c[sumWeight], sum.Samples, sum.Weight)
		program = sum.Task
	}
	for i := range s.Ledgers {
		l := &s.Ledgers[i]
		c[ledgerEvent].uint(uint64(l.Event))
		c[ledgerTaken].int(int64(l.Taken - samplesOf(sums, l.Event)))
		c[ledgerFiltered].uint(l.Filtered)
		for cause, n := range l.Lost {
			if n != 0 {
				c[ledgerLost].uint(uint64(cause + 1))
				c[ledgerLost].uint(n)
			}
		}
		c[ledgerLost].uint(0)
		c[ledgerThrottled].uint(l.Throttled)
		c[ledgerLostRecords].uint(l.LostRecords)
		c[ledgerValue].uint(l.Value)
		c[ledgerEnabled].uint(l.Enabled)
		c[ledgerRunning].int(int64(l.Enabled - l.Running))
		c[ledgerUnsampled].int(s.Width*1000 - l.Sampled.Round(time.Millisecond).Milliseconds())
		w.timed = w.timed || l.Sampled != 0
	}
}

func (w *sliceWriter) columns() []column {
	if !w.timed {
		w.cols[ledgerUnsampled] = nil
	}
	return w.cols[:]
}

// Block is some consecutive slices whose counts are stored together. The
// Counts of each are its summary; [Reader.Counts] gives the real ones.
type Block struct {
	Slices []Slice
	number int
}

// Blocks returns the part's slices, in the order of their positions.
func (r *Reader) Blocks() (blocks []Block, err error) {
	err = r.decode(slicesValue, sliceColumns, func(c []cursor) bool {
		d := sliceReader{
			Reader: r, cols: c, periods: make([]period, len(r.Events)),
			sums:    make([]sample.Count, min(len(c[sumProgram].data), maxRows)),
			ledgers: make([]sample.Ledger, min(len(c[ledgerEvent].data), maxRows/4)),
		}
		all := make([]Slice, min(len(c[sliceOpensBlock].data), MaxSlices))
		r.Timed = c[ledgerUnsampled].more()
		first := 0
		for i := range all {
			if c[sliceOpensBlock].uint() != 0 || i == 0 {
				blocks, first = append(blocks, Block{number: len(blocks)}), i
			}
			if !d.get(&all[i]) {
				return false
			}
			blocks[len(blocks)-1].Slices = all[first : i+1]
		}
		return true
	})
	return blocks, err
}

type sliceReader struct {
	*Reader
	cols            []cursor
	position, start uint64
	periods         []period
	sums            []sample.Count // room for those to come
	ledgers         []sample.Ledger
}

func (d *sliceReader) get(s *Slice) bool {
	c := d.cols
	s.Position = d.First + c[slicePosition].delta(&d.position)
	s.Start, s.Width = int64(c[sliceStart].delta(&d.start)), c[sliceWidth].int()
	s.Seconds = s.Width - c[sliceUnseen].int()
	sums, ledgers := c[sliceSums].uint(), c[sliceLedgers].uint()
	if !validTime(&s.Slice) || sums > uint64(len(d.sums)) || ledgers > uint64(min(len(d.ledgers), len(d.Events))) {
		return false
	}
	s.Counts, d.sums = d.sums[:sums:sums], d.sums[sums:]
	s.Ledgers, d.ledgers = d.ledgers[:ledgers:ledgers], d.ledgers[ledgers:]
	var program uint64
	for i := range s.Counts {
		program += c[sumProgram].uint()
		event, samples := c[sumEvent].uint(), c[sumSamples].uint()
		if program >= uint64(d.Programs) || event >= uint64(len(d.Events)) {
			return false
		}
		s.Counts[i] = sample.Count{Samples: samples, Weight: d.periods[event].get(&c[sumWeight], samples),
			Task: sample.TaskID(program), CPU: sample.Dropped, Event: sample.EventID(event)}
	}
	for i := range s.Ledgers {
		l, event := &s.Ledgers[i], c[ledgerEvent].uint()
		if event >= uint64(len(d.Events)) {
			return false
		}
		l.Event = sample.EventID(event)
		l.Taken, l.Filtered = uint64(c[ledgerTaken].int())+samplesOf(s.Counts, l.Event), c[ledgerFiltered].uint()
		for cause := c[ledgerLost].uint(); cause != 0; cause = c[ledgerLost].uint() {
			if cause > uint64(sample.Losses) {
				cause = uint64(sample.LostCorrupt) + 1 // a later version's cause; the ledger still balances
			}
			l.Lost[cause-1] += c[ledgerLost].uint()
		}
		l.Throttled, l.LostRecords = c[ledgerThrottled].uint(), c[ledgerLostRecords].uint()
		l.Value, l.Enabled = c[ledgerValue].uint(), c[ledgerEnabled].uint()
		l.Running = l.Enabled - uint64(c[ledgerRunning].int())
		if d.Timed {
			l.Sampled = time.Duration(s.Width*1000-c[ledgerUnsampled].int()) * time.Millisecond
		}
	}
	return true
}

func validTime(s *sample.Slice) bool {
	return s.Start > -MaxTime && s.Start < MaxTime && s.Width > 0 && s.Width < MaxTime
}
