package daemon

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"oprof/collector"
	"oprof/events"
)

// parseEvents looks up the events that were named. No sampled ones means the
// default.
func (c config) parseEvents() (sampled, counted []events.Event, err error) {
	if c.tables.EventsDir != "" {
		if _, err := os.Stat(c.tables.EventsDir); err != nil {
			return nil, nil, fmt.Errorf("--events-dir: %w", err)
		}
	}
	parse := func(specs []string, blank string) (list []events.Event, err error) {
		for _, spec := range specs {
			if strings.EqualFold(spec, blank) {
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
	if sampled, err = parse(c.events, "default"); err == nil {
		counted, err = parse(c.counted, "none")
	}
	return sampled, counted, err
}

// plan is what to sample, once the events are known to work.
type plan struct {
	collector.Config
	eventReason string
	warnings    []string
}

// plan chooses the events and tries them, so that a dead PMU cannot give a
// silent, empty session.
func (c config) plan() (plan, error) {
	p := plan{Config: collector.Config{
		Frequency: c.frequency, Period: c.period, Depth: c.depth, Unwind: c.unwind, TableBudget: int(c.unwindMemory),
		CPUs: c.cpus, Cgroup: c.cgroup,
	}}
	var err error
	if p.Events, p.Counted, err = c.parseEvents(); err != nil {
		return plan{}, err
	}
	for _, e := range p.Events {
		if err := e.Trial(); err != nil {
			return plan{}, err
		}
	}
	if len(p.Events) == 0 {
		p.Events = make([]events.Event, 1)
		p.Events[0], p.eventReason = events.Default()
	}
	for _, e := range p.Events {
		if period := cmp.Or(e.Period, c.period); period != 0 {
			if err := e.CheckPeriod(period); err != nil {
				return plan{}, err
			}
		}
	}
	for _, path := range c.images {
		p.Images = append(p.Images, path)
		// The kernel reports paths with their links resolved.
		if real, err := filepath.EvalSymlinks(path); err == nil && real != path {
			p.Images = append(p.Images, real)
		} else if err != nil && filepath.IsAbs(path) {
			p.warnings = append(p.warnings, fmt.Sprintf("--image %s was not there at the start: it matches only if it appears, here or in a container", path))
		}
	}
	return p, nil
}
