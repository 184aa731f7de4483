package otlp

import (
	"context"
	"fmt"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"

	"oprof/internal/version"
)

// Response is a backend's answer to a request that it took, wholly or in part.
type Response = collectorpb.ExportProfilesServiceResponse

// Client sends requests to one backend.
type Client interface {
	// Export makes one attempt. An error is a [*Failure].
	Export(ctx context.Context, request *Request) (*Response, error)
	Close() error
}

// NewClient returns a client that connects when it first sends.
func NewClient(s *Settings) (Client, error) {
	userAgent := "oprof/" + version.Number
	if s.GRPC {
		return newGRPCClient(s, userAgent)
	}
	return newHTTPClient(s, userAgent), nil
}

// Verdict is what a failure means for the request.
type Verdict int

const (
	// Transient failures pass: the specification asks for a retry.
	Transient Verdict = iota
	// TooLarge requests may succeed in parts.
	TooLarge
	// BadData is refused for what it holds, and is sent again only on request.
	BadData
	// ServerError may be a fault of the backend or a refusal of the data:
	// Pyroscope answers so to old samples, and Parca to anything invalid.
	ServerError
	// Blocked requests say nothing about their data: the address, the
	// credentials or the backend needs mending.
	Blocked
)

// Failure is why a backend did not take a request.
type Failure struct {
	Verdict Verdict
	// RetryAfter is how long the backend asked to be left alone, if it did.
	RetryAfter time.Duration
	Cause      string
	Cure       string // may be empty
}

func (f *Failure) Error() string {
	if f.Cure == "" {
		return f.Cause
	}
	return fmt.Sprintf("%s; %s", f.Cause, f.Cure)
}

// The cures that both transports suggest.
const (
	cureCredentials = "check the credentials in --header or " + variablePrefix + "HEADERS"
	cureCertificate = "if a private authority signed the backend's certificate, name it with --ca-cert"
	cureProfiles    = "check the URL, and that the backend takes profiles " +
		"(a Collector needs a profiles pipeline and --feature-gates=service.profilesSupport)"
)

// Limits on what a backend can make us hold and print.
const (
	maxResponse = 4 << 20
	maxMessage  = 1000 // Pyroscope gives its reason after the labels
)

// Excerpt shortens a backend's message for the log.
func Excerpt(message string) string { return fmt.Sprintf("%.*s", maxMessage, message) }
