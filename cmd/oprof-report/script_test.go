package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/rogpeppe/go-internal/testscript"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata/script")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"oprof-report": main, "opreport": main, "opannotate": main})
}

// TestScripts runs the command on the sessions of fixture_test.go.
func TestScripts(t *testing.T) {
	fixture := t.TempDir()
	writeFixture(t, fixture)
	testscript.Run(t, testscript.Params{
		Dir:                 filepath.Join("testdata", "script"),
		UpdateScripts:       *update,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			dir := filepath.Join(env.WorkDir, "data")
			env.Setenv("OPROF_SESSION_DIR", dir)
			env.Setenv("TZ", "UTC")
			return os.CopyFS(dir, os.DirFS(fixture))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "show-pprof": showPprof, "damage": damage},
	})
}

// exits CODE PROGRAM ARG... runs a program that must fail with that code and print no result.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); !errors.As(err, &exit) || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
	if out := ts.ReadFile("stdout"); out != "" {
		ts.Fatalf("a failure printed %q", out)
	}
}

// show-pprof FILE checks a profile and prints it with sorted samples.
func showPprof(ts *testscript.TestScript, _ bool, args []string) {
	p, err := profile.ParseData([]byte(ts.ReadFile(args[0])))
	ts.Check(err)
	out := ts.Stdout()
	for _, t := range p.SampleType {
		fmt.Fprintf(out, "%s/%s ", t.Type, t.Unit)
	}
	fmt.Fprintf(out, "default=%s period=%d time=%d duration=%d\n", p.DefaultSampleType, p.Period, p.TimeNanos, p.DurationNanos)
	for _, m := range p.Mapping {
		fmt.Fprintf(out, "mapping %s id=%s functions=%v\n", m.File, m.BuildID, m.HasFunctions)
	}
	for _, comment := range p.Comments {
		fmt.Fprintln(out, "comment", comment)
	}
	var lines []string
	for _, s := range p.Sample {
		line := fmt.Sprint(s.Value)
		for _, loc := range s.Location {
			if m := loc.Mapping; m != nil && (loc.Address < m.Start || loc.Address >= m.Limit) {
				ts.Fatalf("address %#x lies outside %s", loc.Address, m.File)
			}
			var inlined []string
			for _, l := range loc.Line {
				inlined = append(inlined, fmt.Sprintf("%s:%d:%d", l.Function.Name, l.Function.StartLine, l.Line))
			}
			line += " " + strings.Join(inlined, "|")
		}
		for _, key := range slices.Sorted(maps.Keys(s.Label)) {
			line += fmt.Sprintf(" %s=%s", key, s.Label[key][0])
		}
		for _, key := range slices.Sorted(maps.Keys(s.NumLabel)) {
			line += fmt.Sprintf(" %s=%d", key, s.NumLabel[key][0])
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	fmt.Fprintln(out, strings.Join(lines, "\n"))
}

// damage SESSION overwrites the first segment of a session with rubbish.
func damage(ts *testscript.TestScript, _ bool, args []string) {
	segments, err := filepath.Glob(ts.MkAbs(filepath.Join("data", "sessions", args[0], "*.db")))
	ts.Check(err)
	ts.Check(os.WriteFile(segments[0], bytes.Repeat([]byte("rubbish "), 4096), 0o600))
}
