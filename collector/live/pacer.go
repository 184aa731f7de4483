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
	pauseEager    = 4 * time.Millisecond   // a file that may soon be gone is about to be sampled
	pauseWary     = 10 * time.Millisecond  // the same at the usual rate of sampling, outside containers and recordings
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
// PERF_RECORD_MMAP with a watermark of one byte. It is emptied only when the
// pacer begins to listen, so on a busy machine it stays full and costs the
// mapping processes no interrupts.
//
// A program that runs in a container or from a memfd, or is deleted as soon as it
// ends, can be read only while it runs. The pacer therefore looks every few milliseconds
// while a new program's file is unread. An eager one also always listens. That is worth its
// cost for one command, while a container starts, and on a machine that has lately had
// such a file.
type pacer struct {
	waiter      *perf.Waiter
	longest     time.Duration // the longest pause that this collection allows
	wary        time.Duration // the pause while a program is unread, at this rate of sampling
	alwaysEager bool
	listening   bool // to the wake-up rings
}

func newPacer(cfg Config) (*pacer, error) {
	waiter, err := perf.NewWaiter()
	if err != nil {
		return nil, err
	}
	p := &pacer{waiter: waiter, longest: pauseQuiet, alwaysEager: cfg.PID != 0 || cfg.Eager}
	p.wary = pauseEager
	if cfg.Frequency != 0 { // looking more often than samples come gains little
		p.wary = min(max(time.Second/time.Duration(cfg.Frequency), pauseEager), pauseWary)
	}
	if len(cfg.Counted) > 0 {
		p.longest = pauseCounting
	}
	return p, nil
}

// plan returns how long to sleep, and whether a new mapping ends the sleep.
// mapped says that one ended the last.
func (p *pacer) plan(activity record.Activity, now uint64, mapped bool) (pause time.Duration, listen bool) {
	eager := p.alwaysEager || activity.ContainerStarting || activity.Fleeting
	switch sinceNewCode := time.Duration(now - activity.NewCode); {
	case (p.alwaysEager || activity.ContainerStarting) && (mapped || activity.Unread):
		return pauseEager, false
	case eager && mapped, activity.Unread:
		return p.wary, false
	case activity.Holding:
		return pauseHolding, eager
	case mapped || sinceNewCode < pauseBusy:
		return pauseBusy, eager
	case sinceNewCode < watchfulFor || activity.Polling:
		return pauseWatchful, eager
	}
	return p.longest, true
}

func (p *pacer) sleep(activity record.Activity, cpus []*cpuEvents, due func() bool) {
	pause, listen := p.plan(activity, machine.Now(), p.sawMapping(cpus))
	p.listen(listen, cpus)
	p.waiter.Wait(pause, func() bool { return due() || p.sawMapping(cpus) })
}

func (p *pacer) listen(on bool, cpus []*cpuEvents) {
	if on && !p.listening {
		for _, c := range cpus {
			c.wakeup.ring.Refresh()
			c.wakeup.ring.Discard()
			c.wakeup.ring.Release()
		}
	}
	p.listening = on
	p.waiter.Listen(on)
}

func (p *pacer) sawMapping(cpus []*cpuEvents) bool {
	for _, c := range cpus {
		if p.listening && c.wakeup.ring.Refresh() > 0 {
			return true
		}
	}
	return false
}
