package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"oprof/test/harness"
	"oprof/test/workloads"
)

var whyCheckout = workloads.Program{Name: "checkout", Source: "report/testdata/checkout", Flags: []string{"-buildvcs=false"}}

type whyCause struct {
	Program, Event, Wait, Function string
	Path                           []string
	Process                        struct {
		PID       int
		Arguments string
	}
}

// whyCauses returns what why finds, and logs how it says that.
func whyCauses(t *testing.T, s *harness.Session, args ...string) []whyCause {
	t.Helper()
	t.Logf("why %s\n%s", strings.Join(args, " "), s.Report(append([]string{"why"}, args...)...))
	var report struct{ Causes []whyCause }
	if err := json.Unmarshal([]byte(s.Report(append([]string{"why", "--json"}, args...)...)), &report); err != nil {
		t.Fatal(err)
	}
	return report.Causes
}

// whyDuring returns the selectors for the whole seconds in which f ran.
func whyDuring(f func()) []string {
	since := time.Now().Unix() + 1
	f()
	return []string{fmt.Sprint("since:@", since), fmt.Sprint("until:@", time.Now().Unix())}
}

// whyServe runs the service for a time.
func whyServe(t *testing.T, program string, strict bool, d time.Duration, args ...string) (pid int) {
	cmd := exec.Command(program, args...)
	if strict {
		cmd.Env = []string{"STRICT=1"}
	}
	p := harness.Start(t, cmd)
	time.Sleep(d) // this is the experiment, and no wait for a condition
	_ = p.Kill()
	p.Result()
	return p.Pid
}

// The service is as busy as it can be, so only the shares of its code change. Those
// hold on a busy machine too, where the time that it gets does not.
func TestWhyNamesARegression(t *testing.T) {
	program := whyCheckout.Path(t)
	s := processesSession(t, "--waiting=false")
	whyServe(t, program, false, 4*time.Second)
	unchanged := whyDuring(func() { whyServe(t, program, false, 3*time.Second) })
	var pid int
	changed := whyDuring(func() { pid = whyServe(t, program, true, 4*time.Second) })

	causes := whyCauses(t, s, append(changed, program)...)
	want := []string{"main.main", "main.serve", "main.price", "main.applyCoupons", "main.validate", "main.digest"}
	if len(causes) != 1 || causes[0].Program != program || causes[0].Event != "cpu-clock" || causes[0].Process.PID != pid ||
		len(causes[0].Path) < len(want) || !slices.Equal(causes[0].Path[:len(want)], want) {
		t.Errorf("causes: %+v; want process %d in %v", causes, pid, want)
	}
	for _, cause := range whyCauses(t, s, append(unchanged, program)...) {
		if cause.Function != "" {
			t.Errorf("with the same code: %+v", cause)
		}
	}
}
