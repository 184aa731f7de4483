// Package web serves a session directory over HTTP: a page for people, and
// profiles and metrics for scrapers. It also writes that page and its data as one
// file. docs/internals/page.md says how the page works, docs/fleet.md describes
// the other routes, and docs/security.md who may use them.
package web

import (
	"context"
	"crypto/tls"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"oprof/report/query"
)

// Config says what to serve and to whom.
type Config struct {
	// Request names the store, and narrows what the page shows of it.
	Request query.Request
	// Listen is HOST:PORT. An empty host is loopback, and port 0 any free one.
	Listen string
	// TokenFile holds the token that requests must bear. Without it, the token
	// is random.
	TokenFile string
	// Hosts are the names, beyond localhost, by which clients may call the server.
	Hosts []string
	// TLSCert and TLSKey are PEM files. Without them the server speaks plain HTTP.
	TLSCert, TLSKey string
	// SourceDirs are searched for source files, which need not be public there.
	SourceDirs []string
	// Ready is called with the page's address once the server listens. The
	// address includes a random token, but never one from TokenFile.
	Ready func(url string)
	Warn  func(message string)
}

//go:embed page
var pageFiles embed.FS

var index = template.Must(template.ParseFS(pageFiles, "page/index.html"))

// server answers requests that have passed the gate.
type server struct {
	history    *history
	sourceDirs []string
	recent     recentSides
	// loads bounds memory: it holds a place for each profile being built.
	loads chan struct{}
}

// Serve runs until ctx ends.
func Serve(ctx context.Context, cfg Config) error {
	s, err := newServer(cfg)
	if err != nil {
		return err
	}
	defer s.history.close()
	g, err := newGate(cfg.TokenFile, cfg.Hosts, cfg.Warn)
	if err != nil {
		return err
	}
	listener, page, err := listen(cfg)
	if err != nil {
		return err
	}
	g.public = !listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	if g.public && cfg.TLSCert == "" {
		cfg.Warn("other machines can connect, and the token and the profiles travel unencrypted; " +
			"add --tls-cert and --tls-key, or listen on loopback and use ssh -L")
	}
	if cfg.TokenFile == "" {
		page.RawQuery = "token=" + g.token
	}
	httpServer := &http.Server{
		Handler:           g.guard(s.routes(g.pagePath())),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          log.New(io.Discard, "", 0), // or strangers could fill the log
	}
	defer context.AfterFunc(ctx, func() { _ = httpServer.Close() })()
	cfg.Ready(page.String())
	if err := httpServer.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func newServer(cfg Config) (*server, error) {
	s := &server{history: &history{request: cfg.Request}, sourceDirs: cfg.SourceDirs, loads: make(chan struct{}, 2)}
	if err := checkSourceDirs(cfg.SourceDirs); err != nil {
		return nil, err
	}
	return s, s.history.check()
}

func checkSourceDirs(dirs []string) error {
	for _, dir := range dirs {
		if _, err := os.Stat(dir); err != nil {
			return fmt.Errorf("--source-dir: %w", err)
		}
	}
	return nil
}

func listen(cfg Config) (net.Listener, *url.URL, error) {
	page := &url.URL{Scheme: "http", Path: "/"}
	host, port, err := net.SplitHostPort(cfg.Listen)
	if err != nil {
		return nil, nil, err
	}
	if host == "" {
		host = "127.0.0.1"
	}
	var secure *tls.Config
	if cfg.TLSCert != "" {
		pair, err := tls.LoadX509KeyPair(cfg.TLSCert, cfg.TLSKey)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot use the certificate %s with the key %s: %w", cfg.TLSCert, cfg.TLSKey, err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
		page.Scheme = "https"
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	address := *listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	page.Host = address.String()
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	return listener, page, nil
}

// routes puts all that the page needs under pagePath, which lets it pass the
// gate without a cookie. Browsers would send a cookie to every port of
// localhost, and so to other users' servers.
func (s *server) routes(pagePath string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_ = index.Execute(w, indexFields{Base: "." + pagePath}) // the browser has gone
	})
	mux.HandleFunc("GET "+pagePath+"page/{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, pageFiles, "page/"+r.PathValue("file"))
	})
	mux.Handle("GET "+pagePath+"timeline", gzhttp.GzipHandler(failing(s.timeline)))
	mux.Handle("GET "+pagePath+"download", failing(s.download))
	mux.Handle("GET "+pagePath+"profile", gzhttp.GzipHandler(failing(s.profile)))
	mux.Handle("GET /debug/pprof/profile", failing(s.pull))
	mux.Handle("GET /metrics", s.metrics())
	return mux
}

// statusError is an error that is the client's to fix, or that will pass.
type statusError struct {
	status int
	error
}

func badRequest(format string, args ...any) error {
	return statusError{http.StatusBadRequest, fmt.Errorf(format, args...)}
}

// failing answers with the error, if any, that a handler gives before it writes.
type failing func(http.ResponseWriter, *http.Request) error

func (f failing) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := f(w, r)
	if err == nil {
		return
	}
	status := http.StatusInternalServerError
	if known, ok := errors.AsType[statusError](err); ok {
		status = known.status
	} else if isEmpty(err) {
		status = http.StatusNotFound
	}
	refuse(w, status, err.Error())
}

func refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("X-Go-Pprof", "1") // makes go tool pprof show the message
	http.Error(w, message, status)
}

// sendTimeout keeps a client that has stopped reading from holding its turn.
const sendTimeout = 2 * time.Minute

func sendJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	// Either fails only when the client has gone.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTimeout))
	_ = json.NewEncoder(w).Encode(value)
}

// enter waits for a turn to build a profile, and returns the way to end it.
func (s *server) enter(ctx context.Context) (leave func(), err error) {
	select {
	case s.loads <- struct{}{}:
		return func() { <-s.loads }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
