package resolve_test

import (
	"bytes"
	"debug/elf"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"oprof/collector/machine/machinetest"
	"oprof/collector/resolve"
	"oprof/collector/resolve/resolvetest"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

// Each label ending in _call is the last byte of a call, as a stack has it.
const withoutRules = `
	call leaf; direct_call = . - 1
	call tail; tail_call = . - 1
	call *%rax; indirect_call = . - 1
	call other; other_call = . - 1
	.skip 16, 0x90; no_call: ret
	other: ret; .skip 64, 0xcc
	tail: jmp leaf
	leaf: ret
`

// The callers are made up, as a wrong rule would make them up.
func TestDerivedCallersAreChecked(t *testing.T) {
	source := filepath.Join(t.TempDir(), "code.s")
	if err := os.WriteFile(source, []byte(withoutRules), 0o600); err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(testenv.Compile(t, "x86_64-linux-gnu-gcc", "code",
		"-nostdlib", "-shared", "-Wl,-z,noseparate-code", source))
	if err != nil {
		t.Fatal(err)
	}
	f, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		t.Fatal(err)
	}
	symbols, _ := f.Symbols() // without them the test fails below
	at := map[string]uint64{"jit_call": anon}
	for _, s := range symbols {
		at[s.Name] = text + s.Value
	}

	for _, c := range []struct {
		caller  string
		removed bool // the file is out of reach by the time of the sample
		evicted bool // and so is its copy
		kept    bool
	}{
		{caller: "direct_call", kept: true}, {caller: "tail_call", kept: true}, {caller: "indirect_call", kept: true},
		{caller: "jit_call", kept: true}, {caller: "other_call"}, {caller: "no_call"},
		{caller: "direct_call", removed: true, kept: true}, {caller: "other_call", removed: true},
		{caller: "direct_call", removed: true, evicted: true},
	} {
		r := resolvetest.New(t, func(_ *machinetest.Machine, cfg *resolve.Config) { cfg.TableBudget = 1 << 20 })
		r.Write("/bin/app", content)
		r.Pass(100 * time.Millisecond)
		r.Exec(1, "/bin/app")
		if c.removed {
			r.Sample(1, at["leaf"])
			r.Flush()
			r.Remove("/bin/app")
		}
		if c.evicted {
			clear(r.Cache)
		}
		r.Sample(1, at["leaf"], at[c.caller])
		if c.removed {
			r.Exit(1)
		}
		b, got := r.Flush(), map[sample.Cut]int{}
		for _, s := range b.Slices {
			for _, count := range s.Counts {
				frames, cut := b.Frames(nil, count.Stack), sample.Whole
				if last := frames[len(frames)-1]; last.Kind == sample.Marker {
					cut = sample.Cut(last.Offset)
				}
				got[cut] = len(frames)
			}
		}
		want := map[sample.Cut]int{sample.CutNoRule: 2} // the leaf and the marker
		if c.kept {
			want = map[sample.Cut]int{sample.Whole: 2}
		}
		if !maps.Equal(got, want) {
			t.Errorf("%+v: frames by the end of the stack are %v, want %v", c, got, want)
		}
	}
}
