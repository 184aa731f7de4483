package query

import "time"

// Basis is what puts two profiles on an equal footing. Each is fair across
// sampling rates, because it compares the events that samples stand for.
type Basis string

// The bases of a comparison.
const (
	// ByShare compares each function's part of its own profile.
	ByShare Basis = "share"
	// ByRate compares events for each second observed, such as CPUs in use.
	ByRate Basis = "rate"
	// ByTotal compares events as they are, for two runs of the same job.
	ByTotal Basis = "total"
)

// Divisor returns what a profile's weights are divided by on this basis.
func (b Basis) Divisor(p *Profile, series int) float64 {
	switch b {
	case ByRate:
		return p.Series[series].Seconds()
	case ByTotal:
		return 1
	}
	return float64(p.Series[series].Weight)
}

// Notes returns the caveats of comparing two profiles on this basis.
func (b Basis) Notes(base, changed *Profile) []string {
	const rough = 10 * time.Second
	shorter := min(base.Observed, changed.Observed)
	// A fraction shows that the time is known more finely.
	if b != ByRate || shorter >= rough || shorter%time.Second != 0 {
		return nil
	}
	return []string{"time is kept in whole seconds, so a rate over " + FormatObserved(shorter) +
		" is rough unless sampling ran for all of them"}
}
