package harness

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
)

// TimeOf sums the time in the samples for which keep returns true. The profile
// must be of one event that is measured in nanoseconds.
func TimeOf(p *profile.Profile, keep func(*profile.Sample) bool) (total time.Duration) {
	for _, s := range p.Sample {
		if keep(s) {
			total += time.Duration(s.Value[1])
		}
	}
	return total
}

// KnownWait is a line that the workload Waits printed, and what was recorded of it.
type KnownWait struct {
	Thread, Function, Kind string
	Truth, Recorded        time.Duration
}

// Error returns by what share of the truth the recorded time is off.
func (w KnownWait) Error() float64 { return float64(w.Recorded-w.Truth) / float64(w.Truth) }

// KnownWaits looks up each line of that workload's output in a profile of its wall time.
func KnownWaits(t testing.TB, output string, wall *profile.Profile) (all []KnownWait) {
	t.Helper()
	for line := range strings.Lines(output) {
		var w KnownWait
		if _, err := fmt.Sscan(line, &w.Thread, &w.Function, &w.Kind, &w.Truth); err != nil {
			t.Fatalf("the workload printed %q: %v", line, err)
		}
		w.Recorded = TimeOf(wall, func(s *profile.Sample) bool {
			return Label(s, "comm") == w.Thread &&
				(w.Kind == "wall" || Label(s, "wait") == w.Kind && slices.Contains(Stack(s), w.Function))
		})
		all = append(all, w)
	}
	if len(all) == 0 {
		t.Fatal("the workload printed nothing")
	}
	return all
}

// StartCrowd starts the workload Crowd, and returns its PID and input once its threads are parked.
func StartCrowd(t testing.TB, path string, idle, switches int) (pid int, input io.WriteCloser) {
	t.Helper()
	cmd := exec.Command(path, fmt.Sprint(idle), fmt.Sprint(switches))
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	Start(t, cmd)
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatalf("the threads were not parked: %v", err)
	}
	return cmd.Process.Pid, input
}
