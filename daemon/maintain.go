package daemon

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"oprof/internal/safefile"
	"oprof/store"
	"oprof/store/sessiondir"
)

const (
	// maxAttempts bounds the children of one run, each of which gets past one more failure.
	maxAttempts = 16
	// retryInterval is how soon a run that has failed is repeated.
	retryInterval = time.Minute
	// maxNamesDelay is how long the image cache keeps images for a sealing that
	// keeps failing. A file that it holds open may be what fills the disk.
	maxNamesDelay = time.Hour
)

// retentionInterval is how often retention is applied while no segment closes.
func (c config) retentionInterval() time.Duration {
	return min(max(c.maxAge/4, time.Second), 30*time.Minute)
}

// maintainer seals segments and applies retention, in child processes. Sealing
// reads the symbols and DWARF of files that any user can craft, so it is kept out
// of the daemon: in a child it can crash, block or run out of memory.
//
// Retention does not depend on it. While sealing is slow or fails, a child that
// names nothing applies the policy; and if that fails too, the daemon itself
// removes the oldest segments.
type maintainer struct {
	dir     *sessiondir.Dir
	policy  store.Policy
	log     *slog.Logger
	program string
	// named is told that the segments before a number have their names.
	named func(before uint64)

	failures *failureList
	// stuckStarting is a child that blocked in execve. So would another.
	stuckStarting atomic.Pointer[child]
	lastErr       atomic.Pointer[error]
	failingSince  time.Time

	requests chan uint64
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

func newMaintainer(dir *sessiondir.Dir, policy store.Policy, named func(uint64), log *slog.Logger) *maintainer {
	return &maintainer{
		dir:      dir,
		policy:   policy,
		log:      log,
		program:  "/proc/self/exe",
		named:    named,
		failures: loadFailures(dir),
		requests: make(chan uint64, 1),
	}
}

// request asks for a run in the background, and never waits. The segments before
// the given number are closed.
func (m *maintainer) request(before uint64) {
	select {
	case <-m.requests:
	default:
	}
	m.requests <- before
	if m.cancel == nil {
		var ctx context.Context
		ctx, m.cancel = context.WithCancel(context.Background())
		m.running.Go(func() { m.serve(ctx) })
	}
}

// serve seals once for each request, or for all that came meanwhile.
func (m *maintainer) serve(ctx context.Context) {
	var (
		before  uint64
		wanted  bool
		sealing chan error // nil between runs
		retry   <-chan time.Time
	)
	for {
		select {
		case <-ctx.Done():
			return
		case before = <-m.requests:
			wanted = true
			if sealing != nil {
				m.retain(ctx)
			}
		case <-retry:
			wanted = true
		case err := <-sealing:
			sealing = nil
			if err != nil {
				retry = time.After(retryInterval)
			}
		}
		if wanted && sealing == nil {
			result, closed := make(chan error, 1), before
			sealing, wanted, retry = result, false, nil
			m.running.Go(func() { result <- m.run(ctx, closed, backgroundLimits) })
		}
	}
}

// stop ends the work in the background.
func (m *maintainer) stop() {
	if m.cancel != nil {
		m.cancel()
	}
	m.running.Wait()
}

// finish replaces any run in the background with one at ordinary priority, and
// waits for it.
func (m *maintainer) finish() {
	m.stop()
	_ = m.run(context.Background(), 0, finalLimits) // the warnings tell
}

// run seals and applies retention.
func (m *maintainer) run(ctx context.Context, before uint64, limits childLimits) error {
	err := m.seal(ctx, limits)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil {
		m.failingSince = time.Time{}
	} else if m.failingSince.IsZero() {
		m.failingSince = time.Now()
	}
	if err == nil || time.Since(m.failingSince) > maxNamesDelay {
		m.named(before)
	}
	m.lastErr.Store(&err)
	if err != nil {
		m.log.Error("sealing failed", "error", err)
		m.retain(ctx)
	}
	return err
}

// seal runs children until one finishes. Each reads less of the image that ended
// the one before.
func (m *maintainer) seal(ctx context.Context, limits childLimits) (err error) {
	j := job{Policy: m.policy}
	for range maxAttempts {
		j.Failures = m.failures.current()
		var image message
		image, err = m.runChild(ctx, j, limits)
		if err == nil || image.Key == "" {
			break
		}
		stalled := errors.Is(err, errStalled)
		m.failures.add(image, stalled)
		m.log.Warn("sealing could not finish an image, and will read less of it", "image", image.Path, "error", err)
		if mount := safefile.MountOf(image.Path); stalled && mount != "" {
			j.HungMounts = append(j.HungMounts, mount)
		}
	}
	return err
}

// retain applies retention without naming anything. It is late already, so its
// child has ordinary priority.
func (m *maintainer) retain(ctx context.Context) {
	limits := childLimits{stall: backgroundLimits.stall}
	_, err := m.runChild(ctx, job{Policy: m.policy, RetainOnly: true}, limits)
	if err == nil || ctx.Err() != nil {
		return
	}
	m.log.Error("retention failed, so nothing is rolled up before it is removed", "error", err)
	if err := store.Trim(m.dir, m.policy, m.log); err != nil {
		m.log.Error("cannot remove the oldest segments", "error", err)
	}
}

func (m *maintainer) warnings() []string {
	warnings := m.failures.warnings()
	if err := m.lastErr.Load(); err != nil && *err != nil {
		warnings = append(warnings, "sealing failed, and is tried again later; the samples are safe: "+(*err).Error())
	}
	return warnings
}
