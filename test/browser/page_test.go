package browser

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

var screenshots = flag.String("screenshots", "", "write a picture of each step into this `folder`")

func TestMain(m *testing.M) { harness.Main(m) }

// page is a tab of a real Chromium. Any warning or error on its console fails
// the test, and a request to another origin would be one: the pages' security
// policy forbids it.
type page struct {
	t   *testing.T
	ctx context.Context
}

func newPage(t *testing.T) *page {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.NeedTool(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.NoSandbox,
		chromedp.WSURLReadTimeout(harness.Patience),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	p := &page{t, ctx}
	var listening sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		listening.Wait()
	})
	p.do(chromedp.EmulateViewport(1280, 800))
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Type == "error" || m.Type == "warning" {
				t.Errorf("on the console: %s", m)
			}
		}
	})
	return p
}

func (p *page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

// helpers are in scope in every expression: $ finds an element of the page,
// pprof is the document in the frame once it has loaded, and boxes lists the
// flame graph's.
const helpers = `
	const $ = (s) => document.querySelector(s);
	const pprof = $('#frames[aria-busy=false] iframe:not(.loading)')?.contentDocument;
	const boxes = [...pprof?.querySelectorAll('.boxbg') ?? []];
	const box = (name) => boxes.find((b) => b.textContent === name);
	const shows = (text) => Boolean(pprof?.body?.innerText.includes(text));
	const param = (name) => new URLSearchParams(location.search).get(name);`

func script(expression string) string { return "(() => {" + helpers + "return " + expression + "})()" }

func evaluate[T any](p *page, format string, args ...any) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](script(fmt.Sprintf(format, args...)), chromedp.EvalAwaitPromise))
	if err != nil {
		p.t.Fatalf("%s: %v", format, err)
	}
	return value
}

// await waits until an expression is true.
func (p *page) await(format string, args ...any) {
	p.t.Helper()
	expression := fmt.Sprintf(format, args...)
	for deadline := time.Now().Add(harness.Patience); !evaluate[bool](p, "Boolean(%s)", expression); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.snap("failure")
			p.t.Fatalf("gave up waiting for %s on\n%s", expression, evaluate[string](p, "location.search + document.body.innerText + pprof?.body.innerText"))
		}
	}
}

func (p *page) click(selector string) {
	p.t.Helper()
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

func (p *page) snap(name string) {
	p.t.Helper()
	if *screenshots == "" {
		return
	}
	png, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
	if err == nil {
		err = os.WriteFile(filepath.Join(*screenshots, name+".png"), png, 0o644)
	}
	if err != nil {
		p.t.Fatal(err)
	}
}
