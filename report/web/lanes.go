package web

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"oprof/internal/sample"
	"oprof/report/query"
)

// stackedGroups is how many groups of a lane have a colour. The rest are summed.
const stackedGroups = 9

// lane and layer are the Lane and Layer of page/types.js.
type lane struct {
	Event    string    `json:"event"`
	Title    string    `json:"title"`
	Layers   []layer   `json:"layers"`
	Observed []float32 `json:"observed"`
	Lost     []uint64  `json:"lost"`
}

type layer struct {
	Name     string    `json:"name"`
	Label    string    `json:"label"`
	Selector string    `json:"selector"`
	Others   int       `json:"others"`
	Values   []float32 `json:"values"`
}

// addLanes reads the timeline of each lane. Counted events come last.
func (c *chart) addLanes(chosen *choice) error {
	var counted []lane
	for i, event := range c.laneEvents() {
		t, err := c.read(chosen, event, i == 0)
		if err != nil {
			return err
		}
		if i == 0 {
			counted = c.counterLanes(t)
		}
		c.Lanes = append(c.Lanes, c.eventLane(chosen, event, t))
	}
	c.Lanes = append(c.Lanes, counted...)
	return nil
}

// read returns an event's timeline. The first widens the chart's step if the samples have been rolled up.
func (c *chart) read(chosen *choice, event string, first bool) (*query.Timeline, error) {
	sel, err := chosen.of(c.Session, event, span{c.Since, c.Until})
	if err != nil {
		return nil, err
	}
	step := time.Duration(c.Step) * time.Second
	t, err := chosen.source.Timeline(sel, step)
	if isEmpty(err) {
		return &query.Timeline{Step: step}, nil
	}
	if err == nil && first {
		c.setStep(t.Step)
	}
	return t, err
}

func (c *chart) newLane(event, title string) lane {
	steps := (c.Until - c.Since + c.Step - 1) / c.Step
	return lane{Event: event, Title: title, Layers: []layer{}, Observed: make([]float32, steps), Lost: make([]uint64, steps)}
}

// buckets yields the buckets of a timeline that the chart has room for, with their places in it.
func (c *chart) buckets(t *query.Timeline) iter.Seq2[int, *query.Bucket] {
	return func(yield func(int, *query.Bucket) bool) {
		for i := range t.Buckets {
			start := t.Buckets[i].Start.Unix()
			if start >= c.Since && start < c.Until && !yield(int((start-c.Since)/c.Step), &t.Buckets[i]) {
				return
			}
		}
	}
}

func (c *chart) eventLane(chosen *choice, event string, t *query.Timeline) lane {
	l := c.newLane(event, laneTitle(event, t, chosen.foldsIdle()))
	var layerOf []int
	l.Layers, layerOf = rankLayers(t.Programs)
	for i := range l.Layers {
		l.Layers[i].Values = make([]float32, len(l.Observed))
	}
	for at, b := range c.buckets(t) {
		l.Observed[at], l.Lost[at] = float32(b.Observed.Seconds()), b.Lost
		for _, use := range b.Programs {
			l.Layers[layerOf[use.Program]].Values[at] += float32(t.Rate(b, use.Weight))
		}
	}
	return l
}

func laneTitle(event string, t *query.Timeline, foldsIdle bool) string {
	switch {
	case event == wallEvent:
		return "Threads running or waiting"
	case event == sample.WaitEvent && foldsIdle:
		return "Waiting: threads held up"
	case event == sample.WaitEvent:
		return "Waiting: threads"
	case t.Event.Name == "":
		return event
	case t.Event.Measure != sample.CPUTime:
		return event + " per second"
	case t.CPUs > 0:
		return "Running: CPUs, of " + strconv.Itoa(t.CPUs)
	}
	return "Running: CPUs"
}

// rankLayers returns the busiest groups and one layer for the rest, and the layer of
// each total. A group has a total for each kind of waiting.
func rankLayers(totals []query.ProgramTotal) (layers []layer, layerOf []int) {
	weights, values := map[string]uint64{}, map[string]query.Value{}
	for _, total := range totals {
		value := total.Group[0]
		weights[value.Name] += total.Weight
		values[value.Name] = value
	}
	names := slices.SortedFunc(maps.Keys(weights), func(a, b string) int {
		return cmp.Or(cmp.Compare(weights[b], weights[a]), cmp.Compare(a, b))
	})
	stacked := names[:min(len(names), stackedGroups)]
	layers = []layer{}
	for _, name := range stacked {
		layers = append(layers, layer{Name: name, Label: values[name].Label, Selector: values[name].Selector})
	}
	if others := len(names) - len(stacked); others > 0 {
		layers = append(layers, layer{Label: query.Number(uint64(others)) + " more", Others: others})
	}
	for _, total := range totals {
		at := slices.Index(stacked, total.Group[0].Name)
		if at < 0 {
			at = len(stacked)
		}
		layerOf = append(layerOf, at)
	}
	return layers, layerOf
}

func (c *chart) counterLanes(t *query.Timeline) []lane {
	var lanes []lane
	for i, counter := range t.Counters {
		l := c.newLane("", counter.Name+" per second")
		values := make([]float32, len(l.Observed))
		for at, b := range c.buckets(t) {
			l.Observed[at], values[at] = float32(b.Counters[i].Observed.Seconds()), float32(b.Counters[i].Rate())
		}
		l.Layers = []layer{{Name: counter.Name, Label: counter.Name + " per second", Values: values}}
		lanes = append(lanes, l)
	}
	return lanes
}
