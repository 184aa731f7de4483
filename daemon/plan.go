package daemon

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"oprof/collector"
	"oprof/collector/live"
	"oprof/collector/perf"
	"oprof/events"
	"oprof/internal/safefile"
)

// parseEvents looks up the events to sample and those to count.
func (c config) parseEvents() (sampled, counted []events.Event, err error) {
	if c.tables.EventsDir != "" {
		if _, err := os.Stat(c.tables.EventsDir); err != nil {
			return nil, nil, fmt.Errorf("--events-dir: %w", err)
		}
	}
	if sampled, err = c.parseSpecs(c.events, "default"); err != nil {
		return nil, nil, err
	}
	if sampled == nil {
		sampled, err = c.parseSpecs([]string{events.Default}, "default")
		if err != nil {
			return nil, nil, err
		}
	}
	counted, err = c.parseSpecs(c.counted, "none")
	return sampled, counted, err
}

// parseSpecs gives no events for unset, the word that undoes a saved list.
func (c config) parseSpecs(specs []string, unset string) ([]events.Event, error) {
	var list []events.Event
	for _, spec := range specs {
		if strings.EqualFold(spec, unset) {
			if len(specs) > 1 {
				return nil, fmt.Errorf("the event %q cannot be combined with others; name each", spec)
			}
			continue
		}
		e, err := events.Parse(spec, c.tables)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(list, func(o events.Event) bool { return strings.EqualFold(o.Spec, spec) }) {
			return nil, fmt.Errorf("the event %s is named twice, which would double its figures", spec)
		}
		list = append(list, e)
	}
	return list, nil
}

// plan is what to sample, once the events are known to work.
type plan struct {
	collector.Config
	warnings []string
}

// plan tries the events, so that a dead PMU cannot give a silent, empty session,
// and fits the settings to the machine as it is now.
func (c config) plan() (plan, error) {
	p := plan{Config: collector.Config{Cgroup: c.cgroup, Arguments: c.arguments}}
	p.Config.Config = live.Config{
		Frequency: c.frequency, Period: c.period, Depth: c.depth, Unwind: c.unwind, TableBudget: int(c.unwindMemory),
		CPUs: c.cpus,
	}
	if c.waiting {
		p.Waiting = &live.Lasting
	}
	var err error
	if p.Events, p.Counted, err = c.parseEvents(); err != nil {
		return plan{}, err
	}
	for _, e := range p.Events {
		if period := cmp.Or(e.Period, c.period); period != 0 {
			if err := e.CheckPeriod(period); err != nil {
				return plan{}, err
			}
		}
		if err := e.Trial(); err != nil {
			return plan{}, err
		}
	}
	if c.defaultRate && slices.ContainsFunc(p.Events, func(e events.Event) bool { return e.Period == 0 }) {
		p.fitFrequency()
	}
	for _, path := range c.images {
		p.addImage(path)
	}
	return p, nil
}

func (p *plan) warnf(format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

// fitFrequency lowers a default frequency to what the kernel allows. The kernel
// lowers its limit by itself when interrupts take long.
func (p *plan) fitFrequency() {
	limit, ok := perf.Sysctl("perf_event_max_sample_rate")
	if !ok {
		return
	}
	if fitted := frequencyWithin(p.Frequency, uint64(limit)); fitted != p.Frequency {
		p.warnf("sampling at %d Hz and not %d, because kernel.perf_event_max_sample_rate is %d",
			fitted, p.Frequency, limit)
		p.Frequency = fitted
	}
}

// frequencyWithin keeps to half of the limit. The kernel enforces it in each
// timer tick, so an event close to it is throttled and then restarts in step with
// the tick. Like the defaults, the result ends in 9 to stay out of step with timers.
func frequencyWithin(wanted, limit uint64) uint64 {
	most := limit / 2
	switch {
	case wanted <= most:
		return wanted
	case most < 10:
		return max(most, 1)
	}
	return most/10*10 - 1
}

func (p *plan) addImage(path string) {
	p.Images = append(p.Images, path)
	if !filepath.IsAbs(path) {
		return // such as [kernel]
	}
	// The kernel reports paths with their links resolved.
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		p.warnf("--image %s was not there at the start: it matches only if it appears, here or in a container", path)
		return
	}
	if resolved != path {
		p.Images = append(p.Images, resolved)
	}
	if isScript(resolved) {
		p.warnf("--image %s is a script, so nothing matches it: name its interpreter", path)
	}
}

func isScript(path string) bool {
	f, err := safefile.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var magic [2]byte
	_, err = io.ReadFull(f, magic[:])
	return err == nil && string(magic[:]) == "#!"
}
