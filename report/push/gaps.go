package push

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"oprof/internal/printable"
	"oprof/report/otlp"
	"oprof/report/query"
	"oprof/store"
)

// maxGaps bounds the cursor file. Past it the oldest gaps are given up.
const maxGaps = 10_000

// gap is a run of requests that the backend did not take: the samples of one
// event, between two positions in the store and within a span of time.
type gap struct {
	After   store.Cursor `json:"after"`
	Through store.Cursor `json:"through"`
	Event   string       `json:"event"`
	Start   int64        `json:"start"` // Unix seconds
	End     int64        `json:"end"`
	Samples uint64       `json:"samples"`
	Outcome outcome      `json:"outcome"`

	reason string // the backend's; empty if the gap is from an earlier push
}

// record enters the result of a request from the batch between two positions.
func (p *pusher) record(r result, after, through store.Cursor) {
	event := printable.Text(r.chunk.Event.Name)
	if r.outcome == accepted {
		delete(p.growing, event)
		return
	}
	start, end := r.chunk.Span()
	g := p.growing[event]
	if g == nil || g.Outcome != r.outcome {
		g = &gap{After: after, Event: event, Start: start, Outcome: r.outcome}
		p.cursor.Gaps = append(p.cursor.Gaps, g)
		p.growing[event] = g
	}
	g.Through = through
	g.Start = min(g.Start, start)
	g.End = max(g.End, end)
	g.Samples += r.chunk.Samples()
	g.reason = r.reason
	p.unreported = true
}

// trimGaps keeps the gaps within maxGaps.
func (p *pusher) trimGaps() {
	for len(p.cursor.Gaps) > maxGaps {
		oldest := p.cursor.Gaps[0]
		p.giveUp(oldest, "there are too many gaps to remember")
		if p.growing[oldest.Event] == oldest {
			delete(p.growing, oldest.Event)
		}
	}
}

// giveUp forgets a gap, and says why if it still has samples.
func (p *pusher) giveUp(g *gap, why string) {
	if g.Samples > 0 {
		p.cfg.Warn(fmt.Sprintf("%s refused samples from %s will never be sent: %s",
			query.Number(g.Samples), span(g.Start, g.End), why))
	}
	p.cursor.Gaps = slices.DeleteFunc(p.cursor.Gaps, func(other *gap) bool { return other == g })
}

// resendFailed gives a second try to the gaps that server errors made. It is for
// when the backend has taken later samples, and so is working.
func (p *pusher) resendFailed(ctx context.Context) error {
	for _, g := range slices.Clone(p.cursor.Gaps) {
		if g.Outcome != failed {
			continue
		}
		if err := p.resend(ctx, g, true); err != nil {
			return err
		}
	}
	return nil
}

const outOfReach = "they have left the store, were rolled up with ones that were sent, or are from before --since"

// resend replaces a gap by what the backend refuses of it this time. With probe
// set it leaves the rest of the gap as soon as a whole batch is refused.
func (p *pusher) resend(ctx context.Context, g *gap, probe bool) error {
	clear(p.growing)
	defer clear(p.growing)
	for g.After != g.Through {
		step, err := p.next(g.After, g.Through)
		if err != nil {
			return err
		}
		if step.Batch == nil {
			break
		}
		results, sendErr := p.send(ctx, step.Batch, func(o otlp.Observation) bool {
			// A rolled-up slice that reaches out of the gap may hold what the backend took.
			return o.Start >= g.Start && o.End <= g.End && printable.Text(step.Batch.Events[o.Event].Name) == g.Event
		})
		if sendErr != nil && allRefused(results) {
			return sendErr
		}
		if probe && allRefused(results) {
			g.Outcome = refused
			return p.cursor.save()
		}
		for _, r := range results {
			if r.outcome == failed {
				r.outcome = refused
			}
			p.record(r, g.After, step.Cursor)
			g.Samples -= min(g.Samples, r.chunk.Samples())
		}
		g.After = step.Cursor
		if sendErr != nil && g.After == g.Through {
			p.giveUp(g, outOfReach)
		}
		if err := errors.Join(sendErr, p.cursor.save()); err != nil {
			return err
		}
	}
	p.giveUp(g, outOfReach)
	return p.cursor.save()
}

// describeGaps says what the backend lacks. There must be a gap.
func (p *pusher) describeGaps() string {
	var samples uint64
	var bound, reason string
	start, end := p.cursor.Gaps[0].Start, p.cursor.Gaps[0].End
	for _, g := range p.cursor.Gaps {
		samples += g.Samples
		start, end = min(start, g.Start), max(end, g.End)
		if g.Outcome == partial {
			bound = "up to "
		}
		if g.reason != "" {
			reason = " (" + g.reason + ")"
		}
	}
	return fmt.Sprintf("%s refused %s%s samples from %s%s; push with --resend to send them again, "+
		"or with --resend --since now to give them up",
		p.sender.destination, bound, query.Number(samples), span(start, end), reason)
}

func span(start, end int64) string { return query.Span(time.Unix(start, 0), time.Unix(end, 0)) }
