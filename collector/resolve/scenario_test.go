package resolve_test

import (
	"testing"

	"oprof/collector/machine/machinetest"
	"oprof/collector/resolve"
	"oprof/collector/resolve/resolvetest"
)

// scenario is one row of a table test.
type scenario struct {
	name      string
	configure func(*machinetest.Machine, *resolve.Config)
	run       func(*resolvetest.Rig)
	want      counts
}

type counts = resolvetest.Counts

const text, library, anon = resolvetest.Text, resolvetest.Library, resolvetest.Anon

func runScenarios(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			r := resolvetest.New(t, s.configure)
			s.run(r)
			r.Expect(s.want)
		})
	}
}
