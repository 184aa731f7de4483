package browser

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"oprof/test/harness"
)

// reportRow has the fields of a row of any report's JSON.
type reportRow struct {
	Function, Image, Program, User string
	FullName                       string `json:"full_name"`
	Line, Depth                    int
	Self, Total                    float64
	Callers, Callees               []reportRow
	Observed                       float64 `json:"observed_seconds"`
	Programs                       []struct {
		Path   string
		Weight float64
	}
}

func (r reportRow) name() string { return max(r.FullName, r.Function) + r.Program + r.User }

type report struct {
	Total float64
	Rows  []reportRow
}

func runReport(t *testing.T, s *harness.Session, args ...[]string) (r report) {
	t.Helper()
	check(t, json.Unmarshal([]byte(s.Report(append(slices.Concat(args...), "--json")...)), &r))
	if len(r.Rows) == 0 {
		t.Fatalf("%q has no rows", args)
	}
	return r
}

// figure is a weight and its share, as the page shows them.
func (r *report) figure(weight float64) string {
	if weight == 0 {
		return ""
	}
	return fmt.Sprintf("%.0f %.2f%%", weight, math.Round(1e4*weight/r.Total)/100)
}

// tableRows returns each row of the page's tables as its name, its image and its figures.
func tableRows(p *page, within string) []string {
	return evaluate[[]string](p, `all(%q + ' tbody tr').map((tr) => [
		tr.querySelector('[data-key]')?.title ?? tr.dataset.line, tr.querySelector('.image')?.title ?? '',
		...['self', 'total'].map((which) => tr.querySelector('data.' + which) ?
			tr.querySelector('data.' + which).value + ' ' + tr.querySelector('td.' + which).innerText : ''),
	].join('|'))`, within)
}

func sameRows(t *testing.T, what string, want, got []string) {
	t.Helper()
	slices.Sort(want)
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s: -command line +page:\n%s", what, diff)
	}
}

func figuresAreEqual(t *testing.T, p *page, s *harness.Session) {
	for _, c := range []struct{ params, args []string }{
		{[]string{"range=" + seconds(5, 45)}, window(5, 45)},
		{[]string{"select=exe:/srv/shop", "inlines=1"}, []string{"exe:/srv/shop", "--inlines"}},
		{[]string{"event=wall", "wait=all", spike}, append(window(20, 30), "event:wall")},
		{[]string{"event=wait", "wait=lock"}, []string{"wait:lock"}},
	} {
		sameFunctions(t, p, runReport(t, s, []string{"-l"}, c.args), c.params)
		sameBoxes(t, p, runReport(t, s, []string{"tree", "--group-by", "program", "-t", "0"}, c.args), c.params)
	}
	sameCalls(t, p, runReport(t, s, []string{"-c", "exe:shop"}))
	sameGroups(t, p, runReport(t, s, []string{"--group-by", "user"}))
	sameLines(t, p, runReport(t, s, []string{"annotate", "-s", "exe:shop", "--include-file", "shop.c"}))
	sameTimeline(t, p, runReport(t, s, []string{"timeline", "--step", "1s", "--top", "9"}, window(25, 26)))
	sameChanges(t, p, s)
}

func sameFunctions(t *testing.T, p *page, r report, params []string) {
	var want []string
	for _, row := range r.Rows {
		want = append(want, strings.Join([]string{row.name(), row.Image, r.figure(row.Self), r.figure(row.Total)}, "|"))
	}
	p.open(append(slices.Clip(params), "view=top")...)
	sameRows(t, fmt.Sprint("functions of ", params), want, tableRows(p, "#content"))
	p.expect(fmt.Sprintf(`$('#headline data').value === '%.0f'`, r.Total))
}

func sameBoxes(t *testing.T, p *page, r report, params []string) {
	var want []string
	for _, row := range r.Rows {
		name := row.Program
		if row.Function != "" {
			name = max(row.FullName, row.Function)
		}
		percent := func(weight float64) float64 { return math.Round(1e4*weight/r.Total) / 100 }
		want = append(want, fmt.Sprintf("%s %.2f%% %.2f%%", name, percent(row.Total), percent(row.Self)))
	}
	p.open(params...)
	got := evaluate[[]string](p, `all('#flame > div').slice(1).map(hover).map((tip) =>
		[tip.split('\n')[0], ...tip.match(/[\d.]+%%/g)].join(' '))`)
	sameRows(t, fmt.Sprint("boxes of ", params), want, got)
}

func sameCalls(t *testing.T, p *page, r report) {
	for _, row := range r.Rows {
		if row.Function != "serve" && row.Function != "walk" && row.Function != "hash" {
			continue
		}
		p.open("program=/srv/shop", "view=peek", "function="+row.Function, "image="+row.Image)
		for list, calls := range map[string][]reportRow{"#callers": row.Callers, "#callees": row.Callees} {
			want := []string{}
			for _, call := range calls {
				want = append(want, call.name()+"|"+call.Image+"||"+r.figure(call.Total))
			}
			sameRows(t, list+" of "+row.Function, want, tableRows(p, list))
		}
	}
}

func sameGroups(t *testing.T, p *page, r report) {
	var want []string
	for _, row := range r.Rows {
		want = append(want, row.User+"|||"+r.figure(row.Total))
	}
	p.open("group=user", "view=groups")
	sameRows(t, "users", want, tableRows(p, "#content"))
}

func sameLines(t *testing.T, p *page, r report) {
	var got []string
	for _, function := range []string{"price", "round", "walk", "hash", "validate"} {
		p.open("program=/srv/shop", "inlines=1", "view=source", "function="+function, "image=/srv/shop")
		got = append(got, evaluate[[]string](p, `all('data.self').map((d) => d.closest('tr').dataset.line + ' ' + d.value)`)...)
	}
	var want []string
	for _, row := range r.Rows {
		if row.Self > 0 {
			want = append(want, fmt.Sprintf("%d %.0f", row.Line, row.Self))
		}
	}
	sameRows(t, "lines", want, got)
}

func sameTimeline(t *testing.T, p *page, r report) {
	var want []string
	for _, program := range r.Rows[0].Programs {
		want = append(want, fmt.Sprint(program.Weight/1e9/r.Rows[0].Observed))
	}
	p.open("window=" + seconds(20, 30))
	got := evaluate[[]string](p, `(({x, y, width}) => {
		$('#timeline').dispatchEvent(new PointerEvent('pointermove', {clientX: x + 0.55 * width, clientY: y - 5}));
		return all('#tooltip b').slice(1).map((b) => b.textContent);
	})($('[data-lane=cpu-clock] .axis').getBoundingClientRect())`)
	sameRows(t, "the timeline", want, got)
}

func sameChanges(t *testing.T, p *page, s *harness.Session) {
	var want []string
	args := slices.Concat([]string{"--by", "rate", "-D", "normal", "{"}, window(0, 15), []string{"}", "{"}, window(20, 30), []string{"}"})
	for name, c := range s.Diff(args...) {
		want = append(want, fmt.Sprintf("%s %.4f %.4f %v", name, c.Total.Before/1e9, c.Total.After/1e9, c.Total.Noise))
	}
	p.open(spike, "base="+seconds(0, 15), "view=top")
	got := evaluate[[]string](p, `all('tbody tr').map((tr) => [tr.querySelector('[data-key]').title,
		...['base-total', 'total'].map((side) => Number(tr.querySelector('data.' + side).value).toFixed(4)),
		tr.querySelector('td.total').innerText.startsWith('~')].join(' '))`)
	sameRows(t, "changes", want, got)
}

// download returns the CPU time of the page's pprof file, by innermost function.
func download(p *page) map[string]int64 {
	response, err := http.Get(evaluate[string](p, `$('#download').href`))
	check(p.t, err)
	defer response.Body.Close()
	downloaded, err := profile.Parse(response.Body)
	check(p.t, err)
	weights := map[string]int64{}
	for _, s := range downloaded.Sample {
		weights[harness.Leaf(s)] += s.Value[1]
	}
	return weights
}

func downloadIsWhatIsShown(t *testing.T, p *page) {
	for _, c := range []struct {
		params   []string
		function string
		want     int64
	}{
		{[]string{spike}, "validate", 900 * period},
		{[]string{spike, "program=/srv/backup", "base=" + seconds(0, 5)}, "compress", -500 * period},
		{[]string{spike, "base=" + seconds(0, 5)}, "price", 0},
		{[]string{spike, "base=" + gap}, "price", 200 * period},
		{[]string{"event=wait"}, "lock_table", 700 * period},
	} {
		p.open(c.params...)
		if got := download(p)[c.function]; got != c.want {
			t.Errorf("%q: %s has %d, want %d", c.params, c.function, got, c.want)
		}
	}
}
