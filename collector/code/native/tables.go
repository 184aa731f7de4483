package native

import (
	"sync"
	"time"

	"oprof/collector/bpf"
	"oprof/collector/code"
	"oprof/collector/files"
	"oprof/collector/unwind"
)

const (
	// retryFailedAfter is when a file that gave no table is tried again.
	retryFailedAfter = uint64(10 * time.Minute)
	// idleAfter is when a table in the kernel may make way for another.
	idleAfter = uint64(6 * time.Second)
	// staleAfter is when a table makes way for a new one although the budget has room. On
	// a host that builds software, most are of programs that will never run again.
	staleAfter = uint64(30 * time.Second)
)

// table is the unwind table of one content.
type table struct {
	rules *unwind.Table // nil until compiled, and after eviction
	// failed is set if the last compilation gave no table that can be held.
	failed bool
	// retry is the time from which missing rules may be compiled.
	retry, used uint64
	ref         bpf.TableRef // 0 unless the kernel has a copy
}

// tables keeps the unwind tables within a budget. It is a [files.Reader].
type tables struct {
	env       *code.Env
	byContent map[*files.Content]*table
	bytes     int
	// compiling admits two compilations at once, which bounds their memory.
	compiling chan struct{}
}

func newTables(env *code.Env) *tables {
	return &tables{env: env, byContent: map[*files.Content]*table{}, compiling: make(chan struct{}, 2)}
}

func (ts *tables) Wants(c *files.Content) bool {
	t := ts.byContent[c]
	if t == nil {
		t = &table{}
		ts.byContent[c] = t
	}
	t.used = ts.env.Queue.Now()
	return t.rules == nil && t.used >= t.retry
}

func (ts *tables) Read(c *files.Content, f *files.Opened) func() {
	// A compilation whose file system hangs must not keep its turn.
	const longestTurn = 3 * time.Second
	ts.compiling <- struct{}{}
	endTurn := sync.OnceFunc(func() { <-ts.compiling })
	defer endTurn()
	defer time.AfterFunc(longestTurn, endTurn).Stop()

	began := ts.env.Machine.Now()
	rules, err := compile(ts.env.Machine, f)
	took := ts.env.Machine.Now() - began
	return func() { ts.keep(ts.byContent[c], rules, err, took) }
}

func (ts *tables) keep(t *table, rules *unwind.Table, err error, took uint64) {
	now, budget := ts.env.Queue.Now(), ts.env.TableBudget
	t.failed = err != nil || rules.Size() > budget
	if t.failed {
		t.retry = now + retryFailedAfter
		if err == nil {
			ts.env.Warnings.Add("an unwind table of %d KiB exceeds --unwind-memory, so stacks through that file are cut",
				rules.Size()>>10)
		}
		return
	}
	for ts.bytes+rules.Size() > budget/4 {
		least := ts.leastUsed(func(t *table) bool { return t.rules != nil })
		if ts.bytes+rules.Size() <= budget && (least == nil || least.used+staleAfter > now) {
			break
		}
		ts.evict(least)
	}
	// A table that keeps being evicted may take a twentieth of a core, and can save up for ten seconds.
	const saved = uint64(10 * time.Second)
	t.rules, t.retry = rules, max(t.retry, now-min(now, saved))+20*took
	ts.bytes += rules.Size()
}

func (ts *tables) Forget(c *files.Content) {
	if t := ts.byContent[c]; t != nil {
		ts.evict(t)
		delete(ts.byContent, c)
	}
}

func (ts *tables) leastUsed(eligible func(*table) bool) (least *table) {
	for _, t := range ts.byContent {
		if eligible(t) && (least == nil || t.used < least.used) {
			least = t
		}
	}
	return least
}

func (ts *tables) evict(t *table) {
	if t.rules != nil {
		ts.uninstall(t)
		ts.bytes -= t.rules.Size()
		t.rules = nil
	}
}

// install puts t in the kernel, in the place of idle tables if need be.
func (ts *tables) install(t *table) bool {
	kernel, now := ts.env.BPF, ts.env.Queue.Now()
	t.used = now
	for t.ref == 0 && kernel.Fits(t.rules) {
		if ref, ok := kernel.AddTable(t.rules); ok {
			t.ref = ref
			break
		}
		idle := ts.leastUsed(func(t *table) bool { return t.ref != 0 })
		if idle == nil || idle.used+idleAfter > now {
			break
		}
		ts.uninstall(idle)
	}
	return t.ref != 0
}

// uninstall takes t out of the kernel, which then asks for copies of the stacks
// that need it.
func (ts *tables) uninstall(t *table) {
	if t.ref != 0 {
		ts.env.BPF.RemoveTable(t.ref)
		t.ref = 0
	}
}
