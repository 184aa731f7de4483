package browser

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"oprof/test/harness"
)

// timed returns the seconds from the input that do causes until the browser has painted
// the page's first response, and until it has painted the server's answer.
func timed(p *page, input string, do func()) (first, whole float64) {
	evaluate[bool](p, `(window.timing = new Promise((done) => addEventListener(%q, (e) => {
		const painted = () => new Promise((then) => requestAnimationFrame(() =>
			setTimeout(() => then((performance.now() - e.timeStamp) / 1000))));
		const answered = new Promise((then) => new MutationObserver(() => %s && then())
			.observe(document.body, {attributeFilter: ['aria-busy']}));
		done(Promise.all([painted(), answered.then(painted)]));
	}, {once: true, capture: true})), true)`, input, settled)
	do()
	seconds := evaluate[[]float64](p, "window.timing")
	return seconds[0], seconds[1]
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkPage uses the page as a person would, on the month in OPROF_BENCH_DIR.
// Each figure is the median of three ranges that the server has not seen.
func BenchmarkPage(b *testing.B) {
	dir := os.Getenv("OPROF_BENCH_DIR")
	if dir == "" {
		b.Skip("set OPROF_BENCH_DIR to a session directory, such as the month of test/bench")
	}
	s := harness.NewSession(b)
	s.Dir = dir
	p := newPage(b, s.Serve())
	p.load("last=60")
	end := evaluate[int64](p, `(await (await fetch('timeline?last=60')).json()).end`)
	for _, c := range []struct {
		name, window string
		share        float64 // of the window
	}{
		{"5min", fmt.Sprintf("window=%d-%d", end-3600, end), 5.0 / 60},
		{"day", fmt.Sprintf("window=%d-%d", end-2*86400, end), 0.5},
		{"month", "last=all", 0.97},
	} {
		figures := map[string][]float64{}
		add := func(name string, seconds float64) { figures[name] = append(figures[name], seconds) }
		for i := range 3 {
			p.open(c.window, fmt.Sprintf("range=%d-%d", end-10, end))
			to := 0.999 - float64(i)*min(c.share, 0.1, (1-c.share)/3)
			_, whole := timed(p, "pointerup", func() { p.drag("cpu-clock", to-c.share, to) })
			add("drag", whole)
			first, whole := timed(p, "click", func() { p.click(`all('#flame > :not(.group, .rest)')[3]`) })
			add("zoom", first)
			add("zoom-refined", whole)
			first, whole = timed(p, "input", func() { p.fill("#search", "e") })
			add("search", first)
			add("search-total", whole)
			p.expect(`$('.match')`)
		}
		for name, seconds := range figures {
			b.ReportMetric(median(seconds), c.name+"-"+name+"-s")
		}
	}

	minute := []string{"--since", fmt.Sprint(end - 120), "--until", fmt.Sprint(end - 60)}
	file := writeFile(s, "minute.html", minute...)
	info, err := os.Stat(file.Path)
	check(b, err)
	b.ReportMetric(float64(info.Size())/1e6, "minute-file-MB")
	began := time.Now()
	p.at(file).load()
	b.ReportMetric(time.Since(began).Seconds(), "minute-file-open-s")
}

// BenchmarkLive reports how old the end of a live page's flame graph gets.
func BenchmarkLive(b *testing.B) {
	s := harness.NewSession(b)
	s.Start()
	harness.Start(b, s.Command(harness.Phases(b, "server"), "steady", "60000", "2000"))
	p := newPage(b, s.Serve("exe:server"))
	p.load()
	p.await(`box('steady_work')`)
	var worst float64
	for began := time.Now(); time.Since(began) < 20*time.Second; time.Sleep(100 * time.Millisecond) {
		worst = max(worst, evaluate[float64](p, `Date.now() / 1000 - new URL($('#download').href).searchParams.get('range').split('-')[1]`))
	}
	b.ReportMetric(worst, "most-behind-s")
}
