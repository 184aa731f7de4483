package e2e

import (
	"log/slog"
	"net/http"
	"os/exec"
	"slices"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store"
	"oprof/test/backends"
	"oprof/test/harness"
)

// The receiver fails the test if a request breaks a backend's rule.
func TestPushSuitsTheBackends(t *testing.T) {
	s, r := harness.NewUserSession(t), backends.NewReceiver(t)
	s.Oprof("record", "-e", "cpu-clock", "--", harness.Phases(t, "phases"), "steady", "1200")
	result := s.Must("oprof-report", "push", r.URL)
	if want := harness.Total(s.Pprof()); r.Samples() != want || want == 0 {
		t.Fatalf("%d of %d samples arrived", r.Samples(), want)
	}

	requests, _ := r.Taken()
	got := backends.Attributes(requests[0].ResourceProfiles[0])
	denied := harness.Paranoid(t) > 1
	if (got["oprof.kernel"] == "excluded") != denied {
		t.Errorf("the kernel was denied: %v; the resource has %v", denied, got)
	}
	if denied {
		harness.Contains(t, result.Stderr, "the kernel was left out")
	}
}

func TestPushSendsWaitingOnlyWhenAsked(t *testing.T) {
	s, r := harness.NewSession(t), backends.NewReceiver(t)
	s.Oprof("record", "--", "sleep", "0.5")
	sent := func(args ...string) (slept time.Duration) {
		r.Reset(nil)
		s.Report(append([]string{"push", r.URL}, args...)...)
		requests, _ := r.Taken()
		for _, request := range requests {
			for _, p := range backends.Profiles(request.ResourceProfiles[0]) {
				for _, sample := range p.Samples {
					if backends.Attribute(request.Dictionary, sample.AttributeIndices, "wait").GetStringValue() == "sleep" {
						harness.Contains(t, backends.Type(request.Dictionary, p), "off_cpu")
						slept += time.Duration(sample.Values[0])
					}
				}
			}
		}
		return slept
	}
	if slept := sent(); slept != 0 {
		t.Errorf("a plain push sent %v of waiting", slept)
	}
	waitingExpect(t, "the sleep", sent("event:wait"), 500*time.Millisecond, 0.3)
}

// storeSamples writes a batch of seven samples at each time.
func storeSamples(t *testing.T, dir string, times ...time.Time) {
	w, err := store.OpenWriter(dir, store.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	for _, at := range times {
		b := sample.NewBuilder(sample.Host{Name: "web1", Arch: "amd64", CPUs: 1, BootID: at.String()})
		event := sample.Event{Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: 100}
		b.Slices = []sample.Slice{{Start: at.Unix(), Width: 1, Counts: []sample.Count{{
			Samples: 7, Weight: 70e6, Event: b.Event(event), Task: b.Task(sample.Task{PID: 1, TID: 1, Exe: "/srv/a"}),
			Stack: b.Push(sample.NoStack, sample.CutNoMapping.Frame()),
		}}}}
		if err := w.Append(&b.Batch); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestPushGetsPastRefusedSamplesAndCanResendThem(t *testing.T) {
	now := time.Now()
	for name, answer := range map[string]backends.Answer{
		"too old":  backends.NothingBefore(now.Add(-time.Hour)),
		"bad data": backends.Statuses(http.StatusBadRequest, http.StatusOK),
	} {
		t.Run(name, func(t *testing.T) {
			s, r := harness.NewSession(t), backends.NewReceiver(t)
			storeSamples(t, s.Dir, now.Add(-2*time.Hour), now)
			r.Reset(answer)
			s.Try("oprof-report", "push", r.URL).Fails(t, 1, "refused 7 samples", "--resend")
			if r.Samples() != 7 {
				t.Errorf("%d of the 7 new samples arrived", r.Samples())
			}
			r.Reset(nil)
			harness.Contains(t, s.Must("oprof-report", "push", r.URL).Stderr, "no new samples", "refused 7 samples")
			s.Report("push", r.URL, "--resend")
			if r.Samples() != 7 {
				t.Errorf("%d of the 7 refused samples arrived", r.Samples())
			}
		})
	}
}

// As under "docker run --pid host" or in the DaemonSet: the sampler has a name
// and an /etc of its own, and no CAP_SYS_ADMIN. A shell stands for the host's
// init, and push runs on what is to it another machine.
func TestPushNamesTheHostAndNotTheContainer(t *testing.T) {
	testenv.NeedRoot(t)
	for _, tool := range []string{"hostname", "mount", "setpriv"} {
		testenv.NeedTool(t, tool)
	}
	namespaces := []string{"--mount", "--uts", "--pid", "--fork", "--mount-proc"}
	unshare := testenv.NeedTool(t, "unshare")
	if out, err := exec.Command(unshare, append(namespaces, "true")...).CombinedOutput(); err != nil {
		testenv.Missing(t, "cannot make namespaces: %s", out)
	}
	const become = `mount -t tmpfs none /etc; hostname "$0"; echo "$0" >/etc/hostname; echo "id-of-$0" >/etc/machine-id
		"$@"; exit`
	if level := harness.Paranoid(t); level > 2 {
		testenv.Missing(t, "kernel.perf_event_paranoid is %d, so sampling needs CAP_SYS_ADMIN", level)
	}
	s, r := harness.NewSession(t), backends.NewReceiver(t)
	s.Must(unshare, slices.Concat(namespaces,
		[]string{"sh", "-ec", become, "node", unshare, "--mount", "--uts", "sh", "-ec", become, "container"},
		[]string{"setpriv", "--bounding-set=-sys_admin", harness.Bin("oprof"), "record", "-e", "cpu-clock:u"},
		[]string{"--", harness.Phases(t, "phases"), "steady", "50"})...)
	s.Report("push", r.URL)

	requests, _ := r.Taken()
	if len(requests) == 0 {
		t.Fatal("nothing was pushed")
	}
	got := backends.Attributes(requests[0].ResourceProfiles[0])
	if got["host.name"] != "node" || got["host.id"] != "id-of-node" {
		t.Errorf("the host is %s, with the ID %s", got["host.name"], got["host.id"])
	}
}
