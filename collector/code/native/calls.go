package native

import (
	"sync"
	"time"

	"oprof/collector/code"
	"oprof/collector/files"
	"oprof/internal/derive"
)

// A rule that was derived from machine code may be wrong, so the caller that it
// gives must have made a call that can lead to the callee. That takes the
// caller's code, which a worker reads when a return address is first seen.

const (
	// maxCalls bounds the return addresses that are remembered, in all files.
	maxCalls = 64 << 10
	// maxCallsPerRead bounds a worker's turn.
	maxCallsPerRead = 1024
	// restFactor is how many times as long as a turn the pause after it is.
	restFactor = 10
	// A file that gave no answer in maxReads is left alone for unreadablePause.
	maxReads        = 2
	unreadablePause = uint64(time.Second)
)

// calls knows where the calls before return addresses lead. It is a [files.Reader].
type calls struct {
	env       *code.Env
	byContent map[*files.Content]*fileCalls
	count     int

	// mu guards wanted, which workers read. Only the resolver's goroutine changes it.
	mu     sync.Mutex
	wanted map[*files.Content]map[uint64]bool
}

type fileCalls struct {
	reach  map[uint64]derive.Reach // by the offset of the return address
	reads  int                     // since the last answer
	retry  uint64                  // until then the file is taken to be unreadable
	rested uint64                  // until then it is not read, so that no program keeps a worker busy
}

func newCalls(env *code.Env) *calls {
	return &calls{env: env, byContent: map[*files.Content]*fileCalls{}, wanted: map[*files.Content]map[uint64]bool{}}
}

func (cs *calls) Wants(c *files.Content) bool {
	return len(cs.wanted[c]) > 0 && cs.env.Queue.Now() >= cs.of(c).rested
}

func (cs *calls) Read(c *files.Content, f *files.Opened) func() {
	answers := map[uint64]derive.Reach{}
	cs.mu.Lock()
	for offset := range cs.wanted[c] {
		answers[offset] = derive.Reach{}
	}
	cs.mu.Unlock()
	began := cs.env.Machine.Now()
	for offset := range answers {
		answers[offset] = derive.ReachOf(f.File, offset)
	}
	took := cs.env.Machine.Now() - began
	return func() { cs.keep(c, answers, took) }
}

func (cs *calls) keep(c *files.Content, answers map[uint64]derive.Reach, took uint64) {
	if cs.count+len(answers) > maxCalls {
		clear(cs.byContent)
		cs.count = 0
	}
	file := cs.of(c)
	cs.count -= len(file.reach)
	cs.mu.Lock()
	for offset, reach := range answers {
		file.reach[offset] = reach
		delete(cs.wanted[c], offset)
	}
	cs.mu.Unlock()
	cs.count += len(file.reach)
	file.reads, file.rested = 0, cs.env.Queue.Now()+restFactor*took
}

func (cs *calls) Forget(c *files.Content) {
	if file := cs.byContent[c]; file != nil {
		cs.count -= len(file.reach)
		delete(cs.byContent, c)
	}
	cs.giveUp(c)
}

func (cs *calls) of(c *files.Content) *fileCalls {
	if cs.byContent[c] == nil {
		cs.byContent[c] = &fileCalls{reach: map[uint64]derive.Reach{}}
	}
	return cs.byContent[c]
}

func (cs *calls) want(c *files.Content, offset uint64) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.wanted[c] == nil {
		cs.wanted[c] = map[uint64]bool{}
	}
	if len(cs.wanted[c]) < maxCallsPerRead {
		cs.wanted[c][offset] = true
	}
}

func (cs *calls) giveUp(c *files.Content) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	delete(cs.wanted, c)
}

// Derived implements [code.Unwinder].
func (k *Kind) Derived(f *code.Frame) bool {
	t := k.tables.byContent[f.Content]
	return t != nil && t.rules != nil && t.rules.Derived(f.Source.FileOffset(f.Address))
}

// Called implements [code.Unwinder].
func (k *Kind) Called(s *code.Sample, caller, callee *code.Frame) (bool, code.Result) {
	if caller.Anonymous {
		return true, code.Resolved // a JIT compiler's code is in no file
	}
	if caller.Content == nil {
		return false, code.Volatile
	}
	offset := caller.Source.FileOffset(caller.Address)
	if t := k.tables.byContent[caller.Content]; t != nil && t.rules != nil && t.rules.Uncalled(offset) {
		return true, code.Resolved
	}
	reach, known := k.calls.of(caller.Content).reach[offset+1]
	switch {
	case known:
		direct := caller.Content == callee.Content && reach.Contains(callee.Source.FileOffset(callee.Address))
		return reach.Anywhere || direct, code.Resolved
	case !s.Overdue && k.askForCall(s, caller, offset+1):
		return true, code.Wait
	}
	return false, code.Volatile
}

// askForCall reports whether an answer about a return address is to be expected.
func (k *Kind) askForCall(s *code.Sample, caller *code.Frame, offset uint64) bool {
	c, now := caller.Content, k.env.Queue.Now()
	file := k.calls.of(c)
	if now < file.retry {
		return false
	}
	k.calls.want(c, offset)
	if now < file.rested || k.env.Files.Busy(caller.Source, c) {
		return true
	}
	if file.reads < maxReads {
		file.reads++
		k.env.Files.Reread(s.Thread, caller.Source)
		return true
	}
	file.reads, file.retry = 0, now+unreadablePause
	k.calls.giveUp(c)
	return false
}
