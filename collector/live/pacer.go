package live

import (
	"time"

	"oprof/collector/machine"
	"oprof/collector/perf"
	"oprof/collector/record"
)

// Wake-ups are the collector's main cost, so it sleeps as long as it can. But new
// code must be read soon, before its process and perhaps its file are gone.
const (
	pauseHolding  = 25 * time.Millisecond  // samples wait for workers
	pauseBusy     = 100 * time.Millisecond // new code has just been mapped
	pauseWatchful = 200 * time.Millisecond // code may be reached with no further mapping
	pauseCounting = time.Second            // counted events are read for each slice
	pauseQuiet    = 2 * time.Second

	// watchfulFor is how long after a mapping its first samples are expected.
	watchfulFor = 500 * time.Millisecond
)

// pacer decides how long the collector sleeps between rounds.
//
// A sleep also ends when a ring passes its watermark. During a long one, so does
// any new mapping: for that, each CPU has a wake-up ring, one page of
// PERF_RECORD_MMAP with a watermark of one byte. It is emptied only when a long
// sleep begins, so on a busy machine it stays full and costs the mapping
// processes no interrupts.
type pacer struct {
	waiter *perf.Waiter
	// longest is the longest pause that this collection allows.
	longest   time.Duration
	listening bool // to the wake-up rings
}

func newPacer(wakeupRings, counting bool) (*pacer, error) {
	waiter, err := perf.NewWaiter()
	if err != nil {
		return nil, err
	}
	p := &pacer{waiter: waiter, longest: pauseQuiet}
	switch {
	case !wakeupRings:
		p.longest = pauseWatchful
	case counting:
		p.longest = pauseCounting
	}
	return p, nil
}

// pause returns how long to sleep, given the time since new code was last seen.
func (p *pacer) pause(activity record.Activity, sinceNewCode time.Duration) time.Duration {
	switch {
	case activity.Holding:
		return pauseHolding
	case sinceNewCode < pauseBusy:
		return pauseBusy
	case sinceNewCode < watchfulFor || activity.Polling:
		return pauseWatchful
	}
	return p.longest
}

func (p *pacer) sleep(activity record.Activity, cpus []*cpuEvents, due func() bool) {
	sinceNewCode := time.Duration(machine.Now() - activity.NewCode)
	if p.sawMapping(cpus) {
		sinceNewCode = 0
	}
	pause := p.pause(activity, sinceNewCode)
	p.listen(pause > pauseWatchful, cpus)
	p.waiter.Wait(pause, func() bool { return due() || p.sawMapping(cpus) })
}

func (p *pacer) listen(on bool, cpus []*cpuEvents) {
	if on && !p.listening {
		for _, c := range cpus {
			c.wakeup.Refresh()
			c.wakeup.Discard()
			c.wakeup.Release()
		}
	}
	p.listening = on
	p.waiter.Listen(on)
}

func (p *pacer) sawMapping(cpus []*cpuEvents) bool {
	for _, c := range cpus {
		if p.listening && c.wakeup.Refresh() > 0 {
			return true
		}
	}
	return false
}
