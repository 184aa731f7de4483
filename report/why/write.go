package why

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"oprof/internal/sample"
	"oprof/report/query"
)

// waits says what a program did in each kind of waiting.
var waits = map[sample.WaitKind]string{
	sample.WaitLock: "waited for a lock", sample.WaitDisk: "waited for a disk", sample.WaitRunQueue: "waited for a CPU",
	sample.WaitThrottled: "was held to its CPU quota", sample.WaitKernel: "waited in the kernel",
	sample.WaitStopped: "was stopped", sample.WaitIO: "waited for a socket or pipe",
	sample.WaitCondition: "waited on a condition", sample.WaitSleep: "slept", sample.WaitChild: "waited for a child",
	sample.WaitOther: "waited",
}

// Headline says in one sentence what the program did.
func (c *Cause) Headline() string {
	name := query.BaseName(c.Program)
	if c.Outside {
		name += " (not selected)"
	}
	if c.Replaces != "" {
		name += ", in place of " + c.Replaces + ","
	}
	before, after := c.figure(c.Before), c.figure(c.After)
	switch {
	case c.Wait != sample.NotWaiting:
		return fmt.Sprintf("%s %s: %s → %s %s", name, waits[c.Wait], before, after, c.Unit)
	case c.NewProgram:
		return fmt.Sprintf("%s appeared, and ran on %s %s", name, after, c.unitOfRunning())
	case c.After < 1.1*c.Before && c.Function != "":
		return fmt.Sprintf("%s ran other code: %s → %s %s", name, before, after, c.unitOfRunning())
	case c.After < 1.1*c.Before:
		return fmt.Sprintf("%s ran one long process: %s → %s %s", name, before, after, c.unitOfRunning())
	case c.After > 10*c.Before:
		return fmt.Sprintf("%s ran more: %s → %s %s", name, before, after, c.unitOfRunning())
	}
	return fmt.Sprintf("%s ran %.0f%% more: %s → %s %s", name, 100*(c.After/c.Before-1), before, after, c.unitOfRunning())
}

func (c *Cause) unitOfRunning() string {
	if c.Unit == "cores" {
		return c.Unit
	}
	return c.Event + " " + c.Unit
}

func (c *Cause) figure(rate float64) string {
	if rate < 1000 {
		return fmt.Sprintf("%.2f", rate)
	}
	return strings.ReplaceAll(humanize.SIWithDigits(rate, 1, ""), " ", "")
}

// Details returns a sentence for each of the function, the build and the process, as far as there are any.
func (c *Cause) Details() (details []string) {
	if c.Function != "" {
		details = append(details, fmt.Sprintf("%s went from %.0f%% to %.0f%% of its time",
			query.ShortName(c.Function), 100*c.ShareBefore, 100*c.ShareAfter))
	}
	var news []string
	if b := c.NewBuild; b != nil {
		news = append(news, fmt.Sprintf("new build %.12s since %s", b.ID, clock(b.First)))
	}
	if p := c.Process; p != nil {
		text := fmt.Sprintf("mostly process %d", p.PID)
		switch {
		case p.Usual > 0:
			text = fmt.Sprintf("process %d took %.1f s, where others take up to %.2f s", p.PID, p.Seconds, p.Usual)
		case !p.First.IsZero():
			text = fmt.Sprintf("new process %d since %s", p.PID, clock(p.First))
		}
		if p.Arguments != "" {
			text += ": " + shortCommand(p.Arguments)
		}
		news = append(news, text)
	}
	if len(news) > 0 {
		details = append(details, strings.Join(news, "; "))
	}
	return details
}

func clock(t time.Time) string { return t.Local().Format(time.TimeOnly) }

// shortCommand cuts a long command line down to its program and the words that are no options.
func shortCommand(line string) string {
	const most = 100
	words := strings.Fields(line)
	if len(line) > most && len(words) > 0 {
		words[0] = query.BaseName(words[0])
		for i, word := range words {
			if strings.HasPrefix(word, "-") {
				words[i] = "…"
			}
		}
		line = strings.Join(slices.Compact(words), " ")
	}
	if runes := []rune(line); len(runes) > 2*most {
		return string(runes[:most]) + "…" + string(runes[len(runes)-most:])
	}
	return line
}

// ShortPath returns the path in about a line. It keeps the function that gained or else the program's
// own last call, its callers, and the innermost, and leaves out the others that have no name.
func (c *Cause) ShortPath() string {
	const width = 110
	names := make([]string, len(c.Path))
	for i, name := range c.Path {
		names[i] = query.ShortName(name)
	}
	focus := slices.Index(c.Path, c.Function)
	if focus < 0 {
		focus = c.telling
	}
	shown, used := make([]bool, len(names)), 0
	order := []int{focus, len(names) - 1, focus - 1, focus + 1}
	for distance := 2; distance <= len(names); distance++ {
		order = append(order, focus-distance, focus+distance)
	}
	for rank, i := range order {
		if i < 0 || i >= len(names) || shown[i] || rank > 1 && strings.Contains(names[i], "+0x") {
			continue
		}
		used += len(names[i]) + 3
		shown[i] = used <= width || rank < 3
	}
	for i := range names {
		if !shown[i] {
			names[i] = "…"
		}
	}
	return strings.Join(slices.Compact(names), " › ")
}

// Write writes the report for people, in about ten lines.
func Write(w io.Writer, r *Report) error {
	out := bufio.NewWriter(w)
	if r.Searched && len(r.Stretches) == 0 {
		fmt.Fprintf(out, "Nothing stands out from noise from %s.\n", query.Span(r.Since, r.Until))
	} else if r.Searched {
		fmt.Fprintf(out, "The most unusual stretches from %s:\n", query.Span(r.Since, r.Until))
	}
	lines := 10
	if len(r.Stretches) > 1 {
		lines = 6
	}
	for _, s := range r.Stretches {
		if r.Searched {
			fmt.Fprintln(out)
		}
		for _, line := range s.lines(lines) {
			fmt.Fprintln(out, line)
		}
	}
	return out.Flush()
}

// lines describes a stretch. The first cause is whole; later ones get what room is left.
func (s *Stretch) lines(most int) []string {
	lines := []string{fmt.Sprintf("%s, against the quiet %s", query.Span(s.Since, s.Until), s.baseline())}
	if len(s.Causes) == 0 {
		return append(lines, "Nothing stands out from noise.")
	}
	for i, c := range s.Causes {
		headline := c.Headline()
		if c.Within != "" {
			headline += ", in " + c.Within
		}
		own := []string{fmt.Sprintf("%d. %s", i+1, headline)}
		if c.Effect {
			own[0] += " (probably an effect)"
		} else if len(c.Path) > 0 {
			own = append(own, "   in "+c.ShortPath())
		}
		for _, detail := range c.Details() {
			own = append(own, "   "+detail)
		}
		room := most - len(lines)
		if i > 0 && len(own) > room {
			own = own[:min(max(room, 0), 2)]
		}
		lines = append(lines, own...)
	}
	return lines
}

func (s *Stretch) baseline() string {
	day := func(t time.Time) string { return t.Local().Format(time.DateOnly) }
	if day(s.BaselineSince) == day(s.Since) && day(s.BaselineUntil) == day(s.Since) {
		return clock(s.BaselineSince) + " to " + clock(s.BaselineUntil)
	}
	return query.Span(s.BaselineSince, s.BaselineUntil)
}

type jsonCause struct {
	Program       string       `json:"program"`
	Event         string       `json:"event"`
	Wait          string       `json:"wait,omitempty"`
	Path          []string     `json:"path"`
	Summary       string       `json:"summary"`
	Since         time.Time    `json:"since"`
	Until         time.Time    `json:"until"`
	BaselineSince time.Time    `json:"baseline_since"`
	BaselineUntil time.Time    `json:"baseline_until"`
	Before        float64      `json:"before"`
	After         float64      `json:"after"`
	Unit          string       `json:"unit"`
	Function      string       `json:"function,omitempty"`
	ShareBefore   *float64     `json:"share_before,omitempty"`
	ShareAfter    *float64     `json:"share_after,omitempty"`
	NewProgram    bool         `json:"new_program,omitempty"`
	Replaces      string       `json:"replaces,omitempty"`
	NewBuild      string       `json:"new_build,omitempty"`
	Process       *jsonProcess `json:"process,omitempty"`
	Within        string       `json:"within,omitempty"`
	Outside       bool         `json:"outside_selection,omitempty"`
	Effect        bool         `json:"effect,omitempty"`
}

type jsonProcess struct {
	PID       int32   `json:"pid"`
	Arguments string  `json:"arguments,omitempty"`
	New       bool    `json:"new"`
	Seconds   float64 `json:"seconds"`
}

// WriteJSON writes the causes of all stretches as one list, each with its times.
func WriteJSON(w io.Writer, r *Report) error {
	causes := []jsonCause{}
	for _, s := range r.Stretches {
		for _, c := range s.Causes {
			j := jsonCause{
				Program: c.Program, Event: c.Event, Path: append([]string{}, c.Path...), Summary: c.Headline(),
				Since: s.Since, Until: s.Until, BaselineSince: s.BaselineSince, BaselineUntil: s.BaselineUntil,
				Before: c.Before, After: c.After, Unit: c.Unit, Function: c.Function,
				NewProgram: c.NewProgram, Replaces: c.Replaces, Within: c.Within, Outside: c.Outside, Effect: c.Effect,
			}
			if c.Wait != sample.NotWaiting {
				j.Wait = c.Wait.String()
			}
			if c.Function != "" {
				j.ShareBefore, j.ShareAfter = &c.ShareBefore, &c.ShareAfter
			}
			if c.NewBuild != nil {
				j.NewBuild = c.NewBuild.ID
			}
			if p := c.Process; p != nil {
				j.Process = &jsonProcess{p.PID, p.Arguments, !p.First.IsZero(), p.Seconds}
			}
			causes = append(causes, j)
		}
	}
	out := json.NewEncoder(w)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(struct {
		Since  time.Time   `json:"since"`
		Until  time.Time   `json:"until"`
		Causes []jsonCause `json:"causes"`
		Notes  []string    `json:"notes,omitempty"`
	}{r.Since, r.Until, causes, r.Notes})
}
