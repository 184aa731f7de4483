package harness

import "encoding/json"

// Function is a function's values, in the event's unit.
type Function struct{ Self, Total uint64 }

// Functions returns the rows of "oprof-report -l --json" by name. Equal names are added up.
func (s *Session) Functions(args ...string) map[string]Function {
	s.t.Helper()
	var rows []struct {
		Name string `json:"function"`
		Function
	}
	s.rows(&rows, append([]string{"-l"}, args...))
	functions := map[string]Function{}
	for _, row := range rows {
		sum := functions[row.Name]
		functions[row.Name] = Function{sum.Self + row.Self, sum.Total + row.Total}
	}
	return functions
}

// Change is a function's row in a diff.
type Change struct {
	Self, Total struct {
		Before, After, Change float64
		Noise                 bool
	}
}

// Diff returns the rows of "oprof-report diff --json" by name.
func (s *Session) Diff(args ...string) map[string]Change {
	s.t.Helper()
	var rows []struct {
		Function string
		Change
	}
	s.rows(&rows, append([]string{"diff"}, args...))
	changes := map[string]Change{}
	for _, row := range rows {
		changes[row.Function] = row.Change
	}
	return changes
}

func (s *Session) rows(rows any, args []string) {
	s.t.Helper()
	text := s.Report(append(args, "--json")...)
	if err := json.Unmarshal([]byte(text), &struct{ Rows any }{rows}); err != nil {
		s.t.Fatalf("oprof-report %q: %v\n%s", args, err, text)
	}
}
