package daemon

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// checkSpellings checks that each spelling parses to its value, and that each
// refused one gets an error that holds the given advice.
func checkSpellings[T comparable](t *testing.T, parse func(string) (T, error), good map[T][]string, refused map[string]string) {
	t.Helper()
	for want, spellings := range good {
		for _, text := range spellings {
			if got, err := parse(text); got != want || err != nil {
				t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
			}
		}
	}
	for text, advice := range refused {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("%q gives %v, %v; want an error with %q", text, got, err, advice)
		}
	}
}

func TestSizes(t *testing.T) {
	checkSpellings(t, parseSize, map[int64][]string{
		1 << 30:     {"1GiB", "1G", "1g", "1 GiB", "1Gi", "1024M", "1,024 MiB", "1073741824", " 1gib "},
		3 << 29:     {"1.5G"},
		500_000_000: {"500MB", "500 mb", "0.5GB"},
		0:           {"0"},
	}, map[string]string{"1,5G": "comma", "-1G": "500MiB", "lots": "500MiB", "": "500MiB", "G": "500MiB", "99EiB": "500MiB", "10%": "500MiB"})
}

func TestCounts(t *testing.T) {
	checkSpellings(t, parseCount, map[uint64][]string{
		20000:     {"20000", "20,000", "20k", "20 K", "2e4", "0x4E20", "020000"},
		1_500_000: {"1.5M", "1,500,000"},
	}, map[string]string{"99.5": "whole", "-1": "whole", "1,5k": "comma", "inf": "whole", "nan": "whole", "1e30": "whole", "0xg": "whole"})
}

func TestDurations(t *testing.T) {
	checkSpellings(t, ParseDuration, map[time.Duration][]string{
		10 * time.Millisecond: {"10ms", "10 MS", "0.01", "10 milliseconds", "10msec"},
		10 * time.Second:      {"10s", "10", "10 sec", "10 seconds", "10S"},
		90 * time.Minute:      {"1h30m", "1.5h", "90min", "90 minutes", "1 hour 30 mins", "1H30M"},
		14 * 24 * time.Hour:   {"14d", "14D", "14 days", "2w", "2 Weeks", "336hrs"},
	}, map[string]string{"6M": "minutes or months", "6 months": "days", "1y": "days", "0": "above zero", "-5s": "above zero", "1,5h": "1h30m", "": "10s", "99999999w": "10s"})
}

func TestRefusedSettings(t *testing.T) {
	for flag, advice := range map[string]string{
		"frequency=0": "at least 1", "period=0": "at least 1", "callgraph=dwarf": "--unwind", "callgraph=99999": "frames",
		"unwind=lbr": "auto", "cpus=3-1": "0,2-3", "flush-interval=1ms": "10ms", "max-size=500": "unit", "max-age=30": "unit",
		"group=no such group": "groupadd", "image=no-such-program": "full path", "image=/a,,/b": "comma", "event=": "empty",
		"event=,": "event", "cgroup=a\nb": "line break", "colour=red": "no such setting", "unwind-memory=1T": "1GiB",
	} {
		name, value, _ := strings.Cut(flag, "=")
		if err := (Settings{}).Set(name, value); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("--%s gives %v, want an error with %q", flag, err, advice)
		}
	}
}

func TestPathsOutliveTheWorkingDirectory(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("PATH", filepath.Join(dir, "bin"))
	if err := os.Mkdir("bin", 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile("bin/tool", nil, 0o755); err != nil {
		t.Fatal(err)
	}
	s := Settings{}
	if err := s.Set("image", "./prog, tool,[kernel]"); err != nil {
		t.Fatal(err)
	}
	if want := "--image=" + dir + "/prog," + dir + "/bin/tool,[kernel]"; s.String() != want {
		t.Errorf("got %s, want %s", s, want)
	}
}

func TestSetupAccumulates(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "session")
	for _, given := range []Settings{
		{"frequency": {"49"}, "event": {"cpu-clock", "page-faults"}, "max-age": {"1d"}},
		{"period": {"1000"}, "event": {"context-switches"}},
	} {
		if _, err := Setup(dir, given, false); err != nil {
			t.Fatal(err)
		}
	}
	var setups sync.WaitGroup
	for name, value := range map[string]string{"cpus": "0", "unwind": "fp", "callgraph": "8", "max-size": "1G"} {
		setups.Go(func() {
			if _, err := Setup(dir, Settings{name: {value}}, false); err != nil {
				t.Error(err)
			}
		})
	}
	setups.Wait()
	saved, err := Saved(dir)
	if want := "--event=context-switches --period=1000 --callgraph=8 --unwind=fp --cpus=0 --max-size=1G --max-age=1d"; err != nil || saved.String() != want {
		t.Errorf("saved %s, %v; want %s", saved, err, want)
	}
}

func TestSettingsFileAsPeopleSaveIt(t *testing.T) {
	want := Settings{"event": {"cpu/event=0xc0/", "page-faults"}, "max-age": {"2 weeks"}}
	for _, text := range []string{
		"event = cpu/event=0xc0/\nevent = page-faults\nmax-age = 2 weeks\n",
		"\ufeff# mine\r\n\r\n  --event=cpu/event=0xc0/\r\nEvent\t= 'page-faults' \r\nMAX-AGE = \"2 weeks\"",
	} {
		if got, err := readSettings(strings.NewReader(text)); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for text, says := range map[string]string{
		"\nmax-age 30d":                        "line 2",
		"max-sise = 1G":                        "max-sise",
		strings.Repeat("#", 1+maxSettingsFile): "longer",
		strings.Repeat("event=a\n", 2000):      "line " + strconv.Itoa(maxValues+1),
	} {
		if _, err := readSettings(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%.40q gives %v, want an error with %q", text, err, says)
		}
	}
}

// Whatever a file is accepted as can be interpreted, and is read back the same.
func FuzzSettingsFile(f *testing.F) {
	f.Add("event = a,b/c=1,d/\nfrequency = 1kHz\nmax-age = 3 days\nmax-size = 1,024M\nimage = /a,[b]\ncpus = 0-3\ncgroup = \"'a'\"")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := readSettings(strings.NewReader(text))
		if err != nil {
			return
		}
		if _, err := s.config(daemonFrequency); err != nil {
			t.Fatal(err)
		}
		again, err := readSettings(strings.NewReader(s.fileText()))
		if err != nil || !maps.EqualFunc(s, again, slices.Equal) {
			t.Fatalf("%q became %q, %v", s, again, err)
		}
	})
}
