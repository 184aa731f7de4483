package web

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/pprof/profile"

	"oprof/internal/sample"
	"oprof/report/internal/storetest"
	"oprof/report/query"
)

const markup = "<img src=x>\x1b[2J\xff,*"

var (
	shop    = sample.Task{PID: 1, TID: 1, Exe: "/srv/shop"}
	backup  = sample.Task{PID: 2, TID: 2, Exe: "/srv/backup", Container: "c0ffee"}
	hostile = sample.Task{PID: 3, TID: 3, Exe: "/srv/" + markup}
)

// site is a server without a socket.
type site struct {
	t       *testing.T
	gate    *gate
	handler http.Handler
}

func newSite(t *testing.T, dir string) *site {
	s, err := newServer(Config{Request: query.Request{Dir: dir}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.history.close)
	g, err := newGate("", []string{"Prof.Example:80"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return &site{t, g, g.guard(s.routes(g.pagePath()))}
}

// newShop serves seven seconds: a steady shop, a backup in second 2 that loses
// samples, a gap in seconds 4 and 5, and a hostile program in the last.
func newShop(t *testing.T) *site {
	r, dir := storetest.NewRecording(), t.TempDir()
	faults := r.Event(sample.Event{Name: "page-faults", Unit: "count", Counted: true})
	for _, second := range []int64{0, 1, 2, 3, 6} {
		slice := r.Second(second)
		slice.Ledger(faults).Value = uint64(10 * second)
		r.Add(25, shop, "main;serve")
		switch second {
		case 2:
			r.Add(200, backup, "main;compress")
			slice.Ledger(0).Lost[sample.LostRing] = 9
		case 6:
			r.Add(50, hostile, markup)
		}
	}
	r.Write(t, dir)
	return newSite(t, dir)
}

func (s *site) request(method, target string, header ...string) *httptest.ResponseRecorder {
	if strings.HasPrefix(target, "/") {
		target = "http://127.0.0.1:1" + target
	}
	r := httptest.NewRequestWithContext(s.t.Context(), method, target, nil)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	return w
}

// page fetches as the page does.
func (s *site) page(path string) *httptest.ResponseRecorder {
	return s.request("GET", s.gate.pagePath()+path)
}

func (s *site) chart(query string) (c chart) {
	s.t.Helper()
	if w := s.page("timeline?" + query); json.Unmarshal(w.Body.Bytes(), &c) != nil {
		s.t.Fatalf("%s: %d %s", query, w.Code, w.Body)
	}
	return c
}

func seconds(since, until int64) string {
	return fmt.Sprintf("%d-%d", storetest.Start+since, storetest.Start+until)
}

func TestNothingWithoutTheToken(t *testing.T) {
	s := newShop(t)
	token, page := s.gate.token, s.gate.pagePath()
	wrongPage := page[:len(page)-2] + "x/"
	for _, path := range []string{
		"/", "/?token=", "/?token=" + token[1:], "/?token=" + token + "x", "/metrics", "/debug/pprof/profile?since=1h", "/absent", "/ui/", "/ui/timeline",
		wrongPage + "timeline", wrongPage + "page/main.js", wrongPage + "profile", wrongPage + "download", wrongPage + "../" + page[4:] + "timeline",
	} {
		for _, method := range []string{"GET", "HEAD", "POST", "OPTIONS"} {
			w := s.request(method, path, "Authorization", "Bearer ", "Cookie", "token="+token)
			if all := fmt.Sprint(w.Header(), w.Body); w.Code != http.StatusUnauthorized || strings.Contains(all, page[4:12]) || strings.Contains(all, "shop") {
				t.Errorf("%s %s: %d %s", method, path, w.Code, all)
			}
		}
	}
	for _, w := range []*httptest.ResponseRecorder{s.request("GET", "/?token="+token), s.request("GET", "/metrics", "Authorization", "bearer "+token), s.page("page/main.js")} {
		if w.Code != http.StatusOK || w.Header().Get("Set-Cookie") != "" {
			t.Errorf("with the token: %d %v", w.Code, w.Header())
		}
	}
}

func TestHostCheck(t *testing.T) {
	s := newSite(t, t.TempDir())
	for _, c := range []struct {
		host             string
		loopback, public bool
	}{
		{"localhost:9", true, true}, {"LOCALHOST.", true, true}, {"[::1]:9", true, true}, {"prof.example:443", true, true},
		{"192.0.2.1:9", false, true},
		{"rebound.example", false, false}, {"localhost.rebound.example:9", false, false}, {"127.0.0.1.rebound.example", false, false},
	} {
		for public, want := range map[bool]bool{false: c.loopback, true: c.public} {
			s.gate.public = public
			if w := s.request("GET", "http://"+c.host+"/?token="+s.gate.token); w.Code != map[bool]int{true: http.StatusOK, false: http.StatusForbidden}[want] {
				t.Errorf("%s, public %v: %d", c.host, public, w.Code)
			}
		}
	}
}

func TestTokenFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	for text, want := range map[string]string{
		"abcdefgh": "abcdefgh", "\uFEFF abcdefgh \r\n\r\n": "abcdefgh", "\xff\xfea\x00b\x00c\x00d\x00e\x00f\x00g\x00h\x00\r\x00\n\x00": "abcdefgh",
		"": "", "\n": "", "short": "", "abcdefgh\nijklmnop": "", strings.Repeat("a", 1<<20): "",
	} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := readToken(file, nil); got != want || (err == nil) != (want != "") {
			t.Errorf("%.30q: got %.30q, %v", text, got, err)
		}
	}
}

func TestTimeline(t *testing.T) {
	s := newShop(t)
	c := s.chart("")
	observed := []float32{1, 1, 1, 1, 0, 0, 1}
	want := []lane{
		{Event: "cpu-clock", Title: "Running: CPUs, of 4", Observed: observed, Lost: []uint64{0, 0, 9, 0, 0, 0, 0}, Layers: []layer{
			{Name: "/srv/backup", Label: "backup", Values: []float32{0, 0, 2, 0, 0, 0, 0}},
			{Name: "/srv/shop", Label: "shop", Values: []float32{.25, .25, .25, .25, 0, 0, .25}},
			{Name: `/srv/<img src=x>\x1b[2J\xff,*`, Label: `<img src=x>\x1b[2J\xff,*`, Values: []float32{0, 0, 0, 0, 0, 0, .5}},
		}},
		{Title: "page-faults per second", Observed: observed, Lost: make([]uint64, 7), Layers: []layer{
			{Name: "page-faults", Label: "page-faults per second", Values: []float32{0, 10, 20, 30, 0, 0, 60}},
		}},
	}
	if diff := cmp.Diff(want, c.Lanes, cmpopts.IgnoreFields(layer{}, "Selector")); diff != "" {
		t.Fatal(diff)
	}
	odd := c.Lanes[0].Layers[2]
	for query, want := range map[string]string{
		"container=c0ffee": "backup", "program=/srv/shop": "shop", "select=pid:2&select=exe:*p": "backup",
		"program=" + url.QueryEscape(odd.Name): odd.Label, "select=" + url.QueryEscape(odd.Selector): odd.Label,
	} {
		if got := s.chart(query).Lanes[0].Layers; len(got) != 1 || got[0].Label != want {
			t.Errorf("%s: %+v", query, got)
		}
	}
	for query, want := range map[string][]float32{
		"last=2": {0, 1}, "window=" + seconds(-50, 2): {1, 1}, "window=" + seconds(20, 23): {0, 0, 0}, "buckets=3": {2, 2, 0, 1},
	} {
		if diff := cmp.Diff(want, s.chart(query).Lanes[0].Observed); diff != "" {
			t.Errorf("%s: %s", query, diff)
		}
	}
	if w := s.page("timeline?known=" + c.Version); w.Code != http.StatusNoContent {
		t.Errorf("a chart that the page has: %d", w.Code)
	}
	if c := s.chart("session=absent"); !strings.Contains(c.Empty, "absent") || len(c.Sessions) != 1 {
		t.Errorf("a session that is not there: %+v", c)
	}
	if c := newSite(t, filepath.Join(t.TempDir(), "absent")).chart(""); c.Empty == "" {
		t.Errorf("a directory that is not there: %+v", c)
	}
}

func TestComparisonIsPerSecond(t *testing.T) {
	p, err := profile.Parse(newShop(t).page("download?range=" + seconds(2, 3) + "&base=" + seconds(0, 2)).Body)
	if err != nil {
		t.Fatal(err)
	}
	change := map[string]int64{}
	for _, s := range p.Sample {
		change[s.Location[0].Line[0].Function.Name] += s.Value[1] / storetest.Period
	}
	if diff := cmp.Diff(map[string]int64{"serve": 0, "compress": 200}, change); diff != "" {
		t.Error(diff)
	}
}

func TestZoomRefinesThePrunedTree(t *testing.T) {
	r, dir := storetest.NewRecording(), t.TempDir()
	r.Second(0)
	r.Add(100_000, shop, "main;hot")
	r.Add(1000, shop, "main;cool")
	r.Add(10, shop, "main;cool;rare")
	r.Write(t, dir)
	s := newSite(t, dir)
	flameAt := func(names ...string) *flame {
		for i, name := range names {
			names[i] = nameID(name)
		}
		var v view
		if w := s.page("profile?zoom=" + strings.Join(names, ".")); json.Unmarshal(w.Body.Bytes(), &v) != nil {
			t.Fatalf("%d %s", w.Code, w.Body)
		}
		return v.Flame
	}
	if cool := flameAt().Root.Children[0].Children[0].Children[1]; len(cool.Children) != 0 || cool.Omitted != 1 {
		t.Errorf("a call of 0.01%% was not pruned and counted: %+v", cool)
	}
	f := flameAt("/srv/shop", "main", "cool")
	if len(f.Path) != 4 || len(f.Root.Children) != 1 || f.Root.Children[0].Total != 10*storetest.Period {
		t.Errorf("zoomed: %v %+v", f.Path, f.Root)
	}
	if f := flameAt("/srv/shop", "rare"); len(f.Path) != 1 {
		t.Errorf("a zoom that leads nowhere gave %v", f.Path)
	}
}

func TestBadRequests(t *testing.T) {
	s := newShop(t)
	for path, want := range map[string]string{
		"timeline?window=9-3": "rising", "timeline?last=soon": "seconds", "timeline?buckets=99999": "buckets", "download?range=x": "range",
		"profile?view=pie": "the views are", "profile?rows=0": "rows", "profile?sort=x": "sort", "timeline?group=x": "the keys are",
		"timeline?select=comn:x": "comm:", "download?select=archive:/etc/passwd": "cannot be chosen here",
		"/debug/pprof/profile?seconds=0": "from 1 to", "/debug/pprof/profile?seconds=86400": "since=", "/debug/pprof/profile?since=then": "then",
		"/debug/pprof/profile?select=archive:/etc/passwd": "cannot be chosen here",
	} {
		if !strings.HasPrefix(path, "/") {
			path = s.gate.pagePath() + path
		}
		if w := s.request("GET", path, "Authorization", "Bearer "+s.gate.token); w.Code != http.StatusBadRequest || !strings.Contains(w.Body.String(), want) {
			t.Errorf("%s: %d %s", path, w.Code, w.Body)
		}
	}
}
