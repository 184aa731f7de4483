package perf

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"oprof/internal/testenv/property"
)

func TestParseCPUList(t *testing.T) {
	for list, want := range map[string][]int{"0,2-3\n": {0, 2, 3}, " 5 , 1 - 2,2 ": {1, 2, 5}, "\n": nil, "0-3,1-2": {0, 1, 2, 3}} {
		if got, err := ParseCPUList(list); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q is %v (%v), want %v", list, got, err, want)
		}
	}
	for _, list := range []string{"3-1", "-1", "0,", "a", "0-99999999", "1-2-3"} {
		if got, err := ParseCPUList(list); err == nil {
			t.Errorf("%q is %v", list, got)
		}
	}
}

func TestCPUListsRoundTrip(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		cpus := rapid.SliceOfDistinct(rapid.IntRange(0, 40), rapid.ID).Draw(t, "cpus")
		slices.Sort(cpus)
		if got, err := ParseCPUList(FormatCPUList(cpus)); err != nil || !slices.Equal(got, cpus) {
			t.Fatalf("%v came back as %v: %v", cpus, got, err)
		}
	})
}

func FuzzParseCPUList(f *testing.F) {
	f.Add("0,2-3")
	f.Fuzz(func(t *testing.T, list string) {
		if cpus, _ := ParseCPUList(list); !slices.IsSorted(cpus) || len(cpus) > maxCPUs {
			t.Errorf("%q is %v", list, cpus)
		}
	})
}

func TestExplain(t *testing.T) {
	for says, err := range map[string]error{
		"ulimit -l":          os.NewSyscallError("mmap", unix.EPERM),
		"ulimit -n":          os.NewSyscallError(openCall, unix.EMFILE),
		"PERFMON":            os.NewSyscallError(openCall, unix.EPERM),
		"CONFIG_PERF_EVENTS": os.NewSyscallError(openCall, unix.ENOSYS),
	} {
		got := Explain(err)
		if !strings.Contains(got.Error(), says) || !errors.Is(got, err) || Explain(got).Error() != got.Error() {
			t.Errorf("%v became %v, and then %v", err, got, Explain(got))
		}
	}
	if Explain(nil) != nil || Explain(unix.EIO) != unix.EIO {
		t.Error("an error with nothing to add was changed")
	}
}
