// Package push sends stored profiles to an OpenTelemetry backend. The store is
// the spool: a cursor on disk says how far the backend has got, and which gaps
// it left. docs/internals/push.md gives the rules for retries and refusals.
package push

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/report/otlp"
	"oprof/report/query"
	"oprof/store"
	"oprof/symbolize"
)

// Config says what to send and where.
type Config struct {
	Dir     string
	Names   symbolize.Options
	Backend *otlp.Settings
	// Waiting sends waiting time, and nothing else.
	Waiting bool
	// Since leaves out older samples.
	Since time.Time
	// Cursor is the file that records progress. If empty, there is one for
	// each destination.
	Cursor string
	// Resend first sends again what the backend has refused before.
	Resend bool
	// Follow goes on sending new samples, looking for them every Interval.
	Follow   bool
	Interval time.Duration
	// RetryFor is how long to retry one request; 0 is for ever.
	RetryFor time.Duration

	// Log takes progress and Warn takes trouble that does not end the push.
	Log, Warn func(message string)
}

// batchCounts is how many distinct samples are read, named and sent before the
// cursor moves.
const batchCounts = 20_000

// pusher moves batches from one store to one backend.
type pusher struct {
	cfg    Config
	source *query.Reader
	cursor *cursorFile
	sender *sender

	// stalled is set while the backend refuses everything. The cursor on disk
	// then stays behind, so the next push sends it all without being asked.
	stalled    bool
	growing    map[string]*gap // by event: the gap that its last request went into
	unreported bool            // the gaps have grown since they were last described
	reported   time.Time
	warned     map[string]bool
	tooOld     uint64 // samples from before Since
}

// Run sends what has not been sent yet, and with Follow goes on until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	err := run(ctx, cfg)
	switch {
	case ctx.Err() == nil:
		return err
	case cfg.Follow:
		return nil
	}
	return errors.New("interrupted; the next push goes on from here")
}

func run(ctx context.Context, cfg Config) error {
	client, err := otlp.NewClient(cfg.Backend)
	if err != nil {
		return err
	}
	defer client.Close()
	source, err := openSource(ctx, cfg)
	if err != nil {
		return err
	}
	defer source.Close()
	destination := cfg.Backend.Destination()
	if cfg.Cursor == "" {
		stream := destination
		if cfg.Waiting {
			stream += " " + sample.WaitEvent
		}
		cfg.Cursor, err = defaultCursor(cfg.Dir, stream)
		if err != nil {
			return err
		}
	}
	cursor, err := openCursor(cfg.Cursor)
	if err != nil {
		return err
	}
	defer cursor.close()

	p := &pusher{cfg: cfg, source: source, cursor: cursor, growing: map[string]*gap{}, warned: map[string]bool{}}
	p.sender = &sender{
		client: client, destination: destination, retryFor: cfg.RetryFor, limit: requestBytes, log: cfg.Log, warn: cfg.Warn,
	}
	return p.summarize(p.push(ctx))
}

// openSource waits, when following, for the daemon to make the directory.
func openSource(ctx context.Context, cfg Config) (*query.Reader, error) {
	for first := true; ; first = false {
		source, err := query.Open(cfg.Dir, cfg.Names)
		if err == nil {
			source.Remember()
			return source, nil
		}
		if _, empty := errors.AsType[*query.EmptyError](err); !empty || !cfg.Follow {
			return nil, err
		}
		if first {
			cfg.Log("waiting for samples in " + cfg.Dir)
		}
		if err := sleep(ctx, cfg.Interval); err != nil {
			return nil, err
		}
	}
}

func (p *pusher) push(ctx context.Context) error {
	if p.cfg.Follow {
		p.cfg.Log(fmt.Sprintf("following %s to %s, with the cursor in %s", p.cfg.Dir, p.sender.destination, p.cursor.path))
		p.unreported = len(p.cursor.Gaps) > 0
	}
	if err := p.source.Refresh(); err != nil {
		p.cfg.Warn(err.Error())
	}
	for _, g := range slices.Clone(p.cursor.Gaps) {
		if !p.cfg.Resend && g.Outcome != unsent {
			continue
		}
		if err := p.resend(ctx, g, false); err != nil {
			return err
		}
	}
	for {
		err := p.drain(ctx)
		if err == nil && !p.stalled && p.sender.requests > 0 {
			err = p.resendFailed(ctx)
		}
		if err != nil || !p.cfg.Follow {
			return err
		}
		if p.unreported && len(p.cursor.Gaps) > 0 && time.Since(p.reported) > remindEvery {
			p.cfg.Warn(p.describeGaps())
			p.unreported, p.reported = false, time.Now()
		}
		if err := sleep(ctx, p.cfg.Interval); err != nil {
			return err
		}
	}
}

// drain sends new batches until there is none.
func (p *pusher) drain(ctx context.Context) error {
	for ctx.Err() == nil {
		step, err := p.next(p.cursor.position, store.End)
		if left := step.Straddling; !left.Start.IsZero() {
			p.warnOnce("the rest of the samples from " + query.Span(left.Start, left.End) +
				" are not sent: they have been rolled up with ones that were, which would count twice")
		}
		if err != nil || step.Batch == nil {
			return err
		}
		if err := p.checkRemoved(step.Batch); err != nil {
			return err
		}
		results, sendErr := p.send(ctx, step.Batch, func(otlp.Observation) bool { return true })
		if sendErr != nil && allRefused(results) {
			return sendErr
		}
		for _, r := range results {
			p.record(r, p.cursor.position, step.Cursor)
		}
		last := step.Batch.Slices[len(step.Batch.Slices)-1]
		p.cursor.position, p.cursor.Until = step.Cursor, last.Start+last.Width
		p.trimGaps()
		if len(results) > 0 {
			p.stalled = allRefused(results)
		}
		if p.stalled {
			continue
		}
		if err := errors.Join(sendErr, p.cursor.save()); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// next reads a batch, and warns of the damage that it passes.
func (p *pusher) next(after, through store.Cursor) (store.Step, error) {
	step, err := p.source.Store.Next(after, through, batchCounts)
	for _, problem := range step.Problems {
		p.warnOnce("damaged data was skipped, so samples are not sent: " + problem.Error())
	}
	return step, err
}

// checkRemoved warns if retention or a reset has overtaken the cursor.
func (p *pusher) checkRemoved(next *sample.Batch) error {
	until, start := p.cursor.Until, next.Slices[0].Start
	if until == 0 || start <= max(until, p.cfg.Since.Unix()) {
		return nil
	}
	sessions, err := p.source.Store.Sessions()
	if err != nil {
		return err
	}
	reachesBack := func(s store.Session) bool { return !s.Start.IsZero() && s.Start.Unix() <= until }
	if !slices.ContainsFunc(sessions, reachesBack) {
		p.cfg.Warn("any samples from " + span(until, start) + " were removed from the store before they could be sent")
	}
	return nil
}

// send delivers the observations of a batch that keep accepts. After an error
// the results still cover them all, so that what was taken need not be repeated.
func (p *pusher) send(ctx context.Context, batch *sample.Batch, keep func(otlp.Observation) bool) ([]result, error) {
	if p.cfg.Waiting {
		p.source.Classify(batch)
	}
	chunks := otlp.Chunks(batch, func(o otlp.Observation) bool {
		wanted := batch.Tasks[o.Task].Waits() == p.cfg.Waiting && keep(o)
		if wanted && o.End <= p.cfg.Since.Unix() {
			p.tooOld += o.Samples
			return false
		}
		return wanted
	})
	if len(chunks) == 0 {
		return nil, nil
	}
	encoder := otlp.Encoder{Batch: batch, Lines: p.source.Named(batch).Lines, Attributes: p.cfg.Backend.Attributes}
	var results []result
	var err error
	for _, chunk := range chunks {
		if err != nil {
			results = append(results, result{chunk: chunk, outcome: unsent})
			continue
		}
		if chunk.Event.KernelDenied {
			p.warnOnce(query.KernelDeniedNote(chunk.Event))
		}
		results, err = p.sender.send(ctx, results, encoder, chunk)
	}
	return results, err
}

func allRefused(results []result) bool {
	taken := func(r result) bool { return r.outcome == accepted || r.outcome == partial }
	return len(results) > 0 && !slices.ContainsFunc(results, taken)
}

func (p *pusher) warnOnce(message string) {
	if !p.warned[message] {
		p.warned[message] = true
		p.cfg.Warn(message)
	}
}

// summarize says what was sent and what was not. It returns err, or else an
// error if this push left a request wholly refused.
func (p *pusher) summarize(err error) error {
	p.cfg.Log(p.sender.summary())
	if p.tooOld > 0 {
		p.cfg.Log("passed over " + query.Number(p.tooOld) + " samples from before --since")
	}
	// The next push sends these without being asked.
	p.cursor.Gaps = slices.DeleteFunc(p.cursor.Gaps, func(g *gap) bool { return g.Outcome == unsent })
	if len(p.cursor.Gaps) == 0 {
		return err
	}
	refusedNow := func(g *gap) bool { return g.reason != "" && g.Outcome != partial }
	if err == nil && slices.ContainsFunc(p.cursor.Gaps, refusedNow) {
		return errors.New(p.describeGaps())
	}
	p.cfg.Warn(p.describeGaps())
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
