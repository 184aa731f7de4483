package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"github.com/dustin/go-humanize"

	"oprof/daemon/control"
	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/internal/units"
	"oprof/report/query"
)

var (
	bold    = ansi.Style{}.Bold().Styled
	faint   = ansi.Style{}.Faint().Styled
	reverse = ansi.Style{}.Reverse(true).Styled
	heading = ansi.Style{}.Bold().Underline(true).Styled
	good    = ansi.Style{}.ForegroundColor(ansi.Green).Styled
	alarm   = ansi.Style{}.Bold().ForegroundColor(ansi.Red).Styled
	caution = ansi.Style{}.ForegroundColor(ansi.Yellow).Styled
)

func (m *model) View() tea.View {
	v := tea.NewView(strings.Join(m.lines(), "\n"))
	v.AltScreen = true
	return v
}

// lines draws the screen. No line is wider than it, and there are no more than fit.
func (m *model) lines() []string {
	lines := slices.Concat([]string{m.title()}, m.cpuLines(), m.eventLines(), m.noteLines(), []string{""})
	room := m.height - len(lines) - 4 // two headings, the space between, the keys
	programs := max(1, room*3/10)
	if m.snapshot {
		programs = min(programs, len(m.programs.rows))
	}
	if m.showWaits != nil && m.showWaits.Load() {
		lines = append(lines, m.waitLines(room+3)...)
	} else {
		lines = slices.Concat(lines, m.programLines(programs), []string{""}, m.functionLines(max(1, room-programs)))
	}
	if !m.snapshot {
		lines = append(lines[:min(len(lines), max(0, m.height-1))], m.keys())
	}
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, m.width, "…")
	}
	return lines
}

// fit pads or cuts text to a width in cells.
func fit(text string, width int) string {
	text = ansi.Truncate(text, width, "…")
	return text + strings.Repeat(" ", max(0, width-ansi.StringWidth(text)))
}

func (m *model) title() string {
	parts := []string{bold("oprof top")}
	if m.paused {
		parts = append(parts, reverse(" PAUSED "))
	}
	if r := &m.reading; r.profile != nil {
		series := &r.profile.Series[m.series()]
		parts = append(parts, series.Name)
		// The screen has room for one note, which may be another.
		if series.KernelDenied {
			parts = append(parts, caution("without the kernel"))
		}
		window := units.FormatDuration(r.profile.Observed.Round(time.Second)) + " to " + r.at.Local().Format(time.TimeOnly)
		parts = append(parts, window, printable.Text(r.profile.Host.Name))
	}
	return strings.Join(parts, "  ")
}

// cpuLines gives each CPU a meter if they fit on two lines, else one cell.
func (m *model) cpuLines() []string {
	const label, leastMeter = "CPUs    ", 18
	loads, width := m.reading.loads, max(leastMeter, m.width-len(label))
	var cells []string
	perLine := width
	if across := width / leastMeter; len(loads) <= 2*across {
		perLine = max(1, min(across, len(loads)))
		for _, load := range loads {
			bar := min(40, width/perLine) - len("99[] 100%  ")
			used := int(load.busy*float64(bar) + 0.5)
			meter := good(strings.Repeat("|", used)) + strings.Repeat(" ", bar-used)
			cells = append(cells, fmt.Sprintf("%-2d[%s] %3.0f%%  ", load.cpu, meter, 100*load.busy))
		}
	} else {
		levels := []rune("_▁▂▃▄▅▆▇█")
		for _, load := range loads {
			cells = append(cells, good(string(levels[int(load.busy*float64(len(levels)-1)+0.5)])))
		}
	}
	var lines []string
	prefix := label
	for chunk := range slices.Chunk(cells, perLine) {
		lines = append(lines, prefix+strings.Join(chunk, ""))
		prefix = fit("", len(label))
	}
	return lines
}

// rate spells how often an event happened each second, or for a clock how many
// CPUs were in use.
func rate(e *query.Series, weight uint64) string {
	perSecond := float64(weight) / e.Seconds()
	if e.Measure == sample.CPUTime {
		return fmt.Sprintf("%.2f CPUs", perSecond/1e9)
	}
	if e.Measure.HasWaiting() {
		return fmt.Sprintf("%.2f threads", perSecond/1e9)
	}
	return brief(perSecond) + "/s"
}

func brief(n float64) string {
	if n < 1000 {
		return fmt.Sprintf("%.0f", n)
	}
	value, prefix := humanize.ComputeSI(n)
	return fmt.Sprintf("%.1f%s", value, prefix)
}

func (m *model) eventLines() []string {
	r := &m.reading
	if r.status == nil {
		return nil
	}
	overall := takenAndLost(r.status.Samples.Taken, r.status.Samples.Lost) + " since the start"
	p := r.profile
	if p == nil {
		return []string{"Samples " + overall}
	}
	lines := []string{"Events"}
	show := func(s *query.Series, weight uint64) {
		text := "  " + s.Name + " " + bold(rate(s, weight))
		if last := lines[len(lines)-1]; last != "Events" && ansi.StringWidth(last+text) > m.width {
			lines = append(lines, "      ")
		}
		lines[len(lines)-1] += text
	}
	var recent sample.Ledger
	for _, s := range p.Series {
		show(&s, s.Weight)
		recent.Add(&s.Ledger)
	}
	for _, s := range p.Counters {
		show(&s, s.Estimate())
	}
	return append(lines, "Samples "+takenAndLost(recent.Taken, recent.TotalLost())+"; "+overall)
}

func takenAndLost(taken, lost uint64) string {
	text := query.Number(lost) + " lost"
	if lost > 0 {
		text = alarm(text)
	}
	return query.Number(taken) + " taken, " + text
}

// noteLines says what is wrong. The screen has one line for the gravest.
func (m *model) noteLines() []string {
	r := &m.reading
	var notes []string
	switch {
	case r.err != nil:
		notes = append(notes, r.err.Error())
	case r.status == nil:
		notes = append(notes, "reading…")
	case r.status.State == control.Paused:
		notes = append(notes, "the daemon is paused; 'oprof start' resumes it")
	case r.status.StoreError != "":
		notes = append(notes, "the store cannot write: "+r.status.StoreError)
	}
	if r.why != "" {
		notes = append(notes, r.why)
	} else if r.profile != nil {
		notes = append(notes, r.profile.Notes...)
	}
	var lines []string
	for _, note := range notes {
		note = printable.Text(note)
		if !m.snapshot {
			return []string{caution(note)}
		}
		lines = append(lines, strings.Split(ansi.Wrap(note, m.width, ""), "\n")...)
	}
	return lines
}

// share spells a weight as a part of all that was selected.
func (m *model) share(weight uint64) string {
	return fmt.Sprintf("%5.1f%%", 100*float64(weight)/float64(max(1, m.reading.profile.Series[m.series()].Weight)))
}

// sortMark marks the heading of the column that the rows are sorted by.
func sortMark(title string, sorted bool) string {
	if sorted {
		return title + "▾"
	}
	return title
}

func (m *model) programLines(count int) []string {
	name := min(30, m.width/3)
	header := fmt.Sprintf("%6s %10s  %s  PATH",
		sortMark("SHARE", m.order != byName), "RATE", fit(sortMark("PROGRAM", m.order == byName), name))
	return m.tableLines(&m.programs, header, count, func(r row) string {
		p := m.reading.profile
		path := printable.Text(r.Image)
		if path == r.Name {
			path = ""
		}
		perSecond := rate(&p.Series[m.series()], r.self)
		return fmt.Sprintf("%s %10s  %s  %s", m.share(r.self), perSecond, fit(r.Name, name), path)
	})
}

func (m *model) functionLines(count int) []string {
	title, sorted := "FUNCTION", m.order
	if len(m.chain) > 0 {
		names := make([]string, len(m.chain))
		for i, function := range m.chain {
			names[i] = query.ShortName(function.Name)
		}
		title = "CALLERS of " + strings.Join(names, " < ")
		sorted = max(m.order, byTotal)
	}
	if m.program.Image != "" {
		title += " in " + m.program.Name
	}
	name := max(10, m.width-19-min(24, m.width/4)-2)
	if over := ansi.StringWidth(title) - name; over > 0 && len(m.chain) > 1 {
		title = ansi.TruncateLeft(title, over+len("CALLERS of")+1, "CALLERS of…")
	}
	header := fmt.Sprintf("%6s %10s  %s  IMAGE", sortMark("SELF", sorted == bySelf),
		sortMark("TOTAL", sorted == byTotal), fit(sortMark(title, sorted == byName), name))
	return m.tableLines(&m.functions, header, count, func(r row) string {
		image := printable.Text(query.BaseName(r.Image))
		return fmt.Sprintf("%s %10s  %s  %s", m.share(r.self), m.share(r.total), fit(query.ShortName(r.Name), name), image)
	})
}

// tableLines draws a header and count rows, among them the cursor's.
func (m *model) tableLines(l *list, header string, count int, draw func(row) string) []string {
	lines := []string{heading(fit(header, m.width))}
	first := max(0, l.cursor-count+1)
	for i := first; i < first+count; i++ {
		switch {
		case i < len(l.rows) && i == l.cursor && l == m.focus():
			lines = append(lines, reverse(fit(draw(l.rows[i]), m.width)))
		case i < len(l.rows):
			lines = append(lines, draw(l.rows[i]))
		case !m.snapshot:
			lines = append(lines, "")
		}
	}
	return lines
}

func (m *model) keys() string {
	if m.typing {
		return "Filter: " + m.filter + reverse(" ") + faint("  enter keeps it, esc clears it")
	}
	open := "callers"
	if m.inPrograms {
		open = "functions"
	}
	keys := [][2]string{{"q", "quit"}, {"enter", open}}
	if len(m.chain) > 0 || m.program.Image != "" || m.filter != "" {
		keys = append(keys, [2]string{"esc", "back"})
	}
	keys = append(keys, [2]string{"/", cmp.Or(m.filter, "filter")}, [2]string{"s", "sort"},
		[2]string{"p", "pause"}, [2]string{"tab", "table"})
	if p := m.reading.profile; p != nil && len(p.Series) > 1 {
		keys = append(keys, [2]string{"e", "event"})
	}
	if m.reading.status != nil && m.reading.status.Waiting {
		keys = append(keys, [2]string{"w", "waiting"})
	}
	var parts []string
	for _, key := range keys {
		parts = append(parts, bold(key[0])+" "+faint(key[1]))
	}
	return strings.Join(parts, "  ")
}
