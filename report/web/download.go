package web

import (
	"fmt"
	"net/http"
	"time"

	"github.com/google/pprof/profile"

	"oprof/report/graph"
	"oprof/report/pprof"
	"oprof/report/query"
)

// download sends the page's range as a pprof file, less its baseline if it has one.
func (s *server) download(w http.ResponseWriter, r *http.Request) error {
	selected, err := s.history.ranges(r.URL.Query())
	if err != nil {
		return err
	}
	leave, err := s.enter(r.Context())
	if err != nil {
		return err
	}
	defer leave()
	p, err := selected.load(func(sel query.Selection, comparing bool) (*side, error) {
		if comparing {
			return selected.readSide(sel, true)
		}
		labelled, err := selected.source.LoadBounded(sel)
		if err != nil {
			return nil, err
		}
		return newSide(labelled, selected.event, graph.Options{}), nil
	})
	if err != nil {
		return err
	}
	out, err := p.pprof()
	if err != nil {
		return err
	}
	sendProfile(w, out)
	return nil
}

func (p *pair) pprof() (*profile.Profile, error) {
	if p.base == nil {
		return pprof.Convert(p.changed.Profile), nil
	}
	if p.changed.series().Weight > 0 {
		return pprof.Diff(p.base.Profile, p.changed.Profile, query.ByRate)
	}
	// All that the baseline had has stopped.
	gone := pprof.Convert(p.base.Profile)
	gone.Scale(-p.changed.series().Seconds() / p.base.series().Seconds())
	gone.SetLabel("pprof::base", []string{"true"})
	return gone, nil
}

func sendProfile(w http.ResponseWriter, p *profile.Profile) {
	w.Header().Set("Content-Type", "application/octet-stream")
	began := time.Unix(0, p.TimeNanos).Format("20060102-150405")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="oprof-%s.pb.gz"`, began))
	// Either fails only when the client has gone.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTimeout))
	_ = pprof.Write(w, p)
}
