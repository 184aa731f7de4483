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
	labels  labels // less the number at the end of the name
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
		if s, facts, ok := w.Settled(now, poolAfter); ok && s.resolved && r.ownerOf(w).resolved && !w.ended {
			key := poolKey{w.thread.Process, w.labels, s.stack, facts}
			key.labels.comm = strings.TrimRight(key.labels.comm, "0123456789")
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
			if p == nil {
				p = &pool{site: *w.owner, key: key, at: now}
				p.site.task.TID, p.site.stack, p.site.batch = sample.Dropped, key.stack, ws.batch
				ws.pools = append(ws.pools, p)
			}
			if w.labels.comm != p.site.task.Comm {
				p.site.task.Comm = key.labels.comm + "*"
			}
			p.members++
			w.Resume(now, &p.site) // a member needs no site of its own
			w.owner, w.pool, ws.pooled[id] = nil, p, w
			delete(ws.threads, id)
		}
	}
}

// leavePool has a thread charged for itself again.
func (r *Resolver) leavePool(id uint64, w *waiter) {
	ws, p := &r.waits, w.pool
	own := p.site
	own.labels, own.task.TID, own.task.Comm = w.labels, w.thread.TID, w.labels.comm
	w.owner = &own
	w.Resume(p.at, w.owner)
	p.members--
	w.pool, ws.threads[id] = nil, w
	delete(ws.pooled, id)
}
