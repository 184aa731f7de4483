package daemon

import (
	"testing"

	"oprof/internal/sample"
)

func TestProcessorsFollowTheRateAndTheCPUs(t *testing.T) {
	for _, c := range []struct {
		event      sample.Event
		cpus, want int
	}{
		{sample.Event{Frequency: 99}, 1, 1},
		{sample.Event{Frequency: 99}, 16, 1},
		{sample.Event{Frequency: 99}, 64, 6},
		{sample.Event{Frequency: 999}, 1, 2},
		{sample.Event{Frequency: 999}, 2, 4},
		{sample.Event{Period: 100000}, 8, 6},
	} {
		if got := processorsFor([]sample.Event{c.event}, c.cpus); got != c.want {
			t.Errorf("%d processors for %+v on %d CPUs; want %d", got, c.event, c.cpus, c.want)
		}
	}
}
