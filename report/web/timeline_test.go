package web

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"oprof/daemon/control"
	"oprof/internal/sample"
	"oprof/report/internal/storetest"
)

// newPausedSite has two seconds at a quarter of a CPU, a pause of six, and two
// more, all without the kernel.
func newPausedSite(t *testing.T) *site {
	r := storetest.NewRecording()
	r.Events[0].KernelDenied = true
	for _, second := range []int64{0, 1, 8, 9} {
		r.Second(second)
		r.Add(25, sample.Task{PID: 1, TID: 1, Exe: "/srv/shop"}, "main")
	}
	dir := t.TempDir()
	r.Write(t, dir)
	return newSite(t, dir)
}

func TestChartDividesByTheTimeSampled(t *testing.T) {
	c := newPausedSite(t).chart("buckets=1")
	if c.Step != 10 || c.Lanes[0].Observed[0] != 4 || c.Lanes[0].Layers[0].Values[0] != 0.25 {
		t.Errorf("want 0.25 CPUs for 4 s of 10: %+v", c)
	}
}

func TestPageSaysThatTheKernelWasLeftOut(t *testing.T) {
	if view := newPausedSite(t).page("profile").Body.String(); !strings.Contains(view, "the kernel was left out") {
		t.Errorf("the view is %s", view)
	}
}

func TestPullCountsUntilFromSince(t *testing.T) {
	s := newPausedSite(t)
	for _, until := range []string{"+8s", "%2B8s"} {
		path := "/debug/pprof/profile?since=" + strconv.Itoa(storetest.Start+1) + "&until=" + until
		w := s.request("GET", path, "Authorization", "Bearer "+s.gate.token)
		if w.Code != http.StatusOK {
			t.Fatalf("%s: %d %s", path, w.Code, w.Body)
		}
		p, err := profile.Parse(w.Body)
		if err != nil {
			t.Fatal(err)
		}
		if got := p.Sample[0].Value[0]; got != 50 || p.DurationNanos != 2e9 {
			t.Errorf("%s: %d samples in %d ns, want 50 in 2 s", path, got, p.DurationNanos)
		}
	}
}

func TestFlushIntervalIsReadAsTheDaemonReadsIt(t *testing.T) {
	for _, text := range []string{"60", "1m", "60 seconds"} {
		status := &control.Report{Settings: map[string][]string{"flush-interval": {text}}}
		if got := flushInterval(status); got != time.Minute {
			t.Errorf("%q is %v", text, got)
		}
	}
}
