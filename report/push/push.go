// Package push sends stored profiles to an OpenTelemetry backend. The store is
// the spool: a cursor on disk moves only past what the backend has taken.
// docs/fleet.md gives the rules for retries and refusals.
package push

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"oprof/internal/usage"
	"oprof/internal/version"
	"oprof/report/otlp"
	"oprof/report/query"
	"oprof/store"
	"oprof/symbolize"
)

// Config says what to send and where. Each empty setting of the backend is left
// to the standard OTEL_EXPORTER_OTLP_* variable.
type Config struct {
	Dir   string
	Names symbolize.Options
	// Since leaves out older samples; it is a time as the reports take it.
	Since string
	// Cursor is the file that records progress. If empty, there is one for
	// each destination.
	Cursor string
	// Follow goes on sending new samples, looking for them every Interval.
	Follow   bool
	Interval time.Duration
	// RetryFor is how long to retry one request; 0 is for ever.
	RetryFor time.Duration

	URL, Protocol, Compression    string
	Headers                       []string // NAME=VALUE
	Timeout                       time.Duration
	CACert, ClientCert, ClientKey string

	// Log takes progress and Warn takes trouble that does not end the push.
	Log, Warn func(message string)
}

const (
	// batchCounts is how many distinct samples are read, named and sent before
	// the cursor moves.
	batchCounts = 20_000
	// maxRefusals in a row mean that the fault is not in one batch.
	maxRefusals = 10
)

// pusher moves batches from one store to one backend.
type pusher struct {
	cfg        Config
	since      time.Time
	attributes map[string]string
	source     *query.Source // nil until the directory exists
	cursor     *cursorFile
	sender     *sender
	refusals   int   // batches in a row of which nothing was taken
	refusal    error // the latest
}

// Run sends what has not been sent yet, and with Follow goes on until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	settings, err := otlp.Resolve(otlp.Flags{
		URL: cfg.URL, Protocol: cfg.Protocol, Compression: cfg.Compression, Headers: cfg.Headers, Timeout: cfg.Timeout,
		CACert: cfg.CACert, ClientCert: cfg.ClientCert, ClientKey: cfg.ClientKey,
	}, os.Getenv)
	if err != nil {
		return usage.Wrap(err)
	}
	p := &pusher{cfg: cfg, attributes: settings.Attributes}
	if p.since, _, err = query.ParseWindow(cfg.Since, "", time.Now()); err != nil {
		return usage.Wrap(err)
	}
	client, err := otlp.NewClient(settings, "oprof/"+version.Number)
	if err != nil {
		return err
	}
	defer client.Close()
	p.sender = &sender{client: client, destination: settings.Destination(), retryFor: cfg.RetryFor, limit: requestBytes, log: cfg.Log, warn: cfg.Warn}

	err = p.run(ctx)
	if p.cursor != nil {
		cfg.Log(p.sender.summary())
	}
	switch {
	case ctx.Err() != nil && cfg.Follow:
		return nil
	case ctx.Err() != nil:
		return errors.New("interrupted; the next push goes on from here")
	case err == nil && p.sender.refused > 0:
		return fmt.Errorf("%s refused %s samples: %w", p.sender.destination, query.Number(p.sender.refused), p.refusal)
	}
	return err
}

func (p *pusher) run(ctx context.Context) error {
	if err := p.open(ctx); err != nil {
		return err
	}
	defer p.source.Close()
	cursor, err := openCursor(p.cfg.Cursor, p.cfg.Dir, p.sender.destination)
	if err != nil {
		return err
	}
	defer cursor.close()
	if p.cursor = cursor; p.cfg.Follow {
		p.cfg.Log(fmt.Sprintf("following %s to %s, with the cursor in %s", p.cfg.Dir, p.sender.destination, cursor.path))
	}
	if err := p.source.Refresh(); err != nil {
		p.cfg.Warn(err.Error())
	}
	for {
		if err := p.drain(ctx); err != nil || !p.cfg.Follow {
			return err
		}
		if err := sleep(ctx, p.cfg.Interval); err != nil {
			return err
		}
	}
}

// open waits, when following, for the daemon to make the directory.
func (p *pusher) open(ctx context.Context) (err error) {
	for first := true; ; first = false {
		if p.source, err = query.Open(p.cfg.Dir, p.cfg.Names); err == nil {
			p.source.Remember()
			return nil
		}
		if _, empty := errors.AsType[*query.EmptyError](err); !empty || !p.cfg.Follow {
			return err
		}
		if first {
			p.cfg.Log("waiting for samples in " + p.cfg.Dir)
		}
		if err := sleep(ctx, p.cfg.Interval); err != nil {
			return err
		}
	}
}

// drain sends batches until there is none. A batch that is refused for its
// content is passed over, but the cursor on disk stays before it until a later
// one is taken: a backend that refuses everything loses nothing.
func (p *pusher) drain(ctx context.Context) error {
	for ctx.Err() == nil {
		step, err := p.source.Store.Next(p.cursor.at, store.End, batchCounts)
		batch, next := step.Batch, step.Cursor
		if err != nil || batch == nil {
			return err
		}
		if observations := otlp.Observations(batch, p.since); len(observations) > 0 {
			encoder := otlp.Encoder{Batch: batch, Lines: p.source.Named(batch).Lines, Attributes: p.attributes, Version: version.Number}
			before := p.sender.sent
			refusal, err := p.sender.send(ctx, encoder, observations)
			if err != nil {
				return err
			}
			if refusal != nil {
				p.refusal = refusal
			}
			if p.refusals++; p.sender.sent > before || refusal == nil {
				p.refusals = 0
			}
		}
		if p.refusals == maxRefusals {
			return fmt.Errorf("%s refused %d batches in a row, which stay unsent: %w; if it refuses old samples, leave them out with --since", p.sender.destination, maxRefusals, p.refusal)
		}
		if p.cursor.at = next; p.refusals == 0 {
			if err := p.cursor.save(); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
