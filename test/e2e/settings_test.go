package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// The test shows the commands a lower limit than the kernel's, in a mount
// namespace of their own. The real one is lowered in test/vm.
func TestDefaultFrequencyAdaptsToTheKernelsLimit(t *testing.T) {
	testenv.NeedRoot(t)
	s := harness.NewSession(t)
	limit := filepath.Join(s.Work, "limit")
	if err := os.WriteFile(limit, []byte("250\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	record := func(args ...string) harness.Result {
		const script = `mount --bind "$0" /proc/sys/kernel/perf_event_max_sample_rate || exit 99; exec "$@"`
		command := []string{"--mount", "sh", "-c", script, limit, harness.Bin("oprof"), "record", "--callgraph=0"}
		r := s.Try(testenv.NeedTool(t, "unshare"), slices.Concat(command, args, []string{"true"})...)
		if r.Code == 99 {
			testenv.Missing(t, "cannot mount: %s", r.Stderr)
		}
		return r
	}
	record().Fails(t, 0, "cpu-clock at 119 Hz", "perf_event_max_sample_rate is 250")
	record("-F", "200").Fails(t, 0, "cpu-clock at 200 Hz")
	record("-F", "999").Fails(t, 1, "perf_event_max_sample_rate")
	s.Oprof("setup", "-F", "999")
	record().Fails(t, 1, "perf_event_max_sample_rate")
}

func TestSettingsAsPeopleWriteThem(t *testing.T) {
	s := harness.NewSession(t)
	s.Try("oprof", "setup", "--frequency=1.000").Fails(t, 2, "1000 for thousands")
	s.Oprof("setup", "--clear")
	text := "image = /bin/ls # note\r\nmax_size = \"4 GiB\" # the \"big\" disk\r\n"
	if err := os.WriteFile(filepath.Join(s.Dir, "settings.conf"), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	if got, want := s.Oprof("setup", "--show"), "--image=/bin/ls --max-size=4 GiB\n"; got != want {
		t.Errorf("the settings are %q, want %q", got, want)
	}
}
