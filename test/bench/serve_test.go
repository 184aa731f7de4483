package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"testing"
	"time"

	"oprof/test/harness"
)

// serveFigures makes the requests of a browser that opens a new server on the
// whole history in dir, and then drags over five minutes.
func serveFigures(b *testing.B, dir string) {
	s := harness.NewSession(b)
	address := s.Serve("--session-dir", dir)
	get := func(path string) []byte {
		target, err := address.Parse(path)
		historyCheck(b, err)
		response, err := http.Get(target.String())
		historyCheck(b, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK {
			b.Fatalf("%s: %s %.200s %v", path, response.Status, body, err)
		}
		return body
	}
	began := time.Now()
	base := string(regexp.MustCompile(`<base href="(.*)">`).FindSubmatch(get(""))[1])
	var chart struct {
		End   int64
		Lanes []any
	}
	if err := json.Unmarshal(get(base+"timeline?last=all"), &chart); err != nil || len(chart.Lanes) == 0 {
		b.Fatalf("the timeline is empty: %v", err)
	}
	costFigure(b, time.Since(began).Seconds(), "serve-timeline-s", "target: under 1")

	began = time.Now()
	choice := url.Values{"range": {fmt.Sprintf("%d-%d", chart.End-600, chart.End-300)}}
	if page := get(base + "profile?" + choice.Encode()); !bytes.Contains(page, []byte(`"flame"`)) {
		b.Fatalf("there is no flame graph: %s", page[max(0, len(page)-300):])
	}
	costFigure(b, time.Since(began).Seconds(), "serve-5min-flame-s", "")
}
