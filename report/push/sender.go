package push

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/protobuf/proto"

	"oprof/internal/units"
	"oprof/report/otlp"
	"oprof/report/query"
)

const (
	// requestBytes is below the 2 MiB that Pyroscope's rate limit lets pass at once.
	requestBytes = 1 << 20
	// leastBytes is as far as a backend can talk the limit down.
	leastBytes = 16 << 10
	// maxPause bounds our own pauses between retries, and maxThrottle those
	// that a backend asks for.
	maxPause    = 30 * time.Second
	maxThrottle = time.Hour
	// remindEvery is how often lasting trouble is mentioned again.
	remindEvery = 10 * time.Minute
)

// outcome is what became of a request that is not retried.
type outcome string

const (
	accepted outcome = "accepted"
	partial  outcome = "partial" // the backend rejected some profiles, and does not say which
	refused  outcome = "refused"
	failed   outcome = "failed" // an error of the backend's, which may be a refusal
	unsent   outcome = "unsent" // the push ended in the middle of the batch
)

// result is the outcome for a chunk, with the backend's reason unless it was accepted.
type result struct {
	chunk   otlp.Chunk
	outcome outcome
	reason  string
}

// sender delivers chunks in requests that the backend can take.
type sender struct {
	client      otlp.Client
	destination string
	retryFor    time.Duration // 0: for ever
	limit       int           // bytes in a request
	log, warn   func(string)

	samples, requests uint64 // accepted, wholly or in part
}

// send appends a result for each request that the chunk took. An error means
// that nothing can be sent for now, and the results then end with what is unsent.
func (s *sender) send(ctx context.Context, results []result, encoder otlp.Encoder, chunk otlp.Chunk) ([]result, error) {
	request := encoder.Encode(chunk)
	if len(request.ResourceProfiles) == 0 {
		return results, nil
	}
	size := proto.Size(request)
	divisible := len(chunk.Observations) > 1
	if size > s.limit && divisible {
		first, second := chunk.Halves()
		results, err := s.send(ctx, results, encoder, first)
		if err != nil {
			return append(results, result{chunk: second, outcome: unsent}), err
		}
		return s.send(ctx, results, encoder, second)
	}
	response, err := s.export(ctx, request)
	failure, _ := errors.AsType[*otlp.Failure](err)
	switch {
	case err == nil:
		return append(results, s.success(chunk, response)), nil
	case failure == nil:
		return append(results, result{chunk: chunk, outcome: unsent}), err
	case failure.Verdict == otlp.TooLarge && divisible && size > leastBytes:
		s.limit = max(size/2, leastBytes)
		return s.send(ctx, results, encoder, chunk)
	case failure.Verdict == otlp.BadData, failure.Verdict == otlp.TooLarge && size > leastBytes:
		return append(results, result{chunk, refused, err.Error()}), nil
	case failure.Verdict == otlp.ServerError:
		return append(results, result{chunk, failed, err.Error()}), nil
	}
	return append(results, result{chunk: chunk, outcome: unsent}),
		fmt.Errorf("cannot push to %s: %w\nNothing is lost: the next push goes on from here", s.destination, err)
}

func (s *sender) success(chunk otlp.Chunk, response *otlp.Response) result {
	s.samples += chunk.Samples()
	s.requests++
	message := otlp.Excerpt(response.GetPartialSuccess().GetErrorMessage())
	if n := response.GetPartialSuccess().GetRejectedProfiles(); n > 0 {
		reason := fmt.Sprintf("it rejected %d of a request's profiles: %s", n, cmp.Or(message, "it gave no reason"))
		return result{chunk, partial, reason}
	}
	if message != "" {
		s.warn(s.destination + " says: " + message)
	}
	return result{chunk: chunk, outcome: accepted}
}

// export retries transient failures, with exponential backoff and jitter, and
// never sooner than the backend asks. It logs an outage's beginning, its end,
// and a reminder now and then.
func (s *sender) export(ctx context.Context, request *otlp.Request) (*otlp.Response, error) {
	pauses := backoff.NewExponentialBackOff()
	pauses.MaxInterval = maxPause
	began := time.Now()
	var warned time.Time
	for {
		response, err := s.client.Export(ctx, request)
		if err == nil {
			if !warned.IsZero() {
				outage := time.Since(began).Round(time.Second)
				s.log(fmt.Sprintf("%s takes profiles again after %s", s.destination, units.FormatDuration(outage)))
			}
			return response, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		failure, ok := errors.AsType[*otlp.Failure](err)
		if !ok || failure.Verdict != otlp.Transient {
			return nil, err
		}
		pause := max(pauses.NextBackOff(), min(failure.RetryAfter, maxThrottle))
		if s.retryFor > 0 && time.Since(began)+pause > s.retryFor {
			return nil, fmt.Errorf("%w; gave up within the %s of --retry-for", err, units.FormatDuration(s.retryFor))
		}
		if time.Since(warned) > remindEvery {
			s.warn(fmt.Sprintf("cannot push to %s, retrying: %v", s.destination, err))
			warned = time.Now()
		}
		if err := sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func (s *sender) summary() string {
	if s.requests == 0 {
		return "sent no new samples to " + s.destination
	}
	requests := query.Number(s.requests) + " requests"
	if s.requests == 1 {
		requests = "1 request"
	}
	return fmt.Sprintf("sent %s samples to %s in %s", query.Number(s.samples), s.destination, requests)
}
