//go:build manual

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// These tests plant causes under a daemon with its default rate, and need a quiet machine.

const whyQuiet, whyIncident = 12 * time.Second, 10 * time.Second

// whyFirst checks the first cause, with the time given and without it.
func whyFirst(t *testing.T, s *harness.Session, window, selectors []string, right func(whyCause) bool) {
	t.Helper()
	if causes := whyCauses(t, s, slices.Concat(window, selectors)...); len(causes) == 0 || !right(causes[0]) {
		t.Errorf("with the time: %+v", causes)
	}
	if causes := whyCauses(t, s, selectors...); !slices.ContainsFunc(causes, right) {
		t.Errorf("without the time: %+v", causes)
	}
}

func whyNone(t *testing.T, s *harness.Session, args ...string) {
	t.Helper()
	if causes := whyCauses(t, s, args...); len(causes) > 0 {
		t.Errorf("on an unchanged load: %+v", causes)
	}
}

func whyOwnTree() []string { return []string{fmt.Sprint("tree:", os.Getpid())} }

func TestWhyPlantedInAPacedService(t *testing.T) {
	program := whyCheckout.Path(t)
	s := harness.NewSession(t)
	s.Start()
	whyServe(t, program, false, whyQuiet, "100")
	unchanged := whyDuring(func() { whyServe(t, program, false, whyIncident, "100") })
	window := whyDuring(func() { whyServe(t, program, true, whyIncident, "100") })
	whyNone(t, s, append(unchanged, program)...)
	whyNone(t, s, unchanged[1], program) // a search up to then
	whyFirst(t, s, window, whyOwnTree(), func(c whyCause) bool {
		return c.Program == program && slices.Contains(c.Path, "main.validate")
	})
}

func TestWhyPlantedNeighbour(t *testing.T) {
	program, hog := whyCheckout.Path(t), processesProgram(t, "hog")
	s := harness.NewSession(t)
	s.Start()
	harness.Start(t, exec.Command(program))
	time.Sleep(whyQuiet)
	window := whyDuring(func() {
		for range 2 * runtime.NumCPU() {
			defer harness.Start(t, exec.Command(hog, "work", "60000")).Kill() //nolint:errcheck // it may have ended
		}
		time.Sleep(whyIncident)
	})
	for _, selectors := range [][]string{whyOwnTree(), {program}} {
		whyFirst(t, s, window, selectors, func(c whyCause) bool { return c.Program == hog && c.Event == "cpu-clock" })
	}
}

func TestWhyPlantedInABuild(t *testing.T) {
	s := harness.NewSession(t)
	// Each small file takes a fraction of a second, and heavy.cc several.
	const makefile = ".PHONY: all\nall: $(addsuffix .o,$(shell seq 30) heavy $(shell seq 31 45))\n" +
		"heavy.o: ; $(CXX) -O2 -g -c heavy.cc\n%.o: ; $(CXX) -O2 -c small.cc -o $@\n"
	heavy, err := os.ReadFile(testenv.Source("test", "workloads", "cost", "compiled.cc"))
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"Makefile": makefile, "heavy.cc": string(heavy),
		"small.cc": "#include <string>\nstd::string twice(std::string s) { return s + s; }\n",
	} {
		if err := os.WriteFile(filepath.Join(s.Work, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	s.Oprof("record", "--arguments", "--", "make", "-s")
	causes := whyCauses(t, s)
	if len(causes) == 0 || filepath.Base(causes[0].Program) != "cc1plus" || !strings.Contains(causes[0].Process.Arguments, "heavy.cc") {
		t.Errorf("%+v", causes)
	}
}

func TestWhyPlantedInPostgreSQL(t *testing.T) {
	testenv.NeedRoot(t)
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(servers) == 0 {
		testenv.Missing(t, "PostgreSQL is not installed")
	}
	server, home := servers[0], testenv.PublicDir(t)
	if err := os.Chown(home, harness.Nobody, harness.Nobody); err != nil {
		t.Fatal(err)
	}
	tool := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(server), name), args...)
		cmd.Dir, cmd.Env = home, []string{"PGHOST=" + home, "PGDATA=" + home + "/data", "PGDATABASE=postgres"}
		return harness.As(cmd, harness.Nobody)
	}
	sql := func(text string) { harness.Must(t, tool("psql", "-c", text)) }
	harness.Must(t, tool("initdb", "--no-sync", "-A", "trust"))
	harness.Must(t, tool("pg_ctl", "start", "-w", "-l", "log", "-o", "-c listen_addresses= -c fsync=off -k "+home))
	t.Cleanup(func() { harness.Must(t, tool("pg_ctl", "stop", "-m", "immediate")) })
	harness.Must(t, tool("pgbench", "-i", "-s", "1"))

	s := harness.NewSession(t)
	s.Start()
	harness.Start(t, tool("pgbench", "-S", "-c", "4", "-R", "3000", "-L", "20", "-T", "600"))
	time.Sleep(whyQuiet)
	selectors := []string{"exe:postgres,pgbench", fmt.Sprint("user:", harness.Nobody)}
	unchanged := whyDuring(func() { time.Sleep(whyIncident / 2) })
	lock := whyDuring(func() {
		sql(fmt.Sprintf("begin; lock pgbench_accounts; select pg_sleep(%.0f); commit", whyIncident.Seconds()))
	})
	time.Sleep(whyQuiet)
	sql("alter table pgbench_accounts drop constraint pgbench_accounts_pkey")
	index := whyDuring(func() { time.Sleep(whyIncident) })

	whyNone(t, s, append(unchanged, selectors...)...)
	whyNone(t, s, append(selectors, unchanged[1])...)
	whyFirst(t, s, lock, selectors, func(c whyCause) bool {
		return c.Program == server && c.Wait == "lock" && slices.Contains(c.Path, "ProcSleep")
	})
	whyFirst(t, s, index, selectors, func(c whyCause) bool {
		return c.Program == server && c.Event == "cpu-clock" && slices.Contains(c.Path, "ExecScan")
	})
}
