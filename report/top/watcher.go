package top

import (
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"oprof/daemon/control"
	"oprof/report/query"
	"oprof/store"
	"oprof/symbolize"
)

// reading is the machine at one moment.
type reading struct {
	at      time.Time // the end of the window
	status  *control.Report
	profile *query.Profile      // nil if nothing was sampled
	why     string              // nothing was sampled
	waits   []query.PresentWait // only while they are shown
	loads   []cpuLoad
	err     error
}

// cpuLoad is the share of time for which a CPU was busy since the last reading.
type cpuLoad struct {
	cpu  int64
	busy float64
}

// watcher takes readings, one at a time.
type watcher struct {
	dir    string
	source *query.Reader
	sel    query.Selection
	window time.Duration
	cpus   map[int64]procfs.CPUStat
	// showWaits is the view, which the screen may change during a reading.
	showWaits atomic.Bool
}

func newWatcher(dir string, sel query.Selection, window time.Duration) (*watcher, error) {
	if _, err := control.Status(dir); err != nil {
		return nil, err
	}
	source, err := query.Open(dir, symbolize.Options{SymbolsOnly: true, Warn: func(string) {}})
	if err != nil {
		return nil, err
	}
	source.Remember()
	w := &watcher{dir: dir, source: source, sel: sel, window: window}
	w.showWaits.Store(sel.OnlyWaiting() && !slices.Contains(sel.Events, "wall"))
	w.loads()
	return w, nil
}

func (w *watcher) read() (r reading) {
	r.err = w.source.Refresh()
	if r.err != nil {
		return r
	}
	r.status, r.err = control.Status(w.dir)
	if r.err != nil {
		return r
	}
	// The second of the last flush is not whole yet. For a user who may not
	// ask for a dump, it can be a flush interval ago.
	r.at = r.status.Flushed.Truncate(time.Second)
	if r.at.IsZero() {
		r.at = time.Now()
	}
	sel := w.sel
	sel.Since, sel.Until = r.at.Add(-w.window), r.at
	var err error
	r.profile, err = w.source.Load(sel, store.Stacks)
	if empty, ok := errors.AsType[*query.EmptyError](err); ok {
		r.why = empty.Reason
	} else {
		r.err = err
	}
	if r.err == nil && w.showWaits.Load() {
		r.waits, r.err = w.source.PresentWaits(w.sel, r.at)
	}
	r.loads = w.loads()
	return r
}

// loads asks the kernel, since most events say nothing of idle time.
func (w *watcher) loads() []cpuLoad {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	stat, err := proc.Stat()
	if err != nil {
		return nil
	}
	busy := func(s procfs.CPUStat) float64 { return s.User + s.Nice + s.System + s.IRQ + s.SoftIRQ + s.Steal }
	var loads []cpuLoad
	for _, cpu := range slices.Sorted(maps.Keys(stat.CPU)) {
		now, before := stat.CPU[cpu], w.cpus[cpu]
		used, idle := busy(now)-busy(before), now.Idle+now.Iowait-before.Idle-before.Iowait
		loads = append(loads, cpuLoad{cpu, min(1, max(0, used/max(used+idle, 0.01)))})
	}
	w.cpus = stat.CPU
	return loads
}
