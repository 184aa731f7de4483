// Package browser drives the page of "oprof-report serve" and "oprof-report html" in a real Chromium.
package browser

import (
	"context"
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

var screenshots = flag.String("screenshots", "", "write a picture of each test's last view into this `folder`")

func TestMain(m *testing.M) { harness.Main(m) }

// The reader is in one time zone and the server in another.
const readersZone, serversZone = "America/New_York", "Asia/Tokyo"

// page is a tab of a real Chromium. Any warning or error on its console fails the test,
// unless the server answered with a refusal. A request to another origin would be one.
type page struct {
	t    testing.TB
	ctx  context.Context
	home url.URL // what [page.open] adds parameters to
}

func newPage(t testing.TB, home *url.URL) *page {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.NeedTool(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.NoSandbox,
		chromedp.WSURLReadTimeout(harness.Patience),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	p := &page{t, ctx, *home}
	var listening sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		listening.Wait()
	})
	p.do(chromedp.EmulateViewport(1280, 900))
	_, err := chromedp.Call(ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: readersZone})
	check(t, err)
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			refused := strings.Contains(m.String(), "status of 400")
			if m.IsException() || (m.Type == "error" || m.Type == "warning") && !refused {
				t.Errorf("on the console: %s", m)
			}
		}
	})
	return p
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run runs a subtest in the same tab, because starting a browser takes longer than most.
func (p *page) run(name string, test func(*testing.T, *page)) {
	p.t.(*testing.T).Run(name, func(t *testing.T) {
		sub := &page{t, p.ctx, p.home}
		test(t, sub)
		sub.snap()
	})
}

// at returns the same tab, for another server or file.
func (p *page) at(home *url.URL) *page { return &page{p.t, p.ctx, *home} }

func (p *page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	check(p.t, chromedp.Do(p.ctx, steps...))
}

// address takes parameters as NAME=VALUE.
func (p *page) address(params ...string) string {
	address := p.home
	values := address.Query()
	for _, param := range params {
		name, value, _ := strings.Cut(param, "=")
		values.Add(name, value)
	}
	address.RawQuery = values.Encode()
	return address.String()
}

// load loads the page anew, as from a pasted link.
func (p *page) load(params ...string) {
	p.t.Helper()
	p.do(chromedp.Navigate(p.address(params...)))
	p.await("true")
}

// open goes to an address as Back and Forward do, which is much faster than loading it.
func (p *page) open(params ...string) {
	p.t.Helper()
	if !evaluate[bool](p, "location.href.split('?')[0] === %q", strings.Split(p.address(), "?")[0]) {
		p.load(params...)
		return
	}
	p.act("history.pushState(null, '', %q), dispatchEvent(new PopStateEvent('popstate'))", p.address(params...))
}

// helpers are in scope in every expression.
const helpers = `
	const $ = (s) => document.querySelector(s);
	const all = (s) => [...document.querySelectorAll(s)];
	const text = (s) => $(s)?.checkVisibility() ? $(s).innerText : '';
	const box = (caption) => all('#flame:not([hidden]) > div').find((b) => b.textContent === caption);
	const names = (s = '#content') => all(s + ' td.subject [data-key]').map((a) => a.title).join();
	const param = (name) => new URLSearchParams(location.search).get(name);
	const hover = (node) => (node.dispatchEvent(new PointerEvent('pointermove', {bubbles: true})), text('#tooltip'));`

func evaluate[T any](p *page, format string, args ...any) T {
	p.t.Helper()
	script := "(async () => {" + helpers + "return " + fmt.Sprintf(format, args...) + "})()"
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	if err != nil {
		p.t.Fatalf("%s: %v", format, err)
	}
	return value
}

const settled = `document.body?.ariaBusy === 'false'`

func (p *page) describe() string {
	return evaluate[string](p, "location.search + '\\n' + document.body.innerText.slice(0, 2000)")
}

// await waits until the page has its answer and an expression is true.
func (p *page) await(format string, args ...any) {
	p.t.Helper()
	expression := fmt.Sprintf(format, args...)
	deadline := time.Now().Add(harness.Patience)
	for !evaluate[bool](p, "Boolean(%s && (%s))", settled, expression) {
		if time.Now().After(deadline) {
			p.snap()
			p.t.Fatalf("gave up waiting for %s on\n%s", expression, p.describe())
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// expect requires each expression to be true once the page has its answer.
func (p *page) expect(expressions ...string) {
	p.t.Helper()
	p.await("true")
	for _, expression := range expressions {
		if !evaluate[bool](p, "Boolean(%s)", expression) {
			p.t.Errorf("want %s on\n%s", expression, p.describe())
		}
	}
}

// act runs a script, and waits for the page's answer.
func (p *page) act(format string, args ...any) {
	p.t.Helper()
	evaluate[bool](p, "(%s, true)", fmt.Sprintf(format, args...))
	p.await("true")
}

// click clicks with the mouse on the element that an expression gives.
func (p *page) click(element string) {
	p.t.Helper()
	at := evaluate[[]float64](p, `((node) => {
		node.scrollIntoView({block: 'center'});
		const {x, y, width, height} = node.getBoundingClientRect();
		return [x + Math.min(10, width / 2), y + height / 2];
	})(%s)`, element)
	p.do(chromedp.MouseClickXY(at[0], at[1]))
	p.await("true")
}

func (p *page) press(keys string, options ...chromedp.KeyOption) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys, options...))
	p.await("true")
}

// fill types into an input in place of what it holds.
func (p *page) fill(selector, keys string) {
	p.t.Helper()
	p.act("$(%q).focus(), $(%[1]q).select()", selector)
	p.press(keys)
}

// travel goes Back or Forward.
func (p *page) travel(steps int) {
	p.t.Helper()
	p.act("await new Promise((done) => (addEventListener('popstate', done, {once: true}), history.go(%d)))", steps)
}

// drag drags across a lane of the timeline, between two shares of its width.
func (p *page) drag(lane string, from, to float64) {
	p.t.Helper()
	axis := evaluate[[]float64](p, `(scrollTo(0, 0), ['x', 'y', 'width'].map((key) =>
		$('[data-lane=%q] .axis').getBoundingClientRect()[key]))`, lane)
	p.do(chromedp.DragAndDropXY(axis[0]+from*axis[2], axis[1]-10, axis[0]+to*axis[2], axis[1]-10, 2))
	p.await("true")
}

func (p *page) snap() {
	p.t.Helper()
	if *screenshots == "" {
		return
	}
	png, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
	check(p.t, err)
	check(p.t, os.WriteFile(filepath.Join(*screenshots, strings.ReplaceAll(p.t.Name(), "/", "-")+".png"), png, 0o644))
}
