package push

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	"google.golang.org/protobuf/proto"

	"oprof/internal/sample"
	"oprof/report/internal/storetest"
	"oprof/report/otlp"
)

// backend counts the samples of the requests that its answer function lets pass.
type backend struct {
	t   *testing.T
	cfg Config

	mu       sync.Mutex
	answer   func(w http.ResponseWriter, attempt, size int) (status int)
	attempts int
	samples  int64
	messages strings.Builder
}

func newBackend(t *testing.T) *backend {
	b := &backend{t: t}
	server := httptest.NewServer(b)
	t.Cleanup(server.Close)
	say := func(message string) {
		b.mu.Lock()
		defer b.mu.Unlock()
		fmt.Fprintln(&b.messages, message)
	}
	b.cfg = Config{Dir: filepath.Join(t.TempDir(), "store"), URL: server.URL, Protocol: "http", Compression: "none", Timeout: time.Minute, Interval: 10 * time.Millisecond, Log: say, Warn: say}
	return b
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	if b.attempts++; b.answer != nil {
		if status := b.answer(w, b.attempts, len(body)); status != http.StatusOK {
			w.WriteHeader(status)
			return
		}
	}
	var request otlp.Request
	if err := proto.Unmarshal(body, &request); err != nil {
		b.t.Error(err)
	}
	for _, resource := range request.ResourceProfiles {
		for _, s := range resource.ScopeProfiles[0].Profiles[0].Samples {
			for _, n := range s.Values {
				b.samples += n
			}
		}
	}
}

// record stores one sample in each of some stacks. Each second has a boot of
// its own, which makes it a batch of its own.
func (b *backend) record(second int64, stacks int) {
	r := storetest.NewRecording()
	r.Host.BootID = fmt.Sprint(second)
	r.Second(second)
	for i := range stacks {
		r.Add(1, sample.Task{PID: 1, TID: 1, Exe: "/srv/a"}, fmt.Sprint("main;function_", i))
	}
	r.Add(1000, sample.Task{Idle: true}, "halt")
	r.Write(b.t, b.cfg.Dir)
}

// push runs once, and checks the error and how many requests and samples came.
func (b *backend) push(wantErr string, attempts int, samples int64) {
	b.t.Helper()
	b.attempts, b.samples = 0, 0
	err := Run(b.t.Context(), b.cfg)
	if (err == nil) != (wantErr == "") || err != nil && !strings.Contains(err.Error(), wantErr) {
		b.t.Errorf("got the error %v, want %q", err, wantErr)
	}
	if attempts >= 0 && b.attempts != attempts || b.samples != samples {
		b.t.Errorf("got %d samples in %d attempts, want %d in %d\n%s", b.samples, b.attempts, samples, attempts, &b.messages)
	}
}

// statuses answers with each status in turn, and with the last from then on.
func statuses(list ...int) func(http.ResponseWriter, int, int) int {
	return func(_ http.ResponseWriter, attempt, _ int) int { return list[min(attempt, len(list))-1] }
}

func TestEachSampleGoesOnceToEachDestination(t *testing.T) {
	b := newBackend(t)
	b.push("no sessions", 0, 0)
	b.record(0, 3)
	b.push("", 1, 3)
	b.push("", 0, 0)
	b.record(10, 4)
	b.push("", 1, 4)
	b.cfg.URL += "/another"
	b.push("", 2, 7)
	b.cfg.URL, b.cfg.Since = b.cfg.URL+"/recent", time.Unix(storetest.Start+5, 0).Format(time.RFC3339)
	b.push("", 1, 4)
}

func TestRetriesWaitAsLongAsAsked(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	b.record(0, 3)
	b.answer = func(w http.ResponseWriter, attempt, _ int) int {
		w.Header().Set("Retry-After", "1")
		return statuses(429, 200)(w, attempt, 0)
	}
	b.cfg.RetryFor = 900 * time.Millisecond
	b.push("--retry-for", 1, 0)
	b.cfg.RetryFor = 0
	began := time.Now()
	if b.push("", 2, 3); time.Since(began) < time.Second {
		t.Error("the retry came sooner than Retry-After allows")
	}
}

func TestBlockedPushLosesNothing(t *testing.T) {
	b := newBackend(t)
	b.record(0, 3)
	b.answer = statuses(401)
	b.push("credentials", 1, 0)
	b.answer = nil
	b.push("", 1, 3)
}

func TestRefusedBatchDoesNotHoldUpTheRest(t *testing.T) {
	b := newBackend(t)
	b.record(0, 3)
	b.record(1, 4)
	b.answer = statuses(400, 200)
	b.push("refused 3 samples", 2, 4)
	b.push("", 0, 0)
}

func TestBackendThatRefusesEverythingLosesNothing(t *testing.T) {
	b := newBackend(t)
	for second := range int64(maxRefusals + 1) {
		b.record(second, 1)
	}
	b.answer = statuses(400)
	b.push("in a row", maxRefusals, 0)
	b.answer = nil
	b.push("", maxRefusals+1, maxRefusals+1)
}

func TestPartialSuccessIsReportedAndNotRetried(t *testing.T) {
	b := newBackend(t)
	b.record(0, 3)
	b.answer = func(w http.ResponseWriter, _, _ int) int {
		body, _ := proto.Marshal(&otlp.Response{PartialSuccess: &collectorpb.ExportProfilesPartialSuccess{RejectedProfiles: 1, ErrorMessage: "over quota"}})
		_, _ = w.Write(body)
		return http.StatusOK
	}
	b.push("", 1, 3)
	b.push("", 0, 0)
	if !strings.Contains(b.messages.String(), "over quota") {
		t.Errorf("the backend's reason is missing from:\n%s", &b.messages)
	}
}

func TestRequestsShrinkToWhatTheBackendTakes(t *testing.T) {
	b := newBackend(t)
	b.record(0, 3000)
	b.answer = statuses(413)
	b.push("413", -1, 0)
	b.answer = func(_ http.ResponseWriter, _, size int) int {
		return map[bool]int{true: 413, false: 200}[size > 50_000]
	}
	b.push("", -1, 3000)
}

func TestFollowWaitsForTheStoreAndHoldsTheCursor(t *testing.T) {
	b := newBackend(t)
	b.cfg.Follow = true
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- Run(ctx, b.cfg) }()
	for second, arrived := int64(0), int64(0); second < 2; second++ {
		b.record(second, 1)
		for deadline := time.Now().Add(time.Minute); arrived <= second; time.Sleep(5 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("only %d samples arrived", arrived)
			}
			b.mu.Lock()
			arrived = b.samples
			b.mu.Unlock()
		}
	}
	if err := Run(ctx, b.cfg); err == nil || !strings.Contains(err.Error(), "another push") {
		t.Errorf("a second push: %v", err)
	}
	stop()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestCursorFile(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	b.record(0, 3)
	b.cfg.Cursor = filepath.Join(t.TempDir(), "new", "cursor")
	b.push("", 1, 3)
	text, err := os.ReadFile(b.cfg.Cursor)
	edited := "\uFEFF" + strings.TrimSpace(string(text)) + "\r\n\r\n"
	if err := errors.Join(err, os.WriteFile(b.cfg.Cursor, []byte(edited), 0o600)); err != nil {
		t.Fatal(err)
	}
	b.push("", 0, 0)

	// A store that is made anew must not hide behind the old cursor. Its
	// positions begin at the second in which it was made.
	time.Sleep(2 * time.Second)
	if err := os.RemoveAll(b.cfg.Dir); err != nil {
		t.Fatal(err)
	}
	b.record(1, 2)
	b.push("", 1, 2)

	if err := os.WriteFile(b.cfg.Cursor, []byte("my notes"), 0o600); err != nil {
		t.Fatal(err)
	}
	b.push("is not a cursor", 0, 0)
	if text, _ := os.ReadFile(b.cfg.Cursor); string(text) != "my notes" {
		t.Errorf("a file that is no cursor became %q", text)
	}
}
