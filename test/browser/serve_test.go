// Package browser drives "oprof-report serve" in a real Chromium.
package browser

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/google/pprof/profile"

	"oprof/test/harness"
)

// silhouette returns, for each pixel across the timeline, how high a program's
// layer reaches there, and where on the screen the first pixel lies.
func silhouette(p *page, program string) (heights []float64, x, y float64) {
	heights = evaluate[[]float64](p, `Array.from({length: $('#timeline').clientWidth}, (_, x) => {
		const outline = $('#timeline [data-program=%s]');
		let y = 0;
		while (y < 200 && !outline.isPointInFill(new DOMPoint(x, y))) y++;
		return 200 - y;
	})`, program)
	corner := evaluate[[]float64](p, `[$('#timeline').getBoundingClientRect().x, $('#timeline').getBoundingClientRect().y]`)
	return heights, corner[0], corner[1] + 60
}

func TestSpike(t *testing.T) {
	s := harness.NewUserSession(t)
	server, batch, hostile := harness.Phases(t, "server", "-g"), harness.Phases(t, "batch", "-g"), harness.Phases(t, "<img src=x onerror=pwned=1>")
	address := s.Serve()
	p := newPage(t)

	p.do(chromedp.Navigate(address.String()))
	p.await(`$('#empty').innerText.includes('No samples yet')`)
	p.snap("empty")

	// The page is not touched while the samples arrive.
	next, cue, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer next.Close()
	defer cue.Close()
	record := s.Command("oprof", "record", "-e", "cpu-clock", "--count", "page-faults", "--", "sh", "-c",
		`"$0" steady 60000 30000 & sleep 3; read go; "$1" spike 1500; "$2" hostile 150 10000; sleep 1; kill $!`, server, batch, hostile)
	record.Stdin = next
	recording := harness.Start(t, record)
	p.await(`$('#state').innerText === 'live' && $('[data-program=server]') && box('steady_work')`)
	fmt.Fprintln(cue)
	if r := recording.Result(); r.Code != 0 {
		t.Fatalf("%+v", r)
	}
	p.await(`$('#state').hidden && $('[data-program=batch]') && $('#timeline').textContent.includes('page-faults per second')`)

	heights, x, y := silhouette(p, "batch")
	peak := x + float64(slices.Index(heights, slices.Max(heights)))
	p.do(chromedp.DragAndDropXY(peak+2, y, peak+14, y))
	p.await(`param('range') && box('spike_work')?.offsetWidth > (box('steady_work')?.offsetWidth ?? 0) && box('handle_request') && box('batch')`)
	p.snap("spike")

	response, err := http.Get(evaluate[string](p, `$('#download').href`))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	downloaded, err := profile.Parse(response.Body)
	if err != nil {
		body, _ := io.ReadAll(response.Body)
		t.Fatal(err, string(body))
	}
	if leaves := harness.ByLeaf(downloaded); leaves["spike_work"] <= leaves["steady_work"] {
		t.Errorf("the download holds %v", leaves)
	}

	p.click("#compare")
	// The first two seconds were quiet.
	second := float64(len(heights)) / evaluate[float64](p, `fetch('timeline').then((r) => r.json()).then((c) => c.end - c.first)`)
	heights, _, _ = silhouette(p, "server")
	start := x + float64(slices.IndexFunc(heights, func(h float64) bool { return h > 0 }))
	p.do(chromedp.DragAndDropXY(start+2, y, start+1.3*second, y))
	grew := `param('base') && box('spike_work')?.querySelector('.positive')?.offsetWidth > 0.95 * box('spike_work')?.offsetWidth`
	p.await("%s", grew)
	p.snap("compare")

	// The address holds the view, and Back leads to the one before.
	p.do(chromedp.Reload())
	p.await(`%s && $('rect.range') && $('rect.base')`, grew)
	evaluate[bool](p, `(history.back(), true)`)
	p.await(`!param('base') && box('spike_work') && !box('spike_work').querySelector('.positive')`)

	at := evaluate[[]float64](p, `['x', 'y'].map((axis) => $('#frames').getBoundingClientRect()[axis] + box('spike_work').getBoundingClientRect()[axis] + 8)`)
	p.do(chromedp.MouseClickXY(at[0], at[1]))
	p.await(`param('pprof')?.includes('spike_work')`)
	p.click("[data-view=peek]")
	p.await(`param('view') === 'peek' && shows('handle_request') && shows('calls%%')`)
	p.snap("callers")
	p.click("[data-view=source]")
	p.await(`param('view') === 'source' && (shows('the planted spike') || shows('phases.c is not shown: not every user may read it'))`)
	p.snap("source")

	p.click("#clear")
	p.click("[data-view=flamegraph]")
	p.click(`#legend [data-path$="/server"]`)
	p.await(`$('#program').value.endsWith('/server') && box('steady_work') && !box('spike_work') && !$('[data-program=batch]')`)

	evaluate[bool](p, `($('#program').value = %q, $('#program').dispatchEvent(new Event('change')))`, hostile)
	p.await(`$('#legend').innerText.includes('<img src=x onerror=pwned=1>')`)
	for _, view := range []string{"top", "peek", "flamegraph"} {
		p.click("[data-view=" + view + "]")
		p.await(`pprof?.location.pathname.endsWith(%q) && shows(%q)`, view, harness.HostileFunction[len("</script>"):])
		if evaluate[bool](p, `Boolean($('img[src=x]') || pprof.querySelector('img') || window.pwned || pprof.defaultView.pwned)`) {
			t.Errorf("a name became markup in %s", view)
		}
		p.snap("hostile-" + view)
	}

	p.do(chromedp.EmulateViewport(390, 800), chromedp.Navigate(address.String()))
	p.await(`box('spike_work')`)
	if width := evaluate[int](p, `document.documentElement.scrollWidth`); width > 390 {
		t.Errorf("a window of 390 pixels scrolls sideways to %d", width)
	}
	p.snap("narrow")
}
