package waiting

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"oprof/collector/record"
	"oprof/internal/sample"
)

// phase is one thing that a simulated thread does, again and again.
type phase struct {
	stack string // empty while it runs
	sign  record.WaitSign
	mean  time.Duration
}

const (
	lock  = record.WaitSign(sample.Interruptible) | 1<<16
	sleep = record.WaitSign(sample.Interruptible) | 2<<16
	queue = record.WaitSign(sample.Runnable)
)

// simulate runs a thread through its phases, with sweeps and ticks at random times,
// and returns its true and its charged time by stack.
func simulate(phases []phase, length, sweep, tick time.Duration) (truth, charged map[string]uint64) {
	random := rand.New(rand.NewPCG(1, 2))
	around := func(mean time.Duration) uint64 { return uint64(mean/2) + random.Uint64N(uint64(mean)) }
	truth, charged = map[string]uint64{}, map[string]uint64{}
	var r record.Wait
	thread := NewThread(0, 0, &r, func(c Charge[string]) { charged[c.Stack] += c.Periods * sample.WaitPeriod })
	var now, reported uint64
	nextSweep, nextTick := around(sweep), around(tick)
	counts := map[record.WaitSign]uint32{}
	for i := 0; now < uint64(length); i++ {
		p := phases[i%len(phases)]
		r.Sign = p.sign
		r.Switches, r.Since = r.Switches+1, 0
		if p.sign.State().Blocked() {
			r.Sleeps, r.Since = r.Sleeps+1, now
		}
		for end := now + around(p.mean); now < end; {
			step := min(end, nextSweep, nextTick) - now
			now += step
			switch p.sign.State() {
			case sample.Running:
				r.Ran += step
			case sample.Runnable:
				r.Queued += step
				fallthrough
			default:
				truth[p.stack] += step
			}
			if now == nextTick {
				nextTick += around(tick)
				if p.sign.State().Blocked() {
					counts[p.sign]++
				}
			}
			if now != nextSweep {
				continue
			}
			nextSweep += around(sweep)
			if reported == r.Switches && p.sign.State().Blocked() {
				thread.Stay(now, false)
			} else {
				r.Seen = nil
				for _, sign := range []record.WaitSign{lock, sleep} {
					if counts[sign] > 0 {
						r.Seen = append(r.Seen, record.SignCount{Sign: sign, Count: counts[sign]})
					}
				}
				thread.Report(now, &r, p.stack)
			}
			reported = r.Switches
			clear(counts)
		}
	}
	r.Sign, r.Seen, r.Ended = 0, nil, true
	thread.Report(now, &r, "")
	return truth, charged
}

func TestTimeIsSharedOutWithoutBias(t *testing.T) {
	const ms, never = time.Millisecond, 1000 * time.Hour
	run := phase{mean: ms}
	for name, c := range map[string]struct {
		phases       []phase
		length, tick time.Duration
		tolerance    float64
	}{
		"a sleep and a run queue":    {[]phase{{"a", sleep, ms}, run, {"q", queue, ms}}, 30 * time.Second, never, 0.001},
		"two signs, with the timer":  {[]phase{{"a", sleep, 3 * ms}, run, {"b", lock, 9 * ms}}, 30 * time.Second, 5 * ms, 0.05},
		"short and long, without it": {[]phase{{"a", sleep, 30 * ms}, {"b", lock, 300 * ms}}, 2 * time.Hour, never, 0.05},
		"two stacks of one sign":     {[]phase{{"a", sleep, 20 * ms}, run, {"b", sleep, 60 * ms}}, time.Hour, 5 * ms, 0.05},
		"two long waits in turn":     {[]phase{{"a", lock, 2 * time.Second}, {"b", sleep, time.Second}}, 6 * time.Second, never, 0.002},
		"waits longer than a sweep":  {[]phase{{"a", lock, 10 * time.Second}, {mean: time.Second}}, time.Minute, 5 * ms, 0.001},
	} {
		truth, charged := simulate(c.phases, c.length, 200*ms, c.tick)
		var missing float64
		for stack, want := range truth {
			missing += float64(want) - float64(charged[stack])
			if math.Abs(float64(charged[stack])/float64(want)-1) > c.tolerance {
				t.Errorf("%s: %s has %v, want %v", name, stack, time.Duration(charged[stack]), time.Duration(want))
			}
		}
		if missing -= float64(charged[""]); math.Abs(missing) > float64(3*ms) {
			t.Errorf("%s: %v is missing from the total", name, time.Duration(missing))
		}
	}
}

// Each report covers 100 ms of a thread that never sleeps.
func TestTimeThatSamplesFindIsNotAlsoWaiting(t *testing.T) {
	const ms = uint64(time.Millisecond)
	for name, c := range map[string]struct{ ran, queued, switches, sampled, want uint64 }{
		"the counts agree":                  {50, 50, 500, 50, 50},
		"it was sampled as it lost its CPU": {50, 50, 500, 55, 45},
		"it was not, as it got its CPU":     {50, 50, 500, 45, 55},
		"more than its switches explain":    {50, 50, 100, 60, 47},
		"brief steal, which is sampled":     {80, 0, 0, 100, 0},
		"long steal, which is not":          {80, 0, 0, 80, 20},
	} {
		var waited uint64
		r := record.Wait{}
		thread := NewThread(0, 0, &r, func(c Charge[string]) { waited += c.Periods * sample.WaitPeriod })
		for now := 100 * ms; now <= 1000*ms; now += 100 * ms {
			r.Ran, r.Queued, r.Switches = r.Ran+c.ran*ms, r.Queued+c.queued*ms, r.Switches+c.switches
			thread.Sampled(c.sampled * ms)
			thread.Report(now, &r, "")
		}
		thread.Finish()
		if waited != 10*c.want*ms {
			t.Errorf("%s: it waited %v, want %v", name, time.Duration(waited), time.Duration(10*c.want*ms))
		}
	}
}

func TestWaitsThatEndBeforeEachSweepTakeTheStackThatWoke(t *testing.T) {
	const ms = uint64(time.Millisecond)
	for preemptions, want := range []string{"nap", ""} {
		var blocked []string
		r := record.Wait{Sign: queue}
		thread := NewThread(0, 0, &r, func(c Charge[string]) {
			if c.Facts.State.Blocked() {
				blocked = append(blocked, c.Stack)
			}
		})
		for now := 100 * ms; now <= 1000*ms; now += 100 * ms {
			r.Ran, r.Queued = r.Ran+10*ms, r.Queued+10*ms
			r.Sleeps, r.Switches = r.Sleeps+500, r.Switches+500+uint64(preemptions)
			thread.Report(now, &r, "nap")
		}
		thread.Finish()
		if !slices.Equal(blocked, []string{want}) {
			t.Errorf("with %d preemptions its blocked time went to %q, want %q", preemptions, blocked, want)
		}
	}
}

// Every other sweep finds the thread throttled, and the rest find it on a run queue.
func TestThrottlingOutlastsPreemptionByTheSweep(t *testing.T) {
	const ms = uint64(time.Millisecond)
	for queuedFor, want := range map[time.Duration]uint64{50 * time.Microsecond: 800, 5 * time.Millisecond: 400} {
		var throttled uint64
		r := record.Wait{}
		thread := NewThread(0, 0, &r, func(c Charge[string]) {
			if c.Facts.State == sample.Throttled {
				throttled += c.Periods
			}
		})
		for i := range uint64(10) {
			now := (i + 1) * 100 * ms
			r.Sign = []record.WaitSign{record.WaitSign(sample.Throttled), queue}[i%2]
			r.Ran, r.Queued, r.Switches, r.Since = r.Ran+20*ms, r.Queued+80*ms, r.Switches+1, now-uint64(queuedFor)
			thread.Report(now, &r, "work")
		}
		if throttled < want || throttled > want+40 {
			t.Errorf("found queued for %v, it was throttled for %d ms, want %d", queuedFor, throttled, want)
		}
	}
}
