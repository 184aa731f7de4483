package resolve

import (
	"slices"
	"strings"
	"time"

	"oprof/collector/process"
	"oprof/internal/sample"
)

// Threads of one process that have been blocked alike for poolAfter form a pool, if
// there are minPool of them. It is charged as one, without TIDs, so that its members
// cost neither time nor room in the store.
const (
	minPool   = 32
	poolAfter = uint64(5 * time.Second)
)

type pool struct {
	site    site // its task has no TID
	key     poolKey
	members uint64
	at      uint64 // up to when it has been charged
}

type poolKey struct {
	process *process.Process
	cgroup  uint64
	name    string // less the number at its end
	stack   sample.StackID
	facts   sample.Wait
}

func (r *Resolver) chargePools(until uint64) {
	ws := &r.waits
	ws.pools = slices.DeleteFunc(ws.pools, func(p *pool) bool { return p.members == 0 })
	for _, p := range ws.pools {
		if until > p.at {
			periods := (until - p.at + sample.WaitPeriod/2) / sample.WaitPeriod
			r.chargeSite(&p.site, charge{Stack: &p.site, Facts: p.key.facts, From: p.at, To: until, Periods: periods * p.members})
			p.at = until
		}
	}
}

// formPools pools the threads that it can, all having been charged up to now.
func (r *Resolver) formPools(now uint64) {
	ws := &r.waits
	for id, w := range ws.pooled {
		if w.reported+forgetAfter < now {
			w.pool.members--
			delete(ws.pooled, id)
		}
	}
	alike := map[poolKey][]uint64{}
	for id, w := range ws.threads {
		if s, facts, ok := w.Settled(now, poolAfter); ok && s.resolved && s.labels == w.labels && !w.ended {
			name := strings.TrimRight(w.thread.Comm, "0123456789")
			key := poolKey{w.thread.Process, w.labels.cgroup, name, s.stack, facts}
			alike[key] = append(alike[key], id)
		}
	}
	pools := map[poolKey]*pool{}
	for _, p := range ws.pools {
		p.key.stack = p.site.stack // each batch numbers it anew
		pools[p.key] = p
	}
	for key, ids := range alike {
		p := pools[key]
		if p == nil && len(ids) < minPool {
			continue
		}
		for _, id := range ids {
			w := ws.threads[id]
			w.owner, _, _ = w.Settled(now, poolAfter)
			if p == nil {
				p = &pool{site: *w.owner, key: key, at: now}
				p.site.task.TID = sample.Dropped
				ws.pools = append(ws.pools, p)
			}
			if w.thread.Comm != p.site.task.Comm {
				p.site.task.Comm = key.name + "*"
			}
			p.members++
			w.pool, ws.pooled[id] = p, w
			delete(ws.threads, id)
		}
	}
}

// leavePool has a thread charged for itself again.
func (r *Resolver) leavePool(id uint64, w *waiter) {
	ws, p := &r.waits, w.pool
	w.owner.stack, w.owner.batch = p.site.stack, p.site.batch
	w.Resume(p.at, w.owner)
	p.members--
	w.pool, ws.threads[id] = nil, w
	delete(ws.pooled, id)
}
