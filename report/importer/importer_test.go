package importer

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"
	"golang.org/x/text/encoding/unicode"

	"oprof/internal/sample"
	"oprof/store"
	"oprof/symbolize"
)

func write(t testing.TB, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func zipped(content string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(content))
	w.Close()
	return b.String()
}

// weights reads a file, and returns the weight of each event and stack.
func weights(t testing.TB, content string) (map[string]uint64, error) {
	st, err := Open(write(t, "profile", content), &symbolize.Options{})
	if err != nil {
		return nil, err
	}
	defer st.Close()
	all := map[string]uint64{}
	result, err := st.Scan(store.Query{Keep: store.Stacks}, func(b *sample.Batch) error {
		for _, c := range b.Slices[0].Counts {
			var words []string
			for id := c.Stack; id != sample.NoStack; id = b.Node(id).Parent {
				switch f, name := b.Node(id).Frame, b.Name(id); {
				case len(name.Lines) > 0:
					words = append(words, name.Lines[0].Function)
				case f.Kind == sample.Marker:
					words = append(words, "marker")
				default:
					words = append(words, fmt.Sprintf("%s@%x", b.Images[f.Image].Key, f.Offset))
				}
			}
			words = append(words, b.Events[c.Event].Name)
			slices.Reverse(words)
			all[strings.Join(words, "|")] += c.Weight
		}
		return nil
	})
	if err != nil || len(result.Problems) > 0 {
		t.Fatalf("what was imported cannot be read: %v, %v", err, result.Problems)
	}
	return all, nil
}

const folded = "main;größe(int, char) 30\nmain;pool 7 12\n[cut: depth limit];deep 1\nmain;größe(int, char) 5\n"

func TestFoldedAsPeopleSaveIt(t *testing.T) {
	want := map[string]uint64{"samples|main|größe(int, char)": 35, "samples|main|pool 7": 12, "samples|marker|deep": 1}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(folded)
	for name, content := range map[string]string{
		"clean": folded, "BOM": "\ufeff" + folded, "CRLF": strings.ReplaceAll(folded, "\n", "\r\n"), "UTF-16": wide,
		"CR":   strings.ReplaceAll(folded, "\n", "\r"),
		"gzip": zipped(folded), "no last newline": strings.TrimSpace(folded), "tab": strings.ReplaceAll(folded, " 30", "\t30"),
		"comment and blanks": "# from the shop\n\n" + strings.ReplaceAll(folded, "\n", " \n\n") + "main;unused 0\n",
	} {
		got, err := weights(t, content)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}

// smallPprof has a named location, called from an unnamed one.
func smallPprof(values ...int64) string {
	mapping := &profile.Mapping{ID: 1, Start: 0x5000, Limit: 0x9000, Offset: 0x1000, File: "/shop", BuildID: "0123456789abcdef"}
	function := &profile.Function{ID: 1, Name: "price"}
	locations := []*profile.Location{
		{ID: 1, Mapping: mapping, Address: 0x5010, Line: []profile.Line{{Function: function, Line: 3}}},
		{ID: 2, Mapping: mapping, Address: 0x5020},
	}
	p := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "objects", Unit: "count"}, {Type: "wall", Unit: "microseconds"}},
		Sample:     []*profile.Sample{{Location: locations, Value: values, Label: map[string][]string{"tenant": {"north"}}}},
		Mapping:    []*profile.Mapping{mapping}, Location: locations, Function: []*profile.Function{function},
	}
	var b strings.Builder
	_ = p.WriteUncompressed(&b)
	return b.String()
}

func TestUnnamedPprofLocationsKeepTheirBuild(t *testing.T) {
	got, err := weights(t, smallPprof(2, 900))
	want := map[string]uint64{"objects|0123456789abcdef@1020|price": 2, "wall-time|0123456789abcdef@1020|price": 900}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestRefusals(t *testing.T) {
	whole := smallPprof(1, 1)
	for cause, content := range map[string]string{
		"is empty":           "",
		"not a perf.data":    "\x7fELF\x02\x01\x01\x00",
		"line 2 is not":      "main;a 1\nmain;b 1,500\n",
		"line 3 is not":      "main;a 1\nmain;b 2\nmain;c\n",
		"two counts":         "main;a 1 2\nmain;b 3 4\n",
		"63 bits":            "a 9000000000000000000\nb 9000000000000000000\n",
		"longer than":        "a 1\nb 1\n" + strings.Repeat("f;", maxFoldedLine),
		"no samples":         "main 0\n",
		"gzip data":          zipped(folded)[:30],
		"'perf script'":      "shop 4711 [001]  8812.123456:     250000 cpu-clock: \n\t    55d0c0de price+0x10 (/shop)\n",
		"text form":          "heap profile: 1: 2 [3: 4] @ heap/1048576\n",
		"damaged or cut":     whole[:len(whole)-12],
		"unpack it first":    "\x28\xb5\x2f\xfd\x04\x58",
		"a tar, zip":         zipped(strings.Repeat("\x00", 257) + "ustar"),
		"negative values":    smallPprof(1, -1),
		"it holds no sample": smallPprof(0, 0),
	} {
		if _, err := weights(t, content); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
	huge := write(t, "huge", whole)
	if err := os.Truncate(huge, maxPprofBytes+1); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(huge, &symbolize.Options{}); err == nil || !strings.Contains(err.Error(), "256 MiB") {
		t.Errorf("a huge file gives %v", err)
	}
}

func TestIsProfile(t *testing.T) {
	for path, want := range map[string]bool{
		write(t, "a", folded): true, write(t, "b", zipped(smallPprof(1, 1))): true, write(t, "c", "PERFILE2"): true,
		write(t, "empty.data", ""): true, "missing/perf.data": true, "-": true, write(t, "d.xz", "\xfd7zXZ\x00"): true,
		write(t, "job.py", "import os\n\nlimit = 10\nprint(os.getpid())\n"): false,
		write(t, "one.py", "x = 1\n"):                                       false,
		write(t, "run", "#!/bin/sh\nsleep 10\n"):                            false,
		"/proc/self/exe":                                                    false, "missing/server": false, t.TempDir(): false, "*.data": false,
	} {
		if got := IsProfile(path); got != want {
			t.Errorf("IsProfile(%s) = %v", path, got)
		}
	}
}

func FuzzOpen(f *testing.F) {
	for _, seed := range []string{folded, zipped(folded), smallPprof(2, 900)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) { _, _ = weights(t, content) })
}
