package e2e

import (
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

const serveToken = "a+test/token=="

// serveGet fetches a path with the bearer token.
func serveGet(t *testing.T, server *url.URL, path string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.String()+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+serveToken)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(body)
}

func serveProfile(t *testing.T, server *url.URL, query string) *profile.Profile {
	t.Helper()
	status, body := serveGet(t, server, "debug/pprof/profile?"+query)
	p, err := profile.ParseData([]byte(body))
	if err != nil {
		t.Fatalf("%s: %d %.200q: %v", query, status, body, err)
	}
	return p
}

func serveWithToken(t *testing.T, s *harness.Session) *url.URL {
	t.Helper()
	file := filepath.Join(s.Work, "token")
	if err := os.WriteFile(file, []byte(serveToken+"\r\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	server := s.Serve("--token-file", file)
	if server.RawQuery != "" || server.Hostname() != "127.0.0.1" {
		t.Fatalf("serve printed %s", server)
	}
	return server
}

func TestServePull(t *testing.T) {
	t.Parallel()
	s := harness.NewSession(t)
	program := harness.Phases(t, "phases")
	server := serveWithToken(t, s)
	_, metrics := serveGet(t, server, "metrics")
	harness.Contains(t, metrics, "\noprof_up 0\n")
	if status, body := serveGet(t, server, "debug/pprof/profile?seconds=1"); status != http.StatusServiceUnavailable {
		t.Errorf("without a daemon: %d %s", status, body)
	}

	s.Start("-e", "cpu-clock", "-F", "499", "--image", program)
	if p := serveProfile(t, server, "seconds=1"); harness.Total(p) != 0 {
		t.Errorf("%d samples before the program ran", harness.Total(p))
	}
	s.Must(program, "spike", "100")
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	harness.Start(t, s.Command(program, "steady", "60000", "4000"))

	t.Run("go tool pprof", func(t *testing.T) {
		pprof := s.Command(testenv.NeedTool(t, "go"), "tool", "pprof", "-top", server.String()+"debug/pprof/profile?seconds=2&token="+url.QueryEscape(serveToken))
		pprof.Env = append(os.Environ(), "PPROF_TMPDIR="+t.TempDir())
		top := harness.Must(t, pprof).Stdout
		harness.Contains(t, top, "steady_work", "Type: cpu", "Duration: 2s")
		if strings.Contains(top, "spike_work") {
			t.Errorf("the profile reaches into the past:\n%s", top)
		}
	})

	s.Oprof("stop")
	if got, want := harness.ByLeaf(serveProfile(t, server, "since=1h&select=comm:phases")), harness.ByLeaf(s.Pprof()); got["spike_work"] == 0 || got["spike_work"] != want["spike_work"] {
		t.Errorf("the past holds %v, and the report %v", got, want)
	}
	_, metrics = serveGet(t, server, "metrics")
	harness.Contains(t, metrics, "\noprof_up 1\n", "\noprof_sampling 0\n", "\noprof_resident_memory_bytes ", `oprof_samples_lost_total{cause="ring"} `,
		`oprof_session_bytes{session="current"} `, "\noprof_samples_stored_total "+strconv.FormatUint(s.Status().Samples.Stored, 10)+"\n")
}

// A member of the group may not ask for a dump, so a pull runs behind the flushes.
func TestServePullAsGroupMember(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	owner, member := harness.NewSession(t), harness.NewUserSession(t)
	program := harness.Phases(t, "phases")
	owner.Start("-e", "cpu-clock", "-F", "499", "--image", program, "--flush-interval", "200ms", "--group", strconv.Itoa(harness.Nobody))
	harness.Start(t, owner.Command(program, "steady", "60000", "4000"))
	member.Env = []string{"OPROF_SESSION_DIR=" + owner.Dir}
	server := serveWithToken(t, member)
	var p *profile.Profile
	harness.Eventually(t, "a pull has samples", func() bool {
		p = serveProfile(t, server, "seconds=1")
		return harness.ByLeaf(p)["steady_work"] > 0
	})
	harness.Contains(t, strings.Join(p.Comments, "\n"), "2s behind")
}

func TestServeAndPushRefuseBadUsage(t *testing.T) {
	t.Parallel()
	s := harness.NewSession(t)
	s.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=", "OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT="}
	s.Try("oprof-report", "serve", "--listen", "localhost").Fails(t, 2, "give a port")
	s.Try("oprof-report", "serve", "comn:x").Fails(t, 2, "comm:")
	s.Try("oprof-report", "serve", "--token-file", "absent").Fails(t, 1, "absent", "make one")
	s.Try("oprof-report", "serve", "--listen", s.Serve().Host).Fails(t, 1, "--listen")
	s.Try("oprof-report", "push").Fails(t, 2, "no default destination")
}
