package text

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"oprof/internal/printable"
	"oprof/report/query"
	"oprof/store"
)

// Sessions writes each session's time range, samples, size and events.
func Sessions(w io.Writer, sessions []store.Session) error {
	if len(sessions) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "session\tfrom\tto\tsamples\tidle\tlost\tsize\tevents")
	for _, s := range sessions {
		from, to := "-", "-"
		if !s.Start.IsZero() {
			from = s.Start.Local().Format(query.TimeLayout)
			to = s.End.Local().Format(query.TimeLayout)
		}
		var events []string
		for _, e := range s.Events {
			if label := eventLabel(&e); !slices.Contains(events, label) {
				events = append(events, label)
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%s\t%s\n", printable.Text(s.Name), from, to,
			s.Samples, s.Idle, s.Lost, humanize.IBytes(uint64(s.Bytes)), strings.Join(events, ", "))
	}
	return table.Flush()
}

// SessionsJSON is [Sessions] for programs.
func SessionsJSON(w io.Writer, sessions []store.Session) error {
	type event struct {
		Name         string `json:"name"`
		Period       uint64 `json:"period,omitempty"`
		Frequency    uint64 `json:"frequency,omitempty"`
		Counted      bool   `json:"counted,omitempty"`
		Precise      uint8  `json:"precise,omitempty"`
		Unwinder     string `json:"unwinder,omitempty"`
		KernelDenied bool   `json:"kernel_denied,omitempty"`
	}
	type session struct {
		Name     string    `json:"name"`
		Start    time.Time `json:"start,omitzero"`
		End      time.Time `json:"end,omitzero"`
		Samples  uint64    `json:"samples"`
		Idle     uint64    `json:"idle"`
		Lost     uint64    `json:"lost"`
		Bytes    int64     `json:"bytes"`
		Segments int       `json:"segments"`
		Unsealed int       `json:"unsealed"`
		Host     string    `json:"host"`
		Arch     string    `json:"arch"`
		Events   []event   `json:"events"`
	}
	list := []session{}
	for _, s := range sessions {
		events := []event{}
		for _, e := range s.Events {
			name := printable.Text(e.Name)
			events = append(events, event{name, e.Period, e.Frequency, e.Counted, e.Precise, e.Unwinder, e.KernelDenied})
		}
		list = append(list, session{
			printable.Text(s.Name), s.Start, s.End, s.Samples, s.Idle, s.Lost, s.Bytes, s.Segments, s.Unsealed,
			printable.Text(s.Host.Name), printable.Text(s.Host.Arch), events,
		})
	}
	return writeJSON(w, map[string]any{"sessions": list})
}

// Check writes what a check of a store found.
func Check(w io.Writer, result store.CheckResult, o Options) error {
	if o.JSON {
		return checkJSON(w, result)
	}
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(printable.Text(fmt.Sprintf(format, args...)) + "\n")
	}
	for _, fixed := range result.Repairs {
		line("repaired: %v; kept %s samples and set the original aside as %s",
			fixed.Problem, query.Number(fixed.Kept), fixed.SetAside)
	}
	for _, problem := range result.Problems {
		if isDamage(problem) {
			line("damaged: %v", problem)
		} else {
			line("not read: %v", problem)
		}
	}
	line("%s in %s of %s can be read",
		plural(result.Samples, "sample"), plural(result.Segments, "segment"), plural(result.Sessions, "session"))
	_, err := io.WriteString(w, text.String())
	return err
}

func isDamage(problem error) bool {
	return !errors.Is(problem, store.ErrTooNew) && !errors.Is(problem, fs.ErrPermission)
}

func checkJSON(w io.Writer, result store.CheckResult) error {
	problems, repairs := []row{}, []row{}
	for _, problem := range result.Problems {
		problems = append(problems, row{"problem": printable.Text(problem.Error()), "damaged": isDamage(problem)})
	}
	for _, fixed := range result.Repairs {
		repairs = append(repairs, row{
			"problem": printable.Text(fixed.Error()), "kept": fixed.Kept,
			"set_aside": printable.Text(fixed.SetAside),
		})
	}
	return writeJSON(w, row{
		"sessions": result.Sessions, "segments": result.Segments, "samples": result.Samples,
		"problems": problems, "repairs": repairs,
	})
}

// CheckVerdict is an error if any problem remains; repairable says whether it may suggest a repair.
func CheckVerdict(result store.CheckResult, repairable bool) error {
	damaged := 0
	for _, problem := range result.Problems {
		if isDamage(problem) {
			damaged++
		}
	}
	switch {
	case damaged > 0 && repairable:
		return fmt.Errorf("found damage in %s; "+
			"'oprof-report check --repair' keeps what can be read and sets the rest aside",
			plural(damaged, "segment"))
	case damaged > 0:
		return fmt.Errorf("damage remains in %s", plural(damaged, "segment"))
	case len(result.Problems) > 0:
		return fmt.Errorf("left %s untouched and unchecked", plural(len(result.Problems), "segment"))
	}
	return nil
}

func plural[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return query.Number(uint64(n)) + " " + noun
}
