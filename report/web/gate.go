package web

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The bounds on the length of a token from a file.
const (
	minToken = 8
	maxToken = 4096
)

// gate turns away requests that lack the token or name a strange host.
type gate struct {
	token  string
	hosts  []string // as hostName spells them
	public bool     // the server listens beyond loopback
}

func newGate(tokenFile string, hosts []string, warn func(string)) (*gate, error) {
	g := &gate{token: rand.Text(), hosts: []string{"localhost"}}
	for _, host := range hosts {
		g.hosts = append(g.hosts, hostName(host))
	}
	if tokenFile == "" {
		return g, nil
	}
	var err error
	g.token, err = readToken(tokenFile, warn)
	if err != nil {
		return nil, fmt.Errorf("--token-file: %w; make one with: "+
			"(umask 077; head -c 24 /dev/urandom | base64 | tr +/ -_ > FILE)", err)
	}
	return g, nil
}

func readToken(file string, warn func(string)) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), 2*maxToken))
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(text))
	unprintable := strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
	if len(token) < minToken || len(token) > maxToken || unprintable {
		return "", fmt.Errorf("%s must hold just one word of %d to %d ASCII characters", file, minToken, maxToken)
	}
	if info, err := f.Stat(); err == nil && info.Mode()&0o004 != 0 {
		warn(fmt.Sprintf("every user may read the token in %s, and so the profiles; run chmod o-r on it", file))
	}
	return token, nil
}

// pagePath is as good as the token, from which it is derived so that an open
// page outlives a restart with the same token.
func (g *gate) pagePath() string {
	return fmt.Sprintf("/ui/%.16x/", sha256.Sum256([]byte("oprof page "+g.token)))
}

func (g *gate) guard(next http.Handler) http.Handler {
	pagePath := g.pagePath()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy",
			"default-src 'self'; base-uri 'self'; object-src 'none'; form-action 'none'; frame-ancestors 'none'")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		switch {
		case !g.knows(hostName(r.Host)):
			refuse(w, http.StatusForbidden, "this server does not go by that host name; add it with --allow-host")
		case !g.admits(r) && !same(r.URL.Path[:min(len(r.URL.Path), len(pagePath))], pagePath):
			h.Set("WWW-Authenticate", "Bearer")
			refuse(w, http.StatusUnauthorized, "the token is missing or wrong: "+
				"open the whole address that the server printed, add ?token=TOKEN, or send it as a bearer token")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// knows stops DNS rebinding, in which a web site points its own name at us.
// That takes a name, so a public server can go by any address.
func (g *gate) knows(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil && (address.IsLoopback() || g.public) {
		return true
	}
	if own, err := os.Hostname(); g.public && err == nil && hostName(own) == host {
		return true
	}
	return slices.Contains(g.hosts, host)
}

func (g *gate) admits(r *http.Request) bool {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// A + pasted into an address arrives as a space, which no token holds.
	inQuery := strings.ReplaceAll(r.URL.Query().Get("token"), " ", "+")
	return same(inQuery, g.token) || strings.EqualFold(scheme, "Bearer") && same(strings.TrimSpace(bearer), g.token)
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// hostName drops the port, which a tunnel may change.
func hostName(hostport string) string {
	if host, _, err := net.SplitHostPort(hostport); err == nil {
		hostport = host
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(hostport, "[]"), "."))
}
