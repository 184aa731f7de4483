package top

import (
	"fmt"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"oprof/daemon/control"
	"oprof/internal/sample"
	"oprof/internal/testenv/property"
	"oprof/report/graph"
	"oprof/report/internal/storetest"
)

func shopReading(t *testing.T) reading {
	r := storetest.NewRecording()
	shop := sample.Task{PID: 1, Exe: "/srv/shop"}
	r.Second(0).Ledger(0).Lost[sample.LostRing] = 7
	r.Add(50, shop, "main;walk;walk;walk;copy")
	r.Add(20, shop, "main;log;copy")
	r.Add(10, shop, "main;walk")
	r.Add(20, sample.Task{PID: 2, Exe: "/srv/\x1b]2;pwned\a\n"}, "\x1b[2J"+strings.Repeat("長い", 80))
	return reading{profile: r.Profile(t), status: &control.Report{State: control.Running}}
}

func TestRows(t *testing.T) {
	all := view{graph: newGraph(shopReading(t).profile), program: "/srv/shop"}
	filtered := all
	filtered.filter = "lo"
	in := func(name string) graph.Key { return graph.Key{Name: name, Image: "/srv/shop"} }
	for want, got := range map[string][]row{
		"copy 70/70 walk 10/60 main 0/80 log 0/20": bySelf.sorted(all.functions()),
		"main 0/80 copy 70/70 walk 10/60 log 0/20": byTotal.sorted(all.functions()),
		"log 0/20":               byName.sorted(filtered.functions()),
		"shop 80/0":              bySelf.sorted(filtered.programs()),
		"walk 50/50 log 20/20":   byTotal.sorted(all.callers([]graph.Key{in("copy")})),
		"main 10/60 walk 0/50":   byTotal.sorted(all.callers([]graph.Key{in("walk")})),
		"main 20/20":             byTotal.sorted(all.callers([]graph.Key{in("copy"), in("log")})),
		outermost.Name + " 0/80": byTotal.sorted(all.callers([]graph.Key{in("main")})),
	} {
		var rows []string
		for _, r := range got {
			rows = append(rows, fmt.Sprintf("%s %d/%d", r.Name, r.self/storetest.Period, r.total/storetest.Period))
		}
		if got := strings.Join(rows, " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestFigures(t *testing.T) {
	m := &model{width: 80, height: 24}
	r := shopReading(t)
	r.loads = []cpuLoad{{0, 0.5}, {3, 1}}
	m.take(r)
	screen := strings.Join(strings.Fields(ansi.Strip(strings.Join(m.lines(), "\n"))), " ")
	for _, want := range []string{"] 50% 3 [", "] 100%", "cpu-clock 1.00 CPUs", "100 taken, 7 lost", "80.0% 0.80 CPUs shop", "70.0% 70.0% copy shop"} {
		if !strings.Contains(screen, want) {
			t.Errorf("%q is missing from: %s", want, screen)
		}
	}
}

func TestScreenFitsWhateverIsPressed(t *testing.T) {
	full := shopReading(t)
	keys := []tea.Msg{tea.PasteMsg{Content: "\x1b[2J\n"}, reading{why: "\x1b[2J"}, full}
	for _, code := range []rune{tea.KeyUp, tea.KeyDown, tea.KeyEnd, tea.KeyPgUp, tea.KeyEnter, tea.KeyEscape, tea.KeyTab, tea.KeyBackspace} {
		keys = append(keys, tea.KeyPressMsg{Code: code})
	}
	for _, code := range "/spel" {
		keys = append(keys, tea.KeyPressMsg{Code: code, Text: string(code)})
	}
	property.Check(t, func(t *rapid.T) {
		m := &model{width: rapid.IntRange(1, 200).Draw(t, "width"), height: rapid.IntRange(1, 60).Draw(t, "height")}
		r := full
		r.loads = make([]cpuLoad, rapid.SampledFrom([]int{0, 1, 7, 64, 512}).Draw(t, "cpus"))
		m.take(r)
		for _, key := range rapid.SliceOfN(rapid.IntRange(0, len(keys)-1), 1, 20).Draw(t, "keys") {
			m.Update(keys[key])
			lines := m.lines()
			if len(lines) > m.height {
				t.Fatalf("%d lines", len(lines))
			}
			for _, line := range lines {
				if ansi.StringWidth(line) > m.width || strings.ContainsAny(line, "\n\a") || strings.Contains(line, "\x1b[2J") {
					t.Fatalf("the line %q", line)
				}
			}
		}
	})
}
