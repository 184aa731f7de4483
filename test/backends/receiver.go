package backends

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
)

// Receiver is an OTLP/HTTP backend on loopback. A request that does not pass
// [Check] fails the test.
type Receiver struct {
	URL string

	t        testing.TB
	mu       sync.Mutex
	answer   Answer
	attempts int
	taken    []*Request
}

// Answer returns the status for a request. Attempts count from 1.
type Answer func(w http.ResponseWriter, attempt int, r *Request) (status int)

// NewReceiver returns a receiver that takes everything until the test ends.
func NewReceiver(t testing.TB) *Receiver {
	r := &Receiver{t: t}
	server := httptest.NewServer(http.HandlerFunc(r.serve))
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

// Reset forgets what has come, and sets the answer from now on; nil takes everything.
func (r *Receiver) Reset(answer Answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer, r.attempts, r.taken = answer, 0, nil
}

// Taken returns the requests that were taken, and how many came in all.
func (r *Receiver) Taken() (requests []*Request, attempts int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.taken, r.attempts
}

// Samples returns how many samples were taken.
func (r *Receiver) Samples() (n int64) {
	requests, _ := r.Taken()
	for _, request := range requests {
		for _, resource := range request.ResourceProfiles {
			for _, p := range Profiles(resource) {
				if !strings.HasPrefix(Type(request.Dictionary, p), "samples:") {
					continue
				}
				for _, s := range p.Samples {
					for _, value := range s.Values {
						n += value
					}
				}
			}
		}
	}
	return n
}

func (r *Receiver) serve(w http.ResponseWriter, post *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	request := &Request{}
	body, err := io.ReadAll(post.Body)
	if err != nil {
		return // the sender has gone
	}
	err = proto.Unmarshal(body, request)
	if err == nil {
		err = Check(request)
	}
	if err != nil {
		r.t.Errorf("the request does not suit the backends:\n%v", err)
	}
	r.attempts++
	if r.answer != nil {
		if status := r.answer(w, r.attempts, request); status != http.StatusOK {
			w.WriteHeader(status)
			return
		}
	}
	r.taken = append(r.taken, request)
}

// Statuses answers with each status in turn, and with the last from then on.
func Statuses(list ...int) Answer {
	return func(_ http.ResponseWriter, attempt int, _ *Request) int { return list[min(attempt, len(list))-1] }
}

// NothingBefore answers as Pyroscope does to a profile from before its ingestion window.
func NothingBefore(start time.Time) Answer {
	return func(_ http.ResponseWriter, _ int, r *Request) int {
		for _, resource := range r.ResourceProfiles {
			for _, p := range Profiles(resource) {
				if int64(p.TimeUnixNano) < start.UnixNano() {
					return http.StatusInternalServerError
				}
			}
		}
		return http.StatusOK
	}
}
