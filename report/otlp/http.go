package otlp

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
)

const protobufType = "application/x-protobuf"

type httpClient struct {
	settings  *Settings
	userAgent string
	client    *http.Client
}

func newHTTPClient(s *Settings, userAgent string) *httpClient {
	return &httpClient{s, userAgent, &http.Client{
		Transport: &http.Transport{
			Proxy:             http.ProxyFromEnvironment,
			TLSClientConfig:   s.TLS,
			ForceAttemptHTTP2: true,
			IdleConnTimeout:   time.Minute,
		},
		Timeout: s.Timeout,
		// A redirect would carry the headers to another host, or turn the POST
		// into a GET whose success means nothing.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func basicAuthorization(user *url.Userinfo) string {
	password, _ := user.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password))
}

func (c *httpClient) Close() error {
	c.client.CloseIdleConnections()
	return nil
}

func (c *httpClient) Export(ctx context.Context, request *Request) (*Response, error) {
	post, err := c.post(ctx, request)
	if err != nil {
		return nil, &Failure{Verdict: BadData, Cause: "cannot encode the request: " + err.Error()}
	}
	answer, err := c.client.Do(post)
	if err != nil {
		return nil, connectionFailure(errors.Unwrap(err)) // without the URL
	}
	defer answer.Body.Close()
	// The status has told what became of the data, even if the body breaks off.
	body, _ := io.ReadAll(io.LimitReader(answer.Body, maxResponse))
	mediaType, _, _ := mime.ParseMediaType(answer.Header.Get("Content-Type"))
	if answer.StatusCode/100 != 2 {
		return nil, statusFailure(answer, explanation(mediaType, body))
	}
	if mediaType == "text/html" && len(body) > 0 {
		return nil, &Failure{Verdict: Blocked, Cause: "the answer is a web page, not OTLP", Cure: cureProfiles}
	}
	response := &Response{}
	if proto.Unmarshal(body, response) != nil {
		response.Reset()
	}
	return response, nil
}

func (c *httpClient) post(ctx context.Context, request *Request) (*http.Request, error) {
	body, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	header := http.Header{"User-Agent": {c.userAgent}}
	for name, value := range c.settings.Headers {
		header.Set(name, value)
	}
	header.Set("Content-Type", protobufType)
	if c.settings.Gzip {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err := w.Write(body)
		if err := errors.Join(err, w.Close()); err != nil {
			return nil, err
		}
		body = packed.Bytes()
		header.Set("Content-Encoding", "gzip")
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.settings.URL.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	post.Header = header
	return post, nil
}

func connectionFailure(err error) *Failure {
	f := &Failure{Verdict: Transient, Cause: err.Error()}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		f.Verdict, f.Cure = Blocked, cureCertificate
	} else if errors.Is(err, http.ErrSchemeMismatch) {
		f.Verdict, f.Cure = Blocked, "begin the URL with http://"
	} else if strings.Contains(f.Cause, "malformed HTTP response") {
		f.Verdict, f.Cure = Blocked, "if this is a gRPC port, begin the URL with grpc://"
	}
	return f
}

// explanation returns what the body of a refusal says.
func explanation(mediaType string, body []byte) string {
	var status statuspb.Status
	switch {
	case mediaType == protobufType && proto.Unmarshal(body, &status) == nil:
		return status.GetMessage()
	case mediaType == "text/plain", mediaType == "application/json":
		return strings.Join(strings.Fields(string(body)), " ")
	}
	return ""
}

func statusFailure(answer *http.Response, message string) *Failure {
	f := &Failure{Verdict: Blocked, Cause: "HTTP " + Excerpt(answer.Status)}
	if message != "" {
		f.Cause += ": " + Excerpt(message)
	}
	switch answer.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		f.Verdict, f.RetryAfter = Transient, retryAfter(answer.Header.Get("Retry-After"))
	case http.StatusRequestEntityTooLarge:
		f.Verdict = TooLarge
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		f.Verdict = BadData
	case http.StatusInternalServerError:
		f.Verdict = ServerError
	case http.StatusUnauthorized, http.StatusForbidden:
		f.Cure = cureCredentials
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusUnsupportedMediaType:
		f.Cure = cureProfiles
	}
	if target, err := answer.Location(); err == nil && answer.StatusCode/100 == 3 {
		f.Cure = "redirects are not followed: push to " + Excerpt(target.Redacted()) + " if you trust it"
	}
	return f
}

// retryAfter reads either form of the header: seconds, or a date.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(header); err == nil {
		return max(0, time.Until(date))
	}
	return 0
}
