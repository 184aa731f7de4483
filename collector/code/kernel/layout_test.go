package kernel

import (
	"errors"
	"strings"
	"testing"

	"oprof/collector/code"
	"oprof/internal/kallsyms"
	"oprof/internal/sample"
)

const symbols = `0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000100 T do_exit
ffffffff81000200 t other
ffffffff81000300 T _etext
ffffffff82000000 D data
ffffffffc0002000 t two_a	[two]
ffffffffc0001000 t one_a	[one]
ffffffffc0001100 t one_b	[one]
ffffffffc0900000 t bpf_prog_1_old	[bpf]
`

func parse(text string) (*layout, error) {
	return parseLayout(strings.NewReader(text), "boot", sample.Image{Kind: sample.Kernel, Key: "kernel-boot", Path: sample.KernelPath})
}

func TestRegions(t *testing.T) {
	m, err := parse(symbols)
	if err != nil {
		t.Fatal(err)
	}
	for address, want := range map[uint64]string{
		0xffffffff81000150: "[kernel]", 0xffffffff82000000: "", 0xffffffffc0001180: "[one]",
		0xffffffffc0002010: "[two]", 0xffffffffc0800000: "", 0xffffffffc0900010: "[bpf]",
	} {
		got := ""
		if r := m.find(address); r != nil {
			got = r.image.Path
		}
		if got != want {
			t.Errorf("%#x is in %q, want %q", address, got, want)
		}
	}
	if !m.shows(code.InTransit, []uint64{0xffffffff81000250, 0xffffffff81000150}) || m.shows(code.InTransit, []uint64{0xffffffff81000250}) {
		t.Error("do_exit is not told from other functions")
	}
}

func TestProgramsAtOneAddressAreDifferentImages(t *testing.T) {
	m, _ := parse(symbols)
	const address = 0xffffffffc0900000
	r := m.find(address)
	first := *r
	m.generate(address, 0x40, "")
	if r := m.find(address); r != nil {
		t.Errorf("a removed program is still there: %+v", r)
	}
	m.generate(address, 0x40, "bpf_prog_2_new")
	if r := m.find(address); r.image.Key == first.image.Key || !strings.Contains(r.symbols, "bpf_prog_2_new") {
		t.Errorf("got %+v after %+v", r, first)
	}
}

func TestHiddenAddresses(t *testing.T) {
	if _, err := parse("0000000000000000 T _stext\n0000000000000000 T _etext\n"); !errors.Is(err, kallsyms.ErrHidden) {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(symbols, uint64(0xffffffffc0001180))
	f.Fuzz(func(t *testing.T, text string, address uint64) {
		if m, err := parse(text); err == nil {
			if r := m.find(address); r != nil && (address < r.start || address >= r.end) {
				t.Fatalf("%#x is not in %+v", address, r)
			}
		}
	})
}
