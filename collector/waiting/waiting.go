// Package waiting turns the reports on a thread into its waiting time.
//
// The scheduler's totals say exactly how long the thread ran and how long it was
// on a run queue between two reports; for the rest of that time it was blocked.
// What was seen of it only shares that time out: among signs by how often each
// was seen, and within a sign equally between the stack before and the stack after.
// So chance can move time between a thread's stacks, but never adds or loses any.
//
// Times are CLOCK_MONOTONIC nanoseconds. Nothing here reads a clock.
package waiting

import (
	"cmp"
	"slices"
	"time"

	"oprof/collector/record"
	"oprof/internal/sample"
)

const (
	// awaitStack is how long time is kept for a sign whose stack has not been seen.
	awaitStack = uint64(3 * time.Second)
	recently   = uint64(10 * time.Second)
	// maxSigns bounds the signs for which a thread remembers a stack.
	maxSigns = 12
	// longestSwitch bounds the time that a CPU takes to wake and to switch to a thread.
	longestSwitch = 30 * time.Microsecond
	// ownPreemption is how long a thread may have been queued only to make way for the sweep.
	ownPreemption = uint64(time.Millisecond)

	unseen = record.WaitSign(sample.Unseen)
)

// Charge is waiting that took place between two times. Stack is the zero value if
// none was seen.
type Charge[S comparable] struct {
	Stack    S
	Facts    sample.Wait
	From, To uint64
	Periods  uint64 // of [sample.WaitPeriod]
}

// account is the time that is owed to one sign.
type account[S comparable] struct {
	sign  record.WaitSign
	stack S // the last that was seen
	// owed is the time not yet charged, which began at since. Less than a period
	// of it is always left for later.
	owed, since uint64
	used        uint64
}

// Thread is the state of one thread. S is the caller's handle for a stack.
type Thread[S comparable] struct {
	charge func(Charge[S])

	at                            uint64 // up to when its time has been shared out
	ran, queued, sleeps, switches uint64
	// overpaid is blocked time that turned out to be none. The total of a running
	// thread lags by up to a tick.
	overpaid uint64
	// unsampled is by how much its time on a CPU exceeds its CPU samples, if sampling is set.
	unsampled time.Duration
	sampling  bool

	sign  record.WaitSign
	stack S      // of the present wait
	sure  bool   // no better stack is expected
	since uint64 // when the present wait was first seen
	// Until missing, the waits that sweeps see also stand for some that they do not.
	missing uint64

	// Until throttled, its cgroup is taken to be at its quota.
	throttled uint64

	queue   account[S]
	blocked []*account[S]
	last    *account[S] // of the last blocked sign
	// woken is the stack of a wait that had just ended. It stands for waits that are never
	// seen, as brief ones on the sweep's own CPU end before it comes to them.
	woken  S
	dither uint64
}

// NewThread begins with a thread's first report, which must then go to
// [Thread.Report]. begun is when the recording began.
func NewThread[S comparable](now, begun uint64, r *record.Wait, charge func(Charge[S])) *Thread[S] {
	// Beginning at a random part of a period rounds without bias.
	t := &Thread[S]{charge: charge, at: r.Started, dither: sample.Hash(r.ID, now) % sample.WaitPeriod}
	t.queue = account[S]{sign: record.WaitSign(sample.Runnable), owed: t.dither}
	if r.Started < begun {
		t.at, t.ran, t.queued, t.sleeps, t.switches = now, r.Ran, r.Queued, r.Sleeps, r.Switches
		if r.Sign.State().Blocked() {
			t.at = begun
		}
	}
	return t
}

// Report takes a report made at time now, with the handle of its stack if it has one.
func (t *Thread[S]) Report(now uint64, r *record.Wait, stack S) {
	var none S
	from := t.at
	now = max(now, from)
	ran, queued, explained := t.spent(r)
	rest := now - from - min(now-from, explained)
	t.overpaid = explained - min(explained, now-from)
	var stolen uint64 // by a hypervisor or interrupts
	if r.Sleeps == t.sleeps && !t.sign.State().Blocked() && !r.Sign.State().Blocked() {
		stolen, rest = rest, 0
	}
	queued = t.reconcile(ran, queued, stolen, r.Switches-min(r.Switches, t.switches))

	if t.Unchanged(r) && r.Sign.State().Blocked() {
		t.stack = cmp.Or(stack, t.stack)
		t.last.stack = cmp.Or(t.stack, t.last.stack)
		t.payPresent(from, now, rest)
	} else {
		if r.Sleeps > t.sleeps+1 {
			t.missing = now + recently
		}
		if r.Sign.State().Blocked() && now >= t.missing && from < r.Since && r.Since <= now {
			t.splitBlocked(from, now, rest, r, stack)
		} else {
			t.shareBlocked(from, now, rest, r, stack)
		}
		t.stack, t.sure, t.since = stack, false, now
	}
	t.shareQueued(from, now, queued, r, stack, rest > ran)
	t.sure = t.sure || stack != none && !r.Provisional
	t.at, t.sign = now, r.Sign
	t.ran, t.queued, t.sleeps, t.switches = r.Ran, max(r.Queued, t.queued), r.Sleeps, r.Switches
	t.settle(now, r.Ended)
}

// spent returns the time on a CPU and on a run queue since the last report, and all
// the time that is not to be charged as blocked.
func (t *Thread[S]) spent(r *record.Wait) (ran, queued, explained uint64) {
	ran, queued = r.Ran-min(r.Ran, t.ran), r.Queued-min(r.Queued, t.queued)
	return ran, queued, ran + queued + t.overpaid
}

// Sampled takes the weight of the thread's CPU samples since its last report.
func (t *Thread[S]) Sampled(weight uint64) {
	t.sampling = true
	t.unsampled -= time.Duration(weight)
}

// reconcile returns the time on a run queue that fits with the thread's CPU samples.
// The scheduler dates a switch from the wake-up that caused it, while samples find the
// thread that was there before for some microseconds more. They also find a thread
// whose time is being stolen. Such time must count once, as running or as waiting.
func (t *Thread[S]) reconcile(ran, queued, stolen, switches uint64) uint64 {
	if !t.sampling {
		return queued + stolen
	}
	t.unsampled += time.Duration(ran)
	switching := time.Duration(switches) * longestSwitch
	overlap := min(switching, time.Duration(queued)) + time.Duration(stolen)
	part := min(max(t.unsampled, -overlap), switching)
	t.unsampled -= part
	return uint64(time.Duration(queued+stolen) + part)
}

// account returns the account of a blocked sign.
func (t *Thread[S]) account(sign record.WaitSign, now uint64) *account[S] {
	i := slices.IndexFunc(t.blocked, func(a *account[S]) bool { return a.sign == sign })
	if i < 0 && len(t.blocked) == 1 && t.blocked[0].sign == unseen {
		i, t.blocked[0].sign = 0, sign // the first that is seen stands for the time before
	}
	if i >= 0 {
		t.blocked[i].used = now
		return t.blocked[i]
	}
	fresh := &account[S]{sign: sign, owed: t.dither, used: now}
	if len(t.blocked) >= maxSigns {
		oldest := slices.MinFunc(t.blocked, func(a, b *account[S]) int { return cmp.Compare(a.used, b.used) })
		t.pay(oldest, oldest.stack, now)
		fresh.owed = oldest.owed
		t.blocked = slices.DeleteFunc(t.blocked, func(a *account[S]) bool { return a == oldest })
	}
	t.blocked = append(t.blocked, fresh)
	return fresh
}

// splitBlocked gives the present wait exactly its time, and the wait before it the rest.
func (t *Thread[S]) splitBlocked(from, now, amount uint64, r *record.Wait, stack S) {
	if t.last != nil {
		earlier := amount - min(amount, now-r.Since)
		t.add(t.last, from, r.Since, earlier)
		amount -= earlier
	}
	t.last = t.account(r.Sign, now)
	t.last.stack = cmp.Or(stack, t.last.stack)
	t.add(t.last, r.Since, now, amount)
}

// shareBlocked shares out the time that the thread was blocked between two reports.
// A sign counts twice each time that the timer saw it, and once at either end.
func (t *Thread[S]) shareBlocked(from, now, amount uint64, r *record.Wait, stack S) {
	var before, after, counted uint64
	if t.sign.State().Blocked() {
		before = 1
	}
	if r.Sign.State().Blocked() {
		after = 1
	}
	for _, seen := range r.Seen {
		counted += uint64(seen.Count)
	}
	parts := before + 2*counted + after
	if parts == 0 {
		if t.last == nil {
			t.last = t.account(unseen, now)
		}
		t.add(t.last, from, now, amount)
		return
	}
	give := func(a *account[S], n uint64) {
		if n > 0 {
			share := uint64(float64(amount) * float64(n) / float64(parts))
			amount, parts = amount-share, parts-n
			t.add(a, from, now, share)
		}
	}
	give(t.last, before)
	for _, seen := range r.Seen {
		n := 2 * uint64(seen.Count)
		if seen.Sign == r.Sign {
			n /= 2
			after += n
		}
		give(t.account(seen.Sign, now), n)
	}
	if after > 0 {
		t.last = t.account(r.Sign, now)
		t.last.stack = cmp.Or(stack, t.last.stack)
		give(t.last, after)
	}
}

// shareQueued charges time on a run queue to where the thread was last seen there. If
// that was not recently, one that mostly sleeps is taken to have queued as it woke.
func (t *Thread[S]) shareQueued(from, now, amount uint64, r *record.Wait, stack S, sleeper bool) {
	var none S
	q := &t.queue
	wasQueued, isQueued := queues(t.sign), queues(r.Sign)
	switch {
	case isQueued:
		if wasQueued {
			t.add(q, from, now, amount/2)
			amount -= amount / 2
		}
		if r.Sleeps > t.sleeps && r.Sleeps-t.sleeps == r.Switches-t.switches { // it was not preempted
			t.woken = cmp.Or(stack, t.woken)
		}
		if r.Sign.State() == sample.Throttled {
			t.throttled = now + recently
		}
		if now >= t.throttled || r.Sign.State() == sample.Throttled || r.Since+ownPreemption < now {
			q.sign = r.Sign
		}
		q.stack, q.used = cmp.Or(stack, q.stack), now
	case wasQueued || t.last == nil || t.last.stack == none:
	case q.stack == none || sleeper && (q.used == 0 || q.used+recently < now):
		q.sign, q.stack = record.WaitSign(sample.Runnable), t.last.stack
	}
	t.add(q, from, now, amount)
}

func queues(sign record.WaitSign) bool {
	return sign.State() == sample.Runnable || sign.State() == sample.Throttled
}

// add adds time to an account, and charges it if there is a stack.
func (t *Thread[S]) add(a *account[S], from, now, amount uint64) {
	var none S
	if a.owed < sample.WaitPeriod {
		a.since = from
	}
	a.owed += amount
	if a.stack != none {
		t.pay(a, a.stack, now)
	}
}

func (t *Thread[S]) pay(a *account[S], stack S, now uint64) {
	if periods := a.owed / sample.WaitPeriod; periods > 0 {
		a.owed %= sample.WaitPeriod
		t.charge(Charge[S]{Stack: stack, Facts: a.sign.Facts(), From: a.since, To: now, Periods: periods})
	}
}

// payPresent charges time that was spent in the present wait, and so never to another's stack.
func (t *Thread[S]) payPresent(from, now, amount uint64) {
	var none S
	if t.last.owed < sample.WaitPeriod {
		t.last.since = from
	}
	t.last.owed += amount
	if t.stack != none || t.last.stack != none {
		t.pay(t.last, t.stack, now)
	}
}

// settle charges what has been kept for a stack long enough, or all of it.
func (t *Thread[S]) settle(now uint64, all bool) {
	for a := range t.accounts {
		stack := a.stack
		if a.sign == unseen {
			stack = t.woken
		}
		if all || a.since+awaitStack <= now {
			t.pay(a, stack, now)
		}
	}
}

func (t *Thread[S]) accounts(yield func(*account[S]) bool) {
	for _, a := range t.blocked {
		if !yield(a) {
			return
		}
	}
	yield(&t.queue)
}

// Stay says that a blocked thread was still in the same wait at some time. While a
// better stack is expected, the time is left for the next report, unless it is needed now.
func (t *Thread[S]) Stay(until uint64, needed bool) {
	if until <= t.at || !t.sign.State().Blocked() || !t.sure && !needed && until < t.since+awaitStack {
		return
	}
	t.payPresent(t.at, until, until-t.at)
	t.at = until
	t.settle(until, false)
}

// Exec says that the thread began another program at some time, and must precede
// the next report r, made at now. Of the time since the last report, the old program
// gets only the rest of a wait that it was seen in. Its stacks are forgotten.
func (t *Thread[S]) Exec(at, now uint64, r *record.Wait) {
	var none S
	_, _, explained := t.spent(r)
	t.Stay(min(at, now-min(now, explained)), true)
	t.Finish()
	t.sign, t.stack, t.woken, t.blocked, t.last = record.WaitSign(sample.Running), none, none, nil, nil
	t.queue = account[S]{sign: record.WaitSign(sample.Runnable), owed: t.queue.owed}
}

// Finish charges all that is owed.
func (t *Thread[S]) Finish() { t.settle(t.at, true) }

// Unchanged reports whether a report shows the thread in the same wait as the last did.
func (t *Thread[S]) Unchanged(r *record.Wait) bool {
	return r.Switches == t.switches && r.Sign == t.sign
}

// Settled returns the stack and facts of the thread's wait, if that has been charged up
// to now and has lasted for some time.
func (t *Thread[S]) Settled(now, lasted uint64) (stack S, facts sample.Wait, ok bool) {
	return t.stack, t.sign.Facts(), t.sign.State().Blocked() && t.sure && t.at == now && t.since+lasted <= now
}

// Resume says that a settled thread has been charged up to a time, perhaps by the caller. It
// gives the wait's stack a new handle, and forgets all others.
func (t *Thread[S]) Resume(at uint64, stack S) {
	var none S
	for a := range t.accounts {
		a.stack = none
	}
	t.at, t.stack, t.last.stack, t.woken = max(at, t.at), stack, stack, none
}

// Stacks yields the stacks that may yet be charged, some more than once.
func (t *Thread[S]) Stacks(yield func(S) bool) {
	var none S
	for a := range t.accounts {
		if a.stack != none && !yield(a.stack) {
			return
		}
	}
	for _, stack := range [...]S{t.stack, t.woken} {
		if stack != none && !yield(stack) {
			return
		}
	}
}
