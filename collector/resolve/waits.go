package resolve

import (
	"maps"
	"slices"
	"time"

	"oprof/collector/code"
	"oprof/collector/process"
	"oprof/collector/record"
	"oprof/collector/waiting"
	"oprof/internal/sample"
)

const (
	// forgetAfter is when a thread that has not been reported is taken to have ended.
	forgetAfter = uint64(3 * time.Minute)
	// briefLife is the age up to which a thread's stack stands for those of its
	// like that end unseen, and lendFor is how long it does.
	briefLife = uint64(time.Second)
	lendFor   = uint64(30 * time.Second)
)

type charge = waiting.Charge[*site]

// site is a place where a thread was seen to wait. It goes the way of a sample to
// get its task and stack, and then outlasts the batch.
type site struct {
	resolved, filtered bool
	hasStack           bool
	labels             labels
	task               sample.Task
	stack              sample.StackID
	batch              uint32 // the one that stack belongs to
	// deferred holds the charges that came before the site was resolved.
	deferred []deferredCharge
}

// labels are the parts of a thread's task that can change while it runs one program.
type labels struct {
	comm   string
	cgroup uint64
	user   record.Owner
}

func labelsOf(thread *process.Thread, rec *record.Sample) labels {
	return labels{thread.Comm, rec.Cgroup, rec.Owner}
}

type deferredCharge struct {
	charge
	owner *site
}

// waiter is a thread whose waiting is followed.
type waiter struct {
	*waiting.Thread[*site]
	thread   *process.Thread
	labels   labels
	owner    *site // gives the task; nil until one is needed
	reported uint64
	ended    bool
	pool     *pool
}

// program is the threads that run one executable under one name.
type program struct{ exe, comm string }

type lentSite struct {
	*site
	facts sample.Wait
	seen  uint64
}

// waits is the state of the event that measures waiting.
type waits struct {
	event   sample.EventID
	begun   uint64
	swept   uint64 // when the last whole sweep began
	second  uint64 // the last boundary of a second up to which all were charged
	threads map[uint64]*waiter
	lent    map[program]lentSite
	pools   []*pool
	pooled  map[uint64]*waiter // these are not in threads
	formed  uint64             // when pools were last formed
	batch   uint32             // counts the batches, from 1

	// clock is the event that samples all of a thread's running, or -1. sampled
	// holds its samples since each thread's last report, by TID.
	clock   int
	sampled map[int32]sampledTime
}

type sampledTime struct{ weight, last uint64 }

func newWaits(events []sample.Event) waits {
	event := slices.IndexFunc(events, func(e sample.Event) bool { return e.Measure == sample.WaitTime })
	clock := slices.IndexFunc(events, func(e sample.Event) bool {
		return event >= 0 && (e.Name == "cpu-clock" || e.Name == "task-clock") && !e.Counted && !e.KernelDenied
	})
	return waits{
		event: sample.EventID(event), clock: clock, sampled: map[int32]sampledTime{},
		threads: map[uint64]*waiter{}, lent: map[program]lentSite{}, pooled: map[uint64]*waiter{}, batch: 1,
	}
}

func (ws *waits) noteSample(t uint64, rec *record.Sample) {
	if int(rec.Event) == ws.clock && rec.PID > 0 {
		ws.sampled[rec.TID] = sampledTime{ws.sampled[rec.TID].weight + rec.Weight, t}
	}
}

func (r *Resolver) applyWait(t uint64, rec *record.Wait) {
	ws, thread := &r.waits, r.threadOf(rec.PID, rec.TID)
	present := labelsOf(thread, &rec.Sample)
	if w := ws.pooled[rec.ID]; w != nil {
		w.reported = t
		if w.Unchanged(rec) && present == w.labels {
			return
		}
		r.leavePool(rec.ID, w)
	}
	w := ws.threads[rec.ID]
	if w == nil {
		w = &waiter{}
		w.Thread = waiting.NewThread(t, ws.begun, rec, func(c charge) { r.chargeWaiter(w, c) })
		ws.threads[rec.ID] = w
	}
	if w.ended { // a sweep was overtaken by the thread's exit
		return
	}
	w.Stay(ws.swept, false)
	if w.thread != nil && thread.Process != w.thread.Process && !w.Unchanged(rec) {
		w.Exec(w.thread.Process.Ended, t, rec)
	}
	if thread != w.thread || present != w.labels {
		w.thread, w.labels, w.owner = thread, present, nil
	}
	var seen *site
	// One copy of a stack is enough while its tables are being compiled.
	repeated := rec.Copy != nil && w.owner != nil && w.owner.hasStack && !w.owner.resolved && w.Unchanged(rec)
	if rec.HasStack && !repeated {
		seen = r.newSite(t, w.thread, &rec.Sample, true)
		w.owner = seen
		if rec.Sign.State().Blocked() && t < rec.Started+briefLife {
			ws.lent[w.program()] = lentSite{seen, rec.Sign.Facts(), t}
		}
	}
	if ws.clock >= 0 {
		w.Sampled(ws.sampled[rec.TID].weight)
		delete(ws.sampled, rec.TID)
	}
	w.reported, w.ended = t, rec.Ended
	w.Report(t, rec, seen)
}

func (w *waiter) program() program { return program{w.thread.Process.Exe, w.thread.Comm} }

func (r *Resolver) newSite(t uint64, thread *process.Thread, rec *record.Sample, hasStack bool) *site {
	fresh := &site{hasStack: hasStack, labels: labelsOf(thread, rec)}
	s := &r.current
	*s = pending{raw: rec, site: fresh, Sample: code.Sample{Time: t, Thread: thread, Space: thread.Process.Space}}
	if thread.Process.Stale {
		s.identity = stale
	}
	if !r.count(s) {
		r.hold(s)
	}
	s.site = nil
	return fresh
}

// inBackground has the requests made for a site give way to those of samples, until end is called.
func (r *Resolver) inBackground() (end func()) {
	r.queue.Background = true
	return func() { r.queue.Background = false }
}

// resolveSite is what count does for a site. It returns false if s must be held.
func (r *Resolver) resolveSite(s *pending) bool {
	if len(s.Kernel) > 0 && !r.inspect(s) {
		return false
	}
	t := task{filtered: true}
	ok := true
	if r.images == nil || r.inImages(s) {
		t, ok = r.taskOf(s)
	}
	if ok && !t.filtered && s.site.hasStack {
		s.site.stack, ok = r.stackOf(s)
	}
	if !ok || t.awaited {
		return false
	}
	s.site.resolved, s.site.filtered, s.site.batch = true, t.filtered, r.waits.batch
	if !t.filtered {
		s.site.task = r.batch.Tasks[t.id]
	}
	for _, d := range s.site.deferred {
		r.chargeSite(d.owner, d.charge)
	}
	s.site.deferred = nil
	return true
}

func (r *Resolver) chargeWaiter(w *waiter, c charge) {
	ws := &r.waits
	if c.Stack != nil && c.Stack.labels == w.labels {
		r.chargeSite(c.Stack, c)
		return
	}
	if lent, ok := ws.lent[w.program()]; ok && c.Stack == nil && c.Facts.State == sample.Unseen && w.ended {
		c.Stack, c.Facts = lent.site, lent.facts
	}
	r.chargeSite(r.ownerOf(w), c)
}

// ownerOf returns a site that has the thread's present task.
func (r *Resolver) ownerOf(w *waiter) *site {
	if w.owner == nil {
		rec := &record.Sample{PID: w.thread.Process.PID, TID: w.thread.TID, Cgroup: w.labels.cgroup, Owner: w.labels.user}
		w.owner = r.newSite(r.Now(), w.thread, rec, false)
	}
	return w.owner
}

// chargeSite counts waiting for the task of owner.
func (r *Resolver) chargeSite(owner *site, c charge) {
	for _, s := range []*site{owner, c.Stack} {
		if s != nil && !s.resolved {
			s.deferred = append(s.deferred, deferredCharge{c, owner})
			return
		}
	}
	count := sample.Count{CPU: sample.Dropped, Event: r.waits.event}
	if c.Stack != nil && c.Stack.batch == r.waits.batch {
		count.Stack = c.Stack.stack
	}
	if !owner.filtered {
		task := owner.task
		task.Wait = c.Facts
		count.Task = r.batch.Task(task)
	}
	r.batch.spread(count, owner.filtered, c.From, c.To, c.Periods)
}

// spread shares periods of waiting among the seconds that they lie in.
func (b *batch) spread(count sample.Count, filtered bool, from, to, periods uint64) {
	from = max(min(from, to), to-min(to, longestRound))
	for t, given := from, uint64(0); given < periods; {
		s := b.at(t)
		t = uint64((s.Start+1)*int64(time.Second) - b.wallOffset)
		due := periods
		if t < to {
			due = (periods*(t-from) + (to-from)/2) / (to - from)
		}
		count.Samples, given = due-given, due
		count.Weight = count.Samples * sample.WaitPeriod
		ledger := &s.Ledgers[count.Event]
		ledger.Taken += count.Samples
		switch {
		case filtered:
			ledger.Filtered += count.Samples
		case b.size() > maxBatch:
			ledger.Lost[sample.LostMemory] += count.Samples
		case count.Samples > 0:
			b.addCount(s, &count)
		}
	}
}

// applySweep charges the threads that stay blocked, in whole seconds of the wall
// clock: those are cheap to count and to store.
func (r *Resolver) applySweep(sweep record.Sweep) {
	ws := &r.waits
	ws.swept = sweep.Begun
	boundary := sweep.Begun - uint64((int64(sweep.Begun)+r.batch.wallOffset)%int64(time.Second))
	if boundary < ws.second+uint64(time.Second)/2 {
		return
	}
	ws.second = boundary
	r.chargeBlocked(boundary, false)
	if boundary < ws.formed+poolAfter/2 {
		return
	}
	ws.formed = boundary
	r.formPools(boundary)
	maps.DeleteFunc(ws.lent, func(_ program, lent lentSite) bool { return lent.seen+lendFor < boundary })
	// These are of threads that no sweep follows.
	maps.DeleteFunc(ws.sampled, func(_ int32, s sampledTime) bool { return s.last+poolAfter < boundary })
}

// chargeBlocked charges all blocked threads up to a time, and forgets those that have ended.
func (r *Resolver) chargeBlocked(until uint64, needed bool) {
	ws := &r.waits
	for id, w := range ws.threads {
		if w.reported < ws.swept && (w.ended || w.reported+forgetAfter < ws.swept) {
			delete(ws.threads, id)
		} else if !w.ended {
			w.Stay(until, needed)
		}
	}
	r.chargePools(until)
}

// FlushWaits charges the waiting up to the last sweep. At the end, that includes
// the time that was kept for stacks yet to be seen.
func (r *Resolver) FlushWaits(end bool) {
	// Whole periods give all idle threads the same figures, which costs the store nothing.
	swept := r.waits.swept
	r.chargeBlocked(swept-min(swept, uint64(int64(swept)+r.batch.wallOffset)%sample.WaitPeriod), true)
	if !end {
		return
	}
	for _, w := range r.waits.threads {
		w.Finish()
	}
}

// carryWaits brings the stacks that may yet be charged into a new batch.
func (r *Resolver) carryWaits(done *sample.Batch) {
	from := r.waits.batch
	r.waits.batch++
	if len(r.waits.threads)+len(r.waits.lent)+len(r.waits.pools) == 0 {
		return
	}
	m := sample.NewMerger(r.batch.Builder, done, sample.Keep{Stacks: true})
	carry := func(s *site) bool {
		if s.batch == from {
			s.stack, s.batch = m.Stack(s.stack), r.waits.batch
		}
		return true
	}
	for _, w := range r.waits.threads {
		w.Stacks(carry)
	}
	for _, p := range r.waits.pools {
		carry(&p.site)
	}
	for _, lent := range r.waits.lent {
		carry(lent.site)
	}
	for frame, name := range done.Names {
		m.AddName(frame, name)
	}
	r.batch.carried = len(r.batch.Stacks)
}
