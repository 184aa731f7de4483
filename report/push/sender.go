package push

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/protobuf/proto"

	"oprof/report/otlp"
	"oprof/report/query"
)

const (
	// requestBytes is below the 4 MiB that gRPC servers take by default.
	requestBytes = 3 << 20
	// leastBytes is as far as a backend can talk the limit down.
	leastBytes = 16 << 10
	// maxPause bounds our own pauses between retries, and maxThrottle those
	// that a backend asks for.
	maxPause    = 30 * time.Second
	maxThrottle = time.Hour
)

// sender delivers observations in requests that the backend can take.
type sender struct {
	client      otlp.Client
	destination string
	retryFor    time.Duration // 0: for ever
	limit       int           // bytes in a request
	log, warn   func(string)

	sent, refused uint64 // samples
	requests      uint64
	rejected      uint64 // profiles, of requests that succeeded in part
}

// send returns the reason if the backend refused some of the samples for good,
// and an error if they may yet be sent.
func (s *sender) send(ctx context.Context, encoder otlp.Encoder, observations []otlp.Observation) (refusal, err error) {
	request := encoder.Encode(observations)
	size, divisible := proto.Size(request), len(observations) > 1
	if size > s.limit && divisible {
		half := len(observations) / 2
		first, err := s.send(ctx, encoder, observations[:half])
		if err != nil {
			return first, err
		}
		second, err := s.send(ctx, encoder, observations[half:])
		return cmp.Or(first, second), err
	}
	var samples uint64
	for _, o := range observations {
		samples += o.Samples
	}
	response, err := s.export(ctx, request)
	failure, _ := errors.AsType[*otlp.Failure](err)
	switch {
	case err == nil:
		s.sent, s.requests = s.sent+samples, s.requests+1
		s.notePartialSuccess(response)
		return nil, nil
	case failure == nil:
		return nil, err
	case failure.Verdict == otlp.TooLarge && divisible && size > leastBytes:
		s.limit = max(size/2, leastBytes)
		return s.send(ctx, encoder, observations)
	case failure.Verdict == otlp.BadData, failure.Verdict == otlp.TooLarge && size > leastBytes:
		s.refused += samples
		s.warn(fmt.Sprintf("%s refused %s samples from %s: %v", s.destination, query.Number(samples), time.Unix(observations[0].Start, 0).Format(query.TimeLayout), err))
		return err, nil
	}
	return nil, fmt.Errorf("cannot push to %s: %w\nNothing is lost: the next push goes on from here", s.destination, err)
}

// notePartialSuccess only reports: the specification forbids a retry.
func (s *sender) notePartialSuccess(response *otlp.Response) {
	partial := response.GetPartialSuccess()
	message := otlp.Excerpt(partial.GetErrorMessage())
	if n := partial.GetRejectedProfiles(); n > 0 {
		s.rejected += uint64(n)
		s.warn(fmt.Sprintf("%s rejected %d profiles of a request, which are not sent again: %s", s.destination, n, cmp.Or(message, "it gave no reason")))
	} else if message != "" {
		s.warn(s.destination + " says: " + message)
	}
}

// export retries transient failures, with exponential backoff and jitter, and
// never sooner than the backend asks. It logs an outage's beginning, its end,
// and a reminder now and then.
func (s *sender) export(ctx context.Context, request *otlp.Request) (*otlp.Response, error) {
	const remindEvery = 10 * time.Minute
	pauses := backoff.NewExponentialBackOff()
	pauses.MaxInterval = maxPause
	began := time.Now()
	var warned time.Time
	for {
		response, err := s.client.Export(ctx, request)
		if err == nil {
			if !warned.IsZero() {
				s.log(fmt.Sprintf("%s takes profiles again after %s", s.destination, query.Length(time.Since(began).Round(time.Second))))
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
			return nil, fmt.Errorf("%w; gave up within the %s of --retry-for", err, query.Length(s.retryFor))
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
	text := fmt.Sprintf("sent %s samples to %s in %s", query.Number(s.sent), s.destination, requests)
	if s.rejected > 0 {
		text += fmt.Sprintf("; it rejected %s of their profiles", query.Number(s.rejected))
	}
	return text
}
