package otlp

import (
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"oprof/internal/sample"
)

// export sends one request, and returns the answer or the failure.
func export(t *testing.T, flags Flags) (*Response, *Failure) {
	t.Helper()
	flags.Timeout = time.Minute
	s, err := Resolve(flags, variables(""))
	if err != nil {
		t.Fatal(err)
	}
	client, err := NewClient(s)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	batch := oneSample(clock, sample.Task{}, sample.Frame{})
	response, err := client.Export(t.Context(), encode(t, batch, nil)[0])
	failure, ok := errors.AsType[*Failure](err)
	if err != nil && !ok {
		t.Fatal(err)
	}
	return response, failure
}

func TestHTTPVerdicts(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Retry-After", r.Header.Get("Wait"))
		w.Header().Set("Location", "/204")
		w.Header().Set("Content-Type", map[bool]string{true: "text/html", false: protobufType}[code == http.StatusOK])
		w.WriteHeader(code)
		body, _ := proto.Marshal(status.New(codes.Unknown, "because").Proto())
		_, _ = w.Write(body)
	}))
	defer server.Close()
	for code, want := range map[int]Verdict{
		429: Transient, 502: Transient, 503: Transient, 504: Transient, 400: BadData, 413: TooLarge,
		200: Blocked, 302: Blocked, 401: Blocked, 404: Blocked, 500: ServerError,
	} {
		_, f := export(t, Flags{URL: server.URL + "/" + strconv.Itoa(code), Headers: []string{"Wait=7"}})
		if f == nil || f.Verdict != want || (f.RetryAfter == 7*time.Second) != (want == Transient) ||
			code != 200 && !strings.Contains(f.Error(), "because") {
			t.Errorf("%d: got %#v, want verdict %d", code, f, want)
		}
	}
	date := time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)
	if _, f := export(t, Flags{URL: server.URL + "/503", Headers: []string{"Wait=" + date}}); f.RetryAfter < 50*time.Minute {
		t.Errorf("Retry-After: %s gave %v", date, f.RetryAfter)
	}
}

type grpcBackend struct {
	collectorpb.UnimplementedProfilesServiceServer
}

// Export fails with the code in the header "code", throttling if there is a header "wait".
func (grpcBackend) Export(ctx context.Context, _ *Request) (*Response, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	code, _ := strconv.Atoi(strings.Join(md["code"], ""))
	s := status.New(codes.Code(code), "because")
	if md["wait"] != nil {
		s, _ = s.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(7 * time.Second)})
	}
	return &Response{}, s.Err()
}

func serveGRPC(t *testing.T, options ...grpc.ServerOption) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(options...)
	collectorpb.RegisterProfilesServiceServer(server, grpcBackend{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func TestGRPCVerdicts(t *testing.T) {
	url := "grpc://" + serveGRPC(t)
	for code, want := range map[codes.Code]Verdict{
		codes.Canceled: Transient, codes.DeadlineExceeded: Transient, codes.Aborted: Transient, codes.OutOfRange: Transient,
		codes.Unavailable: Transient, codes.DataLoss: Transient, codes.InvalidArgument: BadData,
		codes.ResourceExhausted: Blocked, codes.Unauthenticated: Blocked, codes.Unimplemented: Blocked,
		codes.Internal: ServerError, codes.Unknown: ServerError,
	} {
		if _, f := export(t, Flags{URL: url, Headers: []string{"Code=" + strconv.Itoa(int(code))}}); f == nil || f.Verdict != want {
			t.Errorf("%s: got %#v, want verdict %d", code, f, want)
		}
	}
	_, f := export(t, Flags{URL: url, Headers: []string{"code=8", "wait=1"}})
	if f.Verdict != Transient || f.RetryAfter != 7*time.Second {
		t.Errorf("ResourceExhausted with RetryInfo: got %#v", f)
	}
	if _, f := export(t, Flags{URL: "grpc://" + serveGRPC(t, grpc.MaxRecvMsgSize(10))}); f == nil || f.Verdict != TooLarge {
		t.Errorf("a request over the server's limit: got %#v", f)
	}
}

func TestTLSWithClientCertificateAndGzip(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		unzipped, err := gzip.NewReader(r.Body)
		if err != nil {
			t.Error(err)
			return
		}
		body, _ := io.ReadAll(unzipped)
		var request Request
		if err := proto.Unmarshal(body, &request); err != nil || len(request.ResourceProfiles) != 1 {
			t.Errorf("the request does not decode: %v", err)
		}
		body, _ = proto.Marshal(&Response{PartialSuccess: &collectorpb.ExportProfilesPartialSuccess{RejectedProfiles: 1}})
		_, _ = w.Write(body)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	both := filepath.Join(t.TempDir(), "both.pem")
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := os.WriteFile(both, text, 0o600); err != nil {
		t.Fatal(err)
	}

	secure := credentials.NewTLS(&tls.Config{Certificates: server.TLS.Certificates, ClientAuth: tls.RequireAnyClientCert})
	for url, rejected := range map[string]int64{server.URL: 1, "grpcs://" + serveGRPC(t, grpc.Creds(secure)): 0} {
		response, f := export(t, Flags{URL: url, CACert: both, ClientCert: both, ClientKey: both, Compression: "gzip"})
		if f != nil || response.GetPartialSuccess().GetRejectedProfiles() != rejected {
			t.Errorf("%s: got %v, %v", url, response, f)
		}
		if _, f := export(t, Flags{URL: url}); f == nil || f.Verdict != Blocked || !strings.Contains(f.Error(), "--ca-cert") {
			t.Errorf("%s with an unknown authority: got %#v", url, f)
		}
		if _, f := export(t, Flags{URL: url, CACert: both}); f == nil {
			t.Errorf("%s took a request without a client certificate", url)
		}
	}
}
