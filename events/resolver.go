package events

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"oprof/events/internal/pmu"
	"oprof/events/internal/table"
)

// Resolver gives names their meaning on one machine. It reads a table only once
// a name needs it.
type Resolver struct {
	machine *pmu.Machine
	opts    Options
	table   func() (*table.Table, error)
}

// NewResolver returns a resolver for the machine that the program runs on.
func NewResolver(opts Options) *Resolver { return NewResolverOn(pmu.Host(), opts) }

// NewResolverOn returns a resolver for m, which may be a test's fixture.
func NewResolverOn(m *pmu.Machine, opts Options) *Resolver {
	r := &Resolver{machine: m, opts: opts}
	r.table = sync.OnceValues(r.loadTable)
	return r
}

// Machine returns the machine that r resolves names for.
func (r *Resolver) Machine() *pmu.Machine { return r.machine }

// chosen reports whether the user named a table.
func (r *Resolver) chosen() bool { return r.opts != Options{} }

func (r *Resolver) loadTable() (*table.Table, error) {
	if r.opts.EventsDir != "" {
		return table.Load(r.opts.EventsDir, r.opts.CPUType, r.machine.CPU(nil))
	}
	model, ok := table.ModelNamed(r.opts.CPUType)
	if cpu, isID := pmu.ParseCPUID(r.opts.CPUType); isID {
		model = table.Identify(cpu)
	} else if r.opts.CPUType == "" {
		model = table.Identify(r.machine.CPU(nil))
	} else if !ok {
		return nil, fmt.Errorf("unknown CPU type %q%s\nThe types are %s. "+
			"For another CPU, give its vendor's files with --events-dir",
			r.opts.CPUType, suggest(r.opts.CPUType, CPUTypes()), strings.Join(CPUTypes(), ", "))
	}
	t, err := table.Builtin(model)
	if err != nil || model.Layout != table.CortexA9 {
		return t, err
	}
	l2, err := table.L2Controller(pl310)
	t.Events = append(t.Events, l2.Events...)
	return t, err
}

// CPUTypes returns the types that have a built-in table.
func CPUTypes() []string {
	var types []string
	for _, m := range table.Models() {
		types = append(types, m.Type)
	}
	return types
}

// Model returns the kind of CPU that names are resolved for.
func (r *Resolver) Model() (table.Model, error) {
	if !r.chosen() {
		return table.Identify(r.machine.CPU(nil)), nil
	}
	t, err := r.table()
	if err != nil {
		return table.Model{}, err
	}
	return t.Model, nil
}

// model is Model for callers that have passed its error on already.
func (r *Resolver) model() table.Model {
	m, _ := r.Model()
	return m
}

// foreign reports whether the chosen table is for another CPU than the machine's.
func (r *Resolver) foreign() bool {
	return r.chosen() && !slices.ContainsFunc(append(r.machine.Cores(), nil), func(p *pmu.PMU) bool {
		return table.Identify(r.machine.CPU(p)).Type == r.model().Type
	})
}

func (r *Resolver) otherVendor() bool {
	return r.model().Layout.Vendor() != table.Identify(r.machine.CPU(nil)).Layout.Vendor()
}

// cores returns the core PMUs. Where the machine has none, or is not the CPU
// that was asked about, one is described from the model, so that events can
// still be encoded.
func (r *Resolver) cores() []*pmu.PMU {
	if cores := r.machine.Cores(); len(cores) > 0 && !r.foreign() {
		return cores
	}
	return []*pmu.PMU{r.describedCore(r.coreName())}
}

func (r *Resolver) coreName() string {
	switch r.model().Layout {
	case table.CortexA9:
		return "armv7_cortex_a9"
	case table.Armv8:
		return "armv8_pmuv3"
	}
	return "cpu"
}

func (r *Resolver) describedCore(name string) *pmu.PMU {
	return pmu.Described(pmu.PMU{Name: name, Type: unix.PERF_TYPE_RAW, Core: true}, r.model().Layout.Format())
}

// The PMUs of Arm's L2 cache controllers.
const (
	l2c220 = "l2c_220"
	pl310  = "l2c_310"
)

// pmus returns the PMUs that a name stands for. "cpu" is every core PMU.
func (r *Resolver) pmus(name string) []*pmu.PMU {
	name = strings.ToLower(name)
	if found := r.machine.Find(name); found != nil && (!found[0].Core || !r.foreign()) {
		return found
	}
	switch {
	case name == "cpu" || name == r.coreName():
		return r.cores()
	case name == l2c220 || name == pl310:
		return []*pmu.PMU{pmu.Described(pmu.PMU{Name: name, Shared: true}, table.L2C.Format())}
	case !r.chosen() || !strings.HasPrefix(name, "cpu_"):
		return nil
	case r.cores()[0].Present():
		// A hybrid CPU with one kind of core turned off has a single PMU, "cpu".
		if name == "cpu_core" && len(r.cores()) == 1 {
			return r.cores()
		}
		return nil
	}
	return []*pmu.PMU{r.describedCore(name)}
}

// pmusOf returns the PMUs that count a row of the table.
func (r *Resolver) pmusOf(t *table.Table, row *table.Event) []*pmu.PMU {
	if row.PMU != "" {
		return r.pmus(row.PMU)
	}
	// A vendor's table covers one of a big.LITTLE machine's kinds of core.
	own := slices.DeleteFunc(r.cores(), func(p *pmu.PMU) bool { return r.machine.CPU(p).ID() != t.CPU.ID() })
	if len(own) > 0 {
		return own
	}
	return r.cores()
}

// unavailable says why an event of p, which can be encoded, must not be opened.
func (r *Resolver) unavailable(p *pmu.PMU) string {
	switch {
	case p.Present():
	case p.Shared:
		return "this machine has no PMU " + p.Name + ": it takes that cache controller and a kernel with " +
			"CONFIG_CACHE_L2X0_PMU"
	case !p.Core:
	case r.chosen() && r.model().Layout == table.P5:
		return "Linux has no perf_events driver for the Pentium's counters, " +
			"so its events can be explained but not opened; use cpu-clock"
	case r.foreign() && (r.otherVendor() || strings.HasPrefix(p.Name, "cpu_")):
		return "the table is for " + r.model().Title + ", and this machine has another CPU"
	}
	return ""
}
