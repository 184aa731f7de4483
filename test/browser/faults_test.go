package browser

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"oprof/test/harness"
)

var spike, quiet, gap = "range=" + seconds(20, 30), "base=" + seconds(10, 20), seconds(31, 39)

// everywhere holds what the server and a file each have their own code for.
var everywhere = []struct {
	name string
	test func(*testing.T, *page)
}{
	{"recursion counts once", recursionCountsOnce},
	{"a comparison keeps its sides apart", comparisonKeepsSidesApart},
	{"an empty baseline is no growth", emptyBaselineIsNoGrowth},
	{"namesakes are told apart", namesakesAreToldApart},
	{"names are no patterns", namesAreNoPatterns},
	{"edited source is flagged", editedSourceIsFlagged},
	{"filters show", filtersShow},
	{"a bad address has a way out", badAddressHasAWayOut},
	{"a stopped program compares", stoppedProgramCompares},
	{"lists say where they end", listsSayWhereTheyEnd},
	{"labels keep the name", labelsKeepTheName},
	{"waiting has a lane", waitingHasALane},
	{"hostile names stay text", hostileNamesStayText},
}

func TestServedPage(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	p := newPage(t, s.Serve())
	for _, c := range everywhere {
		p.run(c.name, c.test)
	}
	p.run("a repeated hour stays put", repeatedHourStaysPut)
	p.run("tabs keep the function", tabsKeepTheFunction)
	p.run("the address holds the view", addressHoldsTheView)
	p.run("a search can be undone", searchCanBeUndone)
	p.run("the keyboard suffices", keyboardSuffices)
	p.run("a dark phone fits", darkPhoneFits)
	p.run("figures equal the command line's", func(t *testing.T, p *page) { figuresAreEqual(t, p, s) })
	p.run("the download is what is shown", downloadIsWhatIsShown)
	p.run("why is one click from a range", func(_ *testing.T, p *page) {
		p.open(spike)
		p.click(`$('[data-view=why]')`)
		p.expect(`text('.causes').includes('01:30:20 – 01:30:30')`, `text('.causes').includes('serve › validate')`)
		p.click(`all('.causes li').find((li) => li.innerText.includes('validate')).querySelector('a')`)
		p.expect(`box('validate').matches('.grew')`, `text('#filters').includes('/srv/shop')`)
	})
	p.run("notes are in the reader's zone", func(_ *testing.T, p *page) {
		p.open("range=" + gap)
		p.expect(`text('#content').includes('nothing was sampled from 2025-11-02 01:30:31 to 2025-11-02 01:30:39')`)
	})
	p.run("menus narrow the command's selectors", func(_ *testing.T, p *page) {
		p = p.at(s.Serve(append([]string{"exe:job", "event:cpu-clock"}, window(0, 10)...)...))
		p.open("view=groups", "range="+seconds(0, 60))
		p.expect(`names() === '/srv/a1/job,/srv/a[1]/job'`, `text('#headline').includes('1.40 s')`,
			`text('#filters').includes('exe:job')`, `$('#event-menu').hidden`)
		for _, wider := range []string{"program=/srv/shop", "select=exe:*", "select=container:c0ffee", "event=wait"} {
			p.open("view=groups", wider)
			p.expect(`!/shop|backup/.test(text('#content td.subject') + text('#legend'))`)
		}
		p.open("select=archive:/etc/passwd")
		p.expect(`text('#error').includes('cannot be chosen here')`)
	})
	p.run("other profilers' files have no timeline", func(t *testing.T, p *page) {
		folded := filepath.Join(s.Work, "stacks.folded")
		check(t, os.WriteFile(folded, []byte("main;parse 30\nmain;emit 10\n"), 0o644))
		for _, home := range []*url.URL{s.Serve("file:" + folded), writeFile(s, "folded.html", "file:"+folded)} {
			p.at(home).open()
			p.expect(`hover(box('parse')).includes('30, 75.00%')`, `$('#history').hidden`, `!/ in |CPU/.test(text('#headline'))`)
		}
	})
	p.run("an address outlives save", func(t *testing.T, p *page) {
		p.open(spike)
		s.Oprof("save", "monday")
		later := newRecording(s.Work)
		for second := int64(100); second < 110; second++ {
			later.second(second)
			later.add(30, shop, "after_save@/lib/libnew.so")
		}
		later.write(t, s.Dir)
		p.await(`$('#session').value === 'monday' && $('#session').length === 2 && box('validate')`)
		p.click(`$('#clear')`)
		p.await(`$('#session').value === 'current' && box('after_save') && !box('validate')`)
		p.open("range="+seconds(100, 110), quiet)
		p.expect(`box('after_save').matches('.grew')`, `box('main').matches('.shrank')`)
	})
}

func writeFile(s *harness.Session, name string, args ...string) *url.URL {
	file := filepath.Join(s.Work, name)
	s.Report(append([]string{"html", "-o", file}, args...)...)
	return &url.URL{Scheme: "file", Path: file}
}

func TestFile(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	p := newPage(t, writeFile(s, "whole.html", "--sources"))
	_, err := chromedp.Call(p.ctx, network.OverrideNetworkState, network.OverrideNetworkStateParams{Offline: true})
	check(t, err)
	for _, c := range everywhere {
		p.run(c.name, c.test)
	}
	p.run("figures equal the command line's", func(t *testing.T, p *page) { figuresAreEqual(t, p, s) })
	p.run("the address holds the view", addressHoldsTheView)
	p.run("it holds what it says", func(t *testing.T, p *page) {
		file := filepath.Join(s.Work, "job.html")
		said := s.Must("oprof-report", append([]string{"html", "-o", file, "exe:shop"}, window(20, 30)...)...).Stderr
		harness.Contains(t, said, "1 program from 2025-11-02 15:30:20", "no source code")
		p.at(&url.URL{Scheme: "file", Path: file}).open("view=source")
		p.expect(`text('#contents').includes('1 program from 2025-11-02 01:30:20')`, `text('#content').includes('--sources')`,
			`performance.getEntriesByType('resource').length === 0`)
		data := evaluate[string](p, `new Response(new Blob([Uint8Array.from(atob($('#data').textContent), (c) => c.charCodeAt())])
			.stream().pipeThrough(new DecompressionStream('gzip'))).text()`)
		harness.Contains(t, data, "validate")
		for _, private := range []string{"bracketed", "python", "shop.c", secret} {
			if strings.Contains(data, private) {
				t.Errorf("the file holds %q", private)
			}
		}
	})
}

func recursionCountsOnce(_ *testing.T, p *page) {
	p.open("program=/srv/shop", "range="+seconds(0, 10), "view=source", "function=walk")
	p.expect(`text('[data-line="30"] td.total') === '18.99%'`, `text('[data-line="30"] td.self') === ''`,
		`text('[data-line="31"] td.self') === '18.99%'`, `text('#subject').includes('Total 1.50 s, 18.99%')`)
}

func comparisonKeepsSidesApart(_ *testing.T, p *page) {
	p.open()
	p.drag("cpu-clock", 20.5/60, 29.5/60)
	p.click(`$('#compare')`)
	p.drag("cpu-clock", 15.5/60, 19.5/60)
	p.expect(fmt.Sprintf(`param('range') === %q && param('base') === %q`, seconds(20, 30), seconds(15, 20)),
		`text('#headline').startsWith('1.170 → 2.070 CPUs +0.900, +77%')`,
		`box('validate').matches('.grew')`, `box('price').matches('.same')`)
	p.click(`box('serve')`)
	p.click(`$('[data-view=peek]')`)
	p.expect(`/0.000 → 0.900\s+\+0.900\s+validate/.test(text('#callees tbody tr'))`)
	p.click(`$('[data-view=source]')`)
	p.expect(`text('[data-line="10"] td.total') === '+0.900'`)
}

func emptyBaselineIsNoGrowth(_ *testing.T, p *page) {
	p.open(spike, "base="+gap)
	p.expect(`text('#notes').includes('nothing was sampled in the baseline')`, `box('validate')`, `!$('.grew')`)
	p.open("program=/srv/backup", "range="+seconds(0, 10), quiet)
	p.expect(`text('#notes').includes('the baseline was sampled, but nothing')`, `box('compress')`, `!$('.grew')`)
}

func repeatedHourStaysPut(_ *testing.T, p *page) {
	p.open(spike)
	p.expect(`$('#since').value === '2025-11-02 01:30:20'`, `text('#zone') === 'EST'`)
	p.fill("#until", "2025-11-02 01:30:25\r")
	p.expect(fmt.Sprintf(`param('range') === %q`, seconds(20, 25)))
	p.fill("#since", " 1:30:22\r")
	p.fill("#until", "soon\r")
	p.expect(fmt.Sprintf(`param('range') === %q`, seconds(22, 25)), `$('#until').validationMessage.includes('such as')`)
	p.act(`$('#until').blur()`)
}

func namesakesAreToldApart(_ *testing.T, p *page) {
	for image, want := range map[string][2]string{"shop": {"serve", "line 40 of shop.c"}, "libhash.so": {"login", "line 7 of hash.c"}} {
		p.open("view=top", "search=hash")
		p.click(fmt.Sprintf(`all('td.subject').find((td) => td.querySelector('.image').textContent === %q).querySelector('a')`, image))
		p.expect(fmt.Sprintf(`names('#callers') === %q`, want[0]))
		p.click(`$('[data-view=source]')`)
		p.expect(`all('tr.sampled').length === 1`, fmt.Sprintf(`text('tr.sampled').includes(%q)`, want[1]))
	}
}

func tabsKeepTheFunction(_ *testing.T, p *page) {
	p.open()
	p.click(`box('price')`)
	for _, view := range []string{"peek", "top", "source", "groups", "flame", "peek"} {
		p.click(`$('[data-view=` + view + `]')`)
		p.expect(`text('#subject code') === 'price'`)
	}
	// It is called from two lines of one function.
	p.expect(`names('#callers') === 'serve'`)
}

func namesAreNoPatterns(_ *testing.T, p *page) {
	p.open()
	p.click(`all('#legend a').find((a) => a.innerText === '/srv/a[1]/job')`)
	p.expect(`box('bracketed')`, `!box('plain')`)
	p.open("program=/srv/a[1]/job")
	p.expect(`box('bracketed')`, `!box('plain')`)
	p.open("program=/srv/shop")
	p.fill("#search", "operator[]")
	p.expect(`all('.match').length === 1`, `$('.match').textContent.endsWith('operator[]')`,
		`text('#headline').includes('1 function found: 6.00 s')`)
}

func editedSourceIsFlagged(_ *testing.T, p *page) {
	p.open("view=source", "function=login")
	p.expect(`text('.source').includes('edited.c has changed since sampling began')`)
	p.open("view=source", "function=price")
	p.expect(`text('.source').includes('line 20 of shop.c')`, `!text('.source').includes('changed')`)
}

func addressHoldsTheView(t *testing.T, p *page) {
	const view = `text('main') + all('input').map((i) => i.value) + all('#flame:not([hidden]) > div').map((b) => b.style.cssText)`
	p.open()
	var views []string
	for _, step := range []func(){
		func() {},
		func() { p.drag("cpu-clock", 20.5/60, 29.5/60) },
		func() { p.click(`box('serve')`) },
		func() { p.click(`box('validate')`) },
		func() { p.click(`$('[data-view=top]')`) },
		func() { p.click(`$('[data-sort=total]')`) },
		func() { p.fill("#search", "al") },
	} {
		step()
		views = append(views, evaluate[string](p, view))
	}
	p.do(chromedp.Reload())
	for i := len(views) - 1; i >= 0; i-- {
		p.await("true")
		if got := evaluate[string](p, view); got != views[i] || i > 0 && got == views[i-1] {
			t.Fatalf("step %d shows\n%s\nand showed\n%s", i, got, views[i])
		}
		if i > 0 {
			p.travel(-1)
		}
	}
}

func filtersShow(_ *testing.T, p *page) {
	// The backup has no samples in this window, so no legend or menu would name it.
	p.open("program=/srv/backup", "container=c0ffee", "window="+seconds(10, 20), "search=walk")
	p.expect(`text('#filters').includes('/srv/backup')`, `text('#filters').includes('c0ffee')`, `$('#search').value === 'walk'`)
	p.click(`$('#filters a')`)
	p.click(`$('#filters a')`)
	p.expect(`text('#filters') === ''`, `box('walk').matches('.match')`)
}

func searchCanBeUndone(_ *testing.T, p *page) {
	for view, found := range map[string]string{"": `box('price')`, "top": `names().includes('price')`} {
		p.open("view=" + view)
		p.fill("#search", "z(")
		p.expect(`text('#headline').includes('No function matches')`, `document.activeElement === $('#search')`)
		p.press(kb.Backspace + kb.Backspace)
		p.expect(found, `!param('search')`)
	}
}

func badAddressHasAWayOut(_ *testing.T, p *page) {
	for i, bad := range []string{"window=9-3", "range=soon", "base=-", "view=pie", "event=cycles", "group=colour"} {
		if i == 0 {
			p.load(bad)
		} else {
			p.open(bad)
		}
		p.expect(`text('#error span')`, `!text('#flame')`)
		p.click(`$('#error a')`)
		p.expect(`box('price')`, `$('#error').hidden`)
	}
	p.open("zoom=nowhere", "function=nobody")
	p.expect(`box('price')`, `text('#key').includes('no samples here')`, `text('#subject').includes('No samples')`)
}

func stoppedProgramCompares(_ *testing.T, p *page) {
	p.open(spike, "base="+seconds(0, 10), "view=groups", "search=backup")
	p.click(`$('td.subject a')`)
	p.expect(`text('#headline').startsWith('0.500 → 0.000 CPUs −0.500, −100%')`, `box('compress').matches('.shrank')`)
}

func listsSayWhereTheyEnd(_ *testing.T, p *page) {
	p.open()
	p.expect(`/^\d+ more$/.test($('#flame > .rest').textContent)`)
	p.click(`all('#legend a').find((a) => a.innerText === '597 more')`)
	p.expect(`text('.more').startsWith('100 of 606')`)
	p.fill("#search", "tool599")
	p.click(`$('td.subject a')`)
	p.expect(`box('rare599')`)
	p.open("view=top")
	p.click(`$('.more a')`)
	p.click(`$('.more a')`)
	p.expect(`names().includes('rare599')`, `!$('.more')`)
}

func labelsKeepTheName(_ *testing.T, p *page) {
	p.open("range="+seconds(20, 22), "base="+seconds(19, 20))
	p.expect(`box('python3.11')`, `box('python3.11+0x1a2b')`, `box('operator[]') || box('Cart::operator[]')`,
		`(([a, b]) => a.right <= b.left || b.right <= a.left)(all('text.range, text.base').map((t) => t.getBoundingClientRect()))`)
}

func waitingHasALane(_ *testing.T, p *page) {
	p.open()
	p.drag("wait", 20.5/60, 29.5/60)
	p.expect(`box('lock_table')`, `!box('idle_worker')`, `text('#headline').startsWith('7.00 s of waiting')`,
		`text('#notes').includes('the Waiting menu')`)
	p.open("event=wall", "wait=all", "group=wait", spike)
	p.expect(`box('running') && box('validate') && box('lock') && box('sleep')`, `$('[data-lane=wait] [data-layer=lock]')`)
	p.open()
	p.expect(`new Set([box('vfs_write'), box('price')].map((b) => getComputedStyle(b).backgroundColor)).size === 2`,
		`text('#key').includes('kernel')`)
}

func hostileNamesStayText(_ *testing.T, p *page) {
	const clean = `!$('img') && !window.pwned`
	shown := fmt.Sprintf(`text('main').includes(%q)`, markup[9:])
	p.open("program=/srv/" + markup[9:])
	p.expect(fmt.Sprintf(`hover($('#flame').lastChild).includes(%q)`, markup+`\x1b[2J`), clean)
	p.click(`$('#flame').lastChild`)
	for _, view := range []string{"top", "groups", "peek", "source"} {
		p.click(`$('[data-view=` + view + `]')`)
		p.expect(shown, clean)
	}
	p.open("group=user", "search="+markup, "function="+markup, "image="+markup)
	p.expect(shown, clean)
	p.open("group=process", "view=groups")
	p.expect(`!document.body.innerHTML.includes('hunter2')`, `names().includes('10 /srv/shop')`)
	p.open("event=" + markup)
	p.expect(`text('#error').includes('<img')`, clean)
}

func keyboardSuffices(_ *testing.T, p *page) {
	p.open()
	p.act(`$('#timeline').focus()`)
	p.press(strings.Repeat(kb.ArrowRight, 5))
	p.press(kb.ArrowLeft, chromedp.KeyModifiers(chromedp.ModifierShift))
	p.press("c" + strings.Repeat(kb.ArrowLeft, 2) + kb.Enter)
	p.expect(fmt.Sprintf(`param('range') === %q && param('base') === %q`, seconds(24, 29), seconds(14, 19)))
	for !evaluate[bool](p, `[$('#flame'), document.body].includes(document.activeElement)`) {
		p.do(chromedp.KeyEvent(kb.Tab))
	}
	p.press(strings.Repeat(kb.ArrowDown, 4) + kb.ArrowRight + kb.Enter)
	p.expect(`param('function') === 'price'`, `box('price').offsetWidth > 1000`, `document.activeElement === $('#flame')`)
	p.press(kb.Escape + "/")
	p.expect(`!param('zoom')`, `document.activeElement === $('#search')`)
}

func darkPhoneFits(t *testing.T, p *page) {
	scheme := func(value string) {
		_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: value}},
		})
		check(t, err)
	}
	scheme("dark")
	p.do(chromedp.EmulateViewport(360, 740))
	t.Cleanup(func() {
		scheme("light")
		p.do(chromedp.EmulateViewport(1280, 900))
	})
	for _, view := range []string{"top", "peek", "source", "groups", ""} {
		p.open("view="+view, spike, quiet, "function=serve", "program=/srv/shop")
		p.await(`[...$('#flame').children].every((b) => b.getBoundingClientRect().right <= 360)`)
		p.expect(`document.documentElement.scrollWidth <= 360`, `getComputedStyle(document.body).backgroundColor === 'rgb(20, 23, 28)'`)
	}
}
