package web

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	keepSidesFor = 2 * time.Minute
	mostSides    = 6
	// mostStacks bounds the memory of the sides beyond the latest two, at about 100 bytes each.
	mostStacks = 1 << 20
)

// recentSides keeps what was last shown, so that zooming, searching and moving
// between views do not read the store again.
type recentSides struct {
	mu      sync.Mutex
	entries []*recentSide // the latest first
	expiry  *time.Timer
}

type recentSide struct {
	key    string
	loaded chan struct{}
	stacks int // guarded by recentSides.mu
	side   *side
	err    error
}

// get returns the side with a key. The first caller to want it loads it, and
// goes on if its own client leaves, since the next request is often for the same.
func (r *recentSides) get(ctx context.Context, key string, load func() (*side, error)) (*side, error) {
	entry, isNew := r.find(key)
	if isNew {
		defer close(entry.loaded)
		entry.side, entry.err = load()
		r.settle(entry)
		return entry.side, entry.err
	}
	select {
	case <-entry.loaded:
		return entry.side, entry.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *recentSides) find(key string) (entry *recentSide, isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.expiry != nil {
		r.expiry.Stop()
	}
	r.expiry = time.AfterFunc(keepSidesFor, r.clear)
	at := slices.IndexFunc(r.entries, func(e *recentSide) bool { return e.key == key })
	if at < 0 {
		entry = &recentSide{key: key, loaded: make(chan struct{})}
	} else {
		entry = r.entries[at]
		r.entries = slices.Delete(r.entries, at, at+1)
	}
	r.entries = slices.Insert(r.entries, 0, entry)
	return entry, at < 0
}

// settle forgets a failure, and as many old sides as the bounds require.
func (r *recentSides) settle(entry *recentSide) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if entry.err != nil {
		r.entries = slices.DeleteFunc(r.entries, func(e *recentSide) bool { return e == entry })
		return
	}
	entry.stacks = len(entry.side.Stacks)
	stacks := 0
	for i, e := range r.entries {
		stacks += e.stacks
		if i == mostSides || i >= 2 && stacks > mostStacks {
			r.entries = slices.Delete(r.entries, i, len(r.entries))
			return
		}
	}
}

func (r *recentSides) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = nil
}
