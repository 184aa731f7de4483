package otlp

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	profilesPath   = "/v1development/profiles"
	defaultTimeout = 10 * time.Second
	variablePrefix = "OTEL_EXPORTER_OTLP_"
)

// Flags is what the command line says. Each zero field is left to the
// OTEL_EXPORTER_OTLP_* variables, then to the default.
type Flags struct {
	URL, Protocol, Compression    string
	Headers                       []string // NAME=VALUE or NAME: VALUE
	Timeout                       time.Duration
	CACert, ClientCert, ClientKey string // PEM files
}

// Settings say where and how to send.
type Settings struct {
	URL        *url.URL // http or https, also for gRPC; holds no password
	GRPC, Gzip bool
	Headers    map[string]string // by lower-case name
	Timeout    time.Duration     // for one request
	TLS        *tls.Config
	Attributes map[string]string // for every resource
}

// environment reads the standard variables, the profiles' own before the general.
type environment func(string) string

func (env environment) get(name string) string {
	return cmp.Or(env.trimmed(variablePrefix+"PROFILES_"+name), env.trimmed(variablePrefix+name))
}

func (env environment) trimmed(name string) string { return strings.TrimSpace(env(name)) }

// Resolve combines flags with the environment. Its errors never quote a
// header's value or a URL's password.
func Resolve(flags Flags, getenv func(string) string) (*Settings, error) {
	env := environment(getenv)
	s := &Settings{Timeout: flags.Timeout}
	var err error
	s.Headers, err = headers(flags.Headers, env)
	if err != nil {
		return nil, err
	}
	if err := s.setEndpoint(flags, env); err != nil {
		return nil, err
	}
	switch compression := strings.ToLower(cmp.Or(flags.Compression, env.get("COMPRESSION"), "none")); compression {
	case "gzip", "none":
		s.Gzip = compression == "gzip"
	default:
		return nil, fmt.Errorf("unknown compression %q: use gzip or none", compression)
	}
	if text := env.get("TIMEOUT"); s.Timeout == 0 && text != "" {
		ms, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("%sTIMEOUT is %q: give a number of milliseconds, such as 10000", variablePrefix, text)
		}
		s.Timeout = time.Duration(ms) * time.Millisecond
	}
	if s.Timeout < 0 {
		return nil, errors.New("the timeout must be positive")
	}
	s.Timeout = cmp.Or(s.Timeout, defaultTimeout)
	s.TLS, err = tlsConfig(flags, env)
	if err != nil {
		return nil, err
	}
	if s.URL.Scheme == "http" && cmp.Or(flags.CACert, flags.ClientCert) != "" {
		return nil, errors.New("a certificate was given, but the URL asks for no TLS: begin it with https:// or grpcs://")
	}
	s.Attributes, err = pairs(env("OTEL_RESOURCE_ATTRIBUTES"))
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	if name := env.trimmed("OTEL_SERVICE_NAME"); name != "" {
		s.Attributes["service.name"] = name
	}
	return s, nil
}

func (s *Settings) setEndpoint(flags Flags, env environment) error {
	given := strings.TrimSpace(flags.URL)
	text := cmp.Or(given, env.get("ENDPOINT"))
	if text == "" {
		return errors.New("there is no default destination: give a URL such as http://localhost:4318, " +
			"or set " + variablePrefix + "ENDPOINT")
	}
	switch protocol := strings.ToLower(cmp.Or(flags.Protocol, env.get("PROTOCOL"), "http")); protocol {
	case "grpc", "http", "http/protobuf":
		s.GRPC = protocol == "grpc"
	default:
		return fmt.Errorf("the protocol %q is not offered: use http/protobuf or grpc", protocol)
	}
	if !strings.Contains(text, "://") {
		if !s.GRPC {
			return errors.New("the URL must begin with http://, https://, grpc:// or grpcs://")
		}
		// The specification lets a gRPC endpoint go without a scheme.
		if strings.EqualFold(env.get("INSECURE"), "true") {
			text = "http://" + text
		} else {
			text = "https://" + text
		}
	}
	u, err := url.Parse(text)
	if err != nil {
		return fmt.Errorf("the URL is malformed: %w", errors.Unwrap(err))
	}
	switch u.Scheme {
	case "http", "https":
	case "grpc", "grpcs":
		if flags.Protocol != "" && !s.GRPC {
			return fmt.Errorf("the URL asks for gRPC and --protocol for %s: give only one", flags.Protocol)
		}
		s.GRPC, u.Scheme = true, strings.Replace(u.Scheme, "grpc", "http", 1)
	default:
		return fmt.Errorf("the URL must begin with http://, https://, grpc:// or grpcs://, not %s://", u.Scheme)
	}
	if u.Hostname() == "" {
		return errors.New("the URL names no host")
	}
	if u.User != nil {
		s.Headers["authorization"] = basicAuthorization(u.User)
		u.User = nil
	}
	general := given == "" && env.trimmed(variablePrefix+"PROFILES_ENDPOINT") == ""
	bare := strings.Trim(u.Path, "/") == ""
	switch {
	case s.GRPC && !bare:
		return fmt.Errorf("a gRPC endpoint has no path: remove %s, or use the protocol http/protobuf", u.Path)
	case s.GRPC:
		port := map[string]string{"http": "4317", "https": "443"}[u.Scheme]
		u.Host, u.Path = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)), ""
	case general, given != "" && bare:
		u.Path = strings.TrimRight(u.Path, "/") + profilesPath
	}
	s.URL = u
	return nil
}

// Destination names the backend in messages. It leaves out the URL's query,
// which may hold a key.
func (s *Settings) Destination() string {
	scheme := s.URL.Scheme
	if s.GRPC {
		scheme = strings.Replace(scheme, "http", "grpc", 1)
	}
	return scheme + "://" + s.URL.Host + s.URL.Path
}

// pairs parses the list "key=value,key=value", whose values are percent-encoded.
func pairs(list string) (map[string]string, error) {
	parsed := map[string]string{}
	for i, pair := range strings.Split(list, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, value, ok := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		value, err := url.PathUnescape(strings.TrimSpace(value))
		if !ok || key == "" || err != nil {
			return nil, fmt.Errorf("entry %d is not KEY=VALUE (write a comma in a value as %%2C, and %% as %%25)", i+1)
		}
		parsed[key] = value
	}
	return parsed, nil
}

func headers(flags []string, env environment) (map[string]string, error) {
	listed, err := pairs(env.get("HEADERS"))
	if err != nil {
		return nil, fmt.Errorf("%sHEADERS: %w", variablePrefix, err)
	}
	all := map[string]string{}
	for name, value := range listed {
		all[strings.ToLower(name)] = value
	}
	for _, flag := range flags {
		i := strings.IndexAny(flag, "=:")
		if i < 0 {
			return nil, errors.New("write --header as NAME=VALUE")
		}
		all[strings.ToLower(strings.TrimSpace(flag[:i]))] = strings.TrimSpace(flag[i+1:])
	}
	for name, value := range all {
		if !httpguts.ValidHeaderFieldName(name) {
			return nil, errors.New("a header's name is empty or holds a space or the like: write NAME=VALUE")
		}
		if !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("the value of the header %s holds a control character", name)
		}
	}
	return all, nil
}

func tlsConfig(flags Flags, env environment) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if file := cmp.Or(flags.CACert, env.get("CERTIFICATE")); file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("cannot read the CA certificate: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate: "+
				"it should be plain text with a line -----BEGIN CERTIFICATE-----", file)
		}
	}
	cert := cmp.Or(flags.ClientCert, env.get("CLIENT_CERTIFICATE"))
	key := cmp.Or(flags.ClientKey, env.get("CLIENT_KEY"))
	if (cert == "") != (key == "") {
		return nil, errors.New("a client certificate and its key go together: give both --client-cert and --client-key")
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("cannot use the client certificate %s with the key %s: %w", cert, key, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
