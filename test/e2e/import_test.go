package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

var goProfiles = workloads.Program{Name: "profiles", Source: "importing/testdata/profiles"}

func TestPprofComesOutAsItWentIn(t *testing.T) {
	s := harness.NewSession(t)
	s.Must(goProfiles.Path(t))
	pprof := strings.TrimSpace(testenv.Output(t, exec.Command(testenv.NeedTool(t, "go"), "tool", "-n", "pprof")))
	views := [][]string{{"-top", "-nodefraction=0"}, {"-traces"}, {"-top", "-lines", "-sample_index=0"}}
	for _, name := range []string{"cpu", "heap", "allocs", "mutex", "goroutine"} {
		original := name + ".pb.gz"
		s.Report("import", original, name)
		for _, source := range []string{original, "session:" + name} {
			s.Report("pprof", "-o", "out.pb.gz", source)
			for _, view := range views {
				want, got := s.Must(pprof, append(view, original)...).Stdout, s.Must(pprof, append(view, "out.pb.gz")...).Stdout
				if got != want {
					t.Errorf("pprof %v of %s (-in +out):\n%s", view, source, cmp.Diff(want, got))
				}
			}
		}
	}
	if tenants := harness.ByLabel(s.Pprof("cpu.pb.gz", "label:tenant=*th"), "tenant"); len(tenants) == 0 || tenants[""] > 0 {
		t.Errorf("the selected samples have the tenants %v", tenants)
	}
	s.Try("oprof-report", "cpu.pb.gz", "label:tenant=west").Fails(t, 1, "no sample matches")
	harness.Contains(t, s.Report("-l", "cpu.pb.gz"), "main.work")
	if r := s.Must("oprof-report", "timeline", "cpu.pb.gz"); strings.Count(r.Stdout, "100%") != 1 || strings.Contains(r.Stdout, "not sampled") ||
		!strings.Contains(r.Stderr, "all in one step") {
		t.Errorf("want one row:\n%s%s", r.Stderr, r.Stdout)
	}
	harness.Contains(t, s.Report("folded", "event:alloc_space", "heap.pb.gz"), "runtime/pprof.Do;main.work ")
}

func TestFilesNeedNoPrivilegeAndLeaveNothing(t *testing.T) {
	s := harness.NewUserSession(t)
	s.Env = []string{"OPROF_SESSION_DIR=", "TMPDIR=" + s.Work}
	const before, after = "main;parse 30\nmain;render 70\n", "main;parse 90\nmain;render 10\n"
	for name, text := range map[string]string{"before": before, "after 03:12": after} {
		if err := os.WriteFile(filepath.Join(s.Work, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, source := range []string{"before", "./before", "file:before"} {
		if r := s.Must("oprof-report", "folded", source); r.Stdout != before || r.Stderr != "" {
			t.Errorf("folded %s gives:\n%s%s", source, r.Stdout, r.Stderr)
		}
	}
	plain := s.Report("diff", "before", "after 03:12")
	harness.Contains(t, plain, "parse", "render")
	if braced := s.Report("diff", "{before}", "{", "file:after 03:12", "}"); braced != plain {
		t.Errorf("diff (-plain +in braces):\n%s", cmp.Diff(plain, braced))
	}
	s.Try("oprof-report", "-l", "perf.data").Fails(t, 1, "perf.data: no such file")
	s.Try("oprof-report", "-l", "file:/bin/sh").Fails(t, 1, "not a perf.data")
	s.Try("oprof-report", "-l", "before", "after 03:12").Fails(t, 2, "use diff")
	s.Try("oprof-report", "-l", "-i", "before").Fails(t, 2, "leave -i out")
	s.Try("oprof-report", "event:wait", "before").Fails(t, 1, "before holds no waiting")
	s.Try("oprof-report", "why", "before").Fails(t, 1, "oprof-report diff")
	if entries, err := os.ReadDir(s.Work); err != nil || len(entries) != 2 {
		t.Errorf("the folder holds %v: %v", entries, err)
	}

	s.Report("import", "before", "kept")
	if got := s.Report("folded", "session:kept"); got != before {
		t.Errorf("the session holds:\n%s", got)
	}
}
