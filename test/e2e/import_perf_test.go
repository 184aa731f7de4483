package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// perfsEnv lists further perf programs to test, separated as in PATH.
const perfsEnv = "OPROF_TEST_PERFS"

// quickRecord is perf record without the thread that takes up to a second to stop.
const quickRecord = `"$PERF" record --no-bpf-event -q -F 2000 -o perf.data `

func compileMixed(t *testing.T, path string, flags ...string) {
	source := testenv.Source("test", "workloads", "importing", "mixed.c")
	testenv.CompileTo(t, "gcc", path, append(flags, "-O1", "-Wl,--build-id", source)...)
}

// perfSession is a session whose shell has a perf in $PERF.
type perfSession struct {
	*harness.Session
	t *testing.T
}

func newPerfSession(t *testing.T, perf string) perfSession {
	testenv.NeedRoot(t)
	s := harness.NewSession(t)
	s.Env = []string{"PERF=" + perf, "DEBUGINFOD_URLS=", "PERF_BUILDID_DIR=" + filepath.Join(s.Work, ".debug")}
	return perfSession{s, t}
}

func (s perfSession) shell(script string) string {
	s.t.Helper()
	return s.Must("/bin/sh", "-ec", script).Stdout
}

// perfScriptLine is the PID, period, event, function and image of one sample.
var perfScriptLine = regexp.MustCompile(`(?m)^ *(\d+) +(\d+) +([\w-]+)\S*: +[0-9a-f]+ (.*) \((.*)\)$`)

// weightKey tells functions apart in the program, and elsewhere, where a function
// may have several names, only the kernel from the rest.
func weightKey(event, pid, function, image, program string) string {
	switch {
	case strings.HasPrefix(image, "[kernel"):
		function = "the kernel"
	case image != program || !slices.Contains([]string{"compute", "call_kernel", "touch_pages", "outer"}, function):
		function = "elsewhere"
	}
	return event + " " + pid + " " + function
}

// comparePerfScript checks the weights of the program's processes against perf's own reading of a file.
func (s perfSession) comparePerfScript(file, perfsFile, program string) {
	t := s.t
	ours, pids := map[string]int64{}, map[string]bool{}
	p := s.Pprof(file)
	for _, sample := range p.Sample {
		pid := harness.Label(sample, "pid")
		pids[pid] = pids[pid] || harness.Label(sample, "exe") == program
	}
	var ourSamples, theirSamples int64
	for _, sample := range p.Sample {
		pid, leaf := harness.Label(sample, "pid"), sample.Location[0]
		for i, weight := range sample.Value[1:] {
			event := strings.Replace(p.SampleType[1+i].Type, "cpu", "cpu-clock", 1)
			if weight > 0 && pids[pid] {
				ours[weightKey(event, pid, harness.Leaf(sample), leaf.Mapping.File, program)] += weight
			}
		}
		if pids[pid] {
			ourSamples += sample.Value[0]
		}
	}
	theirs := map[string]int64{}
	script := s.shell(`"$PERF" script -G -F pid,period,event,ip,sym,dso -i ` + perfsFile)
	for _, m := range perfScriptLine.FindAllStringSubmatch(script, -1) {
		if period, _ := strconv.ParseInt(m[2], 10, 64); pids[m[1]] {
			theirs[weightKey(m[3], m[1], m[4], m[5], program)] += period
			theirSamples++
		}
	}
	if diff := cmp.Diff(theirs, ours); diff != "" || ourSamples != theirSamples {
		t.Errorf("perf has %d samples and we %d; weights (-perf +oprof):\n%s", theirSamples, ourSamples, diff)
	}
	if harness.ByLeaf(p)["compute"] == 0 {
		t.Errorf("no sample is in compute: %v", harness.ByLeaf(p))
	}
}

// finishedCopy gives the file of a killed perf the header that perf's own reader needs.
func finishedCopy(t *testing.T, from, to string) {
	const dataOffsetAt, dataSizeAt, featuresAt, headerSize = 40, 48, 72, 104
	data, err := os.ReadFile(from)
	if err != nil {
		t.Fatal(err)
	}
	if size := binary.LittleEndian.Uint64(data[dataSizeAt:]); size != 0 {
		t.Fatalf("perf finished the file, with %d bytes", size)
	}
	start := int(binary.LittleEndian.Uint64(data[dataOffsetAt:]))
	end := start
	for end+8 <= len(data) && end+int(binary.LittleEndian.Uint16(data[end+6:])) <= len(data) {
		end += int(binary.LittleEndian.Uint16(data[end+6:]))
	}
	binary.LittleEndian.PutUint64(data[dataSizeAt:], uint64(end-start))
	clear(data[featuresAt:headerSize])
	if err := os.WriteFile(to, data[:end], 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestPerfDataAgreesWithPerfScript(t *testing.T) {
	program := filepath.Join(testenv.PublicDir(t), "mixed")
	compileMixed(t, program, "-fomit-frame-pointer")
	// The killer waits until perf has written enough for some sample to be in compute.
	const killer = `sh -c 'while [ $(wc -c <perf.data) -lt 400000 ]; do "$0" 20; done; kill -9 $PPID' `
	modes := map[string]string{
		"chains":      "-e cpu-clock -g ",
		"dwarf":       "-e cpu-clock --call-graph dwarf ",
		"events":      "-e cpu-clock,page-faults ",
		"group":       "-e '{cpu-clock,page-faults}:S' -g ",
		"compressed":  "-e cpu-clock -z --call-graph dwarf ",
		"pipe":        "-e cpu-clock,page-faults -z -g -o - >perf.data ",
		"system-wide": "-e cpu-clock -a -g ",
		"threads":     "-e cpu-clock --threads --buildid-mmap -g ",
		"killed":      "-e cpu-clock --call-graph dwarf,4096 -m 32 " + killer,
	}
	perfs := append([]string{testenv.NeedTool(t, "perf")}, filepath.SplitList(os.Getenv(perfsEnv))...)
	for n, perf := range perfs {
		for mode, flags := range modes {
			t.Run(fmt.Sprint(mode, n), func(t *testing.T) {
				s, perfsFile := newPerfSession(t, perf), "perf.data"
				if mode == "killed" {
					s.shell(quickRecord + flags + program + " || true")
					perfsFile = "finished.data"
					finishedCopy(t, filepath.Join(s.Work, "perf.data"), filepath.Join(s.Work, perfsFile))
					harness.Contains(t, s.Must("oprof-report", "perf.data").Stderr, "perf did not finish this file")
				} else {
					s.shell(quickRecord + flags + program + " 30")
				}
				s.comparePerfScript("perf.data", perfsFile, program)
				if strings.Contains(flags, "dwarf") {
					checkWholeStacks(t, s.Report("folded", "perf.data"))
				}
			})
		}
	}
}

func checkWholeStacks(t *testing.T, folded string) {
	whole := regexp.MustCompile(`^mixed;_start;.*;main;outer;compute[; ]`)
	for line := range strings.Lines(folded) {
		if strings.Contains(line, ";compute") && !whole.MatchString(line) {
			t.Errorf("a wrong stack: %s", line)
		}
	}
}

func TestPerfDataIsNamedOnlyFromWhatRan(t *testing.T) {
	s := newPerfSession(t, testenv.NeedTool(t, "perf"))
	compileMixed(t, filepath.Join(s.Work, "mixed"))
	compileMixed(t, filepath.Join(s.Work, "other"), "-Dcompute=impostr", "-g")
	compileMixed(t, filepath.Join(s.Work, "renamed"), "-Dcompute=impostr") // GNU ld gives it the same build ID
	s.shell(quickRecord + "-e cpu-clock -g -o ids.data ./mixed 30")
	s.shell(quickRecord + "-e cpu-clock -g -o - ./mixed 30 >pipe.data")
	named := func(args ...string) (bool, string) {
		t.Helper()
		r := s.Must("oprof-report", append([]string{"folded"}, args...)...)
		if strings.Contains(r.Stdout, "impostr") {
			t.Errorf("%v has names from another build", args)
		}
		return strings.Contains(r.Stdout, ";compute"), r.Stderr
	}
	s.shell(fmt.Sprintf("cat pipe.data | gzip | %s import - piped", harness.Bin("oprof-report")))
	s.Report("import", "ids.data", "saved")
	before, listed := s.Report("folded", "ids.data"), s.Report("sessions", "--json", "ids.data")

	// The other build takes the same inode, and perf's cache gets a copy of its own.
	s.shell("mkdir kept; cp mixed kept; cp -a .debug cache; rm -r .debug; cat other >mixed")
	for _, file := range []string{"ids.data", "pipe.data"} {
		isNamed, warnings := named(file)
		if isNamed {
			t.Errorf("%s is named without its program", file)
		}
		harness.Contains(t, warnings, map[string]string{"ids.data": "whose build ID is", "pipe.data": "--buildid-mmap"}[file])
	}
	for _, args := range [][]string{{"ids.data", "-p", "kept"}, {"ids.data", "-p", "cache"}, {"session:piped"}} {
		if isNamed, warnings := named(args...); !isNamed {
			t.Errorf("%v has no names:\n%s", args, warnings)
		}
	}
	s.shell("mv cache .debug; cat renamed >mixed")
	for _, source := range []string{"ids.data", "session:saved"} {
		if after := s.Report("folded", source); after != before {
			t.Errorf("%s (-before +after):\n%s", source, cmp.Diff(before, after))
		}
	}
	times := regexp.MustCompile(`"(start|end|since|until)": *"[^"]+"`)
	want, got := times.FindAllString(listed, -1), times.FindAllString(s.Report("sessions", "--json", "session:saved"), -1)
	if len(want) != 2 || !slices.Equal(want, got) {
		t.Errorf("the file has the times %v, and its session %v", want, got)
	}
	s.Report("check")
	s.Try("oprof-report", "import", "ids.data", "saved").Fails(t, 1, "already exists")

	data, err := os.ReadFile(filepath.Join(s.Work, "ids.data"))
	if err != nil {
		t.Fatal(err)
	}
	cut := s.Command("oprof-report", "-l", "file:-")
	cut.Stdin = bytes.NewReader(data[:len(data)/3])
	harness.Try(t, cut).Fails(t, 1, "cut short")
}
