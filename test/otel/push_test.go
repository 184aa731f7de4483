// Package otel tests "oprof-report push" against a real OpenTelemetry Collector.
package otel

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"oprof/test/harness"
)

// byLeaf sums the samples that one run of push has delivered.
func byLeaf(requests [][]observation, run string) map[string]int64 {
	sums := map[string]int64{}
	for _, o := range slices.Concat(requests...) {
		if o.run == run {
			sums[o.leaf] += o.samples
		}
	}
	return sums
}

func TestPush(t *testing.T) {
	c := newCollector(t)
	program := harness.Phases(t, "phases")

	t.Run("totals", func(t *testing.T) {
		s := harness.NewUserSession(t)
		s.Oprof("record", "-e", "cpu-clock", "--", "sh", "-c", `"$0" steady 100; "$0" spike 300; "$0" hostile 100`, program)
		want := harness.ByLeaf(s.Pprof())
		if want["spike_work"] == 0 || want[harness.HostileFunction] == 0 {
			t.Fatalf("the local report has only %v", want)
		}
		c.t = t
		c.start()
		runs := map[string][]string{
			"http":      {"http://" + c.http},
			"grpc":      {"grpc://" + c.grpc, "--compression", "gzip"},
			"variables": {"--cursor", "own"},
		}
		for run, args := range runs {
			s.Env = []string{
				"OTEL_RESOURCE_ATTRIBUTES=test.run=" + run,
				"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + c.http,
				"OTEL_EXPORTER_OTLP_COMPRESSION=gzip",
			}
			s.Report(append([]string{"push"}, args...)...)
			harness.Contains(t, s.Must("oprof-report", append([]string{"push"}, args...)...).Stderr, "no new samples")
		}
		c.stop()

		requests := c.requests()
		for run := range runs {
			if diff := cmp.Diff(want, byLeaf(requests, run)); diff != "" {
				t.Errorf("over %s, -local +pushed:\n%s", run, diff)
			}
		}
		host, _ := os.Hostname()
		for _, o := range slices.Concat(requests...) {
			if o.host != host || o.leaf == "spike_work" && (o.program != program || o.pid <= 0) {
				t.Fatalf("wrong attributes: %+v", o)
			}
		}
	})

	for scheme, address := range map[string]string{"http": c.http, "grpc": c.grpc} {
		t.Run("outage over "+scheme, func(t *testing.T) {
			c.t = t
			testOutage(t, c, program, scheme, scheme+"://"+address)
		})
	}
}

func testOutage(t *testing.T, c *collector, program, scheme, url string) {
	run := "outage-" + scheme
	s := harness.NewSession(t)
	s.Env = []string{"OTEL_RESOURCE_ATTRIBUTES=test.run=" + run}
	s.Start("-e", "cpu-clock", "-F", "499", "--image", program, "--flush-interval", "100ms")
	log := filepath.Join(s.Work, "push.log")
	follow := func() *harness.Process {
		cmd := s.Command("oprof-report", "push", url, "--follow", "--interval", "50ms")
		file, err := os.Create(log)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		cmd.Stderr = file
		return harness.Start(t, cmd)
	}
	awaitRetry := func() {
		harness.Eventually(t, "push meets the outage", func() bool {
			text, _ := os.ReadFile(log)
			return strings.Contains(string(text), "retrying")
		})
	}
	awaitLeaf := func(leaf string) {
		harness.Eventually(t, leaf+" arrives", func() bool { return byLeaf(c.requests(), run)[leaf] > 0 })
	}
	kill := func(p *harness.Process, signal syscall.Signal) harness.Result {
		if err := p.Signal(signal); err != nil {
			t.Fatal(err)
		}
		return p.Result()
	}

	c.start()
	pusher := follow()
	steady := harness.Start(t, s.Command(program, "steady", "60000", "2000"))
	awaitLeaf("steady_work")
	kill(pusher, syscall.SIGKILL) // in full flow
	pusher = follow()

	c.stop()
	s.Must(program, "spike", "200")
	awaitRetry()
	kill(pusher, syscall.SIGKILL) // with a batch that it could not deliver
	s.Oprof("save", "before")     // the spool moves under the cursor
	pusher = follow()
	s.Must(program, "hostile", "100")
	awaitRetry()

	c.start()
	kill(steady, syscall.SIGKILL)
	s.Oprof("shutdown")
	want := harness.ByLeaf(s.Pprof("session:*"))
	harness.Eventually(t, "every sample arrives", func() bool {
		got := byLeaf(c.requests(), run)
		for leaf, n := range want {
			if got[leaf] < n {
				return false
			}
		}
		return true
	})
	if r := kill(pusher, syscall.SIGTERM); r.Code != 0 {
		t.Errorf("push exits %d on SIGTERM", r.Code)
	}
	c.stop()

	// Only the first kill can have come between an answer and the cursor's move.
	requests := c.requests()
	if cmp.Equal(want, byLeaf(requests, run)) {
		return
	}
	for i := range requests {
		if cmp.Equal(want, byLeaf(slices.Concat(requests[:i], requests[i+1:]), run)) {
			t.Logf("request %d of %d was repeated", i, len(requests))
			return
		}
	}
	t.Errorf("more than one batch was repeated, -local +pushed:\n%s", cmp.Diff(want, byLeaf(requests, run)))
}
