package kallsyms

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

const listing = "0000000000000000 A fixed_percpu_data\n" +
	"ffffffff81000000 T _stext\r\n" +
	"\n" +
	"ffffffff82000000 D jiffies\n" +
	"ffffffffc0001000 t ext4_read\t[ext4]"

func describe(text string) (lines []string) {
	for s, err := range All(strings.NewReader(text)) {
		if err != nil {
			return append(lines, err.Error())
		}
		lines = append(lines, fmt.Sprintf("%x %t %s %s", s.Address, s.IsText(), s.Name, s.Module))
	}
	return lines
}

func TestAll(t *testing.T) {
	for text, want := range map[string][]string{
		listing: {
			"ffffffff81000000 true _stext ",
			"ffffffff82000000 false jiffies ",
			"ffffffffc0001000 true ext4_read [ext4]",
		},
		"":                           {"it lists no symbols"},
		"0 T hidden\n":               {ErrHidden.Error()},
		"0 t vectors\n8000 T main\n": {"8000 true main "},
		"10 T one\nnonsense\n":       {"10 true one ", "line 2 is not an address, a type and a name"},
	} {
		if got := describe(text); !slices.Equal(got, want) {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestCheckReadsOnlyTheStart(t *testing.T) {
	for start, want := range map[string]error{listing + "\n": nil, strings.Repeat("0 T hidden\n", 100): ErrHidden} {
		text := io.MultiReader(strings.NewReader(start), iotest.ErrReader(errors.New("read too far")))
		if err := Check(text); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestLinesCostNoAllocations(t *testing.T) {
	text := strings.Repeat("ffffffffc0001000 t ext4_read\t[ext4]\n", 1000)
	allocations := testing.AllocsPerRun(1, func() {
		for _, err := range All(strings.NewReader(text)) {
			if err != nil {
				t.Error(err)
			}
		}
	})
	if allocations > 20 {
		t.Errorf("1000 lines took %v allocations", allocations)
	}
}

func FuzzAll(f *testing.F) {
	f.Add(listing)
	f.Fuzz(func(t *testing.T, text string) {
		values := 0
		for s, err := range All(strings.NewReader(text)) {
			values++
			if err == nil && (s.Address == 0 || len(s.Name) == 0) {
				t.Errorf("got %+v", s)
			}
		}
		if values == 0 {
			t.Error("neither a symbol nor an error")
		}
	})
}
