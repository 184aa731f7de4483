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

	"github.com/google/go-cmp/cmp"
)

func TestRefusedSettings(t *testing.T) {
	for flag, advice := range map[string]string{
		"frequency=0": "at least 1", "period=0": "at least 1", "callgraph=dwarf": "--unwind", "callgraph=99999": "frames",
		"unwind=lbr": "auto", "cpus=3-1": "0,2-3", "flush-interval=1ms": "10ms", "max-size=500": "unit", "max-age=30": "unit",
		"group=no such group": "groupadd", "image=no-such-program": "full path", "image=/a,,/b": "comma", "event=": "empty",
		"event=,": "event", "cgroup=a\nb": "line break", "colour=red": "no such setting", "unwind-memory=1T": "1GiB",
		"frequency=1.000": "1000 for thousands", "period=100.000": "100000 for thousands", "max-size=1.024M": "thousands",
		"max-age=1M": "ambiguous", "max-age=1m": "1min for minutes", "max-age=6 m": "30d for a month",
		"flush-interval=1M": "ambiguous", "image-cache-size=500": "unit",
		"image=/usr/bin/": "directory", "image=/lib/*.so": "pattern", "image=all,/a": "combined", `image=["/a"]`: "brackets",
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
		"\ufeff# mine\r\n\r\n  --event=cpu/event=0xc0/\r\nEvent\t= 'page-faults' \r\nMAX_AGE = \"2 weeks\"",
	} {
		if got, err := readSettings(strings.NewReader(text)); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for text, says := range map[string]string{
		"image = \"/a":                         "not closed",
		"image = \"/a\" b":                     "not closed",
		"image = # none":                       "empty",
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

func TestCommentsAndQuotesAreNoPartOfAValue(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	for want, lines := range map[string][]string{
		"/a/ls": {
			`/a/ls # note`, "/a/ls\t#note", "/a/ls\u00a0# note", `/a/ls ; note`, `/a/ls;`, `/a/ls // note`, `/a/ls # a = "b"`,
			`"/a/ls" # note`, `"/a/ls"# see "notes"`, `'/a/ls' # it's hot`, `“/a/ls”`, `"/a/ls";`,
		},
		"/a,/b":           {`/a, /b # two`, `"/a", "/b"`, `"/a",'/b' # two`},
		"/a/c#":           {`/a/c#`, `/a/c# # sharp`},
		"/a # b":          {`"/a # b"`, `"/a # b" # c`},
		`/a/"b"/it's`:     {`"/a/"b"/it's"`, `/a/"b"/it's`},
		"/home/me/bin/ls": {`~/bin/ls`},
		"[vdso]":          {`[vdso]`, `[VDSO] # note`},
	} {
		for _, line := range lines {
			got, err := readSettings(strings.NewReader("image = " + line))
			if err != nil || !cmp.Equal(got, Settings{"image": {want}}) {
				t.Errorf("image = %s gives %q, %v; want %s", line, got, err, want)
			}
		}
	}
}

func TestDefaultEventOfASavedFile(t *testing.T) {
	for text, want := range map[string]string{"": "cpu-clock", `event = "default"`: "cpu-clock", `event = "cycles"`: "cycles"} {
		s, err := readSettings(strings.NewReader(settingsHeading + text))
		if err != nil {
			t.Fatal(err)
		}
		c, err := s.config(daemonFrequency)
		if err != nil {
			t.Fatal(err)
		}
		if sampled, _, err := c.parseEvents(); err != nil || len(sampled) != 1 || sampled[0].Name != want {
			t.Errorf("%q samples %v, %v; want %s", text, sampled, err, want)
		}
	}
}

func TestFrequencyWithin(t *testing.T) {
	for limit, want := range map[uint64]uint64{100_000: 999, 2000: 999, 1000: 499, 250: 119, 100: 49, 10: 5, 1: 1} {
		if got := frequencyWithin(recordFrequency, limit); got != want {
			t.Errorf("under a limit of %d the default is %d, want %d", limit, got, want)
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
