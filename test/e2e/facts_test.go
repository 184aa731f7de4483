package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"oprof/internal/testenv"
	"oprof/report/query"
	"oprof/symbolize"
	"oprof/test/harness"
)

// factsRows returns the selected samples by the labels of their groups.
func factsRows(t *testing.T, s *harness.Session, keys string, selectors ...string) map[string]uint64 {
	t.Helper()
	sel, err := query.ParseSelection(selectors, "", "", time.Now())
	if err != nil || sel.GroupBy.Set(keys) != nil {
		t.Fatal(keys, selectors, err)
	}
	rd, err := query.OpenSelection(s.Dir, sel, symbolize.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer rd.Close()
	totals, err := rd.Totals(sel)
	if err != nil {
		t.Fatal(err)
	}
	rows := map[string]uint64{}
	for _, row := range totals.Rows[0] {
		rows[row.Label()] += row.Samples
	}
	return rows
}

func TestFactsOfBriefProcesses(t *testing.T) {
	testenv.NeedRoot(t)
	const build = "0123456789abcdef0123456789abcdef01234567"
	parent, brief := processesProgram(t, "parent"), processesProgram(t, "fleet", "-Wl,--build-id=0x"+build)
	setpriv := testenv.NeedTool(t, "setpriv")
	s := processesSession(t, "--waiting=false")
	if s.Status().Unwinder != "bpf" {
		testenv.Missing(t, "BPF cannot be used")
	}
	// Each child changes its user and ends within milliseconds, and so does the shell between it and the root.
	root := harness.Start(t, exec.Command(parent, "repeat", "100", "/bin/sh", "-c",
		`"$0" --reuid=54321 "$1" work 3; exit`, setpriv, brief))
	if r := root.Result(); r.Code != 0 {
		t.Fatalf("%+v", r)
	}
	s.Must(brief, "work", "100") // outside the tree
	s.Oprof("dump")

	sh, _ := filepath.EvalSymlinks("/bin/sh")
	want := "54321 " + filepath.Base(sh) + " " + build[:12]
	for _, selector := range []string{fmt.Sprint("tree:", root.Pid), "user:54321"} {
		rows := factsRows(t, s, "user,parent,build", selector, "function:fleet_work")
		if len(rows) != 1 || rows[want] < 150 {
			t.Errorf("%s: %v; want about 300 samples of %q alone", selector, rows, want)
		}
	}
	if rows := factsRows(t, s, "user", "build:"+build[:8]); rows["root"] < 50 || rows["54321"] < 150 {
		t.Errorf("by user: %v", rows)
	}
	for label := range factsRows(t, s, "process", "exe:"+brief) {
		if strings.Contains(label, "work") {
			t.Errorf("arguments were stored unasked: %q", label)
		}
	}
}

func TestArgumentsStayInTheStore(t *testing.T) {
	program := processesProgram(t, "argued")
	s := processesSession(t, "--arguments", "--waiting=false")
	pid, finish := processesAwait(t, exec.Command(program, "orphan", "300", "--password=hunter2"))
	finish()
	s.Oprof("dump")
	selector := fmt.Sprint("pid:", pid)
	shown := func(selectors ...string) bool {
		return strings.Contains(fmt.Sprint(factsRows(t, s, "process", selectors...)), "orphan 300 --password=hunter2")
	}
	if !shown(selector) {
		t.Errorf("no arguments in %v", factsRows(t, s, "process", selector))
	}
	if strings.Contains(s.Pprof(selector).String()+s.Report("folded", selector), "hunter2") {
		t.Error("an export holds arguments")
	}
	for flag, want := range map[string]bool{"--arguments": true, "--arguments=false": false} {
		archive := filepath.Join(t.TempDir(), "a.oprof")
		s.Report("archive", "-o", archive, flag, selector)
		if info, err := os.Stat(archive); err != nil || info.Mode().Perm() != 0o600 || shown("archive:"+archive) != want {
			t.Errorf("archive %s: wrong arguments or mode: %v", flag, err)
		}
	}
}
