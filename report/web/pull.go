package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/google/pprof/profile"

	"oprof/daemon/control"
	"oprof/internal/units"
	"oprof/report/pprof"
	"oprof/report/query"
)

const (
	defaultSeconds = "30" // as in Go's net/http/pprof
	maxSeconds     = 3600
	// usualFlush is the daemon's default --flush-interval.
	usualFlush = 10 * time.Second
)

// pull answers /debug/pprof/profile: with the coming seconds, or with the past
// if since or until is given.
func (s *server) pull(w http.ResponseWriter, r *http.Request) error {
	params := r.URL.Query()
	words := params["select"]
	past := false
	for _, name := range []string{"since", "until"} {
		if params.Has(name) {
			value := params.Get(name)
			if name == "until" && strings.HasPrefix(value, " ") {
				value = "+" + value[1:] // until=+12s, as a URL's query decodes it
			}
			words, past = append(words, name+":"+value), true
		}
	}
	sel, err := s.history.selection(words...)
	if err != nil {
		return badRequest("%w", err)
	}
	if own, _ := s.history.selection(); sel.Archive != own.Archive {
		return badRequest("archive: cannot be chosen here; give it to oprof-report serve")
	}
	var notes []string
	past = past || !sel.Live()
	if !past {
		seconds, err := parseSeconds(cmp.Or(params.Get("seconds"), defaultSeconds))
		if err != nil {
			return err
		}
		window, lag, err := awaitSamples(r.Context(), s.history.request.Dir, seconds)
		if err != nil {
			err = fmt.Errorf("%w; ask for stored samples with since=15m", err)
			return statusError{http.StatusServiceUnavailable, err}
		}
		sel = window.of(sel)
		if lag > 0 {
			notes = append(notes, "the profile is "+units.FormatDuration(lag)+
				" behind the request, because the server may not ask the daemon to dump")
		}
	}
	source, err := s.history.open()
	if err == nil && past && sel.Live() {
		err = source.Refresh()
	}
	if err != nil {
		return err
	}
	leave, err := s.enter(r.Context())
	if err != nil {
		return err
	}
	defer leave()
	loaded, err := source.LoadBounded(sel)
	switch {
	case err == nil:
		loaded.Notes = append(loaded.Notes, notes...)
		sendProfile(w, pprof.Convert(loaded))
	case isEmpty(err) && !past: // to a scraper, an idle machine is no failure
		sendProfile(w, emptyProfile(sel, err))
	default:
		return err
	}
	return nil
}

func parseSeconds(text string) (int64, error) {
	d, err := units.ParseDuration(text)
	if err != nil || d < time.Second || d > maxSeconds*time.Second || d%time.Second != 0 {
		return 0, badRequest("seconds must be a whole number from 1 to %d; for more, ask for the past with since=2h",
			maxSeconds)
	}
	return int64(d / time.Second), nil
}

// awaitSamples waits for the given time and returns a span of that length whose
// samples are on disk. Spans begin on the second, so scrapes at that interval
// neither overlap nor leave gaps. A server that may not ask for a dump stays a
// steady lag behind, where the daemon has flushed of its own accord.
func awaitSamples(ctx context.Context, dir string, seconds int64) (window span, lag time.Duration, err error) {
	start := time.Now().Unix()
	status, err := control.Status(dir)
	if err != nil {
		return span{}, 0, err
	}
	if status.State != control.Running {
		return span{}, 0, errors.New("the daemon is paused")
	}
	pause := func(d time.Duration) error {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	if err := pause(time.Until(time.Unix(start+seconds, 0))); err != nil {
		return span{}, 0, err
	}
	if err := control.Dump(dir); !errors.Is(err, fs.ErrPermission) {
		return span{start, start + seconds}, 0, err
	}
	lag = flushInterval(status).Truncate(time.Second) + 2*time.Second
	start -= int64(lag / time.Second)
	for { // a busy daemon may be late
		status, err := control.Status(dir)
		if err != nil || status.State != control.Running || status.Flushed.Unix() >= start+seconds {
			return span{start, start + seconds}, lag, err
		}
		if err := pause(time.Second / 4); err != nil {
			return span{}, 0, err
		}
	}
}

func flushInterval(status *control.Report) time.Duration {
	for _, text := range status.Settings["flush-interval"] {
		if interval, err := units.ParseDuration(text); err == nil {
			return interval
		}
	}
	return usualFlush
}

func emptyProfile(sel query.Selection, why error) *profile.Profile {
	cpu := &profile.ValueType{Type: "cpu", Unit: "nanoseconds"}
	return &profile.Profile{
		SampleType:    []*profile.ValueType{{Type: "samples", Unit: "count"}, cpu},
		PeriodType:    cpu,
		TimeNanos:     sel.Since.UnixNano(),
		DurationNanos: sel.Until.Sub(sel.Since).Nanoseconds(),
		Comments:      []string{why.Error()},
	}
}
