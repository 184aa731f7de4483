package why

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"oprof/report/query"
)

const (
	// maxProcessSamples bounds the time spent on processes, which no summary has.
	maxProcessSamples = 10e6
	// A process is heavy if it has fewestPeers others of its program, and takes
	// heavyTimes what nearly all of them do, and at least heavySeconds.
	fewestPeers  = 5
	heavyTimes   = 5
	heavySeconds = 2
)

// process is the running of one process.
type process struct {
	value query.Value
	uses  []use
	total float64
}

func (p *process) life() span { return span{p.uses[0].step, p.uses[len(p.uses)-1].step + 1} }

// readProcesses returns the processes of some programs in a span, by program, the busiest first.
// It returns none if that would take long.
func (x *explainer) readProcesses(sel query.Selection, l *load, sources []*source, in span) (map[string][]*process, error) {
	sel, wanted := running(l.interval(in).of(sel))
	if !wanted || len(sources) == 0 || !l.timed() || l.samples(in) > maxProcessSamples {
		return nil, nil
	}
	sel, err := narrowed(sel, sources)
	if err != nil {
		return nil, err
	}
	sel.GroupBy = query.Keys{query.ByProcess}
	t, err := x.rd.Timeline(sel, l.step)
	if _, empty := errors.AsType[*query.EmptyError](err); empty {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	processes := make([]process, len(t.Programs))
	for _, b := range t.Buckets {
		for _, u := range b.Programs {
			p, seconds := &processes[u.Program], float64(u.Weight)/float64(time.Second)
			p.uses, p.total = append(p.uses, use{l.index(b.Start), seconds}), p.total+seconds
		}
	}
	byProgram := map[string][]*process{}
	for i, total := range t.Programs {
		if value := total.Group[0]; value.PID > 0 {
			name := query.BaseName(value.Program)
			processes[i].value, byProgram[name] = value, append(byProgram[name], &processes[i])
		}
	}
	return byProgram, nil
}

// usualOf returns what nearly all of a process's peers took, if it took far more, or else 0.
func usualOf(p *process, peers []*process) float64 {
	if len(peers) <= fewestPeers || p.total < heavySeconds {
		return 0
	}
	totals := make([]float64, 0, len(peers))
	similar := 0
	for _, peer := range peers {
		if peer != p {
			totals = append(totals, peer.total)
		}
		if peer.total > p.total/2 {
			similar++
		}
	}
	if usual := quantile(totals, 0.9); p.total >= heavyTimes*usual && similar <= 2 {
		return usual
	}
	return 0
}

// examineProcesses gives each cause of running the process that it is mostly in, if that says anything.
func (x *explainer) examineProcesses(c *comparison, causes []Cause) error {
	var sources []*source
	for _, cause := range causes {
		if cause.source.runs() {
			sources = append(sources, cause.source)
		}
	}
	both := span{min(c.baseline.from, c.stretch.from), max(c.baseline.to, c.stretch.to)}
	byProgram, err := x.readProcesses(c.sel, c.load, sources, both)
	for i := range causes {
		if cause := &causes[i]; cause.source.runs() {
			c.findProcess(cause, byProgram[cause.source.name])
		}
	}
	return err
}

func (c *comparison) findProcess(cause *Cause, peers []*process) {
	if len(peers) == 0 {
		return
	}
	s := cause.source
	gain := func(p *process) float64 {
		return amountIn(p.uses, c.stretch)/s.sampled(c.stretch) - ratio(amountIn(p.uses, c.baseline), s.sampled(c.baseline))
	}
	p := slices.MaxFunc(peers, func(a, b *process) int { return cmp.Compare(gain(a), gain(b)) })
	found := &Process{PID: p.value.PID, Arguments: p.value.Arguments, Seconds: amountIn(p.uses, c.stretch)}
	// The baseline may reach a little into a new process's life.
	isNew := amountIn(p.uses, c.baseline) <= 0.15*found.Seconds && p.life().length() < c.stretch.length()+c.baseline.length()
	isNew = isNew && (c.baseline.from > c.stretch.from || p.life().from > c.baseline.from+c.baseline.length()/2)
	if isNew {
		found.First, found.Usual = c.time(p.life().from), usualOf(p, peers)
	}
	switch {
	case found.Usual > 0 && gain(p) > max(c.bar.cores, 0.2*cause.After):
		cause.Process, cause.score = found, max(cause.score, gain(p))
	case cause.score > 0 && gain(p) > 0.6*cause.score && (isNew || len(peers) > 1 || found.Arguments != ""):
		cause.Process = found
	}
}
