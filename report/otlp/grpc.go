package otlp

import (
	"context"
	"fmt"
	"strings"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

type grpcClient struct {
	settings *Settings
	conn     *grpc.ClientConn
}

func newGRPCClient(s *Settings, userAgent string) (*grpcClient, error) {
	security := insecure.NewCredentials()
	if s.URL.Scheme == "https" {
		security = credentials.NewTLS(s.TLS)
	}
	calls := []grpc.CallOption{grpc.MaxCallRecvMsgSize(maxResponse)}
	if s.Gzip {
		calls = append(calls, grpc.UseCompressor(gzip.Name))
	}
	conn, err := grpc.NewClient("dns:///"+s.URL.Host, grpc.WithTransportCredentials(security),
		grpc.WithUserAgent(userAgent), grpc.WithDefaultCallOptions(calls...), grpc.WithDisableServiceConfig())
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", s.Destination(), err)
	}
	return &grpcClient{s, conn}, nil
}

func (c *grpcClient) Close() error { return c.conn.Close() }

func (c *grpcClient) Export(ctx context.Context, request *Request) (*Response, error) {
	ctx = metadata.NewOutgoingContext(ctx, metadata.New(c.settings.Headers))
	ctx, cancel := context.WithTimeout(ctx, c.settings.Timeout)
	defer cancel()
	response, err := collectorpb.NewProfilesServiceClient(c.conn).Export(ctx, request)
	if err != nil {
		// The caller paces the retries; gRPC's own pauses would add minutes.
		c.conn.ResetConnectBackoff()
		return nil, grpcFailure(status.Convert(err))
	}
	return response, nil
}

func grpcFailure(s *status.Status) *Failure {
	f := &Failure{Verdict: Blocked, Cause: fmt.Sprintf("gRPC %s: %s", s.Code(), Excerpt(s.Message()))}
	throttled := false
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			throttled, f.RetryAfter = true, info.GetRetryDelay().AsDuration()
		}
	}
	switch s.Code() {
	case codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss:
		f.Verdict = Transient
		// gRPC keeps only the text of a failed handshake.
		if strings.Contains(s.Message(), "tls: failed to verify certificate") {
			f.Verdict, f.Cure = Blocked, cureCertificate
		}
	case codes.ResourceExhausted:
		if throttled {
			f.Verdict = Transient
		} else if strings.Contains(s.Message(), "larger than max") {
			f.Verdict = TooLarge
		}
	case codes.InvalidArgument:
		f.Verdict = BadData
	case codes.Unknown, codes.Internal:
		f.Verdict = ServerError
	case codes.Unauthenticated, codes.PermissionDenied:
		f.Cure = cureCredentials
	case codes.Unimplemented, codes.NotFound:
		f.Cure = cureProfiles
	}
	return f
}
