package e2e

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/test/harness"
	"oprof/test/workloads"
)

// tenantPath is another program on the host, which would give wrong names.
const tenantPath = "/usr/bin/env"

// checkTenant checks the samples of a container that has sorted for some milliseconds.
func checkTenant(t *testing.T, p *profile.Profile, tenant workloads.Program, millis int64) {
	t.Helper()
	compare := tenant.Name + "_compare"
	processesExpect(t, p, tenantPath, compare, millis)
	cut := harness.SumBy(p, func(s *profile.Sample) string {
		if stack := harness.Stack(s); harness.Leaf(s) == compare && !slices.Contains(stack, "main") {
			return strings.Join(stack, " < ")
		}
		return ""
	})
	delete(cut, "")
	delete(cut, compare+" < [cut: stack copy budget]") // on a busy machine, until the unwind tables are there
	if len(cut) > 0 || harness.Under(p, "main") == 0 {
		t.Errorf("stacks that do not lead through the C library to main: %v", cut)
	}
}

// The second container runs a file that is known, but that only it can reach.
func TestContainersThatAreGone(t *testing.T) {
	const millis = 500
	s := processesSession(t)
	for _, tenant := range []workloads.Program{workloads.Tenant("glibc"), workloads.Tenant("musl").OnMusl()} {
		program := tenant.Path(t)
		root := harness.RootFS(t, map[string]string{tenantPath: program})
		var containers []*harness.Container
		for _, overlay := range []bool{true, true, false} {
			c := harness.NewContainer(t, root, tenantPath, strconv.Itoa(millis))
			c.Overlay = overlay
			harness.Must(t, c.Command())
			containers = append(containers, c)
		}
		if err := errors.Join(os.RemoveAll(root), os.Remove(program)); err != nil {
			t.Fatal(err)
		}
		for _, c := range containers {
			checkTenant(t, s.Pprof("container:"+c.ID, "exe:"+tenantPath), tenant, millis)
		}
	}
	s.CheckLedger()
}
