package events

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events/internal/pmu/pmutest"
)

func reading(count, enabled, running uint64) perf.Reading {
	return perf.Reading{Count: count, Enabled: enabled, Running: running}
}

func TestScaling(t *testing.T) {
	for _, c := range []struct {
		what          string
		readings      []perf.Reading
		thread, exact bool
		estimate      uint64
		share         float64
	}{
		{"a counter of its own", []perf.Reading{reading(700, 100, 100)}, true, false, 700, 1},
		{"multiplexed", []perf.Reading{reading(700, 100, 70)}, true, false, 1000, 0.7},
		{"never scheduled", []perf.Reading{reading(0, 100, 0)}, true, false, 0, 0},
		{"a thread that moved between kinds of core", []perf.Reading{reading(900, 100, 30), reading(700, 100, 70)}, true, false, 1600, 1},
		{"the same, multiplexed", []perf.Reading{reading(450, 100, 15), reading(350, 100, 35)}, true, false, 1600, 0.5},
		{"a thread counted on one kind of core", []perf.Reading{reading(900, 100, 30)}, true, true, 900, 1},
		{"two memory controllers", []perf.Reading{reading(10, 100, 50), reading(30, 100, 100)}, false, false, 50, 0.75},
	} {
		if v := combine(c.readings, c.thread, c.exact); v.Estimate != c.estimate || v.Share() != c.share {
			t.Errorf("%s: %d with share %v, want %d with %v", c.what, v.Estimate, v.Share(), c.estimate, c.share)
		}
	}
}

// opened returns the calls that counting a list makes on a fixture.
func opened(f *pmutest.Fixture, list string, target Target) (calls []string, err error) {
	rules := f.Refuse
	f.Refuse = func(attr *unix.PerfEventAttr, pid, cpu int) unix.Errno {
		role := "member"
		if attr.Bits&unix.PerfBitDisabled != 0 {
			role = "leader"
		}
		calls = append(calls, fmt.Sprintf("%s %d:%#x pid %d cpu %d", role, attr.Type, attr.Config, pid, cpu))
		return rules(attr, pid, cpu)
	}
	groups, err := NewResolverOn(f.Machine(), Options{}).ParseList(list)
	if err != nil {
		return nil, err
	}
	s := &Counters{target: target}
	defer s.Close()
	for _, group := range groups {
		if err := s.openGroup(group); err != nil {
			return nil, err
		}
	}
	return calls, nil
}

func TestWhatIsOpenedWhere(t *testing.T) {
	thread, machine := Target{Threads: []int{7}, CPUs: []int{0, 1}}, Target{CPUs: []int{1, 2}}
	for _, c := range []struct {
		f      *pmutest.Fixture
		list   string
		target Target
		want   []string
	}{
		{pmutest.AlderLake(), "{cycles,instructions}", thread, []string{
			"leader 0:0x400000000 pid 7 cpu -1", "member 0:0x400000001 pid 7 cpu -1",
			"leader 0:0xa00000000 pid 7 cpu -1", "member 0:0xa00000001 pid 7 cpu -1",
		}},
		{pmutest.AlderLake(), "cycles", machine, []string{"leader 0:0x400000000 pid -1 cpu 1", "leader 0:0xa00000000 pid -1 cpu 2"}},
		{pmutest.CortexA9(), "l2c_310/drreq/,cycles", thread, []string{"leader 7:0x3 pid -1 cpu 0", "leader 0:0x0 pid 7 cpu -1"}},
		// The fixture refuses a precise event that does not sample.
		{pmutest.Intel(0x5e, 3), "cycles:pp", thread, []string{"leader 0:0x0 pid 7 cpu -1"}},
	} {
		got, err := opened(c.f, c.list, c.target)
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%s: %v %s", c.list, err, diff)
		}
	}
	for list, says := range map[string]string{"{cpu_core/cycles/,cpu_atom/cycles/}": "different PMUs", "cpu_atom/cycles/": "serves none of CPUs 0-1"} {
		if _, err := opened(pmutest.AlderLake(), list, Target{CPUs: slices.Clone(thread.CPUs)}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", list, err)
		}
	}
}
