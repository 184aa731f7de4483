package demangle

import (
	"strings"
	"testing"
)

func TestSlowLastStepIsAbandoned(t *testing.T) {
	const ordinary, want = "_Z1fIJiiEEvDpPT_", "void f<int, int>(int*, int*)"
	// Quick to parse, but expanding its pack takes the library many seconds.
	slow := "_Z1fIJ" + strings.Repeat("i", 2000) + "EEv" + strings.Repeat("Dp1QIT_"+strings.Repeat("Pi", 400)+"E", 6)

	var d, other Demangler
	defer d.Close()
	defer other.Close()
	if got := d.Name([]byte(ordinary)); got != want {
		t.Fatalf("%s is %q, want %q", ordinary, got, want)
	}
	if got := d.Name([]byte(slow)); got != "" || !d.GaveUp() {
		t.Errorf("it did not give up, and returned %.80q", got)
	}
	if got := other.Name([]byte(ordinary)); got != want {
		t.Errorf("in another image, %s is %q, want %q", ordinary, got, want)
	}
}
