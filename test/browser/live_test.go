package browser

import (
	"fmt"
	"os"
	"testing"
	"time"

	"oprof/test/harness"
)

// TestLive follows a real recording, by a user without privileges.
func TestLive(t *testing.T) {
	t.Parallel()
	s := harness.NewUserSession(t)
	server, batch := harness.Phases(t, "server", "-g"), harness.Phases(t, "batch", "-g")
	hostile := harness.Phases(t, "<img src=x onerror=pwned=1>")
	p := newPage(t, s.Serve())
	p.load()
	p.expect(`text('#empty').includes('No samples yet')`)

	next, cue, err := os.Pipe()
	check(t, err)
	defer next.Close()
	defer cue.Close()
	record := s.Command("oprof", "record", "-e", "cpu-clock", "--count", "page-faults", "--", "sh", "-c",
		`"$0" steady 60000 10000 & read go; "$1" spike 400; "$2" hostile 100; read go; kill $!`, server, batch, hostile)
	record.Stdin = next
	recording := harness.Start(t, record)
	p.await(`text('#state') === 'live' && $('[data-layer=server]') && box('steady_work')`)

	p.run("a refresh keeps the zoom and the focus", func(_ *testing.T, p *page) {
		p.act(`$('#flame').focus(), box('steady_work').click()`)
		before := evaluate[string](p, `$('#headline data').value`)
		p.await(`$('#headline data').value !== %q`, before)
		p.expect(`box('server').matches('.above')`, `box('steady_work').matches('.chosen')`, `document.activeElement === $('#flame')`)
	})
	p.run("a range that ends in the future grows", func(_ *testing.T, p *page) {
		now := time.Now().Unix()
		p.open(fmt.Sprintf("range=%d-%d", now-100, now+3600), "view=top", "sort=name", "search=_work")
		p.act(`$('td.subject a').focus()`)
		fmt.Fprintln(cue)
		p.await(`names() === 'spike_work,steady_work'`)
		p.expect(`document.activeElement.title === 'steady_work'`)
	})
	p.run("a page that falls behind says so", func(_ *testing.T, p *page) {
		p.act(`window.realFetch = fetch, window.fetch = (...args) => new Promise((go) => window.release = go).then(() => realFetch(...args))`)
		p.await(`/^\d+s behind$/.test(text('#state')) && window.release`)
		p.act(`window.fetch = realFetch, release()`)
		p.await(`text('#state') === 'live'`)
	})

	fmt.Fprintln(cue)
	if r := recording.Result(); r.Code != 0 {
		t.Fatalf("%+v", r)
	}
	p.await(`$('#state').hidden && $('#timeline').textContent.includes('page-faults per second')`)
	p.run("the graph, the download and the command line agree", func(t *testing.T, p *page) {
		want := s.Functions()["steady_work"].Self
		p.await(`all('data.self').at(-1).value === '%d'`, want)
		if got := download(p)["steady_work"]; got != int64(want) {
			t.Errorf("the download has %d, want %d", got, want)
		}
	})
	p.run("real names and sources", func(_ *testing.T, p *page) {
		p.open("view=source", "function=spike_work")
		p.expect(`/the planted spike|phases.c is not shown: not every user may read it/.test(text('.source'))`)
		p.open("view=top", "search=pwned")
		p.expect(fmt.Sprintf(`names() === %q`, harness.HostileFunction), `!$('img') && !window.pwned`)
	})
}
