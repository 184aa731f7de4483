package top

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	tea "charm.land/bubbletea/v2"

	"oprof/internal/printable"
	"oprof/report/graph"
	"oprof/report/query"
)

// model is the screen's state.
type model struct {
	read          func() reading
	showWaits     *atomic.Bool // in place of the two tables; nil if they cannot be
	interval      time.Duration
	width, height int
	snapshot      bool // it is printed once, without keys or a cursor

	reading             reading
	graph               *graph.Graph // of the reading; nil if nothing was sampled
	programs, functions list         // the latter holds the callers while chain is set
	inPrograms          bool         // the cursor is

	event   string
	order   order
	program graph.Key   // the one that was opened, if any
	chain   []graph.Key // the function that was opened, and its callers opened since
	filter  string
	typing  bool // the filter
	paused  bool
	waiting bool // for a reading or for the time to take one
}

// list is a table with a cursor. Once moved, the cursor follows its row as
// the order changes.
type list struct {
	rows   []row
	cursor int
	chosen graph.Key
}

func (l *list) fill(rows []row) {
	l.rows = rows
	if at := slices.IndexFunc(rows, func(r row) bool { return r.Key == l.chosen }); at >= 0 {
		l.cursor = at
	}
	l.cursor = max(0, min(l.cursor, len(rows)-1))
}

func (l *list) move(by int) {
	if len(l.rows) > 0 {
		l.cursor = max(0, min(l.cursor+by, len(l.rows)-1))
		l.chosen = l.rows[l.cursor].Key
	}
}

// due says that it is time for a reading.
type due struct{}

func (m *model) Init() tea.Cmd {
	const firstLook = 200 * time.Millisecond // enough to measure the CPUs
	return m.wait(firstLook)
}

func (m *model) wait(d time.Duration) tea.Cmd {
	m.waiting = true
	return tea.Tick(d, func(time.Time) tea.Msg { return due{} })
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case due:
		m.waiting = !m.paused
		if m.waiting {
			return m, func() tea.Msg { return m.read() }
		}
	case reading:
		if !m.paused {
			m.take(msg)
		}
		return m, m.wait(m.interval)
	case tea.PasteMsg:
		if m.typing {
			m.setFilter(m.filter + printable.Text(strings.TrimSpace(msg.Content)))
		}
	case tea.KeyPressMsg:
		switch key := msg.String(); {
		case key == "ctrl+c":
			return m, tea.Quit
		case key == "ctrl+z":
			return m, tea.Suspend
		case m.typing:
			m.edit(key, msg.Text)
		default:
			return m, m.press(key)
		}
	}
	return m, nil
}

func (m *model) take(r reading) {
	m.reading = r
	m.graph = nil
	if r.profile != nil {
		m.graph = newGraph(r.profile)
	}
	m.recount()
}

// series returns the index of the event shown.
func (m *model) series() int {
	all := m.reading.profile.Series
	if at := slices.IndexFunc(all, func(s query.Series) bool { return s.Name == m.event }); at >= 0 {
		return at
	}
	return max(0, slices.IndexFunc(all, func(s query.Series) bool { return s.Samples > 0 }))
}

func (m *model) recount() {
	if m.graph == nil {
		m.programs.fill(nil)
		m.functions.fill(nil)
		return
	}
	v := view{m.graph, m.series(), m.program.Image, strings.ToLower(m.filter)}
	m.programs.fill(m.order.sorted(v.programs()))
	if len(m.chain) > 0 {
		m.functions.fill(max(m.order, byTotal).sorted(v.callers(m.chain)))
	} else {
		m.functions.fill(m.order.sorted(v.functions()))
	}
}

func (m *model) focus() *list {
	if m.inPrograms {
		return &m.programs
	}
	return &m.functions
}

func (m *model) press(key string) tea.Cmd {
	page := max(1, m.height/2)
	steps := map[string]int{
		"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "pgdown": page,
		"home": -len(m.focus().rows), "end": len(m.focus().rows),
	}
	if by, ok := steps[key]; ok {
		m.focus().move(by)
		return nil
	}
	switch key {
	case "q":
		return tea.Quit
	case "p", "space":
		m.paused = !m.paused
		if !m.paused && !m.waiting {
			return m.wait(0)
		}
	case "tab", "shift+tab":
		m.inPrograms = !m.inPrograms
	case "/":
		m.typing = true
		m.chain = nil
	case "s":
		m.order = (m.order + 1) % orders
		m.programs, m.functions = list{}, list{}
	case "w":
		if m.showWaits != nil {
			m.showWaits.Store(!m.showWaits.Load())
		}
	case "e":
		if p := m.reading.profile; p != nil {
			m.event = p.Series[(m.series()+1)%len(p.Series)].Name
		}
	case "enter", "right":
		m.open()
	case "esc", "left", "backspace":
		m.back()
	}
	m.recount()
	return nil
}

// open narrows the functions to the program under the cursor, or shows the
// callers of the function there.
func (m *model) open() {
	l := m.focus()
	if len(l.rows) == 0 || l.rows[l.cursor].Key == outermost {
		return
	}
	if chosen := l.rows[l.cursor].Key; m.inPrograms {
		m.program = chosen
		m.chain = nil
		m.inPrograms = false
	} else {
		m.chain = append(m.chain, chosen)
	}
	m.functions = list{}
}

// back undoes the innermost narrowing.
func (m *model) back() {
	switch last := len(m.chain) - 1; {
	case last >= 0:
		m.functions = list{chosen: m.chain[last]}
		m.chain = m.chain[:last]
	case m.program.Image != "":
		m.program = graph.Key{}
	default:
		m.filter = ""
	}
}

func (m *model) edit(key, text string) {
	switch runes := []rune(m.filter); key {
	case "enter":
		m.typing = false
	case "esc":
		m.typing = false
		m.setFilter("")
	case "backspace", "ctrl+h":
		m.setFilter(string(runes[:max(0, len(runes)-1)]))
	case "ctrl+u":
		m.setFilter("")
	default:
		m.setFilter(m.filter + printable.Text(text))
	}
}

func (m *model) setFilter(filter string) {
	m.filter = filter
	m.programs, m.functions = list{}, list{}
	m.recount()
}
