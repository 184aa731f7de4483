package demangle

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) {
	RunIfChild()
	m.Run()
}

func TestSlowNamesCostOnlyThemselves(t *testing.T) {
	const ordinary, plain = "_Z1fIJiiEEvDpPT_", "void f<int, int>(int*, int*)"
	// Quick to parse, but expanding its pack takes the library many seconds.
	slow := "_Z1fIJ" + strings.Repeat("i", 2000) + "EEv" + strings.Repeat("Dp1QIT_"+strings.Repeat("Pi", 400)+"E", 6)
	// More than the pipes hold.
	many := slices.Repeat([]string{ordinary}, 10000)

	var d Demangler
	got := d.Names(slices.Concat([]string{slow, ordinary, slow, slow, "_Z", "_Z1f\x00v"}, many))
	want := slices.Concat([]string{"", plain, "", "", "", ""}, slices.Repeat([]string{plain}, len(many)))
	if !slices.Equal(got, want) {
		t.Errorf("the names begin with %.80q", got[:8])
	}
	if d.Err() == nil {
		t.Error("there is no warning")
	}
	if got := d.Names([]string{ordinary}); got[0] != plain {
		t.Errorf("afterwards, %s is %q", ordinary, got)
	}
	d.Close()
	if _, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); err != unix.ECHILD {
		t.Errorf("a child is left: wait4 gives %v", err)
	}
}
