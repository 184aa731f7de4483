package store

import (
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// clockJitter is how far two readings of the boot time may differ, in seconds,
// without the clock having been stepped.
const clockJitter = 60

func stepped(booted, other int64) bool { return max(booted-other, other-booted) > clockJitter }

// bootedAt returns when the machine booted, by the wall clock as it now stands.
var bootedAt = func() int64 {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) // present since Linux 2.6.39
	return time.Now().Add(-time.Duration(up.Nano())).Unix()
}

// bootID returns the ID of this boot, or "" if it cannot be read.
var bootID = func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// clock tells the age of segments: how long the machine is known to have been up
// since. A part's end less its boot time is a reading of CLOCK_BOOTTIME, which
// nobody can set, and the boots are laid end to end. The time between boots does
// not count, since only the wall clock could vouch for it.
type clock struct {
	now int64
	// booted is when each boot began on that line, by boot ID.
	booted map[string]int64
	// latest is the latest that a segment with no readable part can have ended.
	latest map[*segmentFile]int64
}

func (s *sessionEditor) readClock(now time.Time) *clock {
	earliestBoot := bootedAt()
	c := &clock{now: now.Unix(), booted: map[string]int64{bootID(): earliestBoot}, latest: map[*segmentFile]int64{}}
	delete(c.booted, "") // a part without a boot ID has only the wall clock
	next := c.now
	for _, seg := range slices.Backward(s.segments) {
		for _, ref := range slices.Backward(seg.parts) {
			r, err := ref.open()
			if seg.damaged(err) {
				continue
			}
			if _, known := c.booted[r.Host.BootID]; !known && r.Host.BootID != "" {
				earliestBoot -= max(ref.End-r.Booted, 0)
				c.booted[r.Host.BootID] = earliestBoot
			}
		}
		c.latest[seg] = next
		next = c.end(seg)
	}
	return c
}

// end returns when the newest slice in a segment ended.
func (c *clock) end(seg *segmentFile) int64 {
	end := int64(math.MinInt64)
	for _, ref := range seg.parts {
		r, err := ref.open()
		if err != nil {
			continue
		}
		var step int64
		if booted, known := c.booted[r.Host.BootID]; known && stepped(booted, r.Booted) {
			step = booted - r.Booted
		}
		end = max(end, ref.End+step)
	}
	if end != math.MinInt64 {
		return end
	}
	if latest, known := c.latest[seg]; known {
		return latest
	}
	return c.now
}

// age returns the age of the newest slice in a segment.
func (c *clock) age(seg *segmentFile) time.Duration {
	return time.Unix(c.now, 0).Sub(time.Unix(c.end(seg), 0))
}
