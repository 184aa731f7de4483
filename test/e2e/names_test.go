package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/internal/elffile"
	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

func namesSource(name string) string { return testenv.Source("test", "workloads", "names", name) }

// namesSpinner builds a program called "spin" that spends its time in function.
func namesSpinner(t *testing.T, function string, flags ...string) string {
	return testenv.Compile(t, "gcc", "spin", append([]string{"-O1", "-DSPIN=" + function, namesSource("spin.c")}, flags...)...)
}

func namesRead(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func namesELF(t *testing.T, path string) (f *elffile.File, key string) {
	t.Helper()
	f, err := elffile.FromBytes(namesRead(t, path))
	if err == nil {
		key, err = f.Key()
	}
	if err != nil {
		t.Fatal(err)
	}
	return f, key
}

// namesRecord profiles a command's user code.
func namesRecord(t *testing.T, command ...string) *harness.Session {
	t.Helper()
	if os.Geteuid() != 0 && harness.Paranoid(t) > 2 {
		testenv.Missing(t, "kernel.perf_event_paranoid lets only root sample")
	}
	s := harness.NewSession(t)
	s.Oprof(append([]string{"record", "-e", "cpu-clock:u", "--"}, command...)...)
	return s
}

// namesOuter returns the function that a sample's leaf was compiled into.
func namesOuter(s *profile.Sample) string {
	if len(s.Location) == 0 || len(s.Location[0].Line) == 0 {
		return ""
	}
	lines := s.Location[0].Line
	return lines[len(lines)-1].Function.Name
}

// namesWantLeaf checks that a good part of the samples are in a chain of
// inlined functions, each given as "function file:line", innermost first.
func namesWantLeaf(t *testing.T, p *profile.Profile, want ...string) {
	t.Helper()
	leaves := harness.SumBy(p, func(s *profile.Sample) string {
		var chain []string
		for _, l := range s.Location[0].Line {
			chain = append(chain, fmt.Sprintf("%s %s:%d", l.Function.Name, filepath.Base(l.Function.Filename), l.Line))
		}
		return strings.Join(chain, " < ")
	})
	if n := leaves[strings.Join(want, " < ")]; n == 0 || n < harness.Total(p)/20 {
		t.Errorf("want samples in %q, got %v", want, leaves)
	}
}

func namesWantSpinLines(t *testing.T, p *profile.Profile, function string) {
	t.Helper()
	namesWantLeaf(t, p, "stir spin.c:13", function+" spin.c:19")
}

// namesSplit moves a program's debug data to a file that its build ID leads to.
func namesSplit(t *testing.T, program, root string, flags ...string) string {
	_, key := namesELF(t, program)
	id := elffile.KeyBuildID(key)
	debug := filepath.Join(root, ".build-id", id[:2], id[2:]+".debug")
	testenv.Run(t, "install", "-D", "/dev/null", debug)
	testenv.Run(t, "objcopy", append(flags, "--only-keep-debug", program, debug)...)
	testenv.Run(t, "strip", program)
	return debug
}

func TestNamesFromDebugData(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	link := func(program, debug string) {
		testenv.Run(t, "objcopy", "--add-gnu-debuglink="+debug, program)
	}
	programs := map[string]string{}
	build := func(function string, flags ...string) string {
		programs[function] = filepath.Join(testenv.PublicDir(t), function)
		testenv.Run(t, "mv", namesSpinner(t, function, append(flags, "-g")...), programs[function])
		return programs[function]
	}
	build("dwarf4", "-gdwarf-4", "-gz=zlib")
	build("dwarf5", "-gdwarf-5", "-Wl,--compress-debug-sections=zstd")
	namesSplit(t, build("by_build_id"), root, "--compress-debug-sections=zlib")
	testenv.Run(t, "dwz", "--multifile", filepath.Join(root, "common.debug"), namesSplit(t, build("by_dwz"), root), namesSplit(t, namesSpinner(t, "twin", "-g"), root))

	linked := build("by_link", "-Wl,--build-id=none")
	testenv.Run(t, "objcopy", "--only-keep-debug", linked, linked+".dbg")
	testenv.Run(t, "strip", linked)
	link(linked, linked+".dbg")

	mini := namesSplit(t, build("by_mini", "-g0"), t.TempDir(), "--strip-debug")
	testenv.Run(t, "xz", mini)
	testenv.Run(t, "objcopy", "--add-section=.gnu_debugdata="+mini+".xz", programs["by_mini"])

	mismatched := build("mismatched")
	testenv.Run(t, "strip", mismatched)
	testenv.Run(t, "objcopy", "--only-keep-debug", namesSpinner(t, "impostor00", "-g"), mismatched+".dbg")
	link(mismatched, mismatched+".dbg")

	corrupt := build("corrupt")
	testenv.Run(t, "objcopy", "--update-section=.debug_abbrev="+namesSource("spin.c"), corrupt)

	var script string
	for _, program := range programs {
		script += program + " 100; "
	}
	s := namesRecord(t, "sh", "-c", script)
	// The debug files under root stand for ones installed after the sampling.
	if before := harness.SumBy(s.Pprof(), namesOuter); before["by_build_id"] != 0 || before["by_link"] == 0 {
		t.Errorf("before the debug files are found, the functions are %v", before)
	}
	for _, function := range []string{"dwarf4", "dwarf5", "by_build_id", "by_dwz", "by_link"} {
		namesWantSpinLines(t, s.Pprof("--image-path", root, "comm:"+function), function)
	}
	r := s.Must("oprof-report", "-l", "-g", "--image-path", root)
	harness.Contains(t, r.Stdout, "by_mini\n", "corrupt\n", "mismatched+0x", "spin.c:")
	harness.Contains(t, r.Stderr, mismatched+".dbg is the debug file of another build", corrupt+": some lines are missing")
	if strings.Contains(r.Stdout, "impostor") || strings.Count(r.Stderr, root) != 0 || strings.Count(r.Stderr, mismatched+":") != 1 || strings.Count(r.Stderr, corrupt+": some") != 1 {
		t.Errorf("want no impostor, and one warning for each bad file:\n%s%s", r.Stdout, r.Stderr)
	}
}

// The program's strings shrink further than the reader lets a section expand.
func TestNamesFromAPackedCopy(t *testing.T) {
	t.Parallel()
	const filler = 48 << 20
	program, section := namesSpinner(t, "packed", "-g"), filepath.Join(t.TempDir(), "strings")
	testenv.Run(t, "objcopy", "--dump-section=.debug_str="+section, program)
	testenv.Run(t, "truncate", "--size=+"+strconv.Itoa(filler), section)
	testenv.Run(t, "objcopy", "--update-section=.debug_str="+section, program)
	_, key := namesELF(t, program)

	s := namesRecord(t, "sh", "-c", `"$0" 1500 && rm "$0"`, program)
	namesWantSpinLines(t, s.Pprof(), "packed")
	copies, _ := filepath.Glob(filepath.Join(s.Dir, "images", "*"+elffile.KeyBuildID(key)+"*")) // the pattern is valid
	if len(copies) != 1 || len(namesRead(t, copies[0])) > filler/20 {
		t.Errorf("want one copy of under a twentieth of the program's size, got %v", copies)
	}
}

func TestNamesFromDebuginfod(t *testing.T) {
	t.Parallel()
	program, served := namesSpinner(t, "served", "-g"), t.TempDir()
	namesSplit(t, program, served)
	_, key := namesELF(t, program)
	id := elffile.KeyBuildID(key)

	// debuginfod listens on every address, so it gets a network of its own,
	// which has only loopback. The report joins it there.
	testenv.NeedRoot(t)
	for _, tool := range []string{"debuginfod", "ip", "nsenter", "curl"} {
		testenv.NeedTool(t, tool)
	}
	namesNeedNamespace(t, "--net")
	const url = "http://127.0.0.1:8002"
	start := exec.Command("unshare", "--net", "sh", "-c", `ip link set lo up && exec debuginfod --port=8002 --database=:memory: --concurrency=1 -F "$0"`, served)
	start.Env = append(os.Environ(), "DEBUGINFOD_URLS=")
	server := harness.Start(t, start)
	network := fmt.Sprintf("/proc/%d/ns/net", server.Pid)
	harness.Eventually(t, "debuginfod has a network of its own", func() bool {
		ours, _ := os.Readlink("/proc/self/ns/net")
		theirs, _ := os.Readlink(network)
		return theirs != "" && theirs != ours
	})
	s := namesRecord(t, program, "150")
	harness.Eventually(t, "debuginfod has indexed the file", func() bool {
		return exec.Command("nsenter", "--net="+network, "curl", "--noproxy", "*", "-sf", url+"/buildid/"+id+"/debuginfo").Run() == nil
	})

	s.Env = []string{"DEBUGINFOD_URLS=" + url, "XDG_CACHE_HOME="}
	s.Must(testenv.NeedTool(t, "nsenter"), "--net="+network, harness.Bin("oprof-report"), "pprof", "-o", "fetched.pb.gz")
	p, err := profile.ParseData(namesRead(t, filepath.Join(s.Work, "fetched.pb.gz")))
	if err != nil {
		t.Fatal(err)
	}
	namesWantSpinLines(t, p, "served")

	s.Env = nil
	if functions := harness.SumBy(s.Pprof(), namesOuter); functions["served"] != 0 {
		t.Errorf("without DEBUGINFOD_URLS, the functions are %v", functions)
	}
}

func TestNamesOfStrippedC(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	var text bytes.Buffer
	for text.Len() < 1<<20 {
		fmt.Fprint(&text, random.IntN(5000), " ")
	}
	input := filepath.Join(t.TempDir(), "numbers")
	if err := os.WriteFile(input, text.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
	s := namesRecord(t, testenv.NeedTool(t, "xz"), "-T1", input)
	p := s.Pprof()
	i := slices.IndexFunc(p.Mapping, func(m *profile.Mapping) bool { return strings.Contains(m.File, "liblzma") })
	if i < 0 {
		testenv.Missing(t, "xz does not use a shared liblzma")
	}
	library := p.Mapping[i]
	if f, _ := namesELF(t, library.File); f.Section(".symtab") != nil {
		testenv.Missing(t, "%s is not stripped", library.File)
	}

	// binutils says where the functions are, and which have exported names.
	want := map[string]bool{}
	for _, m := range regexp.MustCompile(`FDE .* pc=0*([0-9a-f]+)\.\.`).FindAllStringSubmatch(testenv.Run(t, "readelf", "--debug-dump=no-follow-links,frames", library.File), -1) {
		want[filepath.Base(library.File)+"+0x"+m[1]] = true
	}
	var hidden int64
	functions, addresses := map[string]bool{}, map[uint64]bool{}
	for _, sample := range p.Sample {
		if leaf := sample.Location[0]; leaf.Mapping == library {
			functions[namesOuter(sample)], addresses[leaf.Address] = true, true
			if want[namesOuter(sample)] {
				hidden += sample.Value[0]
			}
		}
	}
	// Nearly all of the encoder is hidden, so an exported name would be a wrong one.
	if hidden < harness.Total(p)*8/10 || len(functions) > 40 || len(addresses) < 3*len(functions) {
		t.Errorf("%d of %d samples are in hidden functions; %d addresses make the functions %v", hidden, harness.Total(p), len(addresses), functions)
	}
	if rows := strings.Count(s.Opreport("-l"), filepath.Base(library.File)+"+0x"); rows == 0 || rows > len(functions) {
		t.Errorf("the report has %d rows for %d functions", rows, len(functions))
	}
}

func TestNamesOfInlinedCXX(t *testing.T) {
	t.Parallel()
	s := namesRecord(t, testenv.Compile(t, "g++", "inlined", "-O2", "-g", namesSource("inlined.cc")))
	const churn = "works::churn(works::Mixer<unsigned long>&, long)"
	namesWantLeaf(t, s.Pprof(), "works::Mixer<unsigned long>::stir(unsigned long) inlined.cc:5", churn+" inlined.cc:10")
	harness.Contains(t, s.Report("-l"), " works::churn\n")
	harness.Contains(t, s.Report("-l", "--demangle", "full"), churn)
	harness.Contains(t, s.Opreport("-l"), churn)
}

func TestNamesOfInlinedRust(t *testing.T) {
	t.Parallel()
	s := namesRecord(t, testenv.Compile(t, "rustc", "inlined", "-O", "-g", namesSource("inlined.rs")))
	namesWantLeaf(t, s.Pprof(), "inlined::stir inlined.rs:4", "inlined::churn inlined.rs:11")
	harness.Contains(t, s.Report("-l"), "inlined::churn\n")
}

func TestNamesOfStrippedGo(t *testing.T) {
	t.Parallel()
	for name, cgo := range map[string]bool{"pure": false, "cgo": true} {
		t.Run(name, func(t *testing.T) {
			program := workloads.Program{Name: "stripped", Source: "names/testdata/pgo", Flags: []string{"-buildvcs=false", "-ldflags=-s -w"}, Cgo: cgo}
			namesWantLeaf(t, namesRecord(t, program.Path(t)).Pprof(), "main.stir main.go:15", "main.costly main.go:20")
		})
	}
}

func TestNamesGuideGoPGO(t *testing.T) {
	t.Parallel()
	program := workloads.Program{Name: "pgo", Source: "names/testdata/pgo", Flags: []string{"-buildvcs=false", "-ldflags=-s -w"}}
	s := namesRecord(t, program.Path(t))
	path := filepath.Join(s.Work, "default.pgo")
	s.Report("pprof", "-o", path)

	// go build -pgo would recompile the runtime too, so only its steps for this package are run.
	decisions := func(flags ...string) string {
		args := append([]string{"tool", "compile", "-p=main", "-m", "-o", filepath.Join(s.Work, "main.o")}, flags...)
		return testenv.Run(t, "go", append(args, namesSource("testdata/pgo/main.go"))...)
	}
	testenv.Run(t, "go", "tool", "preprofile", "-i", path, "-o", path+".edges")
	without, with := decisions(), decisions("-pgoprofile="+path+".edges")
	for _, hot := range []string{"inlining call to costly", "PGO devirtualizing interface call s.area to (*square).area"} {
		if strings.Contains(without, hot) || !strings.Contains(with, hot) {
			t.Errorf("want %q with the profile, and only with it:\n%s", hot, with)
		}
	}
	if strings.Contains(with, "inlining call to neverCalled") {
		t.Error("a call that never ran is inlined")
	}
}

// Naming must not consult the running kernel, whose addresses change at each
// boot. test/vm really reboots; here the sampled boot's symbols are made to differ.
func TestNamesOfTheSampledBoot(t *testing.T) {
	t.Parallel()
	s := harness.NewSession(t)
	dd := testenv.NeedTool(t, "dd")
	s.Start("-e", "cpu-clock", "-F", "999")
	pid := harness.Start(t, exec.Command(dd, "if=/dev/zero", "of=/dev/null", "bs=1")).Pid
	selector := "tgid:" + strconv.Itoa(pid)
	harness.Eventually(t, "dd's system calls are named", func() bool {
		r := s.Try("oprof-report", "folded", selector)
		if strings.Contains(r.Stderr, "kptr_restrict") {
			testenv.Missing(t, "the kernel hides its addresses")
		}
		return strings.Contains(r.Stdout, "ksys_read")
	})
	s.Oprof("stop")
	copies, _ := filepath.Glob(filepath.Join(s.Dir, "images", "kernel-*"))
	for _, path := range copies {
		if err := os.WriteFile(path, bytes.ReplaceAll(namesRead(t, path), []byte(" ksys_read\n"), []byte(" ksys_then\n")), 0); err != nil {
			t.Fatal(err)
		}
	}
	harness.Contains(t, s.Report("folded", selector), "ksys_then")
}
