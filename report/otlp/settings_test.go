package otlp

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// variables reads "NAME=VALUE;..."; names that lack OTEL_ have the exporter's prefix.
func variables(list string) func(string) string {
	values := map[string]string{}
	for pair := range strings.SplitSeq(list, ";") {
		name, value, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(name, "OTEL_") {
			name = variablePrefix + name
		}
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

func TestDestination(t *testing.T) {
	for _, c := range []struct{ url, env, want string }{
		{"http://h:4318", "", "http://h:4318/v1development/profiles"},
		{" HTTPS://h/ ", "", "https://h/v1development/profiles"},
		{"http://u:secret@h/own/path?key=secret", "ENDPOINT=http://other", "http://h/own/path"},
		{"", "ENDPOINT=http://h/otlp/\r", "http://h/otlp/v1development/profiles"},
		{"", "ENDPOINT=http://other;PROFILES_ENDPOINT=http://h/as/is", "http://h/as/is"},
		{"grpc://h", "PROTOCOL=http/protobuf", "grpc://h:4317"},
		{"grpcs://[::1]:9", "", "grpcs://[::1]:9"},
		{"http://h:4317", "PROTOCOL=http/protobuf;PROFILES_PROTOCOL=GRPC", "grpc://h:4317"},
		{"h:4317", "PROTOCOL=grpc", "grpcs://h:4317"},
		{"h:4317", "PROTOCOL=grpc;INSECURE=True", "grpc://h:4317"},
	} {
		s, err := Resolve(Flags{URL: c.url}, variables(c.env))
		if err != nil || s.Destination() != c.want {
			t.Errorf("%q with %q: got %+v, %v; want %s", c.url, c.env, s, err, c.want)
		}
	}
}

func TestFlagsOverrideVariables(t *testing.T) {
	env := variables("HEADERS=A=1, b = x%2Cy=z ,;TIMEOUT=1500;COMPRESSION=gzip;OTEL_RESOURCE_ATTRIBUTES=team=a%20b,service.name=old;OTEL_SERVICE_NAME=new")
	for _, c := range []struct {
		flags Flags
		want  string
	}{
		{Flags{URL: "http://h"}, "map[a:1 b:x,y=z] 1.5s true map[service.name:new team:a b]"},
		{Flags{URL: "http://u:p@h", Headers: []string{"a: 2=3"}, Timeout: time.Second, Compression: "none"}, "map[a:2=3 authorization:Basic dTpw b:x,y=z] 1s false map[service.name:new team:a b]"},
	} {
		s, err := Resolve(c.flags, env)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(s.Headers, s.Timeout, s.Gzip, s.Attributes); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestBadSettingsNameTheCureAndNoSecret(t *testing.T) {
	for _, c := range []struct {
		flags     Flags
		env, want string
	}{
		{Flags{}, "", "no default destination"},
		{Flags{URL: "h:4318"}, "", "must begin with http://"},
		{Flags{URL: "ftp://h"}, "", "not ftp://"},
		{Flags{URL: "http://u:secret@h:port"}, "", "malformed"},
		{Flags{URL: "http://"}, "", "no host"},
		{Flags{URL: "grpc://h/v1"}, "", "has no path"},
		{Flags{URL: "grpc://h", Protocol: "http"}, "", "only one"},
		{Flags{URL: "http://h"}, "PROTOCOL=http/json", "not offered"},
		{Flags{URL: "http://h"}, "TIMEOUT=10s", "milliseconds"},
		{Flags{URL: "http://h"}, "COMPRESSION=zstd", "gzip or none"},
		{Flags{URL: "http://h"}, "HEADERS=Bearer secret", "entry 1"},
		{Flags{URL: "http://h"}, "HEADERS=a=secret%0Ab", "control character"},
		{Flags{URL: "http://h", Headers: []string{"Bearer secret=="}}, "", "NAME=VALUE"},
		{Flags{URL: "https://h", CACert: "settings_test.go"}, "", "no PEM certificate"},
		{Flags{URL: "https://h", ClientCert: "c.pem"}, "", "--client-key"},
	} {
		_, err := Resolve(c.flags, variables(c.env))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v with %q: got %v, want %q", c.flags, c.env, err, c.want)
		}
	}
}

func FuzzResolve(f *testing.F) {
	f.Add("grpc://u:p@[::1]:1", "a=b%20,c=d")
	f.Add("https://h/p?q", "a")
	f.Fuzz(func(t *testing.T, url, headers string) {
		s, err := Resolve(Flags{URL: url}, func(name string) string {
			return map[string]string{variablePrefix + "HEADERS": headers}[name]
		})
		if err == nil && (s.URL.User != nil || s.URL.Host == "" || strings.ContainsAny(fmt.Sprint(s.Headers), "\r\n")) {
			t.Errorf("accepted as %+v", s)
		}
	})
}
