package push

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"oprof/internal/sample"
	"oprof/internal/testenv/property"
	"oprof/report/internal/storetest"
	"oprof/report/otlp"
	"oprof/store"
	"oprof/test/backends"
)

// backend is a receiver with a store to push from.
type backend struct {
	*backends.Receiver
	t      *testing.T
	cfg    Config
	answer backends.Answer

	mu       sync.Mutex
	messages strings.Builder
}

func newBackend(t *testing.T) *backend {
	b := &backend{Receiver: backends.NewReceiver(t), t: t}
	say := func(message string) {
		b.mu.Lock()
		defer b.mu.Unlock()
		fmt.Fprintln(&b.messages, message)
	}
	settings, err := otlp.Resolve(otlp.Flags{URL: b.URL, Timeout: time.Minute}, func(string) string { return "" })
	if err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(t.TempDir(), "store")
	b.cfg = Config{Dir: dir, Backend: settings, Interval: 10 * time.Millisecond, Log: say, Warn: say}
	return b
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

// recordBatch stores, as one batch, some samples in each of some seconds.
func (b *backend) recordBatch(samples uint64, seconds ...int64) {
	r := storetest.NewRecording()
	for _, second := range seconds {
		r.Second(second)
		r.Add(samples, sample.Task{PID: 1, TID: 1, Exe: "/srv/a"}, "main")
	}
	r.Write(b.t, b.cfg.Dir)
}

// push runs once, and checks the error and how many requests and samples came.
func (b *backend) push(wantErr string, attempts int, samples int64) {
	b.t.Helper()
	b.Reset(b.answer)
	b.messages.Reset()
	err := Run(b.t.Context(), b.cfg)
	if (err == nil) != (wantErr == "") || err != nil && !strings.Contains(err.Error(), wantErr) {
		b.t.Errorf("got the error %v, want %q", err, wantErr)
	}
	if _, got := b.Taken(); attempts >= 0 && got != attempts || b.Samples() != samples {
		b.t.Errorf("got %d samples in %d attempts, want %d in %d\n%s", b.Samples(), got, samples, attempts, &b.messages)
	}
}

// said checks the messages of the last push.
func (b *backend) said(phrase string, want bool) {
	b.t.Helper()
	if strings.Contains(b.messages.String(), phrase) != want {
		b.t.Errorf("is %q in the messages? want %v:\n%s", phrase, want, &b.messages)
	}
}

var statuses = backends.Statuses

func TestEachSampleGoesOnceToEachDestination(t *testing.T) {
	b := newBackend(t)
	b.push("no sessions", 0, 0)
	b.record(0, 3)
	b.push("", 1, 3)
	b.push("", 0, 0)
	b.record(10, 4)
	b.push("", 1, 4)
	b.cfg.Backend.URL.Path = "/another"
	b.push("", 2, 7)
	b.cfg.Backend.URL.Path, b.cfg.Since = "/recent", time.Unix(storetest.Start+5, 0)
	b.push("", 1, 4)
	b.said("passed over 3 samples", true)
}

func TestRetriesWaitAsLongAsAsked(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	b.record(0, 3)
	b.answer = func(w http.ResponseWriter, attempt int, r *otlp.Request) int {
		w.Header().Set("Retry-After", "1")
		return statuses(429, 200)(w, attempt, r)
	}
	b.cfg.RetryFor = 900 * time.Millisecond
	b.push("--retry-for", 1, 0)
	b.cfg.RetryFor = 0
	began := time.Now()
	b.push("", 2, 3)
	if time.Since(began) < time.Second {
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

func TestOutageInTheMiddleOfABatchRepeatsNothing(t *testing.T) {
	b := newBackend(t)
	b.recordBatch(1, 0, 10, 20, 30)
	b.cfg.RetryFor = time.Millisecond
	for range 2 {
		b.answer = statuses(200, 503)
		b.push("--retry-for", 2, 1)
		b.said("refused", false)
	}
	b.answer = nil
	b.push("", 2, 2)
	b.push("", 0, 0)
}

func TestRefusedBatchDoesNotHoldUpTheRest(t *testing.T) {
	b := newBackend(t)
	b.record(0, 3)
	b.record(1, 4)
	b.answer = statuses(400, 200)
	b.push("refused 3 samples", 2, 4)
	b.push("", 0, 0)
	b.said("refused 3 samples", true)

	b.cfg.Resend, b.answer = true, statuses(400)
	b.push("refused 3 samples", 1, 0)
	b.answer = nil
	b.push("", 1, 3)
	b.push("", 0, 0)
	b.said("refused", false)
}

// Whichever requests are refused, and however often, each sample arrives once.
func TestResendFillsExactlyTheGaps(t *testing.T) {
	b := newBackend(t)
	b.recordBatch(1, 0, 1, 10, 20, 21)
	b.recordBatch(10, 21, 30, 40) // a second flush in second 21
	b.recordBatch(100, 5, 6)      // the clock was set back
	property.Check(t, func(t *rapid.T) {
		b.cfg.Cursor = filepath.Join(b.t.TempDir(), "cursor")
		b.cfg.Resend = false
		var total int64
		for round := range 3 {
			script := rapid.SliceOfN(rapid.SampledFrom([]int{200, 400, 401, 500}), 1, 8).Draw(t, "statuses")
			if round == 2 {
				script = []int{200}
			}
			b.Reset(statuses(script...))
			_ = Run(t.Context(), b.cfg)
			total += b.Samples()
			b.cfg.Resend = true
		}
		if total != 235 {
			t.Fatalf("%d samples arrived", total)
		}
	})
}

func TestNewSamplesFlowPastOldOnes(t *testing.T) {
	b := newBackend(t)
	for second := range int64(12) {
		b.record(10*second, 1)
	}
	b.recordBatch(5, 200, 7200)
	b.answer = backends.NothingBefore(time.Unix(storetest.Start+3600, 0))
	b.push("refused 17 samples", 14+1, 5) // one more request shows that the error was a refusal
	b.recordBatch(2, 7210)
	b.push("", 1, 2)

	b.cfg.Resend, b.cfg.Since = true, time.Now()
	b.push("", 0, 0)
	b.said("17 refused samples", true)
	b.push("", 0, 0)
	b.said("refused", false)
}

func TestServerErrorLeavesNoGap(t *testing.T) {
	b := newBackend(t)
	b.recordBatch(1, 0, 10, 20, 30)
	b.answer = statuses(200, 500, 500, 200)
	b.push("", 6, 4)
	b.said("refused", false)
}

func TestBackendThatRefusesEverythingLosesNothing(t *testing.T) {
	b := newBackend(t)
	for second := range int64(11) {
		b.record(second, 1)
	}
	for _, status := range []int{400, 500} {
		b.answer = statuses(status)
		b.push("refused 11 samples", 11, 0)
	}
	b.answer = nil
	b.push("", 11, 11)
}

func TestPartialSuccessIsReportedAndNotRetried(t *testing.T) {
	b := newBackend(t)
	b.record(0, 3)
	b.answer = func(w http.ResponseWriter, _ int, _ *otlp.Request) int {
		partial := &collectorpb.ExportProfilesPartialSuccess{RejectedProfiles: 1, ErrorMessage: "over quota"}
		body, _ := proto.Marshal(&otlp.Response{PartialSuccess: partial})
		_, _ = w.Write(body)
		return http.StatusOK
	}
	b.push("", 1, 3)
	b.said("over quota", true)
	b.push("", 0, 0)
	b.said("up to 3 samples", true)
	b.cfg.Resend, b.answer = true, nil
	b.push("", 1, 3)
}

func TestSamplesThatLeftTheStoreUnsentAreMentioned(t *testing.T) {
	b := newBackend(t)
	b.record(0, 1)
	b.push("", 1, 1)
	b.record(100, 1)
	b.push("", 1, 1)
	b.said("removed", false)

	b.record(200, 1)
	b.record(90_000, 1)
	b.maintain(store.Policy{MaxSize: 1})
	b.push("", 1, 1)
	b.said("removed", true)
}

func (b *backend) maintain(policy store.Policy) {
	if err := store.Maintain(b.cfg.Dir, policy, nil, slog.New(slog.DiscardHandler)); err != nil {
		b.t.Fatal(err)
	}
}

// rollUp turns the store's seconds into minutes.
func (b *backend) rollUp() { b.maintain(store.Policy{Now: time.Unix(storetest.Start+25*3600, 0)}) }

// minute is a second at which a minute begins.
const minute = 60

func TestRollUpDuringAnOutageRepeatsNothing(t *testing.T) {
	for _, c := range []struct {
		sent, unsent []int64
		want         int64
	}{
		{sent: []int64{minute, minute + 1}, unsent: []int64{minute + 2, minute + 60, minute + 61}, want: 2},
		{sent: []int64{minute, minute + 1}, unsent: []int64{minute + 2}, want: 0},
		{sent: []int64{minute, minute + 59}, unsent: []int64{minute + 60, minute + 61}, want: 2},
	} {
		b := newBackend(t)
		w, err := store.OpenWriter(b.cfg.Dir, store.Options{})
		if err != nil {
			t.Fatal(err)
		}
		flush := func(seconds []int64) {
			r := storetest.NewRecording()
			for _, second := range seconds {
				r.Second(second)
				r.Add(1, sample.Task{PID: 1, TID: 1, Exe: "/srv/a"}, "main")
			}
			if err := w.Append(&r.Batch); err != nil {
				t.Fatal(err)
			}
		}
		flush(c.sent)
		b.push("", -1, int64(len(c.sent)))
		flush(c.unsent)
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
		b.rollUp()
		b.push("", -1, c.want)
		b.said("rolled up", c.want < int64(len(c.unsent)))
		b.recordBatch(1, minute+200)
		b.push("", 1, 1)
	}
}

func TestResendOfRolledUpGapRepeatsNothing(t *testing.T) {
	b := newBackend(t)
	b.recordBatch(1, minute, minute+30, minute+60, minute+90, minute+120, minute+150)
	b.answer = statuses(200, 400, 400, 400, 400, 200)
	b.push("refused 4 samples", 6, 2)
	b.rollUp()
	b.cfg.Resend, b.answer = true, nil
	b.push("", 1, 2)
	b.said("2 refused samples", true)
}

func TestDamageIsMentioned(t *testing.T) {
	b := newBackend(t)
	b.record(0, 1)
	segments, _ := filepath.Glob(filepath.Join(b.cfg.Dir, "sessions", "current", "*.db"))
	if err := os.Truncate(segments[0], 100); err != nil {
		t.Fatal(err)
	}
	b.record(1, 2)
	b.push("", 1, 2)
	b.said("damaged", true)
}

func TestRequestsShrinkToWhatTheBackendTakes(t *testing.T) {
	b := newBackend(t)
	b.record(0, 3000)
	b.answer = statuses(413)
	b.push("413", -1, 0)
	b.answer = func(_ http.ResponseWriter, _ int, r *otlp.Request) int {
		return map[bool]int{true: 413, false: 200}[proto.Size(r) > 50_000]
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
			arrived = b.Samples()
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
	position, _, _ := strings.Cut(string(text), "\n")
	for _, form := range []string{
		"\uFEFF" + strings.ReplaceAll(string(text), "\n", "\r\n") + "\r\n", // as an editor saves it
		position + "\n", // as release 0.1.0 wrote it
	} {
		if err := errors.Join(err, os.WriteFile(b.cfg.Cursor, []byte(form), 0o600)); err != nil {
			t.Fatal(err)
		}
		b.push("", 0, 0)
	}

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
